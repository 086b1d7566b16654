"""A request's bytes, read as JSON, YAML or protobuf by its Content-Type."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain

from kubeling._apimachinery.api import PatchType
from kubeling._apimachinery.errors import ApiError, BadRequestError, too_large
from kubeling._apimachinery.objects import dig
from kubeling._apimachinery.text import quote
from kubeling._apiserver.http.limits import LIMITS
from kubeling._apiserver.http.messages import JSON, HttpRequest
from kubeling._apiserver.registry.codec import Codec
from kubeling._apiserver.registry.request import Body
from kubeling._schema.compiled import Schema
from kubeling._schema.serializer.json_text import check_depth, pairs_if_repeated, read_json, repeated_keys
from kubeling._schema.serializer.repeated_fields import read_pairs

YAML, PROTOBUF = "application/yaml", "application/vnd.kubernetes.protobuf"
_MANY_VALUES = 1500


def is_heavy(request: HttpRequest) -> bool:
    """Whether a body has many values to process. That is an estimate, and YAML with aliases always counts."""
    body = request.body
    if "yaml" in request.headers.media_type and b"&" in body and b"*" in body:
        return True
    if len(body) < 2 * _MANY_VALUES:
        return False
    values = body.count(b",") + len(body) // 200 if body.startswith(b"{") else len(body) // 8
    return values > _MANY_VALUES


def bounded(body: Body) -> Body:
    """Refuses a body with too many objects, since even an empty one may expand into many defaults and errors."""
    level, count = [body.value], 0
    while level:
        objects = [value for value in level if type(value) is dict]
        if (count := count + len(objects)) > LIMITS.objects_in_body:
            raise too_large(f"the body nests more than {LIMITS.objects_in_body} objects")
        level = [*chain.from_iterable(value for value in level if type(value) is list)]
        level += chain.from_iterable(map(dict.values, objects))
    return body


def _unsupported(accepted: Iterable[str]) -> ApiError:
    message = f"the body of the request was in an unknown format - accepted media types include: {', '.join(accepted)}"
    return ApiError(message, code=415, reason="UnsupportedMediaType")


def read_body(request: HttpRequest, codec: Codec) -> Body:
    media_type = request.headers.media_type or JSON
    # Only built-in types have field numbers.
    accepted = (JSON, YAML, PROTOBUF) if codec.schema.name else (JSON, YAML)
    if media_type not in accepted:
        raise _unsupported(accepted)
    try:
        if media_type == PROTOBUF:
            from kubeling._schema.serializer.protobuf import read_protobuf

            return Body(read_protobuf(request.body, codec.schema))
        return _json(request, codec.schema) if media_type == JSON else _yaml(request)
    except ValueError as error:
        raise BadRequestError(f"the object provided is unrecognized (must be of type {codec.kind}): {error}") from None


def name_in_body(request: HttpRequest, codec: Codec) -> str:
    """The name of the object in a body that has not been checked yet, or "" if none can be read."""
    if request.body.startswith(b"{"):
        return name_in_json(request.body)
    try:
        return str(dig(read_body(request, codec).value, "metadata", "name", default=""))
    except ApiError:
        return ""


def name_in_json(text: bytes) -> str:
    try:
        return str(dig(read_json(text), "metadata", "name", default=""))
    except ValueError:
        return ""


def patch_type_of(request: HttpRequest, patch_types: Iterable[PatchType]) -> PatchType:
    for type_ in patch_types:
        if type_ == request.headers.media_type:
            return type_
    raise _unsupported(patch_types)


def read_patch(request: HttpRequest, type_: PatchType) -> Body:
    try:
        body = _yaml(request) if type_ is PatchType.APPLY else _json(request)
        if request.body.count(b"{") + request.body.count(b"[") > 100:
            check_depth(body.value)
    except ValueError as error:
        raise BadRequestError(f"error decoding {'YAML' if type_ is PatchType.APPLY else 'patch'}: {error}") from None
    return body


def _json(request: HttpRequest, schema: Schema | None = None) -> Body:
    """With the schema of a built-in type, repeated keys are read as that type's decoder reads them."""
    value = read_json(request.body)
    if value is None and request.method != "PATCH":
        return Body({})
    if not (pairs := pairs_if_repeated(request.body, value)):
        return Body(value, has_empty_list=b"[]" in request.body)
    if schema and schema.name:
        return Body(*read_pairs(schema, pairs))
    return Body(value, [f"duplicate field {quote(path)}" for path in repeated_keys(pairs)])


def _yaml(request: HttpRequest) -> Body:
    # Most clients send JSON as YAML, and the JSON parser is many times quicker.
    if request.body.lstrip().startswith(b"{"):
        try:
            return _json(request)
        except ValueError:
            pass
    from kubeling._schema.serializer.yaml import read_documents

    for document in read_documents(request.body):
        repeats = [(repeat.line, repeat.key) for repeat in document.repeated_keys if not repeat.is_merged]
        errors = [f"line {line}: key {quote(key)} already set in map" for line, key in repeats]
        return Body(document.value, errors, has_empty_list=b"[]" in request.body)
    return Body(None)
