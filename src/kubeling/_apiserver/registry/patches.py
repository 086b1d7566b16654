"""Applies each kind of patch, and gives its failures the status that Kubernetes gives them."""

from __future__ import annotations

from typing import Any

from kubeling._apimachinery.api import PatchType
from kubeling._apimachinery.errors import ApiError, BadRequestError, InvalidError, conflict, invalid, too_large
from kubeling._apimachinery.field_errors import Invalid
from kubeling._apimachinery.objects import Obj, dig, uid_of, with_metadata, with_value
from kubeling._apimachinery.resources import qualified_kind
from kubeling._apimachinery.text import show
from kubeling._apiserver.registry import decode
from kubeling._apiserver.registry.codec import Codec
from kubeling._apiserver.registry.request import Body, RequestContext
from kubeling._schema.patch import MAX_OPERATIONS, DirectiveError, PatchError, json_patch, merge_patch, strategic_patch
from kubeling._schema.serializer.json_text import check_depth

_REJECTED = "the server rejected our request due to an error in our request"


def patched(ctx: RequestContext, live: Obj, type_: PatchType, patch: Body) -> Obj:
    """The decoded result of any patch but an apply."""
    codec = ctx.scope.codec
    if type_ is PatchType.JSON:
        value = _json_patched(live, patch.value)
    elif type(patch.value) is not dict:
        raise BadRequestError("error decoding patch: it is not an object")
    elif type_ is PatchType.MERGE:
        value = merge_patch(live, patch.value)
    else:
        value = _strategically_patched(codec, live, patch.value)
    if type_ is not PatchType.STRATEGIC and type(value) is dict and not (value.get("kind") or value.get("apiVersion")):
        raise BadRequestError("the patched object has neither a kind nor an apiVersion")
    try:
        _check_type(ctx, value)
        body = Body(value, patch.strict_errors)
        return decode.in_request_namespace(ctx, decode.decode(ctx, body, live, type_))
    except ValueError as error:
        # Kubernetes quotes the whole result here. Secret values stay out of it, since clients log errors.
        if (secret_fields := ctx.served.strategy.secret_fields) and type(value) is dict:
            value = {key: item for key, item in value.items() if key not in secret_fields}
        raise invalid("", "", "", [Invalid("patch", show(value), str(error))]) from None


def _check_type(ctx: RequestContext, value: Any) -> None:
    try:
        decode.check_type(ctx, value)
    except BadRequestError as error:
        raise ValueError(str(error)) from None


def applied(ctx: RequestContext, live: Obj | None, config: Body, now: str) -> Obj:
    """The decoded result of a server-side apply, with its managers."""
    value = _checked_configuration(ctx.scope.codec, config.value)
    merged = ctx.scope.field_manager.apply(live, value, ctx.manager, now, force=ctx.options.force)
    try:
        # The managers are the server's own work, and need no decoding.
        body = Body(with_metadata(merged, managedFields=None), config.strict_errors)
        obj = decode.decode(ctx, body, live, PatchType.APPLY)
    except ValueError as error:
        raise ApiError(f"failed to convert new object to proper version: {error}") from None
    obj = with_metadata(obj, managedFields=merged["metadata"].get("managedFields"))
    if live is None and uid_of(obj):
        cause = f"uid mismatch: the provided object specified uid {uid_of(obj)}, and no existing object was found"
        raise conflict(ctx.served.resource, ctx.name, cause)
    return decode.in_request_namespace(ctx, obj)


def _checked_configuration(codec: Codec, value: Any) -> Obj:
    if type(value) is not dict or type(dig(value, "metadata", default={})) is not dict:
        raise BadRequestError("error decoding YAML: the configuration and its metadata must be objects")
    api_version, kind = value.get("apiVersion", ""), value.get("kind", "")
    if (api_version, kind) != (codec.api_version, codec.kind):
        raise BadRequestError(f"invalid object type: {qualified_kind(str(api_version), kind)}")
    return value if value.get("metadata") is not None else with_value(value, ("metadata",), {})


def _json_patched(live: Obj, operations: Any) -> Any:
    if type(operations) is not list or any(type(operation) is not dict for operation in operations):
        raise BadRequestError("error decoding patch: it is not a list of operations")
    if len(operations) > MAX_OPERATIONS:
        raise too_large(f"The allowed maximum operations in a JSON patch is {MAX_OPERATIONS}, got {len(operations)}")
    try:
        value = json_patch(live, operations)
        check_depth(value)
    except ValueError:
        raise InvalidError(_REJECTED, {}) from None
    return value


def _strategically_patched(codec: Codec, live: Obj, patch: Obj) -> Obj:
    try:
        return strategic_patch(codec.schema, live, patch)
    except DirectiveError as error:
        raise BadRequestError(str(error)) from None
    except PatchError as error:
        raise ApiError(str(error)) from None
