"""PersistentVolumeClaims."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery import names
from kubeling._apimachinery.field_errors import FieldError, Forbidden, Invalid, NotSupported, Path
from kubeling._apimachinery.objects import Obj, annotations_of, dig, edited, is_terminating, same, with_value
from kubeling._apimachinery.quantity import Quantity
from kubeling._apimachinery.resources import PERSISTENT_VOLUME_CLAIMS
from kubeling._apis.columns import AGE, NAME, Column, derived, value_at
from kubeling._apis.core import persistentvolumeclaim_spec
from kubeling._apis.core.persistentvolumeclaim_spec import claim_spec, claim_spec_warnings, valid_amount
from kubeling._apis.feature_gates import is_enabled
from kubeling._apis.strategy import StatusSubresource, Strategy, WriteContext
from kubeling._apis.validation.fields import FieldValidator, each_value
from kubeling._apis.validation.formats import qualified_name
from kubeling._helpers.storage_class import CLASS_ANNOTATION, storage_class_of

CLASS_ADVICE = 'deprecated since v1.8; use "storageClassName" attribute instead'
_REQUEST = ("resources", "requests", "storage")
_MODES = {"ReadWriteOnce": "RWO", "ReadOnlyMany": "ROX", "ReadWriteMany": "RWX", "ReadWriteOncePod": "RWOP"}
_RESIZE_STATES = (
    "ControllerResizeInProgress",
    "ControllerResizeInfeasible",
    "NodeResizeInProgress",
    "NodeResizeInfeasible",
    "NodeResizePending",
)
# Kubernetes drops a `dataSource` of any other kind.
_CLASSIC_SOURCES = (("", "PersistentVolumeClaim"), ("snapshot.storage.k8s.io", "VolumeSnapshot"))


def _with_both_sources(spec: Obj, old: Obj) -> Obj:
    source, reference = spec.get("dataSource"), spec.get("dataSourceRef")
    if dig(reference, "namespace") and "dataSourceRef" not in old and not is_enabled("CrossNamespaceVolumeDataSource"):
        reference = None
    if source and not reference and "dataSource" not in old:
        source = source if (source["apiGroup"] or "", source["kind"]) in _CLASSIC_SOURCES else None
    fallback = reference and {key: reference[key] for key in ("apiGroup", "kind", "name")}
    return edited(spec, dataSource=source or fallback, dataSourceRef=reference or source)


def _prepare(new: Obj, old: Obj | None, _ctx: WriteContext) -> Obj:
    spec = _with_both_sources(new["spec"], old["spec"] if old else {})
    return {**new, "spec": spec, "status": new["status"] if old else {"phase": "Pending"}}


def _size(part: Obj, *path: str) -> Quantity:
    return Quantity.parse(dig(part, *path, default="0"))


def _adopts_class(new: Obj, old: Obj) -> bool:
    """Whether this update names the class that the claim has had by annotation, or gives it its first."""
    name = new["spec"].get("storageClassName")
    is_newly_named = name is not None and "storageClassName" not in old["spec"]
    return is_newly_named and annotations_of(old).get(CLASS_ANNOTATION, name) == name


def _still_valid(new: Obj, old: Obj) -> list[FieldError]:
    """Validates the spec again. A data source's `apiGroup` is excused, since old servers stored invalid ones."""
    is_excused = dig(old["spec"], "dataSourceRef", "apiGroup") is not None
    errors = claim_spec(new["spec"], Path("spec"))
    return [error for error in errors if not (is_excused and error.field.endswith(".apiGroup"))]


def _spec_changes(new: Obj, old: Obj) -> Iterator[FieldError]:
    spec, before = new["spec"], old["spec"]
    allowed: list[tuple[str, ...]] = [] if "volumeName" in before else [("volumeName",)]
    annotation, earlier = (annotations_of(claim).get(CLASS_ANNOTATION, "") for claim in (new, old))
    if _adopts_class(new, old):
        allowed.append(("storageClassName",))
    is_migrated = _adopts_class(new, old) and CLASS_ANNOTATION not in annotations_of(new)
    if annotation != earlier and not is_migrated:
        yield Invalid(f"metadata.annotations.{CLASS_ANNOTATION}", annotation, "field is immutable")
    if old["status"]["phase"] == "Bound":
        allowed.append(("volumeAttributesClassName",))
        if dig(spec, "resources", "requests"):
            allowed.append(_REQUEST)
    for path in allowed:
        spec = with_value(spec, path, dig(before, *path))
    if _size(spec, *_REQUEST) == _size(before, *_REQUEST):
        spec = with_value(spec, _REQUEST, dig(before, *_REQUEST))
    if not same(spec, before):
        mutable = "resources.requests and volumeAttributesClassName for bound claims"
        yield Forbidden("spec", f"spec is immutable after creation except {mutable}")


def _only_grows(new: Obj, old: Obj) -> Iterator[FieldError]:
    """A failed expansion may be retried with less, but never with less than the volume has."""
    wanted = _size(new["spec"], *_REQUEST)
    if wanted < _size(old["spec"], *_REQUEST) and wanted <= _size(old["status"], "capacity", "storage"):
        yield Forbidden("spec.resources.requests.storage", "field can not be less than status.capacity")


def _mode_and_attributes_are_kept(new: Obj, old: Obj) -> Iterator[FieldError]:
    spec, field = new["spec"], "volumeAttributesClassName"
    if spec["volumeMode"] != old["spec"]["volumeMode"]:
        yield Invalid("volumeMode", spec["volumeMode"], "field is immutable")
    is_emptied = not spec.get(field) and spec.get(field) != old["spec"].get(field)
    if is_emptied and "currentVolumeAttributesClassName" in old["status"]:
        emptied = "an empty string" if field in spec else "nil"
        detail = f"update to {emptied} is forbidden when status.currentVolumeAttributesClassName is not nil"
        yield Forbidden(f"spec.{field}", detail)


def _resource_keys(entries: Obj, at: Path) -> Iterator[FieldError]:
    for name in entries:
        if names.qualified_name(name):
            yield from qualified_name(name, at)
        elif name != "storage" and ("/" not in name or "kubernetes.io/" in name):
            yield NotSupported(at, name, ("storage",))


def _resize_states(states: Obj, at: Path) -> Iterator[FieldError]:
    yield from (NotSupported(at, name, _RESIZE_STATES) for name, state in states.items() if state not in _RESIZE_STATES)


def _warnings(claim: Obj, _old: Obj | None) -> Iterator[str]:
    if CLASS_ANNOTATION in annotations_of(claim):
        yield f"metadata.annotations[{CLASS_ANNOTATION}]: {CLASS_ADVICE}"
    yield from claim_spec_warnings(claim["spec"], Path("spec"))


def abbreviated_modes(part: Obj) -> str:
    return ",".join(short for mode, short in _MODES.items() if mode in part.get("accessModes", ()))


def shown_phase(obj: Obj) -> str:
    return "Terminating" if is_terminating(obj) else str(obj["status"]["phase"])


def _bound_size(claim: Obj) -> str:
    return str(dig(claim, "status", "capacity", "storage", default="0")) if "volumeName" in claim["spec"] else ""


ATTRIBUTES_CLASS = Column(
    "VolumeAttributesClass", derived(lambda obj: obj["spec"].get("volumeAttributesClassName", "<unset>"))
)
VOLUME_MODE = Column("VolumeMode", value_at("spec.volumeMode"), priority=1)

PERSISTENT_VOLUME_CLAIM = Strategy(
    resource=PERSISTENT_VOLUME_CLAIMS,
    defaults=persistentvolumeclaim_spec.CLAIM_SPEC_DEFAULTS,
    prepare_for_write=_prepare,
    validate_create=(FieldValidator("spec", claim_spec),),
    validate_update=(_still_valid, _spec_changes, _only_grows, _mode_and_attributes_are_kept),
    warnings=_warnings,
    subresources=(
        StatusSubresource(
            validate=(
                FieldValidator("status.capacity", each_value(valid_amount)),
                FieldValidator("status.allocatedResourceStatuses", _resource_keys, _resize_states),
                FieldValidator("status.allocatedResources", _resource_keys, each_value(valid_amount)),
            )
        ),
    ),
    columns=(
        NAME,
        Column("Status", derived(shown_phase)),
        Column("Volume", value_at("spec.volumeName")),
        Column("Capacity", derived(_bound_size)),
        Column(
            "Access Modes",
            derived(lambda claim: abbreviated_modes(claim["status"]) if "volumeName" in claim["spec"] else ""),
        ),
        Column("StorageClass", derived(storage_class_of)),
        ATTRIBUTES_CLASS,
        AGE,
        VOLUME_MODE,
    ),
    delete_returns_object=True,
)
