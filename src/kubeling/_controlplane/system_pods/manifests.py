"""The objects in `kube-system`, with the names and labels that kubeadm gives them.

No pod has a request or a host port, so none takes anything from a user's pod.
"""

from __future__ import annotations

import hashlib
import shlex
from collections.abc import Callable
from typing import NamedTuple

from kubeling._apimachinery.objects import Obj, name_of, uid_of
from kubeling._apimachinery.resources import (
    CONFIG_MAPS,
    DAEMON_SETS,
    DEPLOYMENTS,
    PODS,
    SERVICE_ACCOUNTS,
    SERVICES,
    Resource,
)
from kubeling._apimachinery.version import KUBERNETES_VERSION
from kubeling._cri.simulated.behaviour import ANNOTATION
from kubeling._helpers.system_pods import SIMULATED_IMAGE, SYSTEM_NAMESPACE
from kubeling._helpers.taints import NO_EXECUTE, taints_of
from kubeling._oci.network.addresses import CLUSTER_DNS

MANAGED_BY = {"app.kubernetes.io/managed-by": "kubeling"}
MIRROR = "kubernetes.io/config.mirror"
CONTROL_PLANE = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
_IMAGES = {"etcd": "etcd:3.6.5-0", "coredns": "coredns/coredns:v1.12.1"}
_LINUX = {"kubernetes.io/os": "linux"}
_DNS_PORTS = (("dns", 53, "UDP"), ("dns-tcp", 53, "TCP"), ("metrics", 9153, "TCP"))
_UNREAD = "# Kubeling does not read this file, so a change has no effect.\n"
_COREFILE = """.:53 {
    errors
    ready
    kubernetes cluster.local in-addr.arpa ip6.arpa {
       pods insecure
       fallthrough in-addr.arpa ip6.arpa
    }
    forward . /etc/resolv.conf
}
"""
_PROXY_CONFIGURATION = "apiVersion: kubeproxy.config.k8s.io/v1alpha1\nkind: KubeProxyConfiguration\nmode: nftables\n"

Manifest = tuple[Resource, Obj]


class Addon(NamedTuple):
    """A component that runs as a workload (one of kubeadm's addon phases)."""

    name: str
    # The controllers without which its pods would not run.
    needs: tuple[str, ...]
    # It is given the control plane's node.
    manifests: Callable[[Obj], list[Manifest]]


def mirror_pod(component: str, node: Obj) -> Obj:
    spec = {"nodeName": name_of(node), "hostNetwork": True, "priorityClassName": "system-node-critical"}
    spec["tolerations"] = [{"operator": "Exists", "effect": NO_EXECUTE}]
    pod = _template(component, {"component": component, "tier": "control-plane"}, spec)
    digest = hashlib.sha256(f"{component}/{name_of(node)}".encode()).hexdigest()[:32]
    source = {MIRROR: digest, "kubernetes.io/config.hash": digest, "kubernetes.io/config.source": "file"}
    owner = {"apiVersion": "v1", "kind": "Node", "name": name_of(node), "uid": uid_of(node), "controller": True}
    pod["metadata"]["annotations"] |= source
    name = f"{component}-{name_of(node)}"[:253].rstrip("-.")
    pod["metadata"] |= {"name": name, "namespace": SYSTEM_NAMESPACE, "ownerReferences": [owner]}
    return PODS.typed(**pod)


def _coredns(node: Obj) -> list[Manifest]:
    labels = {"k8s-app": "kube-dns"}
    # The taints that every node was declared with would otherwise keep it pending.
    declared = [taint["key"] for taint in taints_of(node) if not taint["key"].startswith("node.kubernetes.io/")]
    tolerated = dict.fromkeys(("CriticalAddonsOnly", "node-role.kubernetes.io/control-plane", *declared))
    pod_spec = {
        "serviceAccountName": "coredns",
        "priorityClassName": "system-cluster-critical",
        "dnsPolicy": "Default",
        "nodeSelector": _LINUX,
        "tolerations": [{"key": key, "operator": "Exists"} for key in tolerated],
    }
    template = _template("coredns", labels, pod_spec)
    template["spec"]["containers"][0]["ports"] = [
        {"name": name, "containerPort": port, "protocol": protocol} for name, port, protocol in _DNS_PORTS
    ]
    ports = [{"name": name, "port": port, "protocol": protocol} for name, port, protocol in _DNS_PORTS]
    service_labels = {
        **labels,
        "kubernetes.io/cluster-service": "true",
        "kubernetes.io/name": "CoreDNS",
        # Kubeling itself answers real containers at this address, so their queries must not be sent to the pods.
        "service.kubernetes.io/service-proxy-name": "kubeling",
    }
    workload = {"replicas": 2, "selector": {"matchLabels": labels}, "template": template}
    service = {"clusterIP": CLUSTER_DNS, "selector": labels, "ports": ports}
    return [
        _manifest(SERVICE_ACCOUNTS, "coredns", {}),
        _manifest(CONFIG_MAPS, "coredns", {}, data={"Corefile": _UNREAD + _COREFILE}),
        _manifest(DEPLOYMENTS, "coredns", labels, spec=workload),
        _manifest(SERVICES, "kube-dns", service_labels, spec=service),
    ]


def _kube_proxy(_node: Obj) -> list[Manifest]:
    labels = {"k8s-app": "kube-proxy"}
    pod_spec = {
        "serviceAccountName": "kube-proxy",
        "priorityClassName": "system-node-critical",
        "hostNetwork": True,
        "nodeSelector": _LINUX,
        "tolerations": [{"operator": "Exists"}],
    }
    workload = {"selector": {"matchLabels": labels}, "template": _template("kube-proxy", labels, pod_spec)}
    configuration = {"config.conf": _UNREAD + _PROXY_CONFIGURATION}
    return [
        _manifest(SERVICE_ACCOUNTS, "kube-proxy", {}),
        _manifest(CONFIG_MAPS, "kube-proxy", {"app": "kube-proxy"}, data=configuration),
        _manifest(DAEMON_SETS, "kube-proxy", labels, spec=workload),
    ]


def _template(component: str, labels: Obj, spec: Obj) -> Obj:
    tagged = f"{component}:v{KUBERNETES_VERSION.removeprefix('v')}"
    image = f"registry.k8s.io/{_IMAGES.get(component, tagged)}"
    log = f"This pod is simulated: no {component} runs in it. Kubeling does that work in its own process."
    annotations = {SIMULATED_IMAGE: image, ANNOTATION: shlex.quote(f"logs={log}")}
    containers = [{"name": component, "image": image}]
    return {"metadata": {"labels": labels, "annotations": annotations}, "spec": {**spec, "containers": containers}}


def _manifest(resource: Resource, name: str, labels: Obj, **content: Obj) -> Manifest:
    metadata = {"name": name, "namespace": SYSTEM_NAMESPACE, "labels": labels | MANAGED_BY}
    return resource, resource.typed(metadata=metadata, **content)


ADDONS = (
    Addon("coredns", ("deployment", "replicaset", "scheduler", "kubelet"), _coredns),
    Addon("kube-proxy", ("daemonset", "scheduler", "kubelet"), _kube_proxy),
)
