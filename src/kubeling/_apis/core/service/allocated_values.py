"""What the server filled in follows a Service through updates from clients that know nothing of it."""

from __future__ import annotations

from kubeling._apimachinery.objects import Obj, edited
from kubeling._apis.core.service import helpers

# Fields that go together, and the trait that they depend on.
_DEPENDENT_FIELDS = (
    (("clusterIP", "clusterIPs"), helpers.has_cluster_ip),
    (("ipFamilies",), helpers.has_cluster_ip),
    (("ipFamilyPolicy",), helpers.has_cluster_ip),
    (("healthCheckNodePort",), helpers.has_health_check),
    (("allocateLoadBalancerNodePorts",), helpers.is_load_balancer),
    (("loadBalancerClass",), helpers.is_load_balancer),
    (("externalTrafficPolicy",), helpers.is_reachable_from_outside),
)


def with_earlier_allocations(spec: Obj, old: Obj) -> Obj:
    """Leaving out an address or a port keeps it, as long as the Service still needs it."""
    kept = ["clusterIP", "clusterIPs"] if helpers.has_cluster_ip(spec) else []
    if helpers.has_health_check(spec):
        kept.append("healthCheckNodePort")
    spec = {**spec, **{field: old[field] for field in kept if field in old and field not in spec}}
    if "ports" in spec and helpers.gets_node_ports(spec) and helpers.gets_node_ports(old):
        unused = helpers.node_ports(old) - helpers.node_ports(spec)
        by_name = {port.get("name"): port["nodePort"] for port in old["ports"] if port.get("nodePort") in unused}
        spec["ports"] = [
            port if "nodePort" in port else edited(port, nodePort=by_name.get(port.get("name")))
            for port in spec["ports"]
        ]
    return spec


def with_cluster_ip_list(spec: Obj, old: Obj) -> Obj:
    """`clusterIPs` follows `clusterIP` for a client that sets only the latter."""
    single, listed = spec.get("clusterIP"), spec.get("clusterIPs")
    if single == old.get("clusterIP"):
        return edited(spec, clusterIPs=listed or old.get("clusterIPs"))
    return edited(spec, clusterIPs=[single] if single else None) if listed == old.get("clusterIPs") else spec


def without_leftovers(spec: Obj, old: Obj) -> Obj:
    """A change of type drops the fields that the new type forbids, unless this very update changes them."""
    for fields, trait in _DEPENDENT_FIELDS:
        if trait(old) and not trait(spec) and all(spec.get(field) == old.get(field) for field in fields):
            spec = edited(spec, **dict.fromkeys(fields))
    loses_node_ports = helpers.may_have_node_ports(old) and not helpers.may_have_node_ports(spec)
    if loses_node_ports and "ports" in spec and helpers.node_ports(spec) <= helpers.node_ports(old):
        return {**spec, "ports": [edited(port, nodePort=None) for port in spec["ports"]]}
    return spec
