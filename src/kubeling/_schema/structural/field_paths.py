"""Paths such as `.labels['a.b']`, by which a rule or a selectable field points into a schema."""

from __future__ import annotations

import re

from kubeling._apimachinery.field_errors import ROOT, Path
from kubeling._apimachinery.objects import Obj
from kubeling._schema.structural.schema import field_schema

_TOKEN = re.compile(r"'.*?(?:(?<!\\)'|\Z)|[.\[\]]|[^.\[\]]+", re.DOTALL)
_ESCAPES = dict(zip("abfnrtv'\\", "\a\b\f\n\r\t\v'\\", strict=True))


def resolve(text: str, schema: Obj, *, brackets: bool = True) -> tuple[Path, Obj]:
    """The path as errors spell it, and the schema at its end. Raises ValueError."""
    tokens, at = _TOKEN.findall(text)[::-1], ROOT
    while tokens:
        opening = tokens.pop()
        if opening not in (".", "["):
            raise ValueError(f"expected [ or . but got: {opening}")
        if opening == "[" and not brackets:
            raise ValueError("array notation is not allowed")
        if not tokens:
            raise ValueError("unexpected end of JSON path")
        name = tokens.pop()
        if opening == "[":
            if not re.fullmatch(r"'([^\\]|\\[abfnrtv'\\])*'", name) or not tokens or tokens.pop() != "]":
                raise ValueError("expected a single quoted string in brackets")
            name = re.sub(r"\\(.)", lambda escape: _ESCAPES[escape[1]], name[1:-1])
        if (found := field_schema(schema, name)) is None:
            raise ValueError("does not refer to a valid field")
        at, schema = at / name if "properties" in schema else at.key(name), found
    return at, schema
