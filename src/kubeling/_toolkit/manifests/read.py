"""Reads manifests, from wherever they are, into checked objects that remember where they came from."""

from __future__ import annotations

import json
import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeAlias

import msgspec

from kubeling._apimachinery.names import path_segment
from kubeling._apimachinery.numbers import json_number
from kubeling._apimachinery.objects import Obj, dig
from kubeling._apimachinery.text import quote, show
from kubeling._schema.serializer.yaml import Document, RepeatedKey
from kubeling._toolkit.errors import ManifestError
from kubeling._toolkit.manifests.files import kustomized, read_path
from kubeling._toolkit.manifests.text import documents_in, not_text
from kubeling._toolkit.manifests.urls import download, is_url


class Manifest(NamedTuple):
    """One object of the input, with the file and line that it came from."""

    object: Obj
    origin: str
    warnings: tuple[str, ...] = ()

    def error(self, cause: str) -> ManifestError:
        return ManifestError(f"{self.origin}: {cause}")


Source: TypeAlias = "str | os.PathLike[str] | Mapping[str, Any] | IO[str] | IO[bytes] | Manifest"
Sources: TypeAlias = "Source | Iterable[Source]"


def read_manifests(sources: Sources, *, recursive: bool = False, kustomize: bool = False) -> list[Manifest]:
    """All of the input, or an error. A string is a path or an https URL, and `-` is standard input."""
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
            name = str(getattr(source, "name", "<stream>"))
            try:
                parse(source.read(), name)
            except UnicodeDecodeError as error:
                raise not_text(error, name) from None
        elif not isinstance(source, str | os.PathLike):
            raise ManifestError(
                f"object {number}: expected a path, an open file or a dict, not {type(source).__name__}"
            )
        elif is_url(os.fspath(source)):
            if kustomize:
                raise ManifestError("a kustomization is read from a folder: name the URL in its `resources`")
            parse(*download(os.fspath(source)))
        elif kustomize:
            parse(kustomized(Path(source)), f"{source} (kustomized)")
        elif source == "-":
            parse(sys.stdin.buffer.read(), "<stdin>")
        else:
            for file, content in read_path(os.fspath(source), recursive).items():
                parse(content, str(file))
    # A failed export or template leaves nothing, and what that should have held would be pruned.
    if manifests and blanks:
        manifests[0] = manifests[0]._replace(warnings=(*blanks, *manifests[0].warnings))
    return manifests


def one_or_many(value: Any) -> list[Any]:
    single = isinstance(value, str | bytes | Mapping | Manifest) or hasattr(value, "read")
    return [value] if single or not isinstance(value, Iterable) else list(value)


def _parse(content: bytes | str, name: str) -> Iterator[Manifest]:
    for document in documents_in(content, name):
        _refuse_joined_objects(document, name)
        warnings = tuple(
            f"{name}:{repeat.line}: the key {quote(repeat.key)} is repeated; the last one counts"
            for repeat in document.repeated_keys
            if not repeat.is_merged
        )
        if document.value is not None:
            origin = f"{name}:{document.line}"
            yield from _objects(_as_json(document.value, origin), origin, warnings)


def _refuse_joined_objects(document: Document, name: str) -> None:
    """The last of a repeated key counts, as with kubectl, unless that drops an object, which would then be pruned."""
    by_mapping = defaultdict(list)
    for repeated in document.repeated_keys:
        by_mapping[id(repeated.mapping)].append(repeated)
    pending = [(document.value, "")] if by_mapping else []
    while pending:
        value, place = pending.pop()
        if not isinstance(value, dict):
            continue
        if repeat := _dropping_an_object(by_mapping[id(value)]):
            if repeat.is_merged:
                cause = f"<< replaces the {repeat.key} above it, so that object would be lost: put one << first"
            elif repeat.key == "items":
                cause = "`items` is repeated, so the first ones would be lost: join them, or put --- between two Lists"
            else:
                remedy = 'start each item with "- ", or in JSON with "{"' if place else "put a line with --- before it"
                cause = f"a second object starts here: {remedy}"
            raise ManifestError(f"{name}:{repeat.line}: {place}{cause}")
        if _is_list(value) and isinstance(items := value.get("items"), list):
            pending += reversed([(item, f"{place}items[{index}]: ") for index, item in enumerate(items)])


def _dropping_an_object(repeats: Sequence[RepeatedKey]) -> RepeatedKey | None:
    """The first of one object's repeated keys to show that it was written as two."""
    written = {repeat.key for repeat in repeats if not repeat.is_merged}
    for repeat in repeats:
        earlier, last = repeat.earlier, repeat.mapping[repeat.key]
        if repeat.key == "kind" and (earlier != last or written & {"metadata", "items"}):
            return repeat
        if repeat.key == "items" and (_is_list(repeat.mapping) or _has_objects(earlier)):
            return repeat
        if repeat.key == "metadata" and _address(earlier) not in (None, _address(last)):
            return repeat
        if repeat.key == "apiVersion" and "metadata" in written and "kind" not in written:
            return repeat
    return None


def _address(metadata: Any) -> tuple[Any, Any] | None:
    name = dig(metadata, "name") or dig(metadata, "generateName")
    return (dig(metadata, "namespace"), name) if name else None


def _is_list(value: Obj) -> bool:
    kind, items = value.get("kind"), value.get("items")
    if kind == "List" or not isinstance(kind, str):
        return kind == "List"
    # A custom kind, such as AllowList, may have items of its own.
    is_object = _address(value.get("metadata")) and not (isinstance(items, list) and any(map(_has_metadata, items)))
    return kind.endswith("List") and "items" in value and not is_object


def _has_metadata(value: Any) -> bool:
    return isinstance(value, dict) and "metadata" in value


def _has_objects(items: Any) -> bool:
    return isinstance(items, list) and any(_has_metadata(item) and "kind" in item for item in items)


def _as_json(value: Any, origin: str) -> Any:
    """A copy of our own, which is sure to be sendable, with the numbers that kubectl would send."""
    try:
        return json.loads(msgspec.json.encode(value), parse_int=lambda digits: json_number(int(digits)))
    except (TypeError, ValueError, OverflowError, RecursionError, msgspec.MsgspecError) as error:
        raise ManifestError(f"{origin}: this cannot be written as JSON: {error}") from None


def _objects(value: Any, origin: str, warnings: tuple[str, ...] = ()) -> Iterator[Manifest]:
    if not isinstance(value, dict):
        what = "a list: wrap it in `kind: List`" if isinstance(value, list) else "a single value"
        raise ManifestError(f"{origin}: expected an object with apiVersion, kind and metadata, but found {what}")
    if _is_list(value):
        kind = value["kind"]
        if "items" not in value or not isinstance(value["items"], list | None):
            raise ManifestError(f"{origin}: a {kind} needs `items`, as a list")
        if stray := next(_stray_keys(value), None):
            raise ManifestError(f"{origin}: a {kind} has no {stray}: what is there belongs under `items`")
        implied = {} if kind == "List" else {"apiVersion": value.get("apiVersion"), "kind": kind.removesuffix("List")}
        for index, item in enumerate(value["items"] or ()):
            whole = {**implied, **item} if isinstance(item, dict) else item
            yield from _objects(whole, f"{origin}: items[{index}]", () if index else warnings)
    elif problem := next(_problems(value), None):
        raise ManifestError(f"{origin}: {problem}")
    else:
        yield Manifest(value, origin, warnings)


def _stray_keys(listing: Obj) -> Iterator[str]:
    """Where a List holds objects, or parts of one, that nothing would read. Any other key may hold YAML anchors."""
    yield from (key for key in listing if key != "items" and key.lower() in ("item", "items") and listing[key])
    # An item that implies its kind, and has lost its dash, repeats no key: the List just gains its name.
    if _address(listing.get("metadata")) and (listing["kind"] != "List" or listing.keys() & {"spec", "data"}):
        yield "metadata.name"


def _problems(obj: Obj) -> Iterator[str]:
    """Faults that keep the object from being addressed, or that the server would answer by echoing a secret."""
    if obj.get("kind") == "Kustomization" and "metadata" not in obj:
        yield "this is a kustomization: use -k on its folder"
    if "items" in obj and ("metadata" not in obj or _has_objects(obj["items"])):
        yield f"it has items, so its kind should be List, not {show(obj.get('kind'))}"
    required = [
        "apiVersion",
        "kind",
        "metadata.generateName" if dig(obj, "metadata", "generateName") else "metadata.name",
    ]
    yield from (f"{path} is missing" for path in required if dig(obj, *path.split(".")) in (None, ""))
    texts = {
        path: dig(obj, *path.split(".")) for path in [*required, "metadata.name", "metadata.namespace", "metadata.uid"]
    }
    maps = ["metadata.labels", "metadata.annotations"]
    if obj["apiVersion"] == "v1" and obj["kind"] in ("ConfigMap", "Secret"):
        maps += ["data", "stringData", "binaryData"]
        texts["type"] = obj.get("type")
        if not isinstance(obj.get("immutable"), bool | None):
            yield "immutable must be true or false"
    for path in maps:
        if not isinstance(entries := dig(obj, *path.split("."), default={}), dict):
            yield f"{path} must be a map"
        texts |= {f"{path}.{key}": value for key, value in entries.items()}
    yield from (
        f"{path} must be a string: put it in quotes"
        for path, value in texts.items()
        if not isinstance(value, str | None)
    )
    if not isinstance(dig(obj, "metadata", "finalizers", default=[]), list):
        yield "metadata.finalizers must be a list"
    owners = dig(obj, "metadata", "ownerReferences", default=[])
    fields = ("apiVersion", "kind", "name", "uid")
    if not isinstance(owners, list) or not all(isinstance(dig(owner, key), str) for owner in owners for key in fields):
        yield f"metadata.ownerReferences must be a list of owners, each with its {', '.join(fields)}"
    for path in ("metadata.name", "metadata.namespace"):
        yield from (f"{path} {problem}" for problem in path_segment(texts[path] or ""))
