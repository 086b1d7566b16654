"""How one version of a custom kind is read from what a client sends."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from kubeling._apimachinery.objects import Obj, same, with_metadata
from kubeling._apiserver.registry.codec import Codec
from kubeling._schema.compiled import compile_schema
from kubeling._schema.serializer.decoding import Decoded
from kubeling._schema.structural.openapi import complete_schema
from kubeling._schema.structural.prune_default import Coercer


class CustomCodec(Codec):
    """The decoder of one version of a custom kind, which prunes and defaults by its structural schema."""

    requires_type = True

    def __init__(self, api_version: str, kind: str, schema: Obj) -> None:
        super().__init__(api_version, kind, compile_schema(complete_schema(schema)))
        self._coercer = Coercer(schema, is_resource=True)
        self._pruner = Coercer(schema, is_resource=True, defaults=False)

    def decode(self, value: Any, stored: Obj | None = None) -> Decoded:
        return self._coercer.coerce({**self.empty, **value}, stored)

    def decode_applied(self, merged: Obj, stored: Obj | None) -> Decoded:
        # An apply that changes nothing does not add this version's defaults.
        if stored and same(merged, with_metadata(stored, managedFields=None)):
            return Decoded(merged, [])
        decoded = self.decode(merged, stored)
        return Decoded(_with_nulls(decoded.object, merged), decoded.unknown_fields)

    def pruned(self, obj: Obj) -> Obj:
        """For an object that comes from another version, which gets none of this one's defaults."""
        return self._pruner.coerce(obj).object

    @cached_property
    def empty(self) -> Obj:
        return {"apiVersion": self.api_version, "kind": self.kind, "metadata": {}}


def _with_nulls(decoded: Any, sent: Any) -> Any:
    """Any other write drops a null that the schema does not allow. An apply keeps it, and validation refuses it."""
    if decoded is sent or type(decoded) is not type(sent) or type(sent) not in (dict, list):
        return decoded
    if type(sent) is list:
        restored: Any = [*map(_with_nulls, decoded, sent)] if len(decoded) == len(sent) else decoded
    else:
        restored = {key: None for key, item in sent.items() if item is None}
        restored |= {
            key: item if key == "metadata" else _with_nulls(item, sent.get(key)) for key, item in decoded.items()
        }
    return decoded if restored == decoded else restored
