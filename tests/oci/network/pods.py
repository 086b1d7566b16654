"""Real pods that a test can ask to make connections."""

import json
import socket
from pathlib import Path

from tests.support.containers import real_cluster

PORTS = [{"name": name, "port": 8000, "targetPort": 80, "protocol": name.upper()} for name in ("tcp", "udp")]


def new_cluster(**options):
    images = {"program": ["python", "-m", "pod_program"], "python": "python"}
    return real_cluster(nodes=3, local_images=images, local_folders=[Path(__file__).parent], **options)


class Pods:
    """Makes pods and Services in a namespace of its own."""

    def __init__(self, cluster, namespace):
        self.cluster, self.client, self.namespace, self._ports = cluster, cluster.client(), namespace, {}
        self.client.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
        cluster.settle()

    def create(self, kind, name, labels=None, api_version="v1", **fields):
        metadata = {"name": name, "namespace": self.namespace, "labels": labels or {}}
        return self.client.create({"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields})

    def patch(self, target, patch, **options):
        self.client.patch(target, patch, namespace=self.namespace, **options)
        assert self.cluster.settle() == {}

    def delete(self, target):
        self.client.delete(target, namespace=self.namespace, grace_period=0)
        assert self.cluster.settle() == {}

    def service(self, name, **spec):
        self.create("Service", name, spec={"selector": {"app": name}, "ports": PORTS, **spec})
        assert self.cluster.settle() == {}
        return self.client.get(f"service/{name}", namespace=self.namespace)

    def start(self, name, app="", container=None, **spec):
        """Returns the pod's status once its program listens."""
        main = {"name": "main", "image": "program", "env": [{"name": "NAME", "value": name}], **(container or {})}
        spec = {"containers": [main], "terminationGracePeriodSeconds": 0, **spec}
        self.create("Pod", name, {"pod": name, "app": app}, spec=spec)
        self.service(f"to-{name}", selector={"pod": name}, ports=[{"port": 7}])
        self._ports[name] = self.cluster.publish(f"{self.namespace}/to-{name}")
        [ready] = self.client.wait(f"pod/{name}", namespace=self.namespace, timeout=60)
        self.cluster.wait_until(lambda: "listening" in self.client.logs(name, namespace=self.namespace), timeout=60)
        self.cluster.settle()
        return ready.after["status"]

    def ask(self, name, expression):
        with socket.create_connection(("127.0.0.1", self._ports[name]), timeout=60) as connection:
            connection.sendall(expression.encode())
            connection.shutdown(socket.SHUT_WR)
            return json.load(connection.makefile())
