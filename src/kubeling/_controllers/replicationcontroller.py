"""The ReplicationController controller, which is the ReplicaSet controller run on another kind, as in Kubernetes."""

from __future__ import annotations

from kubeling._apimachinery.resources import REPLICATION_CONTROLLERS
from kubeling._controller_runtime.controller import Controller
from kubeling._controllers.replicaset.controller import replica_controller


def replicationcontroller_controller() -> Controller:
    return replica_controller("replicationcontroller", REPLICATION_CONTROLLERS, component="replication-controller")
