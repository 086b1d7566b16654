"""YAML as kubectl and the API server read it, built from the events of PyYAML's parser.

Stock loaders disagree with Kubernetes on scalars (`y`, `0o644`, `1e3`, dates), keys and merges.
"""

from __future__ import annotations

import base64
import binascii
import codecs
import contextlib
import math
import re
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from kubeling._apimachinery.numbers import float_text, json_number
from kubeling._schema.serializer.json_text import MAX_DEPTH, TOO_DEEP

_ALIAS_ALLOWANCE = 100_000

_CONSTANTS: dict[str, bool | None] = {
    **dict.fromkeys(("y", "Y", "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON"), True),
    **dict.fromkeys(("n", "N", "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF"), False),
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
}
_INTEGER = re.compile(r"[-+]?(0[xX][0-9a-fA-F]+|0[oO]?[0-7]+|0[bB][01]+|0|[1-9][0-9]{0,19})")
_SIGNED_BINARY = re.compile(r"0b([-+][01]{1,63})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
# Kubernetes' parser takes \' as an escape, and a colon that ends a plain scalar inside brackets. libyaml refuses both,
# so two of Unicode's noncharacters replace that backslash and that colon while it parses.
_BACKSLASH, _COLON = "\ufdd0", "\ufdd1"
_PLACEHOLDERS = re.compile(rb"\xef\xb7[\x90\x91]|\\(?:u|U0000)[fF][dD][dD][01]")
_BEFORE_QUOTE = re.compile(rb"\\\\|(\\)(?=')")
_BEFORE_BRACKET = re.compile(rb":(?<=[\w./-]:)(?=[,\]}])")
_TAG = "tag:yaml.org,2002:"
_TAGGED_TYPES: dict[str, tuple[type, ...]] = {
    f"{_TAG}int": (int,),
    f"{_TAG}float": (int, float),
    f"{_TAG}bool": (bool,),
    f"{_TAG}null": (type(None),),
}


class YamlError(ValueError):
    """Malformed YAML, with the line of the error."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")
        self.line, self.cause = line, cause


class RepeatedKey(NamedTuple):
    """A key whose `earlier` value in `mapping` was replaced, by the same key again or by a merge (`<<`)."""

    line: int
    key: str
    mapping: dict[str, Any]
    earlier: Any
    is_merged: bool = False


class Document(NamedTuple):
    """One document of a YAML stream: its value, its first line and its duplicate keys."""

    value: Any
    line: int
    repeated_keys: list[RepeatedKey]


def read_documents(text: bytes | str) -> Iterator[Document]:
    """Each document as JSON values. Values behind an alias are shared."""
    written = text.encode(errors="surrogatepass") if isinstance(text, str) else text
    content = _with_placeholders(written)
    events, has_placeholders = yaml.parse(content, Loader=yaml.CSafeLoader), content != written
    try:
        for event in events:
            if isinstance(event, yaml.DocumentStartEvent):
                builder, first = _Builder(events, has_placeholders), next(events)
                yield Document(builder.node(first, 0), _line(first), builder.repeated_keys)
    except yaml.MarkedYAMLError as error:
        raise YamlError(error.problem_mark.line + 1 if error.problem_mark else 1, error.problem or "") from None
    except yaml.reader.ReaderError as error:
        raise YamlError(content.count(b"\n", 0, error.position) + 1, error.reason) from None


def write_document(value: Any) -> str:
    """Sorted block style, as kubectl prints."""
    return yaml.dump(value, Dumper=_Dumper, allow_unicode=True, width=2**30)


def _line(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 1


def _with_placeholders(content: bytes) -> bytes:
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content
    changed = _BEFORE_QUOTE.sub(lambda match: _BACKSLASH.encode() if match[1] else match[0], content)
    changed = _BEFORE_BRACKET.sub(_COLON.encode(), changed)
    return content if changed == content or _PLACEHOLDERS.search(content) else changed


def _plain_scalar(text: str) -> Any:
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    if text[0] not in "+-.0123456789":
        return text
    if _NOT_FINITE.fullmatch(text):
        return float(text.replace(".", ""))
    # After a leading point, an underscore counts only between two digits.
    digits = re.sub(r"(?<=[0-9])_(?=[0-9])", "", text) if text[0] == "." else text.replace("_", "")
    if _INTEGER.fullmatch(digits):
        number = int(digits, 8 if re.match(r"[-+]?0[0-7]", digits) else 0)
        if -(2**63) <= number < (2**63 if text[0] == "+" else 2**64):
            return number
    if binary := _SIGNED_BINARY.fullmatch(digits):
        return int(binary[1], 2)
    if _FLOAT.fullmatch(digits) and math.isfinite(real := float(digits)):
        return real
    return text


def _float_key(number: float) -> str:
    """The text of a float that is used as a key, which Kubernetes rounds to 32 bits."""
    if math.isnan(number):
        return ".nan"
    with contextlib.suppress(OverflowError):
        if math.isfinite(single := _in_32_bits(number)):
            roundings = (float(f"{single:.{places}e}") for places in range(9))
            return float_text(next(rounded for rounded in roundings if _in_32_bits(rounded) == single))
    return ".inf" if number > 0 else "-.inf"


def _in_32_bits(number: float) -> float:
    return float(struct.unpack("f", struct.pack("f", number))[0])


class _Builder:
    """Builds the JSON value of one document from parser events."""

    def __init__(self, events: Iterator[Any], has_placeholders: bool) -> None:
        self._events, self._has_placeholders = events, has_placeholders
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._written = self._aliased = 0
        self.repeated_keys: list[RepeatedKey] = []

    def node(self, event: Any, depth: int) -> Any:
        value = self._node(event, depth)
        if type(value) is not float:
            return value
        if not math.isfinite(value):
            raise YamlError(_line(event), f"JSON has no value for {_float_key(value)}")
        return json_number(value)

    def _node(self, event: Any, depth: int) -> Any:
        """As `node`, but leaves a float as it is, since keys and values spell floats differently."""
        if depth > MAX_DEPTH:
            raise YamlError(_line(event), TOO_DEEP)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        before = self._written + self._aliased
        self._written += 1
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self.node(item, depth + 1) for item in self._until(yaml.SequenceEndEvent)]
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
        text = event.value
        if self._has_placeholders:
            text = text.replace(_BACKSLASH, "" if event.style == '"' else "\\").replace(_COLON, ":")
        if event.tag == f"{_TAG}binary":
            try:
                decoded = base64.b64decode("".join(text.split()), validate=True).decode(errors="surrogateescape")
            except (binascii.Error, ValueError):
                raise YamlError(_line(event), "!!binary value contains invalid base64 data") from None
            return re.sub("[\udc80-\udcff]", "\ufffd", decoded)
        if event.tag not in _TAGGED_TYPES and (event.tag or event.style):
            return text
        value = _plain_scalar(text)
        if event.tag and type(value) not in _TAGGED_TYPES[event.tag]:
            raise YamlError(_line(event), f"cannot decode `{text}` as a !!{event.tag.removeprefix(_TAG)}")
        return float(value) if event.tag == f"{_TAG}float" else value

    def _mapping(self, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        own_keys = set()
        for event in self._until(yaml.MappingEndEvent):
            key, value = self._node(event, depth), self.node(next(self._events), depth)
            if key == "<<" and _is_merge(event):
                self._merge(mapping, value, _line(event))
                continue
            if key is None or isinstance(key, dict | list):
                raise YamlError(_line(event), "a key must be a string, a number or a boolean")
            if not isinstance(key, str):
                key = _float_key(key) if isinstance(key, float) else str(key).lower()
            if key in own_keys:
                self.repeated_keys.append(RepeatedKey(_line(event), key, mapping, mapping[key]))
            own_keys.add(key)
            mapping[key] = value
        return mapping

    def _merge(self, mapping: dict[str, Any], value: Any, line: int) -> None:
        merged: dict[str, Any] = {}
        for source in reversed(value) if isinstance(value, list) else [value]:
            if not isinstance(source, dict):
                raise YamlError(line, "map merge requires map or sequence of maps as the value")
            merged |= source
        self.repeated_keys += [RepeatedKey(line, key, mapping, mapping[key], True) for key in merged if key in mapping]
        mapping |= merged


def _is_merge(event: Any) -> bool:
    return isinstance(event, yaml.ScalarEvent) and (event.implicit[0] or event.tag in ("!", f"{_TAG}merge"))


class _Dumper(yaml.SafeDumper):
    """A PyYAML dumper that spells strings and numbers as kubectl does."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        """Quotes whatever the reader above would not read back as this string."""
        if any(char in text for char in "\x85\u2028\u2029") or _plain_scalar(text) != text:
            return self.represent_scalar(f"{_TAG}str", text, '"')
        return self.represent_scalar(f"{_TAG}str", text, "|" if "\n" in text else None)

    def represent_number(self, number: float) -> yaml.ScalarNode:
        number = json_number(number)
        is_integer = isinstance(number, int) and -(2**63) <= number < 2**64
        text = str(number) if is_integer else float_text(number)
        # PyYAML writes out any tag that it would not have guessed, and it takes 1e+21 for a string.
        return self.represent_scalar(self.resolve(yaml.ScalarNode, text, (True, False)), text)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(int, _Dumper.represent_number)
_Dumper.add_representer(float, _Dumper.represent_number)
