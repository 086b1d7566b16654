"""Services. A Service is validated after its addresses and ports are allocated."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from kubeling._apimachinery import names
from kubeling._apimachinery.field_errors import Duplicate, FieldError, Forbidden, Invalid, Path, Required
from kubeling._apimachinery.objects import Obj, annotations_of, dig, edited, name_of, with_value
from kubeling._apimachinery.resources import SERVICES
from kubeling._apis.columns import AGE, NAME, Column, derived, label_list, value_at
from kubeling._apis.core.service import helpers
from kubeling._apis.core.service.allocation import SPEC, ServiceAllocator, address_is_kept, allocations
from kubeling._apis.core.service.helpers import INGRESS_POINTS, balancer_addresses, balancer_warnings, ingress_points
from kubeling._apis.strategy import StatusSubresource, Strategy, WriteContext
from kubeling._apis.validation import fields, formats, ip_formats
from kubeling._apis.validation.fields import FieldValidator, Validator, all_of, each, holds, one_of, required
from kubeling._apis.validation.metadata import METADATA, label_map

_TOPOLOGY_MODE = "service.kubernetes.io/topology-mode"
_TOPOLOGY_HINTS = "service.kubernetes.io/topology-aware-hints"
_SOURCE_RANGES = "service.beta.kubernetes.io/load-balancer-source-ranges"
_ONLY_FOR_BALANCERS = "may only be used when `type` is 'LoadBalancer'"
_ANNOTATIONS = METADATA / "annotations"


def _topology_annotations_agree(annotations: Obj, at: Path) -> Iterator[FieldError]:
    if (mode := annotations.get(_TOPOLOGY_MODE)) is not None and annotations.get(_TOPOLOGY_HINTS, mode) != mode:
        detail = f"must match annotations[{_TOPOLOGY_HINTS}] when both are specified"
        yield Invalid(at.key(_TOPOLOGY_MODE), mode, detail)


_external_name = all_of(
    fields.forbids("may not be set for ExternalName services", "clusterIPs", "ipFamilies", "ipFamilyPolicy"),
    FieldValidator(
        "externalName", required, lambda name, at: fields.non_empty(formats.dns_subdomain)(name.removesuffix("."), at)
    ),
)


def _fits_type(spec: Obj, at: Path) -> Iterator[FieldError]:
    if not helpers.has_cluster_ip(spec):
        yield from _external_name(spec, at)
    elif not helpers.is_headless(spec):
        if "ports" not in spec:
            yield Required(at / "ports")
    elif helpers.may_have_node_ports(spec):
        yield Invalid(at / "clusterIPs" / 0, "None", f"may not be set to 'None' for {spec['type']} services")


_port = all_of(
    FieldValidator("port", formats.port_number),
    FieldValidator("protocol", formats.protocol),
    FieldValidator("targetPort", formats.port_number_or_name),
    FieldValidator("appProtocol", formats.qualified_name),
)


def _ports(ports: list[Obj], at: Path) -> Iterator[FieldError]:
    seen = set()
    for index, port in enumerate(ports):
        if name := port.get("name"):
            yield from formats.dns_label(name, at / index / "name")
            if name in seen:
                yield Duplicate(at / index / "name", name)
            seen.add(name)
        elif len(ports) > 1:
            yield Required(at / index / "name")
        yield from _port(port, at / index)


def _repeats(ports: list[Obj], field: str) -> Iterator[tuple[int, Obj]]:
    seen = set()
    for index, port in enumerate(ports):
        if field in port and (port["protocol"], port[field]) in seen:
            yield index, port
        seen.add((port["protocol"], port.get(field)))


def _port_uses(spec: Obj, parent: Path) -> Iterator[FieldError]:
    ports, at = spec.get("ports", []), parent / "ports"
    if spec["type"] == "ClusterIP":
        yield from each(fields.forbids("may not be used when `type` is 'ClusterIP'", "nodePort"))(ports, at)
    for index, port in _repeats(ports, "nodePort"):
        yield Duplicate(at / index / "nodePort", port["nodePort"])
    for index, port in _repeats(ports, "port"):
        shown = {"Name": "", "Protocol": port["protocol"], "AppProtocol": None, "Port": port["port"]}
        yield Duplicate(at / index, {**shown, "TargetPort": 0, "NodePort": 0})


_affinity_timeout = FieldValidator(
    "sessionAffinityConfig.clientIP.timeoutSeconds",
    holds(lambda seconds: 0 < seconds <= 86400, "must be greater than 0 and less than 86400"),
)


def _source_ranges(service: Obj, _at: Path) -> Iterator[FieldError]:
    spec, annotation = service["spec"], annotations_of(service).get(_SOURCE_RANGES)
    if "loadBalancerSourceRanges" in spec:
        at = SPEC / "LoadBalancerSourceRanges"
        ranges = [(text, at / index) for index, text in enumerate(spec["loadBalancerSourceRanges"])]
    elif annotation is not None:
        at = _ANNOTATIONS.key(_SOURCE_RANGES)
        ranges = [(text, at) for text in annotation.split(",") if annotation.strip()]
    else:
        return
    if not helpers.is_load_balancer(spec):
        yield Forbidden(at, _ONLY_FOR_BALANCERS)
    for text, place in ranges:
        yield from ip_formats.cidr(text.strip(), place)


def _only_if(applies: Callable[[Obj], bool], field: str, check: Validator, otherwise: Validator) -> Validator:
    return fields.when(applies, FieldValidator(field, check), FieldValidator(field, otherwise))


_balancer_class = _only_if(
    helpers.is_load_balancer, "loadBalancerClass", formats.qualified_name, fields.never(_ONLY_FOR_BALANCERS)
)
_traffic_policy = one_of("Cluster", "Local")

_NOT_EXTERNAL = formats.misplaced("may only be set for externally-accessible services")
_NO_HEALTH_CHECK = formats.misplaced(
    "may only be set when `type` is 'LoadBalancer' and `externalTrafficPolicy` is 'Local'"
)
_VALIDATORS = (
    FieldValidator("metadata.annotations", _topology_annotations_agree),
    FieldValidator(
        "spec",
        _fits_type,
        FieldValidator("ports", _ports),
        FieldValidator("selector", label_map),
        FieldValidator("sessionAffinity", one_of("ClientIP", "None")),
        fields.when(lambda spec: spec["sessionAffinity"] == "ClientIP", _affinity_timeout),
        FieldValidator("externalIPs", each(ip_formats.routable_ip_address)),
        FieldValidator("type", one_of("ClusterIP", "ExternalName", "LoadBalancer", "NodePort")),
        _port_uses,
    ),
    _source_ranges,
    FieldValidator(
        "spec",
        _only_if(
            helpers.is_load_balancer, "allocateLoadBalancerNodePorts", all_of(), fields.never(_ONLY_FOR_BALANCERS)
        ),
        _balancer_class,
        _only_if(helpers.is_reachable_from_outside, "externalTrafficPolicy", _traffic_policy, _NOT_EXTERNAL),
        _only_if(helpers.has_health_check, "healthCheckNodePort", formats.port_number, _NO_HEALTH_CHECK),
        FieldValidator("internalTrafficPolicy", _traffic_policy),
        FieldValidator("trafficDistribution", one_of("PreferClose", "PreferSameZone", "PreferSameNode")),
    ),
)


def _balancer_is_kept(new: Obj, old: Obj) -> Iterator[FieldError]:
    spec, before = new["spec"], old["spec"]
    class_, port = spec.get("loadBalancerClass"), spec.get("healthCheckNodePort")
    if all(map(helpers.is_load_balancer, (spec, before))) and class_ != before.get("loadBalancerClass"):
        yield Invalid(SPEC / "loadBalancerClass", class_, "may not change once set")
    yield from _balancer_class(spec, SPEC)
    if all(map(helpers.has_health_check, (spec, before))) and port != before["healthCheckNodePort"]:
        yield Forbidden(SPEC / "healthCheckNodePort", "field is immutable")


def _ip_mode(ingress: Obj, at: Path) -> Iterator[FieldError]:
    if "ipMode" in ingress and "ip" not in ingress:
        yield Forbidden(at / "ipMode", "may not be specified when `ip` is not set")
    elif "ipMode" in ingress:
        yield from one_of("Proxy", "VIP")(ingress["ipMode"], at / "ipMode")


_ingress_points = each(
    FieldValidator("ip", ip_formats.ip_address), _ip_mode, FieldValidator("hostname", ip_formats.host_name)
)
_no_ingress_points = fields.never("may only be used when `spec.type` is 'LoadBalancer'")


def _balancer_status(service: Obj, at: Path) -> Iterable[FieldError]:
    points = ingress_points(service)
    check = _ingress_points if helpers.is_load_balancer(service["spec"]) else _no_ingress_points
    return check(points, at / INGRESS_POINTS) if points else ()


def _warnings(service: Obj, _old: Obj | None) -> Iterator[str]:
    spec = service["spec"]
    if _TOPOLOGY_HINTS in annotations_of(service):
        yield f"annotation {_TOPOLOGY_HINTS} is deprecated, please use {_TOPOLOGY_MODE} instead"
    yield from ip_formats.ip_warnings(spec, "clusterIPs", SPEC)
    if helpers.is_headless(spec):
        ignored = [field for field in ("loadBalancerIP", "externalIPs") if field in spec]
        ignored += ["SessionAffinity"] * (spec["sessionAffinity"] != "None")
        yield from (f"spec.{field} is ignored for headless services" for field in ignored)
    yield from ip_formats.ip_warnings(spec, "externalIPs", SPEC)
    yield from ip_formats.ip_warnings(spec, "loadBalancerIP", SPEC)
    yield from ip_formats.cidr_warnings(spec, "loadBalancerSourceRanges", SPEC)
    if not helpers.has_cluster_ip(spec) and "externalIPs" in spec:
        yield 'spec.externalIPs is ignored when spec.type is "ExternalName"'
    if helpers.has_cluster_ip(spec) and "externalName" in spec:
        yield 'spec.externalName is ignored when spec.type is not "ExternalName"'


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
    for dependents, applies in _DEPENDENT_FIELDS:
        if applies(old) and not applies(spec) and all(spec.get(field) == old.get(field) for field in dependents):
            spec = edited(spec, **dict.fromkeys(dependents))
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
    rechecks_prefix=False,
    validate_create=_VALIDATORS,
    validate_update=(address_is_kept, _balancer_is_kept, fields.on_update(*_VALIDATORS)),
    warnings=_warnings,
    subresources=(StatusSubresource(validate=(_balancer_status,), warnings=balancer_warnings),),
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
