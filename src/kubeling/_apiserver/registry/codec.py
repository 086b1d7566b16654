"""The decoder of one kind, from what a client sends to what is stored."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache, cached_property
from typing import Any

from kubeling._apimachinery.objects import NOTHING, Obj
from kubeling._schema import scheme
from kubeling._schema.compiled import Schema, builtin_schema
from kubeling._schema.serializer.decoding import Decoded, Decoder, Defaults


class Codec:
    """The decoder of one built-in kind (`runtime.Codec`). Custom kinds subclass it."""

    # Whether a body must state its kind and apiVersion. Otherwise the URL implies them.
    requires_type = False
    # The schemas, by apiVersion, of the other versions that an object is only relabelled for (conversion `None`).
    other_versions: Mapping[str, Schema] = NOTHING

    def __init__(self, api_version: str, kind: str, schema: Schema, defaults: Defaults | None = None) -> None:
        self.api_version, self.kind, self.schema = api_version, kind, schema
        self._defaults = defaults or {}

    def decode(self, value: Any, stored: Obj | None = None) -> Decoded:
        """Raises ValueError. The result starts with `kind` and `apiVersion`, which a list leaves off its items."""
        decoded = self._decoder.decode(value, stored)
        return Decoded({"kind": self.kind, "apiVersion": self.api_version, **decoded.object}, decoded.unknown_fields)

    def decode_applied(self, merged: Obj, stored: Obj | None) -> Decoded:
        """Decodes the result of a server-side apply."""
        return self.decode(merged, stored)

    @cached_property
    def empty(self) -> Obj:
        """The object with nothing set, and no defaults."""
        return {"kind": self.kind, "apiVersion": self.api_version, **Decoder(self.schema).decode({}).object}

    @cached_property
    def _decoder(self) -> Decoder:
        return Decoder(self.schema, self._defaults)


@cache
def plain_codec(api_version: str, kind: str) -> Codec:
    """The codec of a built-in type that has no defaults, such as Scale or DeleteOptions."""
    name = scheme.schema_name(api_version, kind)
    if name is None:
        raise LookupError(f"the table has no {kind} in {api_version}")
    return Codec(api_version, kind, builtin_schema(name))
