"""Reads manifests, from wherever they are, into checked objects that remember where they came from."""

from __future__ import annotations

import codecs
import json
import math
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeAlias

import msgspec

from kubeling._client.errors import without_values
from kubeling._core.names import path_segment
from kubeling._core.objects import Obj, dig
from kubeling._core.text import quote, show
from kubeling._lifecycle.errors import ManifestError
from kubeling._schema.yaml import Document, YamlError, read_documents

_SUFFIXES = (".json", ".yaml", ".yml")
_KUSTOMIZE_SECONDS = 300
_SPACE = re.compile(r"[ \t\r\n\ufeff]*")
_HINTS = {
    "^```": "is a Markdown fence: remove it",
    r"^\s*(//|/\*)": "is a comment that neither JSON nor YAML allows",
    "\xa0": "has a non-breaking space in it",
    r"^ *\t[^\"]*$": "is indented with a tab: use spaces",
    r"\{\{": "looks like a template: render it first",
}
_ENCODINGS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "UTF-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "UTF-16"),
)


class Manifest(NamedTuple):
    object: Obj
    origin: str
    warnings: tuple[str, ...] = ()

    def error(self, cause: str) -> ManifestError:
        return ManifestError(f"{self.origin}: {cause}")


Source: TypeAlias = "str | os.PathLike[str] | Mapping[str, Any] | IO[str] | IO[bytes] | Manifest"
Sources: TypeAlias = "Source | Iterable[Source]"


def read_manifests(sources: Sources, *, recursive: bool = False, kustomize: bool = False) -> list[Manifest]:
    """All of the input, or an error. A string is a path, and `-` is standard input."""
    manifests: list[Manifest] = []
    blanks = []

    def parse(content: bytes | str, name: str) -> None:
        manifests.extend(found := list(_parse(content, name)))
        if not found:
            blanks.append(f"{name} is empty")

    for number, source in enumerate(one_or_many(sources), 1):
        if isinstance(source, Manifest):
            manifests.append(source)
        elif isinstance(source, Mapping):
            manifests += _objects(_as_json(dict(source), f"object {number}"), f"object {number}")
        elif hasattr(source, "read"):
            parse(source.read(), str(getattr(source, "name", "<stream>")))
        elif not isinstance(source, str | os.PathLike):
            raise ManifestError(
                f"object {number}: expected a path, an open file or a dict, not {type(source).__name__}"
            )
        elif kustomize:
            parse(_kustomized(Path(source)), f"{source} (kustomized)")
        elif source == "-":
            parse(sys.stdin.buffer.read(), "<stdin>")
        else:
            for file, content in _read_path(os.fspath(source), recursive).items():
                parse(content, str(file))
    # A failed export or template leaves nothing, and what that should have held would be pruned.
    if manifests and blanks:
        manifests[0] = manifests[0]._replace(warnings=(*blanks, *manifests[0].warnings))
    return manifests


def one_or_many(value: Any) -> list[Any]:
    single = isinstance(value, str | bytes | Mapping | Manifest) or hasattr(value, "read")
    return [value] if single or not isinstance(value, Iterable) else list(value)


def _read_path(name: str, recursive: bool) -> dict[Path, bytes]:
    if "\n" in name or "\0" in name:
        raise ManifestError("a string is taken as a path: to pass YAML itself, wrap it in io.StringIO")
    if not name or name.startswith(("http://", "https://")):
        raise ManifestError(f"{quote(name)} is not a path: for a URL, download it, or pipe it to `-f -`")
    try:
        files = list(_files_in(Path(name), recursive)) if Path(name).is_dir() else [Path(name)]
        if not files:
            raise ManifestError(f"{name}: the folder has no {', '.join(_SUFFIXES)} file")
        return {file: file.read_bytes() for file in files}
    except OSError as error:
        raise ManifestError(f"{error.filename or name}: {error.strerror}") from None


def _files_in(folder: Path, recursive: bool) -> Iterator[Path]:
    # Not `rglob`, which passes over an unreadable folder in silence: its objects would be pruned.
    for path in sorted(folder.iterdir()):
        if not path.is_dir():
            if path.suffix.lower() in _SUFFIXES:
                yield path
        elif recursive and not path.is_symlink():
            yield from _files_in(path, recursive)


def _kustomized(folder: Path) -> bytes:
    commands = ([shutil.which("kustomize"), "build"], [shutil.which("kubectl"), "kustomize"])
    if not (command := next(([program, verb] for program, verb in commands if program and verb), None)):
        raise ManifestError(f"{folder}: building a kustomization needs kustomize or kubectl, and neither is in PATH")
    try:
        done = subprocess.run(
            [*command, folder.absolute()], stdin=subprocess.DEVNULL, capture_output=True, timeout=_KUSTOMIZE_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ManifestError(f"{folder}: {error}") from None
    if done.returncode:
        raise ManifestError(f"{folder}: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def _parse(content: bytes | str, name: str) -> Iterator[Manifest]:
    text = ""
    try:
        text = _decode(content) if isinstance(content, bytes) else content
        documents = _json_documents(text) or list(read_documents(text))
    except YamlError as error:
        cause = without_values(error.cause) if "Secret" in text else error.cause
        raise ManifestError(f"{name}:{error.line}: {cause}{_hint(text, error.line)}") from None
    for value, line, repeated in documents:
        keys = {key: line for line, key in reversed(repeated)}
        # The last key wins, as with kubectl. But here that would drop a whole object, which would then be pruned.
        if "kind" in keys and "metadata" in keys:
            raise ManifestError(f"{name}:{keys['kind']}: a second object starts here: put a line with --- before it")
        warnings = tuple(
            f"{name}:{line}: the key {quote(key)} is repeated; the last one counts" for line, key in repeated
        )
        if value is not None:
            yield from _objects(_as_json(value, f"{name}:{line}"), f"{name}:{line}", warnings)


def _hint(text: str, line: int) -> str:
    """The parser often stumbles a little after the cause, and cannot name the common ones."""
    for number, content in reversed(list(enumerate(text.split("\n")[:line], 1))[-3:]):
        for pattern, hint in _HINTS.items():
            if re.search(pattern, content):
                return f" (line {number} {hint})"
    return ""


def _decode(content: bytes) -> str:
    encoding = next((encoding for marks, encoding in _ENCODINGS if content.startswith(marks)), "UTF-8")
    if encoding == "UTF-8" and b"\0" in content[:2]:
        encoding = "UTF-16-LE" if content[0] else "UTF-16-BE"
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content[: error.start].decode(encoding, errors="replace").count("\n") + 1
        raise YamlError(line, f"this is not {encoding} text: save the file as UTF-8") from None
    # Joining files leaves their byte order marks at the start of lines.
    return re.sub("^\ufeff+", "", text, flags=re.MULTILINE)


def _json_documents(text: str) -> list[Document]:
    """One or more JSON objects in a row. Empty if the text is not that, and must be read as YAML."""
    documents: list[Document] = []
    decoder, position, line = json.JSONDecoder(parse_constant=_number, parse_float=_number), 0, 1
    while (start := _SPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        line += text.count("\n", position, start)
        if text[start] != "{":
            return []
        try:
            value, position = decoder.raw_decode(text, start)
        except OverflowError as error:
            raise YamlError(line, str(error)) from None
        except (ValueError, RecursionError) as error:
            if documents and isinstance(error, json.JSONDecodeError):
                raise YamlError(error.lineno, error.msg) from None
            return []
        documents.append(Document(value, line, []))
        line += text.count("\n", start, position)
    return documents


def _number(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise OverflowError(f"JSON has no value for {text}")
    return int(number) if number.is_integer() and abs(number) < 2**63 else number


def _as_json(value: Any, origin: str) -> Any:
    """A copy of our own, which is sure to be sendable."""
    try:
        return msgspec.json.decode(msgspec.json.encode(value))
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise ManifestError(f"{origin}: this cannot be written as JSON: {error}") from None


def _objects(value: Any, origin: str, warnings: tuple[str, ...] = ()) -> Iterator[Manifest]:
    if not isinstance(value, dict):
        what = "a list: wrap it in `kind: List`" if isinstance(value, list) else "a single value"
        raise ManifestError(f"{origin}: expected an object with apiVersion, kind and metadata, but found {what}")
    kind = value.get("kind")
    if isinstance(kind, str) and kind.endswith("List") and ("items" in value or kind == "List"):
        if "items" not in value or not isinstance(value["items"], list | None):
            raise ManifestError(f"{origin}: a {kind} needs `items`, as a list")
        implied = {} if kind == "List" else {"apiVersion": value.get("apiVersion"), "kind": kind.removesuffix("List")}
        for index, item in enumerate(value["items"] or ()):
            whole = {**implied, **item} if isinstance(item, dict) else item
            yield from _objects(whole, f"{origin}: items[{index}]", () if index else warnings)
    elif problem := next(_problems(value), None):
        raise ManifestError(f"{origin}: {problem}")
    else:
        yield Manifest(value, origin, warnings)


def _problems(obj: Obj) -> Iterator[str]:
    """Only what must hold before the object can be addressed, or what the server would answer by echoing a secret."""
    if obj.get("kind") == "Kustomization" and "metadata" not in obj:
        yield "this is a kustomization: use -k on its folder"
    if "items" in obj and "metadata" not in obj:
        yield f"it has items, so its kind should be List, not {show(obj.get('kind'))}"
    required = [
        "apiVersion",
        "kind",
        "metadata.generateName" if dig(obj, "metadata", "generateName") else "metadata.name",
    ]
    yield from (f"{path} is missing" for path in required if dig(obj, *path.split(".")) in (None, ""))
    texts = {path: dig(obj, *path.split(".")) for path in [*required, "metadata.name", "metadata.namespace"]}
    maps = ["metadata.labels", "metadata.annotations"]
    if obj["apiVersion"] == "v1" and obj["kind"] in ("ConfigMap", "Secret"):
        maps += ["data", "stringData", "binaryData"]
    for path in maps:
        if not isinstance(entries := dig(obj, *path.split("."), default={}), dict):
            yield f"{path} must be a map"
        texts |= {f"{path}.{key}": value for key, value in entries.items()}
    yield from (
        f"{path} must be a string: put it in quotes"
        for path, value in texts.items()
        if not isinstance(value, str | None)
    )
    for path in ("metadata.name", "metadata.namespace"):
        yield from (f"{path} {problem}" for problem in path_segment(texts[path] or ""))
