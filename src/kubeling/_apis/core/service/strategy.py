"""Services."""

from __future__ import annotations

from kubeling._apimachinery import names
from kubeling._apimachinery.objects import Obj, dig, edited, name_of, with_value
from kubeling._apimachinery.resources import SERVICES
from kubeling._apis.columns import AGE, NAME, Column, derived, label_list, value_at
from kubeling._apis.core.service import helpers, ip_families, validation
from kubeling._apis.core.service.allocation import ServiceAllocator, allocations
from kubeling._apis.core.service.helpers import INGRESS_POINTS, balancer_addresses, balancer_warnings, ingress_points
from kubeling._apis.strategy import StatusSubresource, Strategy, WriteContext
from kubeling._apis.validation.fields import on_update


def _default_port(port: Obj) -> None:
    port["targetPort"] = port["targetPort"] or port["port"]


def _default_spec(spec: Obj) -> None:
    spec.setdefault("type", "ClusterIP")
    if spec.setdefault("sessionAffinity", "None") == "None":
        spec.pop("sessionAffinityConfig", None)
    elif spec["sessionAffinity"] == "ClientIP":
        timeout = dig(spec, "sessionAffinityConfig", "clientIP", "timeoutSeconds", default=3 * 3600)
        spec["sessionAffinityConfig"] = {"clientIP": {"timeoutSeconds": timeout}}
    if helpers.is_reachable_from_outside(spec):
        spec.setdefault("externalTrafficPolicy", "Cluster")
    if spec["type"] == "ClusterIP" or helpers.may_have_node_ports(spec):
        spec.setdefault("internalTrafficPolicy", "Cluster")
    if helpers.is_load_balancer(spec):
        spec.setdefault("allocateLoadBalancerNodePorts", True)


def _default_ip_modes(service: Obj) -> None:
    if helpers.is_load_balancer(service["spec"]) and (points := ingress_points(service)):
        points = [{**point, "ipMode": point.get("ipMode", "VIP")} if "ip" in point else point for point in points]
        service.update(with_value(service, INGRESS_POINTS.split("."), points))


# Fields that are dropped together, and the condition under which a Service may have them.
_DEPENDENT_FIELDS = (
    (("clusterIP", "clusterIPs"), helpers.has_cluster_ip),
    (("ipFamilies",), helpers.has_cluster_ip),
    (("ipFamilyPolicy",), helpers.has_cluster_ip),
    (("healthCheckNodePort",), helpers.has_health_check),
    (("allocateLoadBalancerNodePorts",), helpers.is_load_balancer),
    (("loadBalancerClass",), helpers.is_load_balancer),
    (("externalTrafficPolicy",), helpers.is_reachable_from_outside),
)


def _with_allocated_values(spec: Obj, old: Obj) -> Obj:
    """Keeps an address or port that an update leaves out, if the Service still needs it (patchAllocatedValues)."""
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


def _with_cluster_ip_list(spec: Obj, old: Obj) -> Obj:
    """`clusterIPs` follows `clusterIP` for a client that sets only the latter."""
    single, listed = spec.get("clusterIP"), spec.get("clusterIPs")
    if single == old.get("clusterIP"):
        return edited(spec, clusterIPs=listed or old.get("clusterIPs"))
    return edited(spec, clusterIPs=[single] if single else None) if listed == old.get("clusterIPs") else spec


def _without_type_dependent_fields(spec: Obj, old: Obj) -> Obj:
    """Drops the fields that a new type forbids, unless the update changes them too (dropTypeDependentFields)."""
    for fields, applies in _DEPENDENT_FIELDS:
        if applies(old) and not applies(spec) and all(spec.get(field) == old.get(field) for field in fields):
            spec = edited(spec, **dict.fromkeys(fields))
    loses_node_ports = helpers.may_have_node_ports(old) and not helpers.may_have_node_ports(spec)
    if loses_node_ports and "ports" in spec and helpers.node_ports(spec) <= helpers.node_ports(old):
        return {**spec, "ports": [edited(port, nodePort=None) for port in spec["ports"]]}
    return spec


def _prepare(new: Obj, old: Obj | None, ctx: WriteContext) -> Obj:
    before = old["spec"] if old else {}
    spec = _with_allocated_values(new["spec"], before) if old else new["spec"]
    spec = ServiceAllocator(name_of(new), before, ctx).completed(_with_cluster_ip_list(spec, before))
    if old:
        spec = _without_type_dependent_fields(spec, before)
    if not helpers.has_cluster_ip(spec) and spec.get("internalTrafficPolicy") in ("Cluster", "Local"):
        spec = edited(spec, internalTrafficPolicy=None)
    status = new["status"] if helpers.is_load_balancer(spec) else {**new["status"], "loadBalancer": {}}
    return {**new, "spec": spec, "status": status}


def _external_addresses(service: Obj) -> str:
    spec = service["spec"]
    if not helpers.has_cluster_ip(spec):
        return str(spec["externalName"])
    addresses = ",".join([*balancer_addresses(service), *spec.get("externalIPs", ())])
    return addresses or ("<pending>" if helpers.is_load_balancer(spec) else "<none>")


def _port_text(port: Obj) -> str:
    node_port = f":{port['nodePort']}" if port.get("nodePort", 0) > 0 else ""
    return f"{port['port']}{node_port}/{port['protocol']}"


SERVICE = Strategy(
    resource=SERVICES,
    defaults={"ServicePort": _default_port, "ServiceSpec": _default_spec, "Service": _default_ip_modes},
    prepare_for_write=_prepare,
    name_format=names.dns_1035_label,
    validate_create=validation.VALIDATORS,
    validate_update=(ip_families.address_is_kept, validation.balancer_is_kept, on_update(*validation.VALIDATORS)),
    warnings=validation.warnings,
    subresources=(StatusSubresource(validate=(validation.balancer_status,), warnings=balancer_warnings),),
    columns=(
        NAME,
        Column("Type", value_at("spec.type")),
        Column("Cluster-IP", value_at("spec.clusterIP", "<none>")),
        Column("External-IP", derived(_external_addresses)),
        Column(
            "Port(s)", derived(lambda service: ",".join(map(_port_text, service["spec"].get("ports", ()))) or "<none>")
        ),
        AGE,
        Column("Selector", derived(lambda service: label_list(service["spec"].get("selector"))), priority=1),
    ),
    selectable_fields={"spec.clusterIP": "spec.clusterIP", "spec.type": "spec.type"},
    allow_create_on_update=True,
    delete_returns_object=True,
    allocations=allocations,
)
