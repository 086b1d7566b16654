"""The rules for a whole pod spec, in a pod and in a template."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from kubeling._core.field_errors import Duplicate, FieldError, Forbidden, Invalid, Path, Required
from kubeling._core.objects import Obj, annotations_of, dig, labels_of, name_of
from kubeling._kinds.formats import dns_label, dns_subdomain, qualified_name
from kubeling._kinds.metadata import annotation_map, label_map
from kubeling._kinds.pods import network, placement, resources, security
from kubeling._kinds.pods.annotations import MIRROR, pod_annotations, profiles_agree
from kubeling._kinds.pods.containers import ContainerChecks, trimmed_image
from kubeling._kinds.pods.volumes import checked_volumes
from kubeling._kinds.printing import printed
from kubeling._kinds.rules import Rule, all_of, between, each, never, one_of

_CLAIM = {"Name": "", "ResourceClaimName": None, "ResourceClaimTemplateName": None}
_claim_source = all_of(Rule("resourceClaimName", dns_subdomain), Rule("resourceClaimTemplateName", dns_subdomain))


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


def _scheduling_gates(gates: list[Obj], at: Path) -> Iterator[FieldError]:
    seen = set()
    for index, gate in enumerate(gates):
        yield from qualified_name(gate["name"], at / index)
        if gate["name"] in seen:
            yield Duplicate(at / index, gate["name"])
        seen.add(gate["name"])


def _preemption_policy(policy: str, at: Path) -> Iterable[FieldError]:
    return one_of("PreemptLowerPriority", "Never")(policy, at) if policy else [Required(at)]


_settings = all_of(
    resources.pod_level_resources,
    Rule("restartPolicy", one_of("Always", "OnFailure", "Never")),
    Rule("dnsPolicy", one_of("ClusterFirstWithHostNet", "ClusterFirst", "Default", "None")),
    Rule("nodeSelector", label_map),
    security.pod_context,
    Rule("affinity", placement.affinity),
    network.dns,
    Rule("readinessGates", each(Rule("conditionType", qualified_name))),
    Rule("schedulingGates", _scheduling_gates),
    Rule("topologySpreadConstraints", placement.topology_spread),
    security.host_processes,
    security.user_namespace,
    Rule("serviceAccountName", dns_subdomain),
    Rule("nodeName", dns_subdomain),
    Rule("activeDeadlineSeconds", between(1, 2**31 - 1)),
    Rule("hostname", dns_label),
    Rule("subdomain", dns_label),
    Rule("tolerations", placement.tolerations),
    Rule("hostAliases", network.host_aliases),
    Rule("priorityClassName", dns_subdomain),
    Rule("runtimeClassName", dns_subdomain),
    Rule("preemptionPolicy", _preemption_policy),
    Rule("overhead", resources.overhead),
    security.operating_system,
)


def _spec(spec: Obj, at: Path, pod: Obj | None) -> list[FieldError]:
    errors, volumes = checked_volumes(spec, at, name_of(pod) if pod else "")
    errors += ContainerChecks(spec, at, volumes).errors()
    errors += network.host_network_ports(spec, at, is_pod=pod is not None)
    if "resourceClaims" in spec and pod and MIRROR in annotations_of(pod):
        errors.append(Forbidden("[]", "static pods do not support resource claims"))
    elif "resourceClaims" in spec:
        errors += _resource_claims(spec["resourceClaims"], at / "resourceClaims")
    errors += _settings(spec, at)
    return errors


def _tokens_need_an_account(spec: Obj, at: Path) -> Iterator[FieldError]:
    for position, volume in enumerate(() if "serviceAccountName" in spec else spec.get("volumes", ())):
        for index, source in enumerate(dig(volume, "projected", "sources", default=())):
            if "serviceAccountToken" in source:
                here = at / "volumes" / position / "projected" / "sources" / index / "serviceAccountToken"
                yield Forbidden(here, "must not be specified when serviceAccountName is not set")


_only_in_a_pod = all_of(
    _tokens_need_an_account, Rule("containers", each(trimmed_image)), Rule("initContainers", each(trimmed_image))
)


def whole_pod(pod: Obj, at: Path) -> Iterator[FieldError]:
    spec = pod["spec"]
    if annotations_of(pod):
        yield from pod_annotations(pod, at / "metadata" / "annotations")
    at /= "spec"
    yield from _spec(spec, at, pod)
    yield from _only_in_a_pod(spec, at)


def _gates_come_first(spec: Obj, at: Path) -> Iterator[FieldError]:
    if "nodeName" in spec and "schedulingGates" in spec:
        yield Forbidden(at / "nodeName", "cannot be set until all schedulingGates have been cleared")


new_pod_rules = (
    Rule("spec", Rule("ephemeralContainers", never("cannot be set on create")), _gates_come_first),
    profiles_agree,
)
_no_ephemeral_containers = Rule("spec.ephemeralContainers", never("ephemeral containers not allowed in pod template"))


def pod_template(template: Obj, at: Path) -> Iterator[FieldError]:
    # Kubernetes leaves `metadata` out of these paths.
    yield from label_map(labels_of(template), at / "labels")
    yield from annotation_map(annotations_of(template), at / "annotations")
    yield from pod_annotations(template, at / "annotations")
    yield from _spec(template["spec"], at / "spec", None)
    yield from profiles_agree(template, at)
    yield from _no_ephemeral_containers(template, at)
