"""Preparation and validation of an object on its way in (`rest.BeforeCreate` and `rest.BeforeUpdate`).

Preparation draws names, reads the store and allocates, so it runs on the loop. Validation is pure, and is offloaded.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from kubeling._apimachinery.errors import invalid
from kubeling._apimachinery.field_errors import ROOT, FieldError, Path, Ratcheted
from kubeling._apimachinery.names import MAX_GENERATED_NAME_PREFIX
from kubeling._apimachinery.objects import (
    Obj,
    edited,
    generation_of,
    name_of,
    owners_of,
    same,
    value_of,
    with_metadata,
    with_value,
)
from kubeling._apis.lookup import STORED_AS
from kubeling._apis.strategy import ALL_CONTENT, StatusSubresource, Strategy, WriteContext
from kubeling._apis.validation import metadata
from kubeling._apis.validation.fields import FieldValidator, Validator
from kubeling._apiserver.registry.api_resource import CreateChecks, ServedResource
from kubeling._apiserver.registry.request import RequestContext
from kubeling._schema.managedfields.fieldset import canonical_json

_SERVER_METADATA = {"uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "selfLink"}


def without_server_metadata(obj: Obj) -> Obj:
    if _SERVER_METADATA.isdisjoint(obj["metadata"]):
        return obj
    return with_metadata(obj, **dict.fromkeys(_SERVER_METADATA))


def without_repeated_owners(ctx: RequestContext, obj: Obj) -> Obj:
    owners = owners_of(obj)
    if len(owners) < 2 or len({reference["uid"] for reference in owners}) == len(owners):
        return obj
    distinct: dict[bytes, Obj] = {}
    repeated = []
    for owner in owners:
        if (text := canonical_json(owner)) in distinct:
            repeated.append(owner["uid"])
        distinct[text] = owner
    if repeated:
        ctx.warn(
            ".metadata.ownerReferences contains duplicate entries; API server dedups owner references in 1.20+, and "
            "may reject such requests as early as 1.24; please fix your requests; duplicate UID(s) observed: "
            + ", ".join(repeated)
        )
    return with_metadata(obj, ownerReferences=list(distinct.values()))


def with_identity(served: ServedResource, obj: Obj, write: WriteContext) -> Obj:
    """A new object with what the server gives every kind: a UID, a name if it asks for one, and an empty status."""
    meta = {**obj["metadata"], "uid": write.random.uid(), "creationTimestamp": write.now}
    if "name" not in meta and "generateName" in meta:
        meta["name"] = meta["generateName"][:MAX_GENERATED_NAME_PREFIX] + write.random.suffix()
    if served.strategy.generation_follows:
        meta["generation"] = 1
    obj = {**obj, "metadata": meta}
    if served.status and not served.status.settable_on_create:
        return edited(obj, status=served.codec.empty.get("status"))
    return obj


def prepare_create(served: ServedResource, obj: Obj, write: WriteContext) -> Obj:
    prepare = served.strategy.prepare_for_write
    return prepare(obj, None, write) if prepare else obj


def validate_create(ctx: RequestContext, obj: Obj, checks: CreateChecks) -> None:
    errors: list[FieldError] = []
    for validate in checks.validators:
        errors += validate(obj)
    if errors:
        _refuse(ctx, obj, errors)
    for warnings in checks.warnings:
        ctx.warn(*warnings(obj))


def prepare_update(ctx: RequestContext, new: Obj, old: Obj, write: WriteContext) -> Obj:
    strategy = ctx.scope.subresource_strategy or ctx.served.strategy
    new = _with_server_metadata(new, old)
    if "selfLink" in new["metadata"] and not write.dry_run:
        new = with_metadata(new, selfLink=None)
    for path in ctx.scope.fixed_fields:
        new = _with_stored(new, old, path)
    if strategy.prepare_for_write:
        new = strategy.prepare_for_write(new, old, write)
    if not isinstance(strategy, StatusSubresource) and _is_new_generation(ctx.served, new, old):
        new = with_metadata(new, generation=generation_of(old) + 1)
    return new


def validate_update(ctx: RequestContext, new: Obj, old: Obj) -> None:
    strategy = ctx.scope.subresource_strategy or ctx.served.strategy
    errors = list(metadata.change_errors(new, old))
    # Kubernetes finds these twice, in its generic check and in the kind's, and lists both.
    errors += errors
    has_new_prefix = new["metadata"].get("generateName") != old["metadata"].get("generateName")
    if has_new_prefix and isinstance(strategy, Strategy) and strategy.rechecks_prefix:
        errors += metadata.prefix_errors(new["metadata"], strategy.name_format)
    errors += _validate_changes(ctx.scope.metadata_validators, new["metadata"], old["metadata"], metadata.METADATA)
    errors += _validate_changes(strategy.validate, new, old, ROOT)
    for validate in strategy.validate_update:
        errors += validate(new, old)
    if errors:
        _refuse(ctx, new, errors)
    if strategy.warnings:
        ctx.warn(*strategy.warnings(new, old))


def validate_managers(ctx: RequestContext, obj: Obj) -> None:
    """Runs only if the client has sent managers of its own, since those that the server writes are valid."""
    _refuse(ctx, obj, [*metadata.manager_errors(obj["metadata"].get("managedFields", ()))])


def _is_new_generation(served: ServedResource, new: Obj, old: Obj) -> bool:
    followed = served.strategy.generation_follows
    if followed == ALL_CONTENT:
        keys = (new.keys() | old.keys()) - {"metadata", *served.scopes[""].fixed_fields}
        return any(not same(new.get(key), old.get(key)) for key in keys)
    return any(not same(value_of(new, path.split(".")), value_of(old, path.split("."))) for path in followed)


def _with_server_metadata(new: Obj, old: Obj) -> Obj:
    """Keeps the server's metadata if the client left it out. Validation refuses a changed UID or grace period."""
    stored = old["metadata"]
    kept = {key: stored[key] for key in ("uid", "deletionGracePeriodSeconds") if key in stored}
    forced = {key: stored[key] for key in ("creationTimestamp", "deletionTimestamp") if key in stored}
    meta = {**kept, **new["metadata"], **forced, "resourceVersion": stored["resourceVersion"]}
    return {**new, "metadata": edited(meta, generation=stored.get("generation"))}


def _with_stored(new: Obj, old: Obj, path: str) -> Obj:
    if path == "metadata":
        return {**new, "metadata": edited(old["metadata"], managedFields=new["metadata"].get("managedFields"))}
    keys = path.split(".")
    return new if (stored := value_of(old, keys)) is value_of(new, keys) else with_value(new, keys, stored)


def _validate_changes(validators: Iterable[Validator], new: Obj, old: Obj, at: Path) -> Iterator[FieldError]:
    for validate in validators:
        if not (isinstance(validate, FieldValidator) and validate.sees_no_change(new, old)):
            yield from validate(new, at)


def _refuse(ctx: RequestContext, obj: Obj, errors: Sequence[FieldError]) -> None:
    """Raises `InvalidError`, unless every error is ratcheted. Those become warnings."""
    ctx.warn(*(str(error) for error in errors if isinstance(error, Ratcheted)))
    if errors := [error for error in errors if not isinstance(error, Ratcheted)]:
        resource = STORED_AS.get(ctx.served.resource, ctx.served.resource)
        raise invalid(resource.group, resource.kind, name_of(obj), errors)
