"""Validates a whole pod spec, in a pod and in a template."""

from __future__ import annotations

from collections.abc import Iterator
from operator import itemgetter

from kubeling._apimachinery import names
from kubeling._apimachinery.field_errors import Duplicate, FieldError, Forbidden, Invalid, Path, Required
from kubeling._apimachinery.objects import Obj, annotations_of, labels_of, name_of
from kubeling._apis.core.pod import resources, scheduling, security_context
from kubeling._apis.core.pod.annotations import MIRROR, pod_annotations, profiles_agree
from kubeling._apis.core.pod.containers import ContainerValidator, trimmed_image
from kubeling._apis.core.pod.volumes import validate_volumes
from kubeling._apis.validation import fields
from kubeling._apis.validation.fields import FieldValidator, all_of, each, holds, one_of
from kubeling._apis.validation.formats import dns_label, dns_subdomain, qualified_name
from kubeling._apis.validation.go_format import printed
from kubeling._apis.validation.ip_formats import ip_address
from kubeling._apis.validation.metadata import annotation_map, label_map

_SEARCH_LABEL = "_?[a-z0-9]([-_a-z0-9]*[a-z0-9])?"
_search_problems = names.matching(
    rf"{_SEARCH_LABEL}(\.{_SEARCH_LABEL})*",
    "a lowercase RFC 1123 subdomain must consist of lower case alphanumeric characters, '_', '-' or '.', "
    "and must start and end with an alphanumeric character",
    "example.com",
    limit=253,
)


def _search(domain: str, at: Path) -> list[FieldError]:
    name = domain.removesuffix(".")
    return [Invalid(at, name, problem) for problem in _search_problems(name) if domain != "."]


_dns_config = all_of(
    FieldValidator(
        "nameservers",
        holds(lambda servers: len(servers) <= 3, "must not have more than 3 nameservers"),
        each(ip_address),
    ),
    FieldValidator(
        "searches",
        holds(lambda domains: len(domains) <= 32, "must not have more than 32 search paths"),
        holds(
            lambda domains: len(" ".join(domains).encode()) <= 2048,
            "must not have more than 2048 characters (including spaces) in the search list",
        ),
        each(_search),
    ),
    FieldValidator("options", each(lambda option, at: () if "name" in option else [Required(at, "must not be empty")])),
)
_host_aliases = each(FieldValidator("ip", ip_address), FieldValidator("hostnames", each(dns_subdomain)))


def _dns(spec: Obj, at: Path) -> Iterator[FieldError]:
    config, is_only_source = spec.get("dnsConfig"), spec["dnsPolicy"] == "None"
    if config is None:
        if is_only_source:
            yield Required(at / "dnsConfig", "must provide `dnsConfig` when `dnsPolicy` is None")
    elif is_only_source and "nameservers" not in config:
        detail = "must provide at least one DNS nameserver when `dnsPolicy` is None"
        yield Required(at / "dnsConfig" / "nameservers", detail)
    else:
        yield from _dns_config(config, at / "dnsConfig")


def _host_network_ports(spec: Obj, at: Path, is_pod: bool) -> Iterator[FieldError]:
    for port, here in fields.values_at(spec, "containers.ports", at) if "hostNetwork" in spec else ():
        if (number := port.get("hostPort", 0)) != port["containerPort"] and (number or is_pod):
            yield Invalid(here / "hostPort", number, "must match `containerPort` when `hostNetwork` is true")


_CLAIM = {"Name": "", "ResourceClaimName": None, "ResourceClaimTemplateName": None}
_claim_source = all_of(
    FieldValidator("resourceClaimName", dns_subdomain), FieldValidator("resourceClaimTemplateName", dns_subdomain)
)


def _resource_claims(claims: list[Obj], at: Path) -> Iterator[FieldError]:
    seen = set()
    for index, claim in enumerate(claims):
        name, here = claim["name"], at / index
        if not name:
            yield Required(here / "name")
        elif name in seen:
            yield Duplicate(here / "name", name)
        else:
            yield from dns_label(name, here / "name")
            seen.add(name)
        if "resourceClaimName" in claim and "resourceClaimTemplateName" in claim:
            detail = "at most one of `resourceClaimName` or `resourceClaimTemplateName` may be specified"
            yield Invalid(here, printed(claim, _CLAIM), detail)
        elif "resourceClaimName" not in claim and "resourceClaimTemplateName" not in claim:
            detail = "must specify one of: `resourceClaimName`, `resourceClaimTemplateName`"
            yield Invalid(here, printed(claim, _CLAIM), detail)
        yield from _claim_source(claim, here)


_scheduling_gates = fields.distinct(lambda gate, at: qualified_name(gate["name"], at), identity=itemgetter("name"))


_settings = all_of(
    resources.pod_level_resources,
    FieldValidator("restartPolicy", one_of("Always", "OnFailure", "Never")),
    FieldValidator("dnsPolicy", one_of("ClusterFirstWithHostNet", "ClusterFirst", "Default", "None")),
    FieldValidator("nodeSelector", label_map),
    security_context.pod_context,
    FieldValidator("affinity", scheduling.affinity),
    _dns,
    FieldValidator("readinessGates", each(FieldValidator("conditionType", qualified_name))),
    FieldValidator("schedulingGates", _scheduling_gates),
    FieldValidator("topologySpreadConstraints", scheduling.topology_spread),
    security_context.host_processes,
    security_context.user_namespace,
    FieldValidator("serviceAccountName", dns_subdomain),
    FieldValidator("nodeName", dns_subdomain),
    FieldValidator("activeDeadlineSeconds", fields.between(1, 2**31 - 1)),
    FieldValidator("hostname", dns_label),
    FieldValidator("subdomain", dns_label),
    FieldValidator("tolerations", scheduling.tolerations),
    FieldValidator("hostAliases", _host_aliases),
    FieldValidator("priorityClassName", dns_subdomain),
    FieldValidator("runtimeClassName", dns_subdomain),
    FieldValidator("preemptionPolicy", fields.non_empty(one_of("PreemptLowerPriority", "Never"))),
    FieldValidator("overhead", resources.overhead),
    security_context.operating_system,
)


def _spec(spec: Obj, at: Path, pod: Obj | None) -> list[FieldError]:
    errors, volumes = validate_volumes(spec, at, name_of(pod) if pod else "")
    errors += ContainerValidator(spec, at, volumes).errors()
    errors += _host_network_ports(spec, at, is_pod=pod is not None)
    if "resourceClaims" in spec and pod and MIRROR in annotations_of(pod):
        errors.append(Forbidden("[]", "static pods do not support resource claims"))
    elif "resourceClaims" in spec:
        errors += _resource_claims(spec["resourceClaims"], at / "resourceClaims")
    errors += _settings(spec, at)
    return errors


def _tokens_need_an_account(spec: Obj, at: Path) -> Iterator[FieldError]:
    if "serviceAccountName" not in spec:
        for _, here in fields.values_at(spec, "volumes.projected.sources.serviceAccountToken", at):
            yield Forbidden(here, "must not be specified when serviceAccountName is not set")


_only_in_a_pod = all_of(
    _tokens_need_an_account,
    FieldValidator("containers", each(trimmed_image)),
    FieldValidator("initContainers", each(trimmed_image)),
)


def whole_pod(pod: Obj, at: Path) -> Iterator[FieldError]:
    spec = pod["spec"]
    if annotations_of(pod):
        yield from pod_annotations(pod, at / "metadata" / "annotations")
    at /= "spec"
    yield from _spec(spec, at, pod)
    yield from _only_in_a_pod(spec, at)


def _no_node_while_gated(spec: Obj, at: Path) -> Iterator[FieldError]:
    if "nodeName" in spec and "schedulingGates" in spec:
        yield Forbidden(at / "nodeName", "cannot be set until all schedulingGates have been cleared")


NEW_POD_VALIDATORS = (
    FieldValidator("spec", fields.forbids("cannot be set on create", "ephemeralContainers"), _no_node_while_gated),
    profiles_agree,
)
_no_ephemeral_containers = fields.forbids(
    "ephemeral containers not allowed in pod template", "spec.ephemeralContainers"
)


def pod_template(template: Obj, at: Path) -> Iterator[FieldError]:
    # Kubernetes leaves `metadata` out of these paths.
    yield from label_map(labels_of(template), at / "labels")
    yield from annotation_map(annotations_of(template), at / "annotations")
    yield from pod_annotations(template, at / "annotations")
    yield from _spec(template["spec"], at / "spec", None)
    yield from profiles_agree(template, at)
    yield from _no_ephemeral_containers(template, at)
