"""The networking.k8s.io group: Ingresses, IngressClasses, NetworkPolicies, IPAddresses and ServiceCIDRs."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery import names
from kubeling._apimachinery.field_errors import ROOT, FieldError, Forbidden, Invalid, Path, Required
from kubeling._apimachinery.objects import Obj, annotations_of
from kubeling._apimachinery.resources import INGRESS_CLASSES, INGRESSES, IP_ADDRESSES, SERVICE_CIDRS, Resource
from kubeling._apis.columns import AGE, NAME, Column, derived, selector_text, value_at
from kubeling._apis.core.service.helpers import INGRESS_POINTS, balancer_addresses, balancer_warnings
from kubeling._apis.strategy import StatusSubresource, Strategy
from kubeling._apis.validation import fields, formats, ip_formats
from kubeling._apis.validation.fields import FieldValidator, all_of, each, holds, one_of, required
from kubeling._apis.validation.metadata import label_selector

_CLASS_ANNOTATION = "kubernetes.io/ingress.class"
_DOMAIN = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"
_wildcard_domain = fields.formatted(
    names.matching(
        rf"\*\.{_DOMAIN}",
        "a wildcard DNS-1123 subdomain must start with '*.', followed by a valid DNS subdomain, which must consist of "
        "lower case alphanumeric characters, '-' or '.' and end with an alphanumeric character",
        "*.example.com",
        limit=253,
    )
)
_path_type = one_of("Exact", "ImplementationSpecific", "Prefix")

_typed_reference = all_of(
    FieldValidator("apiGroup", formats.dns_subdomain),
    FieldValidator("kind", required, formats.path_segment),
    FieldValidator("name", required, formats.path_segment),
)


def _service_port(service: Obj, at: Path) -> Iterator[FieldError]:
    port = service["port"]
    if "name" in port and "number" in port:
        yield Invalid(at, "", "cannot set both port name & port number")
    elif "name" in port:
        yield from formats.port_name(port["name"], at / "service.port.name")
    elif "number" in port:
        yield from formats.port_number(port["number"], at / "service.port.number")
    else:
        yield Required(at, "port name or number is required")


_service_name = FieldValidator("service.name", required, fields.formatted(names.dns_1035_label))


def _backend(backend: Obj, at: Path) -> Iterator[FieldError]:
    if "resource" in backend and "service" in backend:
        yield Invalid(at, "", "cannot set both resource and service backends")
    elif "resource" in backend:
        yield from _typed_reference(backend["resource"], at / "resource")
    elif "service" in backend:
        yield from _service_name(backend, at)
        yield from _service_port(backend["service"], at)
    else:
        yield Invalid(at, "", "resource or service backend is required")


def _path(route: Obj, at: Path) -> Iterator[FieldError]:
    path, type_ = route.get("path", ""), route["pathType"]
    if type_ is None:
        yield Required(at / "pathType", "pathType must be specified")
        return
    yield from _path_type(type_, at / "pathType")
    is_literal = type_ in ("Exact", "Prefix")
    if not path.startswith("/") and (is_literal or (path and type_ == "ImplementationSpecific")):
        yield Invalid(at / "path", path, "must be an absolute path")
    if is_literal:
        problems = [f"must not contain '{part}'" for part in ("//", "/./", "/../", "%2f", "%2F") if part in path]
        problems += [f"cannot end with '{part}'" for part in ("/..", "/.") if path.endswith(part)]
        yield from (Invalid(at / "path", path, problem) for problem in problems)
    yield from _backend(route["backend"], at / "backend")


_host = fields.when(lambda host: "*" in host, _wildcard_domain, formats.dns_subdomain)


def _has_a_backend(spec: Obj, at: Path) -> Iterator[FieldError]:
    if "rules" not in spec and "defaultBackend" not in spec:
        yield Invalid(at, None, "either `defaultBackend` or `rules` must be specified")


_ingress_spec = all_of(
    _has_a_backend,
    FieldValidator("defaultBackend", _backend),
    FieldValidator(
        "rules",
        each(
            FieldValidator("host", ip_formats.not_an_ip_address, _host),
            FieldValidator("http", FieldValidator("paths", required, each(_path))),
        ),
    ),
    FieldValidator(
        "tls", each(FieldValidator("hosts", each(_host)), FieldValidator("secretName", formats.dns_subdomain))
    ),
    FieldValidator("ingressClassName", formats.dns_subdomain),
)


def _classes_agree(ingress: Obj, _at: Path) -> Iterator[FieldError]:
    annotated = annotations_of(ingress).get(_CLASS_ANNOTATION)
    if annotated is not None and ingress["spec"].get("ingressClassName", annotated) != annotated:
        detail = "must match `ingressClassName` when both are specified"
        yield Invalid(f"annotations.{_CLASS_ANNOTATION}", annotated, detail)


def _ingress_warnings(ingress: Obj, old: Obj | None) -> Iterator[str]:
    if not old and _CLASS_ANNOTATION in annotations_of(ingress) and "ingressClassName" not in ingress["spec"]:
        yield f"annotation \"{_CLASS_ANNOTATION}\" is deprecated, please use 'spec.ingressClassName' instead"


def _hosts(ingress: Obj) -> str:
    rules = ingress["spec"].get("rules", ())
    named = [index for index, rule in enumerate(rules) if "host" in rule]
    text = ",".join(rules[index]["host"] for index in named[:3]) or "*"
    # Rules without a host count among the rest, once three are shown.
    return f"{text} + {len(rules) - 3} more..." if len(named) >= 3 and named[2] < len(rules) - 1 else text


def _parameters_scope(parameters: Obj, at: Path) -> Iterator[FieldError]:
    scope, namespace = parameters["scope"], parameters.get("namespace")
    yield from one_of("Cluster", "Namespace")(scope, at / "scope")
    if scope == "Namespace" and namespace is None:
        yield Required(at / "namespace", "`parameters.scope` is set to 'Namespace'")
    elif scope == "Namespace":
        yield from formats.dns_label(namespace, at / "namespace")
    elif scope == "Cluster" and namespace is not None:
        yield Forbidden(at / "namespace", "`parameters.scope` is set to 'Cluster'")


def _parameters(ingress_class: Obj) -> str:
    if not (parameters := ingress_class["spec"].get("parameters")):
        return "<none>"
    group = f".{parameters['apiGroup']}" if "apiGroup" in parameters else ""
    return f"{parameters['kind']}{group}/{parameters['name']}"


_balancer_status = FieldValidator(
    INGRESS_POINTS, each(FieldValidator("ip", ip_formats.ip_address), FieldValidator("hostname", ip_formats.host_name))
)

INGRESS = Strategy(
    resource=INGRESSES,
    generation_follows=("spec",),
    validate=(FieldValidator("spec", _ingress_spec),),
    validate_create=(_classes_agree,),
    warnings=_ingress_warnings,
    subresources=(StatusSubresource(validate=(_balancer_status,), warnings=balancer_warnings),),
    columns=(
        NAME,
        Column("Class", value_at("spec.ingressClassName", "<none>")),
        Column("Hosts", derived(_hosts)),
        Column("Address", derived(lambda ingress: ",".join(balancer_addresses(ingress)))),
        Column("Ports", derived(lambda ingress: "80, 443" if "tls" in ingress["spec"] else "80")),
        AGE,
    ),
)

INGRESS_CLASS = Strategy(
    resource=INGRESS_CLASSES,
    defaults={"IngressClassParametersReference": {"scope": "Cluster"}},
    generation_follows=("spec",),
    validate=(
        FieldValidator("spec.controller", required, formats.at_most_bytes(250), formats.domain_prefixed_path),
        FieldValidator("spec.parameters", _typed_reference, _parameters_scope),
    ),
    validate_update=(fields.immutable("spec.controller"),),
    columns=(NAME, Column("Controller", value_at("spec.controller")), Column("Parameters", derived(_parameters)), AGE),
)


# Each direction, and what it calls its peers.
_DIRECTIONS = {"ingress": "from", "egress": "to"}


def _default_policy_types(spec: Obj) -> None:
    spec.setdefault("policyTypes", ["Ingress", "Egress"] if "egress" in spec else ["Ingress"])


def _port_range(port: Obj, at: Path) -> Iterator[FieldError]:
    first, last = port.get("port"), port["endPort"]
    if first is None:
        yield Invalid(at, last, "may not be specified when `port` is not specified")
    elif type(first) is str:
        yield Invalid(at, last, "may not be specified when `port` is non-numeric")
    else:
        if last < first:
            yield Invalid(at, first, "must be greater than or equal to `port`")
        yield from formats.port_number(last, at)


_policy_port = all_of(
    FieldValidator("protocol", one_of("TCP", "UDP", "SCTP")),
    FieldValidator("port", formats.port_number_or_name),
    lambda port, at: _port_range(port, at / "endPort") if "endPort" in port else (),
)


def _exceptions(block: Obj, at: Path) -> Iterator[FieldError]:
    if (whole := ip_formats.parse_cidr(block["cidr"])) is None:
        return
    for index, text in enumerate(block.get("except", ())):
        if (part := ip_formats.parse_cidr(text)) is None:
            yield from ip_formats.cidr(text, at / "except" / index)
        elif part.network_address not in whole or part.prefixlen <= whole.prefixlen:
            yield Invalid(at / "except" / index, text, "must be a strict subset of `cidr`")


def _one_kind_of_peer(peer: Obj, at: Path) -> Iterator[FieldError]:
    if not peer:
        yield Required(at, "must specify a peer")
    elif "ipBlock" in peer and len(peer) > 1:
        yield Forbidden(at, "may not specify both ipBlock and another peer")


_peer = all_of(
    FieldValidator("podSelector", label_selector),
    FieldValidator("namespaceSelector", label_selector),
    FieldValidator("ipBlock", FieldValidator("cidr", required, ip_formats.cidr), _exceptions),
    _one_kind_of_peer,
)
_at_most_two = holds(lambda types: len(types) <= 2, "may not specify more than two policyTypes")


def _policy_warnings(policy: Obj, _old: Obj | None) -> Iterator[str]:
    for direction, peers in _DIRECTIONS.items():
        for block, at in fields.values_at(policy, f"spec.{direction}.{peers}.ipBlock"):
            yield from ip_formats.cidr_warnings(block, "cidr", at) + ip_formats.cidr_warnings(block, "except", at)


NETWORK_POLICY = Strategy(
    resource=Resource("networking.k8s.io", "v1", "networkpolicies", "NetworkPolicy"),
    defaults={"NetworkPolicySpec": _default_policy_types, "NetworkPolicyPort": {"protocol": "TCP"}},
    generation_follows=("spec",),
    validate=(
        FieldValidator("spec.podSelector", label_selector),
        *(
            FieldValidator(
                f"spec.{direction}",
                each(FieldValidator("ports", each(_policy_port)), FieldValidator(peers, each(_peer))),
            )
            for direction, peers in _DIRECTIONS.items()
        ),
        FieldValidator("spec.policyTypes", fields.in_turn(_at_most_two, each(one_of("Ingress", "Egress")))),
    ),
    warnings=_policy_warnings,
    columns=(NAME, Column("Pod-Selector", derived(lambda policy: selector_text(policy["spec"]["podSelector"]))), AGE),
)


def _address_problems(name: str) -> list[str]:
    return [error.message.rpartition('": ')[2] for error in ip_formats.canonical_ip_address(name, ROOT)]


def _parent(address: Obj) -> str:
    parent = address["spec"]["parentRef"]
    resource = ".".join(filter(None, (parent["resource"], parent.get("group")))).lower()
    return "/".join(filter(None, (resource, parent.get("namespace"), parent["name"])))


IP_ADDRESS = Strategy(
    resource=IP_ADDRESSES,
    name_format=_address_problems,
    validate=(
        FieldValidator(
            "spec.parentRef",
            required,
            FieldValidator("group", formats.dns_subdomain),
            FieldValidator("resource", required, formats.path_segment),
            FieldValidator("name", required, formats.path_segment),
            FieldValidator("namespace", formats.path_segment),
        ),
    ),
    validate_update=(fields.immutable("spec.parentRef"),),
    columns=(NAME, Column("ParentRef", derived(_parent))),
)


def _cidrs(cidrs: list[str], at: Path) -> Iterator[FieldError]:
    if len(cidrs) > 2:
        yield Invalid(at, {"CIDRs": cidrs}, "may only hold up to 2 values")
        return
    yield from each(ip_formats.canonical_cidr)(cidrs, at)
    if len(cidrs) == 2 and all(map(ip_formats.parse_cidr, cidrs)) and not ip_formats.is_dual_stack(cidrs):
        detail = "may specify no more than one IP for each IP family, i.e 192.168.0.0/24 and 2001:db8::/64"
        yield Invalid(at, cidrs, detail)


_cidr_list = FieldValidator("spec.cidrs", required.because("at least one CIDR required"), _cidrs)


def _only_gains_a_family(new: Obj, old: Obj) -> Iterator[FieldError]:
    cidrs, before, at = new["spec"].get("cidrs", []), old["spec"]["cidrs"], Path("spec.cidrs")
    if not len(before) <= len(cidrs) <= 2:
        yield Invalid(at, cidrs or None, "field is immutable")
    elif changed := [index for index, text in enumerate(before) if cidrs[index] != text]:
        yield from (Invalid(at / index, cidrs[index], "field is immutable") for index in changed)
    else:
        yield from _cidr_list(new, ROOT)


SERVICE_CIDR = Strategy(
    resource=SERVICE_CIDRS,
    validate_create=(_cidr_list,),
    validate_update=(_only_gains_a_family,),
    subresources=(
        StatusSubresource(fixed=("spec", "metadata"), unowned=(), settable_on_create=True, settable_on_update=True),
    ),
    columns=(NAME, Column("CIDRs", derived(lambda obj: ",".join(obj["spec"]["cidrs"]))), AGE),
)
