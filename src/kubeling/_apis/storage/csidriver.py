"""CSIDrivers."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.field_errors import Duplicate, FieldError, Invalid, Path
from kubeling._apimachinery.objects import Obj, generation_of, with_metadata
from kubeling._apimachinery.resources import Resource
from kubeling._apis.columns import AGE, NAME, Column, boolean_column, derived
from kubeling._apis.feature_gates import without_disabled_fields
from kubeling._apis.strategy import Strategy, WriteContext
from kubeling._apis.validation.fields import FieldValidator, each_unindexed, immutable, one_of
from kubeling._apis.validation.formats import token_lifetime

_DRIVER_DEFAULTS = {
    "attachRequired": True,
    "podInfoOnMount": False,
    "volumeLifecycleModes": ["Persistent"],
    "storageCapacity": False,
    "fsGroupPolicy": "ReadWriteOnceWithFSType",
    "requiresRepublish": False,
    "seLinuxMount": False,
}


def _prepare_driver(new: Obj, old: Obj | None, _ctx: WriteContext) -> Obj:
    """A driver has no generation until it first changes."""
    new = without_disabled_fields("CSIDriver", new)
    return with_metadata(new, generation=generation_of(old) + 1) if old and new["spec"] != old["spec"] else new


def _token_requests(requests: list[Obj], at: Path) -> Iterator[FieldError]:
    seen = set()
    for index, request in enumerate(requests):
        if request["audience"] in seen:
            yield Duplicate(at / index / "audience", request["audience"])
        else:
            yield from FieldValidator("expirationSeconds", token_lifetime)(request, at / index)
        seen.add(request["audience"])


def _keeps_attaching(new: Obj, old: Obj) -> Iterator[FieldError]:
    if new["spec"]["attachRequired"] != old["spec"]["attachRequired"]:
        yield Invalid("spec.attachedRequired", new["spec"]["attachRequired"], "field is immutable")


def _audiences(driver: Obj) -> str:
    requests = driver["spec"].get("tokenRequests")
    return ",".join(request["audience"] for request in requests) if requests else "<unset>"


CSI_DRIVER = Strategy(
    resource=Resource("storage.k8s.io", "v1", "csidrivers", "CSIDriver", False),
    defaults={"CSIDriverSpec": _DRIVER_DEFAULTS},
    prepare_for_write=_prepare_driver,
    validate=(
        FieldValidator("spec.fsGroupPolicy", one_of("File", "None", "ReadWriteOnceWithFSType")),
        FieldValidator("spec.tokenRequests", _token_requests),
        FieldValidator("spec.volumeLifecycleModes", each_unindexed(one_of("Persistent", "Ephemeral"))),
    ),
    validate_update=(_keeps_attaching, immutable("spec.volumeLifecycleModes")),
    columns=(
        NAME,
        boolean_column("AttachRequired", "spec.attachRequired"),
        boolean_column("PodInfoOnMount", "spec.podInfoOnMount"),
        boolean_column("StorageCapacity", "spec.storageCapacity"),
        Column("TokenRequests", derived(_audiences)),
        boolean_column("RequiresRepublish", "spec.requiresRepublish"),
        Column("Modes", derived(lambda driver: ",".join(driver["spec"]["volumeLifecycleModes"]) or "<none>")),
        AGE,
    ),
    allow_unconditional_update=False,
    delete_returns_object=True,
)
