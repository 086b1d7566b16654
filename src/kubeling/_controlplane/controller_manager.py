"""Lists, selects and runs a cluster's controllers and simulated nodes, for a server in this process or in another."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence

from kubeling._apimachinery.api import Api
from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.text import quote
from kubeling._controller_runtime.controller import Controller
from kubeling._controller_runtime.manager import Manager, SettleError
from kubeling._controllers.apiextensions.apiservice import AUTOREGISTER_CONTROLLER
from kubeling._controllers.apiextensions.crd import CRD_FINALIZER_CONTROLLER, CRD_NAMING_CONTROLLER
from kubeling._controllers.attachdetach import attachdetach_controller
from kubeling._controllers.attacher import ATTACHER
from kubeling._controllers.clusterrole_aggregation import CLUSTERROLE_AGGREGATION_CONTROLLER
from kubeling._controllers.cronjob import CRONJOB_CONTROLLER
from kubeling._controllers.csrapproving import CSRAPPROVING_CONTROLLER
from kubeling._controllers.csrcleaner import csrcleaner_controller
from kubeling._controllers.csrsigning.controller import csrsigning_controller
from kubeling._controllers.daemonset import daemonset_controller
from kubeling._controllers.deployment.controller import DEPLOYMENT_CONTROLLER
from kubeling._controllers.disruption import disruption_controller
from kubeling._controllers.endpoint import endpoint_controller
from kubeling._controllers.endpointslice import endpointslice_controller
from kubeling._controllers.endpointslicemirroring import MIRRORING_CONTROLLER
from kubeling._controllers.ephemeral_volume import EPHEMERAL_VOLUME_CONTROLLER
from kubeling._controllers.event_expiry import EVENT_EXPIRY_CONTROLLER
from kubeling._controllers.garbagecollector.controller import garbage_collector
from kubeling._controllers.horizontalpodautoscaling.controller import autoscaling_controller
from kubeling._controllers.job.controller import ORPHAN_POD_CONTROLLER, job_controller
from kubeling._controllers.namespace import namespace_controller
from kubeling._controllers.nodelifecycle import NODELIFECYCLE_CONTROLLER
from kubeling._controllers.persistentvolume_binder import CLAIM_BINDER, VOLUME_BINDER
from kubeling._controllers.persistentvolume_expander import EXPANDER_CONTROLLER
from kubeling._controllers.podgc import podgc_controller
from kubeling._controllers.provisioner import VOLUME_DELETER, SimulatedProvisioner
from kubeling._controllers.pv_protection import PV_PROTECTION_CONTROLLER
from kubeling._controllers.pvc_protection import pvc_protection_controller
from kubeling._controllers.replicaset.controller import replicaset_controller
from kubeling._controllers.replicationcontroller import replicationcontroller_controller
from kubeling._controllers.resourceclaim import RESOURCECLAIM_CONTROLLERS
from kubeling._controllers.resourcequota import resourcequota_controller
from kubeling._controllers.root_ca_cert_publisher import root_ca_cert_publisher
from kubeling._controllers.service_cidr import SERVICE_CIDR_CONTROLLER
from kubeling._controllers.serviceaccount import SERVICEACCOUNT_CONTROLLER
from kubeling._controllers.serviceaccount_token import serviceaccount_token_controller
from kubeling._controllers.statefulset.controller import statefulset_controller
from kubeling._controllers.taint_eviction import taint_eviction_controller
from kubeling._controllers.ttl_after_finished import TTL_AFTER_FINISHED_CONTROLLER
from kubeling._controllers.validatingadmissionpolicy_status import POLICY_STATUS_CONTROLLER
from kubeling._controllers.volumeattributesclass_protection import VAC_PROTECTION_CONTROLLER
from kubeling._cri.runtime import ContainerRuntime
from kubeling._helpers.autoscalers import PathReader
from kubeling._helpers.serviceaccount import Signer
from kubeling._kubelet.kubelet import node_controllers
from kubeling._kubelet.node_registration import NodeRegistrar
from kubeling._scheduler.scheduler import Scheduler
from kubeling._util.environment import Environment

# The controllers that register CRDs and their APIServices. Kubernetes runs them inside its API server.
EXTENSION_CONTROLLERS = (CRD_NAMING_CONTROLLER, CRD_FINALIZER_CONTROLLER, AUTOREGISTER_CONTROLLER)
# A cluster is usable once its first objects are made. After a restart, a backlog of old work may take longer.
_STARTUP_SETTLE_SECONDS = 2


class ControllerChoiceError(KubelingError, ValueError):
    """The value of `--controllers` is not valid."""


def builtin_controllers(
    authority: str, signer: Signer | None = None, authority_key: str = "", read: PathReader | None = None
) -> list[Controller]:
    """The controllers that `--controllers` chooses from, with fresh state. Seeded runs depend on their order.

    `authority` is the certificate that pods are given to trust. Without the server's `signer`, no Secret gets a token.
    Without the authority's key, no certificate is signed. The autoscaler reaches adapters with `read`.
    """
    return [
        SERVICEACCOUNT_CONTROLLER,
        root_ca_cert_publisher(authority),
        CLUSTERROLE_AGGREGATION_CONTROLLER,
        POLICY_STATUS_CONTROLLER,
        resourcequota_controller(),
        *([serviceaccount_token_controller(authority, signer)] if signer else []),
        *([csrsigning_controller(authority, authority_key)] if authority_key else []),
        CSRAPPROVING_CONTROLLER,
        csrcleaner_controller(),
        namespace_controller(),
        garbage_collector(),
        DEPLOYMENT_CONTROLLER,
        replicaset_controller(),
        replicationcontroller_controller(),
        statefulset_controller(),
        daemonset_controller(),
        job_controller(),
        ORPHAN_POD_CONTROLLER,
        TTL_AFTER_FINISHED_CONTROLLER,
        CRONJOB_CONTROLLER,
        endpoint_controller(),
        endpointslice_controller(),
        MIRRORING_CONTROLLER,
        SERVICE_CIDR_CONTROLLER,
        CLAIM_BINDER,
        VOLUME_BINDER,
        EXPANDER_CONTROLLER,
        pvc_protection_controller(),
        PV_PROTECTION_CONTROLLER,
        VAC_PROTECTION_CONTROLLER,
        EPHEMERAL_VOLUME_CONTROLLER,
        *RESOURCECLAIM_CONTROLLERS,
        SimulatedProvisioner().controller(),
        VOLUME_DELETER,
        attachdetach_controller(),
        ATTACHER,
        disruption_controller(),
        autoscaling_controller(read),
        NODELIFECYCLE_CONTROLLER,
        taint_eviction_controller(),
        podgc_controller(),
        EVENT_EXPIRY_CONTROLLER,
        Scheduler().controller(),
    ]


def _select_controllers(controllers: Sequence[Controller], choice: str) -> list[Controller]:
    """Reads `--controllers`: `*` for all, `job` for one, `-job` for all but one. The first mention of a name wins."""
    words = [word.strip() for word in choice.split(",") if word.strip()]
    known = sorted({controller.name for controller in controllers})
    for word in words:
        if word != "*" and word.removeprefix("-") not in known:
            raise ControllerChoiceError(f"no controller is named {quote(word)}: choose from {', '.join(known)}")
    if words and all(word.startswith("-") for word in words):
        others = quote(",".join(("*", *words)))
        raise ControllerChoiceError(f"{quote(choice)} would run no controller: for all the others, write {others}")
    return [controller for controller in controllers if is_chosen(choice, controller.name)]


def is_chosen(choice: str, name: str) -> bool:
    words = [word.strip() for word in choice.split(",")]
    return next((word == name for word in words if word.removeprefix("-") == name), "*" in words)


class ControllerManager:
    """Controllers and nodes that can stop, and start again with no memory (kube-controller-manager).

    Stopping cancels all of the environment's tasks.
    """

    def __init__(
        self,
        api_as: Callable[[str], Api],
        environment: Environment,
        registrar: NodeRegistrar,
        container_runtime: ContainerRuntime,
        *,
        choice: str,
        authority: str,
        signer: Signer | None = None,
        authority_key: str = "",
        read: PathReader | None = None,
        always_on: Sequence[Controller] = (),
    ) -> None:
        def new_manager() -> Manager:
            kubelet = node_controllers(registrar, container_runtime, environment.clock)
            selected = _select_controllers(
                [*builtin_controllers(authority, signer, authority_key, read), *kubelet], choice
            )
            registrar.configuration.controller_attaches = any(entry.name == "attachdetach" for entry in selected)
            return Manager([*always_on, *selected], api_as, environment)

        self.registrar, self._container_runtime, self._tasks = registrar, container_runtime, environment.tasks
        self.manager, self._new_manager, self._has_stopped = new_manager(), new_manager, False

    async def launch(self) -> None:
        """The first start, which registers the nodes. It returns when the cluster is usable."""
        await self.registrar.register()
        await self.start()
        with contextlib.suppress(SettleError):
            await self.manager.settle(_STARTUP_SETTLE_SECONDS)

    async def start(self) -> None:
        if self._has_stopped:
            self.manager, self._has_stopped = self._new_manager(), False
        await self.manager.start()

    async def stop(self) -> None:
        """Work that is cut short stays counted, so `settle` is exact afterwards only if the cluster had settled."""
        self._has_stopped = True
        self.manager.stop()
        await self._tasks.close()
        await self._container_runtime.reset()
