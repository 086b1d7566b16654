"""A write as webhooks and policies are shown it: an AdmissionRequest, in the version that they asked for."""

from __future__ import annotations

from kubeling._apimachinery.errors import ApiError, internal_error
from kubeling._apimachinery.objects import Obj, without_empty
from kubeling._apimachinery.resources import NAMESPACES
from kubeling._apiserver.admission.chain import CONNECT, AdmissionAttributes
from kubeling._apiserver.registry.api_resource import ServedResource
from kubeling._storage.records import Record


async def request_for(attrs: AdmissionAttributes, served: ServedResource) -> Obj:
    """Without its `uid`. Raises `ApiError` if the objects cannot be converted."""
    ctx = attrs.ctx
    obj, old = [await converted(state, ctx.served, served, ctx.subresource) for state in (attrs.object, attrs.old)]
    return {
        "kind": _kind(served, ctx.subresource),
        "resource": _resource(served),
        **without_empty(subResource=ctx.subresource),
        "requestKind": _kind(ctx.served, ctx.subresource),
        "requestResource": _resource(ctx.served),
        **without_empty(
            requestSubResource=ctx.subresource,
            name=attrs.requested_name,
            # A namespace counts as being inside itself.
            namespace=attrs.requested_name if served.resource == NAMESPACES else ctx.namespace,
        ),
        "operation": attrs.operation.value,
        "userInfo": ctx.user.as_user_info(),
        "object": obj,
        "oldObject": old,
        "dryRun": ctx.options.dry_run,
        "options": _options(attrs),
    }


async def converted(obj: Obj | None, source: ServedResource, target: ServedResource, subresource: str) -> Obj | None:
    """What a subresource has of its own, such as a Scale, is the same in every version."""
    if not obj or source is target or _kind(source, subresource) == _kind(target, subresource):
        return obj or None
    try:
        return (await target.from_stored([Record(await source.to_stored(obj))]))[0].object
    except ApiError as error:
        raise internal_error(error.message) from None


def _kind(served: ServedResource, subresource: str) -> Obj:
    entry, resource = served.subresources.get(subresource, served.entry), served.resource
    group, version = entry.get("group", resource.group), entry.get("version", resource.version)
    return {"group": group, "version": version, "kind": entry["kind"]}


def _resource(served: ServedResource) -> Obj:
    return {"group": served.resource.group, "version": served.resource.version, "resource": served.resource.plural}


def _options(attrs: AdmissionAttributes) -> Obj | None:
    if attrs.operation is CONNECT:
        return None
    options = attrs.ctx.options
    given = without_empty(
        dryRun=["All"] * options.dry_run, fieldManager=options.field_manager, fieldValidation=options.field_validation
    )
    typed = {"kind": f"{attrs.operation.title()}Options", "apiVersion": "meta.k8s.io/v1"}
    return {**(attrs.delete_options or {}), **given, **typed}
