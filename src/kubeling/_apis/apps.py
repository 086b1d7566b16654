"""The apps group: Deployments, ReplicaSets, StatefulSets, DaemonSets and ControllerRevisions."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from kubeling._apimachinery import names, resources
from kubeling._apimachinery.field_errors import FieldError, Forbidden, Invalid, Path, Required
from kubeling._apimachinery.numbers import parse_int
from kubeling._apimachinery.objects import Obj, annotations_of, controller_of, dig, edited, name_of, same, with_value
from kubeling._apimachinery.resources import split_api_version
from kubeling._apis import workloads
from kubeling._apis.columns import AGE, NAME, Column, derived, label_list, value_at
from kubeling._apis.core.persistentvolumeclaim_spec import claim_spec, claim_spec_warnings
from kubeling._apis.core.pod.defaults import POD_SPEC_DEFAULTS
from kubeling._apis.feature_gates import drop_disabled_fields
from kubeling._apis.strategy import StatusSubresource, Strategy, WriteContext
from kubeling._apis.validation.fields import FieldValidator, all_of, each, holds, if_set, immutable, one_of
from kubeling._apis.validation.formats import at_most_100_percent, dns_label, int_or_percent, not_negative
from kubeling._apis.validation.go_format import printed

_deployment_bounds = all_of(
    FieldValidator("maxUnavailable", int_or_percent, at_most_100_percent), FieldValidator("maxSurge", int_or_percent)
)


def _deployment_strategy(strategy: Obj, at: Path) -> Iterator[FieldError]:
    rolling, here = strategy.get("rollingUpdate"), at / "rollingUpdate"
    if strategy["type"] not in ("Recreate", "RollingUpdate"):
        yield workloads.unknown_strategy(strategy, at, "Recreate", "RollingUpdate")
    elif rolling is None:
        return
    elif strategy["type"] == "Recreate":
        yield Forbidden(here, "may not be specified when strategy `type` is 'Recreate'")
    else:
        yield from _deployment_bounds(rolling, here)
        if all(map(workloads.is_zero, rolling.values())):
            yield Invalid(here / "maxUnavailable", rolling["maxUnavailable"], "may not be 0 when `maxSurge` is 0")


def _progress_deadline(spec: Obj, at: Path) -> Iterator[FieldError]:
    if (seconds := spec["progressDeadlineSeconds"]) <= spec.get("minReadySeconds", 0):
        yield Invalid(at / "progressDeadlineSeconds", seconds, "must be greater than minReadySeconds")


_deployment_spec = FieldValidator(
    "spec",
    not_negative("replicas"),
    workloads.replicated_template,
    FieldValidator("strategy", _deployment_strategy),
    not_negative("minReadySeconds", "revisionHistoryLimit", "progressDeadlineSeconds"),
    _progress_deadline,
)
_DEPLOYMENT_COUNTS = (
    *("observedGeneration", "replicas", "updatedReplicas", "readyReplicas", "availableReplicas"),
    *("unavailableReplicas", "collisionCount"),
)
_DEPLOYMENT_STATUS = StatusSubresource(
    fixed=("spec", "metadata.labels"),
    prepare_for_write=drop_disabled_fields,
    validate=(workloads.replica_status(_DEPLOYMENT_COUNTS),),
    validate_update=(workloads.collisions_only_grow,),
)

DEPLOYMENT = Strategy(
    resource=resources.DEPLOYMENTS,
    defaults={
        **POD_SPEC_DEFAULTS,
        "DeploymentSpec": {"replicas": 1, "revisionHistoryLimit": 10, "progressDeadlineSeconds": 600},
        "DeploymentStrategy": workloads.rolling_by_default(maxUnavailable="25%", maxSurge="25%"),
    },
    prepare_for_write=workloads.prepare_template,
    # A Deployment's annotations are copied to its ReplicaSets, so the controller must observe a change to them.
    generation_follows=("spec", "metadata.annotations"),
    rechecks_prefix=False,
    validate=(_deployment_spec,),
    validate_update=(workloads.selector_is_immutable,),
    warnings=workloads.workload_warnings(),
    subresources=(_DEPLOYMENT_STATUS,),
    scale=workloads.SCALE_BY_SELECTOR,
    columns=(
        NAME,
        workloads.READY,
        Column("Up-to-date", value_at("status.updatedReplicas", 0)),
        Column("Available", value_at("status.availableReplicas", 0)),
        AGE,
        *workloads.CONTAINERS,
        workloads.SELECTOR,
    ),
)


REPLICA_SET = Strategy(
    resource=resources.REPLICA_SETS,
    defaults={**POD_SPEC_DEFAULTS, "ReplicaSetSpec": {"replicas": 1}},
    prepare_for_write=workloads.prepare_template,
    generation_follows=("spec",),
    rechecks_prefix=False,
    validate=(FieldValidator("spec", not_negative("replicas", "minReadySeconds"), workloads.replicated_template),),
    validate_update=(workloads.selector_is_immutable,),
    warnings=workloads.workload_warnings(),
    subresources=(StatusSubresource(prepare_for_write=drop_disabled_fields, validate=(workloads.replica_set_status,)),),
    scale=workloads.SCALE_BY_SELECTOR,
    columns=(*workloads.REPLICA_COLUMNS, workloads.SELECTOR),
)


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


def _default_stateful_set_strategy(strategy: Obj) -> None:
    """A strategy that names its type and has no `rollingUpdate` gets no partition."""
    if "type" not in strategy:
        strategy["type"] = "RollingUpdate"
        strategy.setdefault("rollingUpdate", {})
    if strategy["type"] == "RollingUpdate" and "rollingUpdate" in strategy:
        strategy["rollingUpdate"] = {"partition": 0, **strategy["rollingUpdate"]}


def _prepare_stateful_set(new: Obj, old: Obj | None, ctx: WriteContext) -> Obj:
    return workloads.prepare_template(drop_disabled_fields(new, old, ctx), old, ctx)


def _stateful_set_strategy(strategy: Obj, at: Path) -> Iterator[FieldError]:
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


def _stateful_set_warnings(spec: Obj, at: Path) -> Iterator[str]:
    yield from workloads.template_warnings(spec, at)
    for index, claim in enumerate(spec.get("volumeClaimTemplates", ())):
        yield from claim_spec_warnings(claim["spec"], at / "volumeClaimTemplates" / index)
    if spec["revisionHistoryLimit"] < 0:
        advice = "a negative value retains all historical revisions; a value >= 0 is recommended"
        yield f"{at}.revisionHistoryLimit: {advice}"


_stateful_set_spec = FieldValidator(
    "spec",
    FieldValidator(
        "podManagementPolicy",
        holds(lambda policy: policy in ("OrderedReady", "Parallel"), "must be 'OrderedReady' or 'Parallel'"),
    ),
    FieldValidator("updateStrategy", _stateful_set_strategy),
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
_STATEFUL_SET_COUNTS = (
    *("replicas", "readyReplicas", "currentReplicas", "updatedReplicas", "availableReplicas"),
    *("observedGeneration", "collisionCount"),
)
_STATEFUL_SET_STATUS = StatusSubresource(
    validate=(workloads.replica_status(_STATEFUL_SET_COUNTS, ready_as="status.readyReplicas"),),
    validate_update=(workloads.collisions_only_grow,),
)

STATEFUL_SET = Strategy(
    resource=resources.STATEFUL_SETS,
    defaults={
        **POD_SPEC_DEFAULTS,
        "StatefulSetSpec": {
            "replicas": 1,
            "podManagementPolicy": "OrderedReady",
            "revisionHistoryLimit": 10,
            "persistentVolumeClaimRetentionPolicy": _RETAINED,
        },
        "StatefulSetUpdateStrategy": _default_stateful_set_strategy,
        "StatefulSetPersistentVolumeClaimRetentionPolicy": _RETAINED,
        "PersistentVolumeClaim": lambda claim: claim.update(kind="PersistentVolumeClaim", apiVersion="v1"),
    },
    prepare_for_write=_prepare_stateful_set,
    generation_follows=("spec",),
    name_format=names.dns_label,
    rechecks_prefix=False,
    validate=(_stateful_set_spec,),
    validate_create=(_immutable_spec_fields,),
    validate_update=(_only_updatable_fields,),
    warnings=workloads.workload_warnings(_stateful_set_warnings, of_name=False),
    subresources=(_STATEFUL_SET_STATUS,),
    scale=workloads.SCALE_BY_SELECTOR,
    columns=(NAME, workloads.READY, AGE, *workloads.CONTAINERS),
)


_TEMPLATE_GENERATION = "deprecated.daemonset.template.generation"


def _template_generation(daemon_set: Obj) -> int:
    """Raises ValueError, which decoding reports."""
    return parse_int(annotations_of(daemon_set).get(_TEMPLATE_GENERATION, "0"))


def _with_generation(daemon_set: Obj, generation: int) -> Obj:
    return with_value(daemon_set, ("metadata", "annotations", _TEMPLATE_GENERATION), str(generation))


def _default_generation(daemon_set: Obj) -> None:
    """Sets the annotation before fields are tracked, so that the object's creator owns it."""
    generation = _template_generation(daemon_set)
    if annotations_of(daemon_set).get(_TEMPLATE_GENERATION) != str(generation):
        daemon_set["metadata"] = _with_generation(daemon_set, generation)["metadata"]


def _prepare_daemon_set(new: Obj, old: Obj | None, ctx: WriteContext) -> Obj:
    new = workloads.prepare_template(new, old, ctx)
    if old is None:
        return _with_generation(new, max(_template_generation(new), 1))
    is_changed = not same(new["spec"]["template"], old["spec"]["template"])
    return _with_generation(new, _template_generation(old) + is_changed)


_daemon_set_bounds = all_of(
    *(FieldValidator(key, int_or_percent, at_most_100_percent) for key in ("maxUnavailable", "maxSurge"))
)


def _daemon_set_strategy(strategy: Obj, at: Path) -> Iterator[FieldError]:
    if strategy["type"] == "RollingUpdate":
        rolling, at = strategy["rollingUpdate"], at / "rollingUpdate"
        yield from _daemon_set_bounds(rolling, at)
        if all(zeros := [workloads.is_zero(bound) for bound in rolling.values()]):
            yield Required(at / "maxUnavailable", "cannot be 0 when maxSurge is 0")
        elif not any(zeros):
            yield Invalid(at / "maxSurge", rolling["maxSurge"], "may not be set when maxUnavailable is non-zero")
    elif strategy["type"] != "OnDelete":
        yield workloads.unknown_strategy(strategy, at, "RollingUpdate", "OnDelete")


_daemon_set_spec = FieldValidator(
    "spec",
    workloads.selects_template,
    FieldValidator("selector", workloads.selects_something("daemonset")),
    workloads.valid_template,
    workloads.runs_forever("DaemonSet"),
    not_negative("minReadySeconds"),
    FieldValidator("updateStrategy", _daemon_set_strategy),
    not_negative("revisionHistoryLimit"),
)
_DAEMON_SET_COUNTS = (
    *("currentNumberScheduled", "numberMisscheduled", "desiredNumberScheduled", "numberReady", "observedGeneration"),
    *("updatedNumberScheduled", "numberAvailable", "numberUnavailable", "collisionCount"),
)
_DAEMON_SET_STATUS = StatusSubresource(
    prepare_for_write=lambda new, old, _ctx: _with_generation(new, _template_generation(old)),
    validate=(FieldValidator("status", not_negative(*_DAEMON_SET_COUNTS)),),
    validate_update=(workloads.collisions_only_grow,),
)

DAEMON_SET = Strategy(
    resource=resources.DAEMON_SETS,
    defaults={
        **POD_SPEC_DEFAULTS,
        "DaemonSet": _default_generation,
        "DaemonSetSpec": {"revisionHistoryLimit": 10},
        "DaemonSetUpdateStrategy": workloads.rolling_by_default(maxUnavailable=1, maxSurge=0),
    },
    prepare_for_write=_prepare_daemon_set,
    generation_follows=("spec",),
    rechecks_prefix=False,
    validate=(_daemon_set_spec,),
    validate_update=(workloads.selector_is_immutable,),
    warnings=workloads.workload_warnings(of_name=False),
    subresources=(_DAEMON_SET_STATUS,),
    columns=(
        NAME,
        workloads.count_column("Desired", "status.desiredNumberScheduled"),
        workloads.count_column("Current", "status.currentNumberScheduled"),
        workloads.count_column("Ready", "status.numberReady"),
        workloads.count_column("Up-to-date", "status.updatedNumberScheduled"),
        workloads.count_column("Available", "status.numberAvailable"),
        Column("Node Selector", derived(lambda obj: label_list(dig(obj, "spec", "template", "spec", "nodeSelector")))),
        AGE,
        *workloads.CONTAINERS,
        workloads.SELECTOR,
    ),
)


def _controller_name(revision: Obj) -> str:
    if not (owner := controller_of(revision)):
        return "<none>"
    kind = ".".join(filter(None, (owner["kind"], split_api_version(owner["apiVersion"])[0])))
    return f"{kind.lower()}/{owner['name']}"


def _revision_data(revision: Obj, at: Path) -> Iterator[FieldError]:
    if revision.get("data") is None:
        yield Required(at / "data", "data is mandatory")
    elif type(revision["data"]) is not dict:
        yield Required(at / "data", "data must be a valid JSON object")


CONTROLLER_REVISION = Strategy(
    resource=resources.CONTROLLER_REVISIONS,
    rechecks_prefix=False,
    validate=(not_negative("revision"),),
    validate_create=(_revision_data,),
    validate_update=(immutable("data"),),
    columns=(NAME, Column("Controller", derived(_controller_name)), Column("Revision", value_at("revision", 0)), AGE),
)
