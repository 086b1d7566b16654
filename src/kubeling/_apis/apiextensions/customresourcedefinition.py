"""CustomResourceDefinitions. Controllers accept their names, and delete their objects when they are deleted."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.conditions import conditions_of, with_condition
from kubeling._apimachinery.field_errors import FieldError, Invalid, Path
from kubeling._apimachinery.objects import Obj, dig, finalizers_of, with_metadata, with_value
from kubeling._apimachinery.resources import CUSTOM_RESOURCE_DEFINITIONS
from kubeling._apis.apiextensions.validation import definition_errors, format_warnings, well_formed_names
from kubeling._apis.strategy import StatusSubresource, Strategy, Termination
from kubeling._apis.validation.fields import FieldValidator
from kubeling._apis.validation.metadata import METADATA
from kubeling._helpers.crd import CLEANUP_FINALIZER

_DELETION_PENDING = {
    "type": "Terminating",
    "status": "True",
    "reason": "InstanceDeletionPending",
    "message": "CustomResourceDefinition marked for deletion; CustomResource deletion will begin soon",
}


def _default_spec(spec: Obj) -> None:
    names = spec["names"]
    if kind := names["kind"]:
        spec["names"] = {"singular": kind.lower(), "listKind": f"{kind}List", **names}
    spec.setdefault("conversion", {"strategy": "None"})


def _with_stored_version(definition: Obj) -> Obj:
    known = dig(definition, "status", "storedVersions", default=[])
    storage = next((version["name"] for version in definition["spec"]["versions"] or () if version["storage"]), None)
    if storage is None or storage in known:
        return definition
    return with_value(definition, ("status", "storedVersions"), [*known, storage])


def _default_definition(definition: Obj) -> None:
    if not definition["status"]["storedVersions"]:
        definition["status"] = _with_stored_version(definition)["status"]


def _begin_termination(definition: Obj, _options: Obj, now: str) -> Obj:
    finalizers = list(dict.fromkeys([*finalizers_of(definition), CLEANUP_FINALIZER]))
    conditions = with_condition(conditions_of(definition), _DELETION_PENDING, now)
    return with_value(with_metadata(definition, finalizers=finalizers), ("status", "conditions"), conditions)


def _named_after_its_resource(definition: Obj, _at: Path) -> Iterator[FieldError]:
    spec = definition["spec"]
    for key in ("generateName", "name"):
        if (name := definition["metadata"].get(key)) and name != f"{spec['names']['plural']}.{spec['group']}":
            yield Invalid(METADATA / key, name, 'must be spec.names.plural+"."+spec.group')


_STATUS = StatusSubresource(
    unowned=("metadata", "spec"), validate=(FieldValidator("status.acceptedNames", well_formed_names),)
)

CUSTOM_RESOURCE_DEFINITION = Strategy(
    resource=CUSTOM_RESOURCE_DEFINITIONS,
    defaults={
        "CustomResourceDefinition": _default_definition,
        "CustomResourceDefinitionSpec": _default_spec,
        "ServiceReference": {"port": 443},
    },
    prepare_for_write=lambda new, _old, _ctx: _with_stored_version(new),
    generation_follows=("spec",),
    standard_finalizers=False,
    validate_create=(_named_after_its_resource, lambda definition, _at: definition_errors(definition, None)),
    validate_update=(definition_errors,),
    warnings=format_warnings,
    subresources=(_STATUS,),
    allow_unconditional_update=False,
    termination=Termination(begin=_begin_termination),
)
