"""Validation and warnings for a Service, after its addresses and ports are allocated."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from kubeling._apimachinery.field_errors import Duplicate, FieldError, Forbidden, Invalid, Path, Required
from kubeling._apimachinery.objects import Obj, annotations_of
from kubeling._apis.core.service import helpers
from kubeling._apis.core.service.helpers import INGRESS_POINTS, ingress_points
from kubeling._apis.core.service.ip_families import SPEC
from kubeling._apis.validation import formats, ip_formats
from kubeling._apis.validation.fields import (
    FieldValidator,
    Validator,
    all_of,
    each,
    forbids,
    holds,
    never,
    non_empty,
    one_of,
    required,
    when,
)
from kubeling._apis.validation.metadata import METADATA, label_map

_TOPOLOGY_MODE = "service.kubernetes.io/topology-mode"
_TOPOLOGY_HINTS = "service.kubernetes.io/topology-aware-hints"
_SOURCE_RANGES = "service.beta.kubernetes.io/load-balancer-source-ranges"
_ONLY_FOR_BALANCERS = "may only be used when `type` is 'LoadBalancer'"
_ANNOTATIONS = METADATA / "annotations"


def _topology_annotations_agree(annotations: Obj, at: Path) -> Iterator[FieldError]:
    if (mode := annotations.get(_TOPOLOGY_MODE)) is not None and annotations.get(_TOPOLOGY_HINTS, mode) != mode:
        yield Invalid(
            at.key(_TOPOLOGY_MODE), mode, f"must match annotations[{_TOPOLOGY_HINTS}] when both are specified"
        )


_external_name = all_of(
    forbids("may not be set for ExternalName services", "clusterIPs", "ipFamilies", "ipFamilyPolicy"),
    FieldValidator(
        "externalName", required, lambda name, at: non_empty(formats.dns_subdomain)(name.removesuffix("."), at)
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
    names = set()
    for index, port in enumerate(ports):
        if name := port.get("name"):
            yield from formats.dns_label(name, at / index / "name")
            if name in names:
                yield Duplicate(at / index / "name", name)
            names.add(name)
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
        yield from each(FieldValidator("nodePort", never("may not be used when `type` is 'ClusterIP'")))(ports, at)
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
    return when(applies, FieldValidator(field, check), FieldValidator(field, otherwise))


_balancer_class = _only_if(
    helpers.is_load_balancer, "loadBalancerClass", formats.qualified_name, never(_ONLY_FOR_BALANCERS)
)
_traffic_policy = one_of("Cluster", "Local")

_NOT_EXTERNAL = formats.misplaced("may only be set for externally-accessible services")
_NO_HEALTH_CHECK = formats.misplaced(
    "may only be set when `type` is 'LoadBalancer' and `externalTrafficPolicy` is 'Local'"
)
VALIDATORS = (
    FieldValidator("metadata.annotations", _topology_annotations_agree),
    FieldValidator(
        "spec",
        _fits_type,
        FieldValidator("ports", _ports),
        FieldValidator("selector", label_map),
        FieldValidator("sessionAffinity", one_of("ClientIP", "None")),
        when(lambda spec: spec["sessionAffinity"] == "ClientIP", _affinity_timeout),
        FieldValidator("externalIPs", each(ip_formats.routable_ip_address)),
        FieldValidator("type", one_of("ClusterIP", "ExternalName", "LoadBalancer", "NodePort")),
        _port_uses,
    ),
    _source_ranges,
    FieldValidator(
        "spec",
        _only_if(helpers.is_load_balancer, "allocateLoadBalancerNodePorts", all_of(), never(_ONLY_FOR_BALANCERS)),
        _balancer_class,
        _only_if(helpers.is_reachable_from_outside, "externalTrafficPolicy", _traffic_policy, _NOT_EXTERNAL),
        _only_if(helpers.has_health_check, "healthCheckNodePort", formats.port_number, _NO_HEALTH_CHECK),
        FieldValidator("internalTrafficPolicy", _traffic_policy),
        FieldValidator("trafficDistribution", one_of("PreferClose", "PreferSameZone", "PreferSameNode")),
    ),
)


def balancer_is_kept(new: Obj, old: Obj) -> Iterator[FieldError]:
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
_no_ingress_points = never("may only be used when `spec.type` is 'LoadBalancer'")


def balancer_status(service: Obj, at: Path) -> Iterable[FieldError]:
    points = ingress_points(service)
    check = _ingress_points if helpers.is_load_balancer(service["spec"]) else _no_ingress_points
    return check(points, at / INGRESS_POINTS) if points else ()


def warnings(service: Obj, _old: Obj | None) -> Iterator[str]:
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
