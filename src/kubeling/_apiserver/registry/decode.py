"""Decodes a request's body, and checks that it agrees with the URL."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from kubeling._apimachinery.api import PatchType
from kubeling._apimachinery.errors import BadRequestError, invalid
from kubeling._apimachinery.field_errors import Invalid
from kubeling._apimachinery.objects import Obj, dig, name_of, namespace_of, with_metadata
from kubeling._apimachinery.resources import split_api_version
from kubeling._apimachinery.text import quote
from kubeling._apiserver.registry.codec import Codec
from kubeling._apiserver.registry.request import Body, RequestContext
from kubeling._schema.serializer.json_text import TOO_DEEP

_MAX_STRICT_ERRORS = 100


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
        decoded = (codec.decode_applied if patch_type is PatchType.APPLY else codec.decode)(body.value, stored)
    except RecursionError:
        raise ValueError(TOO_DEEP) from None
    obj, unknown = decoded.object, decoded.unknown_fields
    if unknown or body.strict_errors:
        unknown = sorted(unknown) if patch_type is PatchType.STRATEGIC else unknown
        _report_strict_errors(
            ctx, [*body.strict_errors, *(f"unknown field {quote(path)}" for path in unknown)][:_MAX_STRICT_ERRORS]
        )
    # Decoding drops an empty list, but this one has a meaning: it clears the managers, as [{}] does.
    is_clearing = type(meta := body.value.get("metadata")) is dict and meta.get("managedFields") == []
    return with_metadata(obj, managedFields=[{}]) if is_clearing else obj


def _report_strict_errors(ctx: RequestContext, strict_errors: Sequence[str]) -> None:
    """Warns of them, or raises ValueError if the request's `fieldValidation` is Strict."""
    if strict_errors and ctx.options.field_validation == "Strict":
        raise ValueError(f"strict decoding error: {', '.join(strict_errors)}")
    if ctx.options.field_validation != "Ignore":
        ctx.warn(*strict_errors)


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
            raise invalid(ctx.served.resource.group, kind, ctx.name or _sent_name(value), [error])
    else:
        kind, api_version = kind or codec.kind, api_version or codec.api_version
    if kind != codec.kind:
        raise _cannot_handle(codec, kind, api_version, f"the kind in the data is not {codec.kind}")
    if api_version != codec.api_version:
        raise BadRequestError(
            f"the API version in the data ({api_version}) does not match the expected API version ({codec.api_version})"
        )


def _sent_name(value: Obj) -> str:
    return name if type(name := dig(value, "metadata", "name")) is str else ""


def _cannot_handle(codec: Codec, kind: str, api_version: str, cause: str) -> BadRequestError:
    if not kind:
        return BadRequestError(f"the object provided is unrecognized (must be of type {codec.kind}): {cause}")
    version = quote(split_api_version(api_version)[1])
    return BadRequestError(f"{kind} in version {version} cannot be handled as a {codec.kind}: {cause}")


def in_request_namespace(ctx: RequestContext, obj: Obj) -> Obj:
    """The object in the namespace of the URL. Its name, if the URL has one, must be that one."""
    if ctx.name and name_of(obj) != ctx.name:
        if not name_of(obj):
            raise BadRequestError(
                f"the name of the object ({ctx.name} based on URL) was undeterminable: name must be provided"
            )
        raise BadRequestError(
            f"the name of the object ({name_of(obj)}) does not match the name on the URL ({ctx.name})"
        )
    namespace = namespace_of(obj)
    if namespace == ctx.namespace:
        return obj
    if namespace and ctx.namespace:
        raise BadRequestError("the namespace of the provided object does not match the namespace sent on the request")
    return with_metadata(obj, namespace=ctx.namespace or None)
