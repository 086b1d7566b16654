"""Validates an object that the server cannot try yet, for lack of its namespace, its account or its schema."""

from __future__ import annotations

import contextlib

from kubeling._apimachinery import resources
from kubeling._apimachinery.api import WriteOptions
from kubeling._apimachinery.errors import ApiError, ForbiddenError, invalid
from kubeling._apimachinery.field_errors import ROOT
from kubeling._apimachinery.objects import Obj, dig, edited, with_metadata
from kubeling._apimachinery.resources import Ref, Resource
from kubeling._toolkit.apply.earlier_changes import is_from_webhook
from kubeling._toolkit.apply.immutable_fields import causes_of
from kubeling._toolkit.operation import OperationContext

_READ_BY_ADMISSION = ("serviceAccountName", "serviceAccount", "priorityClassName", "runtimeClassName")


async def error_in(op: OperationContext, namespace: str, ref: Ref, manifest: Obj) -> ApiError | None:
    """The failed validation of a dry run of a create there. Any other refusal says nothing of the object."""
    obj = with_metadata(manifest, namespace=namespace or None)
    if ref.resource == resources.SECRETS:
        # Another namespace's webhooks are not to see the values.
        obj = edited(obj, type=None, data=dict.fromkeys(obj.get("data") or (), ""))
    elif ref.resource == resources.PODS and isinstance(obj.get("spec"), dict):
        obj = edited(obj, spec=edited(obj["spec"], **dict.fromkeys(_READ_BY_ADMISSION)))
    try:
        await op.sweeping().api.create(ref.resource, obj, options=WriteOptions(dry_run=True))
    except ApiError as error:
        # A pod's resources are completed by its own namespace's limits, and addresses have a check of their own.
        unsure = ("allocate", ".resources") if ref.resource == resources.PODS else ("allocate",)
        if not is_from_webhook(error) and any(
            not any(word in f"{cause['field']} {cause['message']}" for word in unsure) for cause in causes_of(error)
        ):
            return None if await _may_be_mutated(op, ref.resource) else error
    return None


async def error_against(
    op: OperationContext, definition: Obj, ref: Ref, manifest: Obj, *, is_new: bool
) -> ApiError | None:
    """What the schema of this CRD has against a custom object. Its rules in CEL are left to the server.

    Only an object that `is_new` is validated, since a stored one has fields of others, and may keep invalid values.
    """
    from kubeling._schema.compiled import compile_schema
    from kubeling._schema.managedfields.merge import stated_fields
    from kubeling._schema.structural.prune_default import Coercer
    from kubeling._schema.structural.schema import complete_schema
    from kubeling._schema.structural.validation import Validator

    (group, version, _, kind, _), _, name = ref
    declared = next((entry for entry in definition["spec"]["versions"] if entry["name"] == version), None)
    if (schema := dig(declared, "schema", "openAPIV3Schema")) is None:
        return None
    try:
        stated_fields(compile_schema(complete_schema(schema)), manifest)
        obj = Coercer(schema, is_resource=True).coerce(manifest).object
    except ValueError as error:
        return ApiError(f"it does not fit its CustomResourceDefinition in this input: {error}")
    if dig(declared, "subresources", "status") is not None:
        obj = edited(obj, status=None)
    errors = Validator(schema).errors(obj, ROOT) if is_new else []
    return invalid(group, kind, name, errors) if errors and not await _may_be_mutated(op, ref.resource) else None


async def _may_be_mutated(op: OperationContext, resource: Resource) -> bool:
    """Whether a webhook might yet make the object valid."""
    with contextlib.suppress(ForbiddenError):
        return any(
            {"*", resource.group} & set(rule.get("apiGroups") or ())
            and {"*", "*/*", resource.plural} & set(rule.get("resources") or ())
            for configuration in await op.list(resources.MUTATING_WEBHOOKS)
            for webhook in configuration.object.get("webhooks") or ()
            for rule in webhook.get("rules") or ()
        )
    return False
