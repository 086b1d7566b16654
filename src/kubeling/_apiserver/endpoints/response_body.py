"""Encodes answers as the client accepts them: as JSON, YAML or protobuf, and whole, as metadata or as Tables."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from datetime import datetime
from functools import lru_cache, partial
from operator import attrgetter

import msgspec

from kubeling._apimachinery.errors import ApiError, BadRequestError
from kubeling._apimachinery.objects import Obj, edited, version_of, without_empty
from kubeling._apimachinery.text import quote
from kubeling._apis.columns import Column
from kubeling._apiserver.endpoints.request_body import PROTOBUF, YAML
from kubeling._apiserver.http.messages import JSON, HttpRequest, HttpResponse
from kubeling._apiserver.registry.codec import plain_codec
from kubeling._apiserver.registry.request import RequestContext
from kubeling._apiserver.registry.rest import Storage
from kubeling._storage.records import Record
from kubeling._util.clock import Clock

_FORMS = _TABLE, _METADATA, _METADATA_LIST = "Table", "PartialObjectMetadata", "PartialObjectMetadataList"
_FORM_VERSIONS = "meta.k8s.io/v1", "meta.k8s.io/v1beta1"
# A piece is copied several times on its way out. At 256 KiB each copy took fresh pages, and a list half as long again.
# A connection's TLS buffer also keeps the size of its largest write, for as long as the connection lasts.
PIECE_BYTES = 64 * 1024
_encode = msgspec.json.encode


class NegotiatedType(msgspec.Struct, frozen=True):
    """One clause of an Accept header that the server can satisfy (Kubernetes' `MediaTypeOptions`)."""

    media_type: str
    # The kind to answer with in place of the resource's own, and its apiVersion.
    kind: str
    api_version: str


@lru_cache(maxsize=64)
def _accepted_types(accept: str) -> tuple[NegotiatedType, ...]:
    """The accepted types that the server can encode, best first."""
    weighted: list[tuple[float, int, int, NegotiatedType]] = []
    for clause in accept.split(","):
        media_type, *rest = (part.strip() for part in clause.split(";"))
        parameters = {key.strip(): value.strip() for key, _, value in (pair.partition("=") for pair in rest)}
        has_no_form = media_type == PROTOBUF and parameters.get("as") == _TABLE
        if media_type in (JSON, YAML, PROTOBUF, "application/*", "*/*", "") and not has_no_form:
            try:
                weight = float(parameters.get("q", 1))
            except ValueError:
                weight = 0
            api_version = f"{parameters.get('g', '')}/{parameters.get('v', '')}"
            encoding = media_type if media_type in (YAML, PROTOBUF) else JSON
            accepted = NegotiatedType(encoding, parameters.get("as", ""), api_version)
            weighted.append((-weight, media_type.count("*"), len(weighted), accepted))
    usable = {accepted for weight, *_, accepted in weighted if weight < 0}
    return tuple(_json_if_usable(accepted, usable) for *_, accepted in sorted(weighted))


def _json_if_usable(accepted: NegotiatedType, usable: Collection[NegotiatedType]) -> NegotiatedType:
    """Objects are stored as JSON, so a client that prefers protobuf is served sooner with that (architecture.md)."""
    as_json = NegotiatedType(JSON, accepted.kind, accepted.api_version)
    return as_json if accepted.media_type == PROTOBUF and as_json in usable else accepted


def negotiate(
    request: HttpRequest, kinds: Collection[str], api_versions: Collection[str], has_protobuf: bool = False
) -> NegotiatedType:
    """`has_protobuf` says whether the answer's own kind can be written as protobuf."""
    for accepted in _accepted_types(request.headers.accept):
        if not accepted.kind:
            if has_protobuf or accepted.media_type != PROTOBUF:
                return accepted
        elif accepted.kind in kinds and accepted.api_version in api_versions:
            return accepted
    raise _not_acceptable(f"only the following media types are accepted: {JSON}, {YAML}, {PROTOBUF}")


def _not_acceptable(message: str) -> ApiError:
    return ApiError(message, code=406, reason="NotAcceptable")


def needs_reencoding(request: HttpRequest, accepted: NegotiatedType) -> bool:
    """Whether the JSON must be encoded again, as YAML, as protobuf or with indents."""
    if accepted.media_type != JSON:
        return True
    return request.is_true("pretty") if "pretty" in request.query else request.headers.defaults_to_pretty


def respond(request: HttpRequest, accepted: NegotiatedType, json: bytes, code: int = 200) -> HttpResponse:
    if not needs_reencoding(request, accepted):
        return HttpResponse(code, json + b"\n")
    if accepted.media_type == YAML:
        from kubeling._schema.serializer.yaml import write_document

        return HttpResponse(code, write_document(msgspec.json.decode(json)).encode(), YAML, json=json)
    if accepted.media_type == PROTOBUF:
        from kubeling._schema.serializer.protobuf_encoding import write_protobuf

        return HttpResponse(code, write_protobuf(msgspec.json.decode(json)), PROTOBUF, json=json)
    return HttpResponse(code, msgspec.json.format(json) + b"\n", json=json)


def wants_protobuf(request: HttpRequest, *, in_any_form: bool = False) -> bool:
    types = (accepted for accepted in _accepted_types(request.headers.accept) if in_any_form or not accepted.kind)
    return next((accepted.media_type == PROTOBUF for accepted in types), False)


def respond_with_error(request: HttpRequest, error: ApiError) -> HttpResponse:
    response = HttpResponse.of_error(error)
    if wants_protobuf(request):
        from kubeling._schema.serializer.protobuf_encoding import write_protobuf

        # A webhook may have given details that no Status can hold.
        with contextlib.suppress(ValueError):
            status = write_protobuf(plain_codec("v1", "Status").decode(error.status).object)
            response.json, response.body, response.content_type = response.body, status, PROTOBUF
    return response


def _has_protobuf(ctx: RequestContext) -> bool:
    from kubeling._schema.serializer.protobuf_encoding import has_protobuf

    kind = ctx.served.kind_of(ctx.subresource)
    # A custom resource has none, even for its Scale.
    return ctx.served.is_shared and has_protobuf(f"{kind['group']}/{kind['version']}".lstrip("/"), kind["kind"])


class Transformer:
    """The encoder of one request's answer (`transformResponseObject`).

    It is made before the request is carried out, so that a request for a form that cannot be given has no effect.
    """

    def __init__(
        self, request: HttpRequest, ctx: RequestContext, storage: Storage, clock: Clock, is_list: bool
    ) -> None:
        forms = _FORMS if storage.has_tables(ctx.subresource) else (_METADATA, _METADATA_LIST)
        self.negotiated = negotiate(request, forms, _FORM_VERSIONS, True)
        if self.negotiated.media_type == PROTOBUF and not _has_protobuf(ctx):
            self.negotiated = negotiate(request, forms, _FORM_VERSIONS)
        self._served, self._clock, self._columns_sent = ctx.served, clock, False
        if not self.negotiated.kind:
            return
        self._columns = storage.columns or ctx.served.strategy.columns
        self._row_conditions = None if storage.columns else ctx.served.strategy.row_conditions
        self._include = request.parameter("includeObject") or "Metadata"
        if self.negotiated.kind == _TABLE and self._include not in ("Metadata", "Object", "None"):
            raise BadRequestError(f"unrecognized includeObject value: {quote(self._include)}")
        if self.negotiated.kind == (_METADATA if is_list else _METADATA_LIST):
            fault = "a list" if is_list else "not a list"
            raise _not_acceptable(f"you requested {self.negotiated.kind}, but the requested object is {fault}")

    def one(self, record: Record) -> bytes:
        if not self.negotiated.kind or record.object["kind"] == "Status":
            return record.json
        if self.negotiated.kind == _METADATA:
            return self._metadata_only(record)
        return b"".join(self.many([record], without_empty(resourceVersion=version_of(record.object))))

    def bookmark(self, record: Record) -> bytes:
        if self.negotiated.kind == _TABLE:
            return b"".join(self.many([], record.object["metadata"]))
        return self.one(record)

    def many(self, records: Sequence[Record], metadata: Obj) -> Iterator[bytes]:
        """A list or a table, in pieces that are each made when asked for."""
        served, kind, api_version = self._served, self.negotiated.kind, self.negotiated.api_version
        item: Callable[[Record], bytes]
        if kind == _TABLE:
            # A watch sends the columns with its first table only.
            rest = {"columnDefinitions": None if self._columns_sent else [*map(_definition, self._columns)], "rows": []}
            self._columns_sent, item = True, partial(self._row, self._clock.now())
        elif kind:
            rest, item = {"items": []}, self._metadata_only
        else:
            kind, api_version, rest = served.list_kind, served.resource.api_version, {"items": []}
            typed = _encode({"kind": served.resource.kind, "apiVersion": api_version})[:-1] + b","
            item = attrgetter("json") if served.has_unstructured_lists else partial(_without_type, typed)
            metadata = {"continue": "", **metadata} if served.has_unstructured_lists else metadata
        opening = _encode({"kind": kind, "apiVersion": api_version, "metadata": metadata, **rest})[:-2]
        pieces = in_pieces(map(item, records), b",")
        yield opening + next(pieces, b"")
        yield from (b"," + piece for piece in pieces)
        yield b"]}"

    def _metadata_only(self, record: Record) -> bytes:
        typed = {"kind": _METADATA, "apiVersion": self.negotiated.api_version}
        return _encode({**typed, "metadata": record.object["metadata"]})

    def _row(self, now: datetime, record: Record) -> bytes:
        row: Obj = {"cells": [column.cell(record.object, now) for column in self._columns], "object": None}
        if self._row_conditions and (conditions := self._row_conditions(record.object)):
            row["conditions"] = conditions
        if self._include != "None":
            row["object"] = msgspec.Raw(record.json if self._include == "Object" else self._metadata_only(record))
        return _encode(row)


def in_pieces(parts: Iterable[bytes], separator: bytes = b"") -> Iterator[bytes]:
    """Joins parts into pieces that are large enough to be worth a write, and small enough to be made quickly."""
    piece, size = [], 0
    for part in parts:
        piece.append(part)
        size += len(part)
        if size >= PIECE_BYTES:
            yield separator.join(piece)
            piece, size = [], 0
    if piece:
        yield separator.join(piece)


def _without_type(typed: bytes, record: Record) -> bytes:
    """A built-in list item, which has no kind or apiVersion. Those lead the stored JSON, so they are cut off."""
    if (text := record.json).startswith(typed):
        return b"{" + text[len(typed) :]
    return _encode(edited(record.object, kind=None, apiVersion=None))


def _definition(column: Column) -> Obj:
    shown = {"name": column.name, "type": column.type, "format": column.format}
    return {**shown, "description": column.description, "priority": column.priority}
