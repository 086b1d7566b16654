"""Keeps a revision's content in Secrets. docs/operations.md has the format.

A Secret's manifest is stored in that Secret's own namespace, so the history shows it to nobody who could not read it.
"""

from __future__ import annotations

import base64
import contextlib
import gzip
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
from msgspec.structs import asdict, replace

from kubeling._apimachinery.api import Preconditions
from kubeling._apimachinery.errors import AlreadyExistsError, ForbiddenError, NotFoundError
from kubeling._apimachinery.objects import Obj, annotations_of, labels_of, name_of, namespace_of, uid_of, without_empty
from kubeling._apimachinery.resources import NAMESPACES, SECRETS, Ref
from kubeling._toolkit.apply.applyset import BOOKKEEPING, HISTORY_OF, set_id
from kubeling._toolkit.history.content import Content, identity_of
from kubeling._toolkit.operation import OperationContext, ResourceObject
from kubeling._util.concurrency import flatten, for_each

TYPE = "kubeling.dev/revision.v1"
PARTS = "kubeling.dev/parts"
# A Secret holds 1 MiB.
PART_BYTES = 960 * 1024
_MOST_PARTS = 1000
_SECTIONS = ("objects", "hooks", "found", "adopted")


@dataclass(frozen=True)
class RevisionStorage:
    """The stored revisions of one set. Each is known by its first Secret, which says where the others are."""

    op: OperationContext
    parent: Ref

    def secrets_for(self, first: Ref, content: Content, owner: ResourceObject) -> list[Obj]:
        """The Secrets that hold this content, beginning with the first."""
        parts = {namespace: _packed(part) for namespace, part in _by_namespace(content, first.namespace).items()}
        counts = ",".join(f"{namespace}={len(pieces)}" for namespace, pieces in parts.items())
        reference = {"apiVersion": owner.resource.api_version, "kind": owner.resource.kind, "name": owner.ref.name}
        return [
            SECRETS.typed(
                metadata=without_empty(
                    name=ref.name,
                    namespace=namespace,
                    labels={HISTORY_OF: set_id(self.parent)},
                    annotations={PARTS: counts} if ref == first else None,
                    ownerReferences=[{**reference, "uid": uid_of(owner.object)}]
                    if self.parent.namespace in ("", namespace)
                    else None,
                ),
                type=TYPE,
                immutable=True,
                data={"content": base64.b64encode(piece).decode()},
            )
            for namespace, pieces in parts.items()
            for ref, piece in zip(_refs(first, namespace, len(pieces)), pieces, strict=True)
        ]

    async def create(self, secrets: Sequence[Obj]) -> list[Obj]:
        """Returns those whose namespace does not exist yet."""

        async def create(secret: Obj) -> Obj | None:
            try:
                with contextlib.suppress(AlreadyExistsError):
                    await self.op.api.create(SECRETS, secret, options=BOOKKEEPING)
            except NotFoundError as error:
                if (error.details or {}).get("kind") != NAMESPACES.plural:
                    raise
                return secret
            return None

        return [secret for secret in await for_each(secrets, create) if secret]

    async def read(self, first: Ref) -> Content | None:
        """None if it is gone, damaged or forbidden. What another namespace holds may be `withheld` by itself."""
        with contextlib.suppress(ForbiddenError):
            if head := await self._find(first):
                places = _places(first, head)
                parts = dict(
                    zip(places, await for_each(places.values(), lambda refs: self._read(refs, head)), strict=True)
                )
                if content := parts.pop(first.namespace, None):
                    return _joined(content, parts)
        return None

    async def delete(self, first: Ref) -> None:
        """The first Secret goes last, so that a run that is killed leaves none that cannot be found."""

        async def delete(ref: Ref) -> None:
            if secret := head if ref == first else await self._find(ref):
                with contextlib.suppress(NotFoundError):
                    await self.op.api.delete(ref, Preconditions.same_object(secret))

        if head := await self._find(first):
            await for_each([ref for ref in flatten(_places(first, head).values()) if ref != first], delete)
            await delete(first)

    async def _find(self, ref: Ref) -> Obj | None:
        """Whoever may edit the parent can make it name any Secret, so only one of this history counts."""
        secret = await self.op.find(ref)
        is_ours = secret and secret.get("type") == TYPE and labels_of(secret).get(HISTORY_OF) == set_id(self.parent)
        return secret if is_ours else None

    async def _read(self, refs: Sequence[Ref], head: Obj) -> Content | None:
        with contextlib.suppress(ForbiddenError, KeyError, ValueError, EOFError, OSError, zlib.error):
            secrets = [head if ref == SECRETS.ref(head) else await self._find(ref) for ref in refs]
            packed = b"".join(base64.b64decode((secret or {})["data"]["content"]) for secret in secrets)
            return msgspec.json.decode(gzip.decompress(packed), type=Content)
        return None


def _refs(first: Ref, namespace: str, count: int) -> list[Ref]:
    return [Ref(SECRETS, namespace, first.name + (f".{index + 1}" if index else "")) for index in range(count)]


def _places(first: Ref, head: Obj) -> dict[str, list[Ref]]:
    counts = (entry.partition("=") for entry in annotations_of(head).get(PARTS, "").split(","))
    return {
        namespace: _refs(first, namespace, min(int(count), _MOST_PARTS))
        for namespace, _, count in counts
        if namespace and count.isdecimal()
    }


def _packed(content: Content) -> list[bytes]:
    packed = gzip.compress(msgspec.json.encode(content), compresslevel=4, mtime=0)
    return [packed[start : start + PART_BYTES] for start in range(0, len(packed), PART_BYTES)]


def _by_namespace(content: Content, home: str) -> dict[str, Content]:
    """Splits off the Secrets of other namespaces, and leaves their names in their places."""
    parts: dict[str, dict[str, list[Obj]]] = {home: {}}
    for section in _SECTIONS:
        for obj in getattr(content, section):
            kind, namespace, _ = identity_of(obj)
            is_elsewhere = kind == SECRETS.kind and namespace != home
            if is_elsewhere:
                parts.setdefault(namespace, {}).setdefault(section, []).append(obj)
            name_only = SECRETS.typed(metadata={"name": name_of(obj), "namespace": namespace})
            parts[home].setdefault(section, []).append(name_only if is_elsewhere else obj)
    return {namespace: msgspec.convert(sections, Content) for namespace, sections in parts.items()}


def _joined(home: Content, others: dict[str, Content | None]) -> Content:
    sections = asdict(home)
    for section in _SECTIONS:
        whole = {namespace: iter(getattr(part, section)) for namespace, part in others.items() if part}
        sections[section] = [
            next(whole[namespace_of(obj)], obj)
            if identity_of(obj)[0] == SECRETS.kind and namespace_of(obj) in whole
            else obj
            for obj in sections[section]
        ]
    return replace(Content(**sections), withheld=[namespace for namespace, part in others.items() if not part])
