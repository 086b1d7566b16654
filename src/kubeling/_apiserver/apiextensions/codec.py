"""How one version of a custom kind is read from what a client sends."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from kubeling._apimachinery.objects import Obj
from kubeling._apiserver.registry.codec import Codec
from kubeling._schema.compiled import compile_schema
from kubeling._schema.serializer.decoding import Decoded
from kubeling._schema.structural.openapi import complete_schema
from kubeling._schema.structural.prune_default import Coercer


class CustomCodec(Codec):
    def __init__(self, api_version: str, kind: str, schema: Obj) -> None:
        super().__init__(api_version, kind, compile_schema(complete_schema(schema)))
        self._coercer = Coercer(schema, is_resource=True)
        self._pruner = Coercer(schema, is_resource=True, defaults=False)

    def decode(self, value: Any, stored: Obj | None = None) -> Decoded:
        return self._coercer.coerce({**self.empty, **value}, stored)

    def pruned(self, obj: Obj) -> Obj:
        """For an object that comes from another version, which gets none of this one's defaults."""
        return self._pruner.coerce(obj).object

    @cached_property
    def empty(self) -> Obj:
        return {"apiVersion": self.api_version, "kind": self.kind, "metadata": {}}
