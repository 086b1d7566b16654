"""What a kind's declaration does to an object on its way in, and the checks that follow. Nothing here does I/O."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from kubeling._apimachinery.errors import invalid
from kubeling._apimachinery.field_errors import ROOT, FieldError, Path, Ratcheted
from kubeling._apimachinery.names import MAX_GENERATED_NAME_PREFIX
from kubeling._apimachinery.objects import (
    Obj,
    dig,
    edited,
    generation_of,
    name_of,
    owners_of,
    same,
    with_metadata,
    with_value,
)
from kubeling._apis.lookup import STORED_AS
from kubeling._apis.strategy import ALL_CONTENT, StatusSubresource, Strategy, Subresource, WriteContext
from kubeling._apis.validation import metadata
from kubeling._apis.validation.fields import FieldValidator, Validator
from kubeling._apiserver.registry.api_resource import ServedResource
from kubeling._apiserver.registry.request import RequestContext
from kubeling._schema.managedfields.fieldset import canonical_json

_SERVER_METADATA = frozenset(
    ("uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "selfLink")
)


def without_server_metadata(obj: Obj) -> Obj:
    if _SERVER_METADATA.isdisjoint(obj["metadata"]):
        return obj
    return with_metadata(obj, **dict.fromkeys(_SERVER_METADATA))


def without_repeated_owners(call: RequestContext, obj: Obj) -> Obj:
    owners = owners_of(obj)
    if len(owners) < 2 or len({each["uid"] for each in owners}) == len(owners):
        return obj
    distinct: dict[bytes, Obj] = {}
    repeated = []
    for owner in owners:
        if (text := canonical_json(owner)) in distinct:
            repeated.append(owner["uid"])
        distinct[text] = owner
    if repeated:
        call.warn(
            ".metadata.ownerReferences contains duplicate entries; API server dedups owner references in 1.20+, and "
            "may reject such requests as early as 1.24; please fix your requests; duplicate UID(s) observed: "
            + ", ".join(repeated)
        )
    return with_metadata(obj, ownerReferences=list(distinct.values()))


def prepare_create(call: RequestContext, obj: Obj, occasion: WriteContext) -> Obj:
    served, strategy = call.served, call.served.strategy
    meta = {**obj["metadata"], "uid": occasion.random.uid(), "creationTimestamp": occasion.now}
    if "name" not in meta and "generateName" in meta:
        meta["name"] = meta["generateName"][:MAX_GENERATED_NAME_PREFIX] + occasion.random.suffix()
    if strategy.generation_follows:
        meta["generation"] = 1
    obj = {**obj, "metadata": meta}
    if served.status and not served.status.settable_on_create:
        obj = edited(obj, status=served.codec.empty.get("status"))
    if strategy.prepare_for_write:
        obj = strategy.prepare_for_write(obj, None, occasion)
    errors = [
        *metadata.identity_errors(obj["metadata"], strategy.name_format),
        *call.scope.check_new_metadata(obj["metadata"], metadata.METADATA),
        *call.scope.check_new_object(obj, ROOT),
    ]
    _conclude(call, strategy, obj, None, errors)
    return obj


def prepare_update(call: RequestContext, part: Subresource | None, new: Obj, old: Obj, occasion: WriteContext) -> Obj:
    strategy, route = call.served.strategy, part or call.served.strategy
    new = _with_server_metadata(new, old)
    if "selfLink" in new["metadata"] and not occasion.dry_run:
        new = with_metadata(new, selfLink=None)
    for path in call.scope.fixed_fields:
        new = _with_stored(new, old, path)
    if route.prepare_for_write:
        new = route.prepare_for_write(new, old, occasion)
    if not isinstance(part, StatusSubresource) and _is_new_generation(call.served, new, old):
        new = with_metadata(new, generation=generation_of(old) + 1)
    errors = list(metadata.change_errors(new, old))
    # Kubernetes finds these twice, in its generic check and in the kind's, and lists both.
    errors += errors
    has_new_prefix = new["metadata"].get("generateName") != old["metadata"].get("generateName")
    if has_new_prefix and strategy.rechecks_prefix and not part:
        errors += metadata.prefix_errors(new["metadata"], strategy.name_format)
    errors += _run_on_changes(call.scope.metadata_rules, new["metadata"], old["metadata"], metadata.METADATA)
    errors += _run_on_changes(route.validate, new, old, ROOT)
    for check in route.validate_update:
        errors += check(new, old)
    _conclude(call, route, new, old, errors)
    return new


def _is_new_generation(served: ServedResource, new: Obj, old: Obj) -> bool:
    followed = served.strategy.generation_follows
    if followed == ALL_CONTENT:
        keys = (new.keys() | old.keys()) - {"metadata", *served.scopes[""].fixed_fields}
        return any(not same(new.get(key), old.get(key)) for key in keys)
    return any(not same(dig(new, *path.split(".")), dig(old, *path.split("."))) for path in followed)


def _with_server_metadata(new: Obj, old: Obj) -> Obj:
    """A client that leaves these out keeps them. One that changes its UID or grace period is told so later."""
    stored = old["metadata"]
    kept = {key: stored[key] for key in ("uid", "deletionGracePeriodSeconds") if key in stored}
    forced = {key: stored[key] for key in ("creationTimestamp", "deletionTimestamp") if key in stored}
    meta = {**kept, **new["metadata"], **forced, "resourceVersion": stored["resourceVersion"]}
    return {**new, "metadata": edited(meta, generation=stored.get("generation"))}


def _with_stored(new: Obj, old: Obj, path: str) -> Obj:
    if path == "metadata":
        return {**new, "metadata": edited(old["metadata"], managedFields=new["metadata"].get("managedFields"))}
    return with_value(new, path.split("."), dig(old, *path.split(".")))


def _run_on_changes(checks: Iterable[Validator], new: Obj, old: Obj, at: Path) -> Iterator[FieldError]:
    for check in checks:
        if not (isinstance(check, FieldValidator) and check.sees_no_change(new, old)):
            yield from check(new, at)


def _conclude(
    call: RequestContext, route: Strategy | Subresource, new: Obj, old: Obj | None, errors: Sequence[FieldError]
) -> None:
    if errors:
        call.warn(*(str(each) for each in errors if isinstance(each, Ratcheted)))
        errors = [each for each in errors if not isinstance(each, Ratcheted)]
    if errors:
        resource = STORED_AS.get(call.served.resource, call.served.resource)
        raise invalid(resource.group, resource.kind, name_of(new), errors)
    if route.warnings:
        call.warn(*route.warnings(new, old))
