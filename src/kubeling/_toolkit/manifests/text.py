"""Divides a file into YAML and JSON documents, as kubectl does."""

from __future__ import annotations

import json
import re
from typing import Any

from kubeling._apimachinery.numbers import json_number
from kubeling._client.errors import without_values
from kubeling._schema.serializer.yaml import Document, RepeatedKey, YamlError, read_documents
from kubeling._toolkit.errors import ManifestError

_BEFORE_JSON = re.compile(r"[ \t\r\n\ufeff]*(?=\{|null(?:\s*\{|\s*\Z|\s+null))")
# kubectl takes any kind of space after the dashes, and a comment with no space before it.
_SEPARATOR = re.compile(r"^---[^\S\r\n]*(?=[#\r\n])", re.MULTILINE)
_HINTS = {
    "^```": "is a Markdown fence: remove it",
    r"^\s*(//|/\*)": "is a comment that neither JSON nor YAML allows",
    "\xa0": "has a non-breaking space in it",
    r"^ *\t[^\"]*$": "is indented with a tab: use spaces",
    r"\{\{": "looks like a template: render it first",
    r"^\.\.\.\s*$": "ends a document: start the next one with ---",
}


def documents_in(content: bytes | str, name: str) -> list[Document]:
    try:
        text = content if isinstance(content, str) else content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise not_text(error, name) from None
    # Joining files leaves their byte order marks at the start of lines.
    text = re.sub("^\ufeff+", "", text, flags=re.MULTILINE)
    try:
        return _documents(text)
    except YamlError as error:
        cause = without_values(error.cause) if "Secret" in text else error.cause
        raise ManifestError(f"{name}:{error.line}: {cause}{_hint(text, error.line)}") from None


def not_text(error: UnicodeDecodeError, name: str) -> ManifestError:
    line = error.object[: error.start].decode(error.encoding, errors="replace").count("\n") + 1
    return ManifestError(f"{name}:{line}: this is not {error.encoding.upper()} text: save the file as UTF-8")


def _documents(text: str) -> list[Document]:
    """JSON objects in a row, for as long as there are any, and then YAML."""
    documents: list[Document] = []
    position, line, json_error = 0, 1, None
    while before := _BEFORE_JSON.match(text, position):
        start = before.end()
        try:
            document, end = _json_document(text, start, line + text.count("\n", position, start))
        except json.JSONDecodeError as error:
            json_error = YamlError(error.lineno, error.msg)
            break
        except RecursionError:
            break
        documents.append(document)
        position, line = end, line + text.count("\n", position, end)
    if not documents:
        return _yaml_documents(text)
    if not text[position:].strip():
        return documents
    # Blank lines stand for what has been read, so that the rest keeps its line numbers.
    rest = "\n" * (line - 1) + text[position:].lstrip(" \t")
    try:
        return documents + _yaml_documents(f"---{rest}" if rest[0] in "\r\n" else rest)
    except YamlError as error:
        raise (json_error if json_error and "\n---" not in rest else error) from None


def _json_document(text: str, start: int, line: int) -> tuple[Document, int]:
    """The value at `start`, and where it ends. The parser tells no positions, so a repeated key gets the first line."""
    repeated = []

    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        built: dict[str, Any] = {}
        for key, value in pairs:
            if key in built:
                repeated.append(RepeatedKey(line, key, built, built[key]))
            built[key] = value
        return built

    def number(digits: str) -> float:
        try:
            return json_number(int(digits) if digits.lstrip("-").isdigit() else float(digits))
        except (OverflowError, ValueError):
            raise YamlError(line, f"JSON has no value for {digits[:40]}") from None

    decoder = json.JSONDecoder(object_pairs_hook=mapping, parse_int=number, parse_float=number, parse_constant=number)
    value, end = decoder.raw_decode(text, start)
    return Document(value, line, repeated), end


def _yaml_documents(text: str) -> list[Document]:
    # kubectl reads line by line and ends each with a newline, the last one too. A block scalar there keeps it.
    lines = text.replace("\r\n", "\n").removesuffix("\n") + "\n"
    return list(read_documents(_SEPARATOR.sub("--- ", lines)))


def _hint(text: str, line: int) -> str:
    """The parser often stumbles a little after the cause, and cannot name the common ones."""
    for number, content in reversed(list(enumerate(text.split("\n")[:line], 1))[-3:]):
        for pattern, hint in _HINTS.items():
            if re.search(pattern, content):
                return f" (line {number} {hint})"
    return ""
