"""YAML as kubectl and the API server read it, built from the events of PyYAML's parser.

Stock loaders disagree with Kubernetes on scalars (`y`, `0o644`, `1e3`, dates), keys and merges.
"""

from __future__ import annotations

import base64
import binascii
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from kubeling._schema.json_text import MAX_DEPTH, TOO_DEEP

_ALIAS_ALLOWANCE = 100_000

_CONSTANTS: dict[str, bool | None] = {
    **dict.fromkeys(("y", "Y", "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON"), True),
    **dict.fromkeys(("n", "N", "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF"), False),
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[oO]?[0-7]+|0[bB][01]+|0|[1-9][0-9]{0,19})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_TAG = "tag:yaml.org,2002:"
_TAGGED_TYPES: dict[str, tuple[type, ...]] = {
    f"{_TAG}int": (int,),
    f"{_TAG}float": (int, float),
    f"{_TAG}bool": (bool,),
    f"{_TAG}null": (type(None),),
}


class YamlError(ValueError):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")
        self.line, self.cause = line, cause


class Document(NamedTuple):
    value: Any
    line: int
    repeated_keys: list[tuple[int, str]]


def read_documents(text: bytes | str) -> Iterator[Document]:
    """Each document as JSON values. Values behind an alias are shared."""
    events = yaml.parse(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    try:
        for event in events:
            if isinstance(event, yaml.DocumentStartEvent):
                builder, first = _Builder(events), next(events)
                yield Document(builder.node(first, 0), _line(first), builder.repeated_keys)
    except yaml.MarkedYAMLError as error:
        raise YamlError(error.problem_mark.line + 1 if error.problem_mark else 1, error.problem or "") from None
    except yaml.reader.ReaderError as error:
        before = text[: error.position]
        line = before.count(b"\n") if isinstance(before, bytes) else before.count("\n")
        raise YamlError(line + 1, error.reason) from None


def write_document(value: Any) -> str:
    """Sorted block style, as kubectl prints."""
    return yaml.dump(value, Dumper=_Dumper, allow_unicode=True, width=2**30)


def _line(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 1


def _plain_scalar(text: str) -> Any:
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if text[0] not in "+-.0123456789":
        return text
    if _NOT_FINITE.fullmatch(text):
        return math.nan
    digits = text.replace("_", "")
    if _INTEGER.fullmatch(digits):
        number = int(digits, 8 if re.match(r"[-+]?0[0-7]", digits) else 0)
        if -(2**63) <= number < 2**64:
            return number
    if _FLOAT.fullmatch(digits) and math.isfinite(real := float(digits)):
        return int(real) if real.is_integer() and abs(real) < 2**63 else real
    return text


class _Builder:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._written = self._aliased = 0
        self.repeated_keys: list[tuple[int, str]] = []

    def node(self, event: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise YamlError(_line(event), TOO_DEEP)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        before = self._written + self._aliased
        self._written += 1
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self.node(each, depth + 1) for each in self._until(yaml.SequenceEndEvent)]
        else:
            value = self._mapping(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._written + self._aliased - before
        return value

    def _until(self, end: type) -> Iterator[Any]:
        while not isinstance(event := next(self._events), end):
            yield event

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise YamlError(_line(event), f"unknown anchor '{event.anchor}' referenced")
        value, size = self._anchors[event.anchor]
        self._aliased += size
        if self._aliased > _ALIAS_ALLOWANCE + self._written:
            raise YamlError(_line(event), "document contains excessive aliasing")
        return value

    def _scalar(self, event: Any) -> Any:
        if event.tag == f"{_TAG}binary":
            try:
                return base64.b64decode("".join(event.value.split()), validate=True).decode(errors="replace")
            except (binascii.Error, ValueError):
                raise YamlError(_line(event), "!!binary value contains invalid base64 data") from None
        if event.tag not in _TAGGED_TYPES and (event.tag or event.style):
            return event.value
        value = _plain_scalar(event.value)
        if value is math.nan:
            raise YamlError(_line(event), f"JSON has no value for {event.value}")
        if event.tag and type(value) not in _TAGGED_TYPES[event.tag]:
            raise YamlError(_line(event), f"cannot decode `{event.value}` as a !!{event.tag.removeprefix(_TAG)}")
        return value

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        own_keys = set()
        for event in self._until(yaml.MappingEndEvent):
            key, value = self.node(event, depth), self.node(next(self._events), depth)
            if key == "<<" and not getattr(event, "style", None):
                for merged in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(merged, dict):
                        raise YamlError(_line(event), "map merge requires map or sequence of maps as the value")
                    mapping.update(merged)
                continue
            if key is None or isinstance(key, dict | list):
                raise YamlError(_line(event), "a key must be a string, a number or a boolean")
            key = str(key).lower() if isinstance(key, bool) else str(key)
            if key in own_keys:
                self.repeated_keys.append((_line(event), key))
            own_keys.add(key)
            mapping[key] = value
        return mapping


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        """Quotes whatever the reader above would not read back as this string."""
        if any(each in text for each in "\x85\u2028\u2029") or _plain_scalar(text) != text:
            return self.represent_scalar(f"{_TAG}str", text, '"')
        return self.represent_scalar(f"{_TAG}str", text, "|" if "\n" in text else None)


_Dumper.add_representer(str, _Dumper.represent_text)
