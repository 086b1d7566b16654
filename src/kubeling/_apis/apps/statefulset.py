"""StatefulSets."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from kubeling._apimachinery import names
from kubeling._apimachinery.field_errors import FieldError, Forbidden, Invalid, Path
from kubeling._apimachinery.objects import Obj, edited, name_of, same, with_value
from kubeling._apimachinery.resources import STATEFUL_SETS
from kubeling._apis import workloads
from kubeling._apis.columns import AGE, NAME
from kubeling._apis.core.persistentvolumeclaim_spec import claim_spec, claim_spec_warnings
from kubeling._apis.core.pod.defaults import POD_SPEC_DEFAULTS
from kubeling._apis.feature_gates import drop_disabled_fields
from kubeling._apis.strategy import StatusSubresource, Strategy, WriteContext
from kubeling._apis.validation.fields import FieldValidator, each, holds, if_set, one_of
from kubeling._apis.validation.formats import dns_label, not_negative
from kubeling._apis.validation.go_format import printed

_RETAINED = {"whenDeleted": "Retain", "whenScaled": "Retain"}
_UPDATABLE = (
    "replicas",
    "ordinals",
    "template",
    "updateStrategy",
    "revisionHistoryLimit",
    "persistentVolumeClaimRetentionPolicy",
    "minReadySeconds",
)


def _default_strategy(strategy: Obj) -> None:
    """A strategy that names its type and has no `rollingUpdate` gets no partition."""
    if "type" not in strategy:
        strategy["type"] = "RollingUpdate"
        strategy.setdefault("rollingUpdate", {})
    if strategy["type"] == "RollingUpdate" and "rollingUpdate" in strategy:
        strategy["rollingUpdate"] = {"partition": 0, **strategy["rollingUpdate"]}


def _prepare(new: Obj, old: Obj | None, ctx: WriteContext) -> Obj:
    return workloads.prepare_template(drop_disabled_fields(new, old, ctx), old, ctx)


def _update_strategy(strategy: Obj, at: Path) -> Iterator[FieldError]:
    rolling, here = strategy.get("rollingUpdate"), at / "rollingUpdate"
    layout = {"Partition": 0, "MaxUnavailable": None}
    if strategy["type"] == "RollingUpdate":
        yield from not_negative("partition")(rolling or {}, here)
    elif strategy["type"] != "OnDelete":
        shown = printed(strategy, {"Type": "", "RollingUpdate": layout})
        yield Invalid(at, shown, "must be 'RollingUpdate' or 'OnDelete'")
    elif rolling is not None:
        yield Invalid(here, printed(rolling, layout), "only allowed for updateStrategy 'RollingUpdate'")


def _template_as_used(spec: Obj, at: Path) -> Iterable[FieldError]:
    """Validates the template as the controller uses it: with its own host names, and a volume for each claim."""
    pod = edited(spec["template"]["spec"], hostname=None, subdomain=None)
    if claims := dict.fromkeys(map(name_of, spec.get("volumeClaimTemplates", ()))):
        volumes = [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]
        pod["volumes"] = volumes + [volume for volume in pod.get("volumes", ()) if volume["name"] not in claims]
    return workloads.valid_template(with_value(spec, ("template", "spec"), pod), at)


def _only_updatable_fields(new: Obj, old: Obj) -> Iterator[FieldError]:
    if not same(*(edited(obj["spec"], **dict.fromkeys(_UPDATABLE)) for obj in (new, old))):
        listed = f"{', '.join(map(repr, _UPDATABLE[:-1]))} and {_UPDATABLE[-1]!r}"
        yield Forbidden("spec", f"updates to statefulset spec for fields other than {listed} are forbidden")


def _warnings(spec: Obj, at: Path) -> Iterator[str]:
    yield from workloads.template_warnings(spec, at)
    for index, claim in enumerate(spec.get("volumeClaimTemplates", ())):
        yield from claim_spec_warnings(claim["spec"], at / "volumeClaimTemplates" / index)
    if spec["revisionHistoryLimit"] < 0:
        advice = "a negative value retains all historical revisions; a value >= 0 is recommended"
        yield f"{at}.revisionHistoryLimit: {advice}"


_spec = FieldValidator(
    "spec",
    FieldValidator(
        "podManagementPolicy",
        holds(lambda policy: policy in ("OrderedReady", "Parallel"), "must be 'OrderedReady' or 'Parallel'"),
    ),
    FieldValidator("updateStrategy", _update_strategy),
    FieldValidator(
        "persistentVolumeClaimRetentionPolicy", *(FieldValidator(key, one_of("Retain", "Delete")) for key in _RETAINED)
    ),
    not_negative("replicas", "minReadySeconds"),
    FieldValidator("ordinals", not_negative("start")),
    workloads.selector_then(_template_as_used, "statefulset", malformed=""),
    workloads.runs_forever("StatefulSet"),
)
_immutable_spec_fields = FieldValidator(
    "spec",
    FieldValidator("volumeClaimTemplates", each(FieldValidator("spec", claim_spec))),
    FieldValidator("serviceName", if_set(dns_label)),
)
_COUNTS = (
    *("replicas", "readyReplicas", "currentReplicas", "updatedReplicas", "availableReplicas"),
    *("observedGeneration", "collisionCount"),
)
_STATUS = StatusSubresource(
    validate=(workloads.replica_status(_COUNTS, ready_as="status.readyReplicas"),),
    validate_update=(workloads.collisions_only_grow,),
)

STATEFUL_SET = Strategy(
    resource=STATEFUL_SETS,
    defaults={
        **POD_SPEC_DEFAULTS,
        "StatefulSetSpec": {
            "replicas": 1,
            "podManagementPolicy": "OrderedReady",
            "revisionHistoryLimit": 10,
            "persistentVolumeClaimRetentionPolicy": _RETAINED,
        },
        "StatefulSetUpdateStrategy": _default_strategy,
        "StatefulSetPersistentVolumeClaimRetentionPolicy": _RETAINED,
        "PersistentVolumeClaim": lambda claim: claim.update(kind="PersistentVolumeClaim", apiVersion="v1"),
    },
    prepare_for_write=_prepare,
    generation_follows=("spec",),
    name_format=names.dns_label,
    rechecks_prefix=False,
    validate=(_spec,),
    validate_create=(_immutable_spec_fields,),
    validate_update=(_only_updatable_fields,),
    warnings=workloads.workload_warnings(_warnings, of_name=False),
    subresources=(_STATUS,),
    scale=workloads.SCALE_BY_SELECTOR,
    columns=(NAME, workloads.READY, AGE, *workloads.CONTAINERS),
)
