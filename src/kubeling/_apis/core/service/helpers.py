"""Predicates on a Service's spec, and readers of `status.loadBalancer`, which Ingresses have too."""

from __future__ import annotations

from kubeling._apimachinery.objects import Obj, dig
from kubeling._apis.validation.ip_formats import ip_warnings

HEADLESS = "None"


def is_headless(spec: Obj) -> bool:
    return spec.get("clusterIPs") == [HEADLESS]


def is_load_balancer(spec: Obj) -> bool:
    return bool(spec["type"] == "LoadBalancer")


def has_cluster_ip(spec: Obj) -> bool:
    return bool(spec["type"] != "ExternalName")


def may_have_node_ports(spec: Obj) -> bool:
    return spec["type"] in ("NodePort", "LoadBalancer")


def gets_node_ports(spec: Obj) -> bool:
    """Whether a node port is allocated even for a port that asks for none."""
    return spec["type"] == "NodePort" or (is_load_balancer(spec) and spec["allocateLoadBalancerNodePorts"])


def has_health_check(spec: Obj) -> bool:
    return is_load_balancer(spec) and spec.get("externalTrafficPolicy") == "Local"


def is_reachable_from_outside(spec: Obj) -> bool:
    return may_have_node_ports(spec) or (spec["type"] == "ClusterIP" and "externalIPs" in spec)


def node_ports(spec: Obj) -> set[int]:
    return {port["nodePort"] for port in spec.get("ports", ()) if "nodePort" in port}


def cluster_ips(spec: Obj) -> list[str]:
    return [] if spec.get("clusterIP") == HEADLESS else spec.get("clusterIPs", [])


INGRESS_POINTS = "status.loadBalancer.ingress"


def ingress_points(obj: Obj) -> list[Obj]:
    return list(dig(obj, *INGRESS_POINTS.split("."), default=()))


def balancer_addresses(obj: Obj) -> list[str]:
    return sorted({point.get("ip") or point.get("hostname", "") for point in ingress_points(obj)} - {""})


def balancer_warnings(obj: Obj, _old: Obj | None) -> list[str]:
    # Kubernetes leaves `.ip` out of these paths.
    return [warning.replace("].ip:", "]:", 1) for warning in ip_warnings(obj, f"{INGRESS_POINTS}.ip")]
