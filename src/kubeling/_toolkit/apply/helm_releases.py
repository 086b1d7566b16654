"""Removes objects from Helm's record of a release, so that neither an upgrade nor an uninstall deletes them."""

from __future__ import annotations

import base64
import gzip
import re
import zlib
from collections import defaultdict
from collections.abc import Sequence, Set
from functools import partial

import msgspec

from kubeling._apimachinery.api import WriteOptions
from kubeling._apimachinery.objects import Obj, annotations_of, dig, labels_of
from kubeling._apimachinery.resources import CONFIG_MAPS, SECRETS, split_api_version
from kubeling._apimachinery.selectors import Selector
from kubeling._schema.serializer.yaml import YamlError, read_documents
from kubeling._toolkit.changes import describe
from kubeling._toolkit.errors import RefusedError
from kubeling._toolkit.operation import OperationContext, ResourceObject
from kubeling._toolkit.other_tools import HELM_RELEASE, HELM_RELEASE_NAMESPACE
from kubeling._util.concurrency import flatten, for_each

_WRITE = WriteOptions(field_manager="kubeling-take-over")
_DOCUMENT_START = re.compile(r"^(?=---\s*$)", re.MULTILINE)

# An object's group, kind, namespace and name.
_Identity = tuple[str, str, str, str]


async def leave_releases(op: OperationContext, objects: Sequence[ResourceObject]) -> None:
    """Edits every stored revision, so that a rollback does not bring the objects back under Helm either."""
    releases = defaultdict(set)
    for found in objects:
        annotations = annotations_of(found.object)
        if name := annotations.get(HELM_RELEASE):
            namespace = annotations.get(HELM_RELEASE_NAMESPACE) or found.ref.namespace
            releases[namespace, name].add((found.resource.group, found.resource.kind, *found.ref[1:]))
    for (namespace, name), identities in releases.items():
        labels = str(Selector.equal_to({"owner": "helm"}))
        records = await op.list(SECRETS, namespace, labels) or await op.list(CONFIG_MAPS, namespace, labels)
        revisions = [record for record in records if labels_of(record.object).get("name") == name]
        await for_each(revisions, partial(_edit, op, identities))


async def _edit(op: OperationContext, identities: Set[_Identity], record: ResourceObject) -> None:
    # Helm's own encoding is base64, and a Secret adds another.
    layers = 2 if record.resource == SECRETS else 1

    def patch_for(live: Obj) -> Obj:
        content = live["data"]["release"].encode()
        for _ in range(layers):
            content = base64.b64decode(content)
        release = msgspec.json.decode(gzip.decompress(content), type=dict[str, msgspec.Raw])
        documents = _DOCUMENT_START.split(msgspec.json.decode(release.get("manifest", b'""'), type=str))
        rest = "".join(text for text in documents if not _declares_only(text, identities, record.ref.namespace))
        content = gzip.compress(msgspec.json.encode({**release, "manifest": rest}), mtime=0)
        for _ in range(layers):
            content = base64.b64encode(content)
        return {"data": {"release": content.decode()}}

    try:
        await op.edit(record, patch_for, _WRITE)
    except (KeyError, ValueError, EOFError, OSError, zlib.error, YamlError):
        raise RefusedError(
            f"Helm's record {describe(record.ref)} cannot be read, so nothing is taken from it"
        ) from None


def _declares_only(text: str, identities: Set[_Identity], release_namespace: str) -> bool:
    values = [document.value for document in read_documents(text) if isinstance(document.value, dict)]
    objects = flatten(value.get("items") or [value] for value in values)

    def is_taken(obj: Obj) -> bool:
        group, name = split_api_version(obj.get("apiVersion", ""))[0], dig(obj, "metadata", "name")
        namespaces = (dig(obj, "metadata", "namespace") or release_namespace, "")
        return any((group, obj.get("kind"), namespace, name) in identities for namespace in namespaces)

    return bool(objects) and all(map(is_taken, objects))
