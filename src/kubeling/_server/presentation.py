"""Objects and lists as JSON: whole, as their metadata, or as the tables that kubectl prints."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime

import msgspec

from kubeling._core.clock import Clock
from kubeling._core.errors import BadRequestError
from kubeling._core.objects import Obj, edited, version_of, without_empty
from kubeling._core.text import quote
from kubeling._kinds.columns import AGE, NAME, Column
from kubeling._registry.calls import Call
from kubeling._server.messages import Request
from kubeling._server.negotiation import negotiate, not_acceptable
from kubeling._store.records import Record

_TABLE, _METADATA, _METADATA_LIST = "Table", "PartialObjectMetadata", "PartialObjectMetadataList"
_SCALE_COLUMNS = (
    NAME,
    Column("Desired", lambda scale, _: scale["spec"].get("replicas", 0), "integer"),
    Column("Available", lambda scale, _: scale["status"]["replicas"], "integer"),
    AGE,
)

encode = msgspec.json.encode


class Presenter:
    """Made before the request is carried out, so that an answer that cannot be given has no effect."""

    def __init__(self, request: Request, call: Call, clock: Clock, *, is_list: bool = False) -> None:
        self.offer = negotiate(request, (_TABLE, _METADATA, _METADATA_LIST), ("meta.k8s.io/v1", "meta.k8s.io/v1beta1"))
        self._call, self._clock = call, clock
        self._include = request.parameter("includeObject") or "Metadata"
        self._columns_sent = False
        if self.offer.kind == _TABLE and self._include not in ("Metadata", "Object", "None"):
            raise BadRequestError(f"unrecognized includeObject value: {quote(self._include)}")
        if self.offer.kind == (_METADATA if is_list else _METADATA_LIST):
            fault = "a list" if is_list else "not a list"
            raise not_acceptable(f"you requested {self.offer.kind}, but the requested object is {fault}")

    def one(self, record: Record) -> bytes:
        if not self.offer.kind or record.object["kind"] == "Status":
            return record.json
        if self.offer.kind == _METADATA:
            return encode(self._metadata_only(record.object))
        return self._table([record], without_empty(resourceVersion=version_of(record.object)))

    def bookmark(self, record: Record) -> bytes:
        return self._table([], record.object["metadata"]) if self.offer.kind == _TABLE else self.one(record)

    def many(self, records: Sequence[Record], metadata: Obj) -> bytes:
        if self.offer.kind == _TABLE:
            return self._table(records, metadata)
        if self.offer.kind:
            items = [self._metadata_only(each.object) for each in records]
            return encode(
                {"kind": _METADATA_LIST, "apiVersion": self.offer.api_version, "metadata": metadata, "items": items}
            )
        served = self._call.served
        head = encode({"kind": served.list_kind, "apiVersion": served.resource.api_version, "metadata": metadata})
        # Built-in items carry no type. It leads each stored object, so its bytes are cut off and nothing is re-encoded.
        typed = (
            b""
            if served.is_custom
            else encode({"kind": served.resource.kind, "apiVersion": served.resource.api_version})[:-1] + b","
        )
        encoded = (_without_type(each, typed) for each in records) if typed else (each.json for each in records)
        return b'%b,"items":[%b]}' % (head[:-1], b",".join(encoded))

    def _metadata_only(self, obj: Obj) -> Obj:
        return {"kind": _METADATA, "apiVersion": self.offer.api_version, "metadata": obj["metadata"]}

    def _table(self, records: Sequence[Record], metadata: Obj) -> bytes:
        """A watch sends the columns with its first table only."""
        columns = _SCALE_COLUMNS if self._call.subresource == "scale" else self._call.served.strategy.columns
        definitions = None if self._columns_sent else [_definition(each) for each in columns]
        self._columns_sent, now = True, self._clock.now()
        table = {"kind": _TABLE, "apiVersion": self.offer.api_version, "metadata": metadata}
        return encode(
            {**table, "columnDefinitions": definitions, "rows": [self._row(columns, each, now) for each in records]}
        )

    def _row(self, columns: Sequence[Column], record: Record, now: datetime) -> Obj:
        row: Obj = {"cells": [column.cell(record.object, now) for column in columns], "object": None}
        conditions_of = None if self._call.subresource == "scale" else self._call.served.strategy.row_conditions
        if conditions_of and (conditions := conditions_of(record.object)):
            row["conditions"] = conditions
        if self._include != "None":
            row["object"] = (
                msgspec.Raw(record.json) if self._include == "Object" else self._metadata_only(record.object)
            )
        return row


def _without_type(record: Record, typed: bytes) -> bytes:
    if record.json.startswith(typed):
        return b"{" + record.json[len(typed) :]
    return encode(edited(record.object, kind=None, apiVersion=None))


def _definition(column: Column) -> Obj:
    shown = {"name": column.name, "type": column.type, "format": column.format}
    return {**shown, "description": column.description, "priority": column.priority}
