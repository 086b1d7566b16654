"""Turns a request's body or patch into a decoded object, and checks that it agrees with the URL."""

from __future__ import annotations

from types import NoneType
from typing import Any

from kubeling._apimachinery.api import PatchType
from kubeling._apimachinery.errors import ApiError, BadRequestError, InvalidError, conflict, invalid, too_large
from kubeling._apimachinery.field_errors import Invalid
from kubeling._apimachinery.objects import Obj, dig, name_of, namespace_of, uid_of, with_metadata, with_value
from kubeling._apimachinery.resources import qualified_kind, split_api_version
from kubeling._apimachinery.text import quote, show
from kubeling._apiserver.registry.codec import Codec
from kubeling._apiserver.registry.request import Body, RequestContext
from kubeling._schema.patch import MAX_OPERATIONS, DirectiveError, PatchError, json_patch, merge_patch, strategic_patch
from kubeling._schema.serializer.decoding import Decoded
from kubeling._schema.serializer.json_text import TOO_DEEP, check_depth
from kubeling._schema.serializer.narrowing import narrowed
from kubeling._schema.serializer.scalars import TypeMismatchError

_MAX_STRICT_ERRORS = 100
_REJECTED = "the server rejected our request due to an error in our request"


def decode_body(ctx: RequestContext, body: Body, stored: Obj | None = None) -> Obj:
    check_type(ctx, body.value)
    try:
        return decode(ctx, body, stored)
    except ValueError as error:
        codec = ctx.scope.codec
        raise _cannot_handle(codec, codec.kind, codec.api_version, str(error)) from None


def decode(ctx: RequestContext, body: Body, stored: Obj | None, patch_type: PatchType | None = None) -> Obj:
    """Decodes a body, or the result of a patch of this type. Raises ValueError."""
    codec = ctx.scope.codec
    try:
        decoded = _decoded(codec, body.value, stored, patch_type)
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    obj, unknown = decoded.object, decoded.unknown_fields
    if unknown or body.strict_errors:
        unknown = sorted(unknown) if patch_type and not codec.requires_type else unknown
        found = dict.fromkeys([*body.strict_errors, *(f"unknown field {quote(path)}" for path in unknown)])
        errors = [*found][:_MAX_STRICT_ERRORS]
        if ctx.options.field_validation == "Strict":
            raise ValueError(f"strict decoding error: {', '.join(errors)}")
        if ctx.options.field_validation != "Ignore":
            ctx.warn(*errors)
    # Decoding drops an empty list, but this one has a meaning: it clears the managers, as [{}] does.
    is_clearing = type(meta := body.value.get("metadata")) is dict and meta.get("managedFields") == []
    return with_metadata(obj, managedFields=[{}]) if is_clearing else obj


def _decoded(codec: Codec, value: Any, stored: Obj | None, patch_type: PatchType | None) -> Decoded:
    try:
        return (codec.decode_applied if patch_type is PatchType.APPLY else codec.decode)(value, stored)
    except TypeMismatchError:
        if patch_type not in (PatchType.APPLY, PatchType.STRATEGIC) or not codec.schema.name:
            raise
        return codec.decode(narrowed(codec.schema, value), stored)


def check_type(ctx: RequestContext, value: Any) -> None:
    codec = ctx.scope.codec
    if type(value) is not dict:
        raise _cannot_handle(codec, "", "", "the body is not an object")
    kind, api_version = value.get("kind") or "", value.get("apiVersion") or ""
    if type(kind) is not str or type(api_version) is not str:
        raise _cannot_handle(codec, "", "", "kind and apiVersion must be strings")
    if codec.requires_type:
        if not kind:
            raise _cannot_handle(codec, "", "", "Object 'Kind' is missing")
        if kind != codec.kind and api_version == codec.api_version:
            error = Invalid("kind", kind, f"must be {codec.kind}")
            sent_name = name if type(name := dig(value, "metadata", "name")) is str else ""
            raise invalid(ctx.served.resource.group, kind, ctx.name or sent_name, [error])
    else:
        kind, api_version = kind or codec.kind, api_version or codec.api_version
    if kind != codec.kind:
        raise _cannot_handle(codec, kind, api_version, f"the kind in the data is not {codec.kind}")
    if api_version != codec.api_version:
        raise BadRequestError(
            f"the API version in the data ({api_version}) does not match the expected API version ({codec.api_version})"
        )


def _cannot_handle(codec: Codec, kind: str, api_version: str, cause: str) -> BadRequestError:
    if not kind:
        return BadRequestError(f"the object provided is unrecognized (must be of type {codec.kind}): {cause}")
    version = quote(split_api_version(api_version)[1])
    return BadRequestError(f"{kind} in version {version} cannot be handled as a {codec.kind}: {cause}")


def with_empty_lists(decoded: Any, sent: Any) -> Any:
    """Puts back each empty list that has become null. Returns `decoded` itself if there is none."""
    if decoded is None:
        return [] if sent == [] else None
    if decoded is sent or type(decoded) is not type(sent) or type(sent) not in (dict, list):
        return decoded
    keys = decoded.keys() & sent.keys() if type(sent) is dict else range(min(len(decoded), len(sent)))
    restored = decoded
    for key in keys:
        if (child := with_empty_lists(decoded[key], sent[key])) is not decoded[key]:
            restored = decoded.copy() if restored is decoded else restored
            restored[key] = child
    return restored


def in_request_namespace(ctx: RequestContext, obj: Obj) -> Obj:
    """The object in the namespace of the URL. Its name, if the URL has one, must be that one."""
    if ctx.name and (name := name_of(obj)) != ctx.name:
        missing = f"({ctx.name} based on URL) was undeterminable: name must be provided"
        different = f"({name}) does not match the name on the URL ({ctx.name})"
        raise BadRequestError(f"the name of the object {different if name else missing}")
    namespace = namespace_of(obj)
    if namespace == ctx.namespace:
        return obj
    if namespace and ctx.namespace:
        raise BadRequestError("the namespace of the provided object does not match the namespace sent on the request")
    return with_metadata(obj, namespace=ctx.namespace or None)


def patched(ctx: RequestContext, live: Obj, type_: PatchType, patch: Body) -> Obj:
    """The decoded result of any patch but an apply."""
    codec = ctx.scope.codec
    if patch.value is None and type_ is not PatchType.MERGE:
        # This is how Go writes a patch with nothing in it.
        value = live
    elif type_ is PatchType.JSON:
        value = _json_patched(live, patch.value)
    elif type(patch.value) is not dict:
        raise BadRequestError("error decoding patch: it is not an object")
    elif type_ is PatchType.MERGE:
        value = merge_patch(live, patch.value)
    else:
        value = _strategically_patched(codec, live, patch.value)
        # The result is converted to the kind's type, and not decoded by the kind that it names.
        value |= {key: codec.empty[key] for key in ("apiVersion", "kind") if type(value.get(key)) is str}
    if type_ is not PatchType.STRATEGIC and type(value) is dict and not (value.get("kind") or value.get("apiVersion")):
        raise BadRequestError("the patched object has neither a kind nor an apiVersion")
    if (
        type_ is not PatchType.STRATEGIC
        and type(value) is dict
        and not (value.get("apiVersion") or codec.requires_type)
    ):
        raise BadRequestError("the patched object has no apiVersion")
    try:
        _check_patched_type(ctx, value)
        return in_request_namespace(ctx, decode(ctx, Body(value, patch.strict_errors), live, type_))
    except ValueError as error:
        # Kubernetes quotes the whole result here. Secret values stay out of it, since clients log errors.
        if (secret_fields := ctx.served.strategy.secret_fields) and type(value) is dict:
            value = {key: item for key, item in value.items() if key not in secret_fields}
        raise invalid("", "", "", [Invalid("patch", show(value), str(error))]) from None


def _check_patched_type(ctx: RequestContext, value: Any) -> None:
    try:
        check_type(ctx, value)
    except BadRequestError as error:
        raise ValueError(str(error)) from None


def applied(ctx: RequestContext, live: Obj | None, config: Body, now: str, pruned: Obj | None = None) -> Obj:
    """The decoded result of a server-side apply, with its managers."""
    value = checked_configuration(ctx.scope.codec, config.value)
    merged = ctx.scope.field_manager.apply(live, value, ctx.manager, now, force=ctx.options.force, pruned=pruned)
    if config.strict_errors and ctx.options.field_validation == "Strict":
        causes = "".join(f"\n  {error}" for error in config.strict_errors[:_MAX_STRICT_ERRORS])
        raise BadRequestError(
            f"error strict decoding YAML: error converting YAML to JSON: yaml: unmarshal errors:{causes}"
        )
    try:
        # The managers are the server's own work, and need no decoding.
        body = Body(with_metadata(merged, managedFields=None), config.strict_errors)
        obj = decode(ctx, body, live, PatchType.APPLY)
    except ValueError as error:
        raise ApiError(f"failed to convert new object to proper version: {error}") from None
    obj = with_metadata(obj, managedFields=merged["metadata"].get("managedFields"))
    if live is None and uid_of(obj):
        cause = f"uid mismatch: the provided object specified uid {uid_of(obj)}, and no existing object was found"
        raise conflict(ctx.served.resource, ctx.name, cause)
    return in_request_namespace(ctx, obj)


def checked_configuration(codec: Codec, value: Any) -> Obj:
    if type(value) is not dict or type(dig(value, "metadata", default={})) is not dict:
        raise BadRequestError("error decoding YAML: the configuration and its metadata must be objects")
    api_version, kind = value.get("apiVersion", ""), value.get("kind", "")
    if (api_version, kind) != (codec.api_version, codec.kind):
        raise BadRequestError(f"invalid object type: {qualified_kind(str(api_version), kind)}")
    return value if value.get("metadata") is not None else with_value(value, ("metadata",), {})


def _json_patched(live: Obj, operations: Any) -> Any:
    if type(operations) is not list or any(type(operation) not in (dict, NoneType) for operation in operations):
        raise BadRequestError("error decoding patch: it is not a list of operations")
    if len(operations) > MAX_OPERATIONS:
        raise too_large(f"The allowed maximum operations in a JSON patch is {MAX_OPERATIONS}, got {len(operations)}")
    try:
        value = json_patch(live, [operation or {} for operation in operations])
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
