"""Direct reads of the store, for admission, access control and allocation."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from kubeling._apimachinery import names
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import Ref, Resource
from kubeling._apimachinery.text import quote
from kubeling._apiserver.registry.api_resource import collection_of
from kubeling._storage.backend import Key
from kubeling._storage.records import Record
from kubeling._storage.store import Store


def key_of(ref: Ref) -> Key:
    return Key(collection_of(ref.resource), ref.namespace, ref.name)


def name_problem(name: str) -> str:
    """Why Kubernetes' own client refuses to look this name up, or "" if it does not."""
    if problems := names.path_segment(name):
        return f"invalid resource name {quote(name)}: [{' '.join(problems)}]"
    return "" if name else "resource name may not be empty"


class StoreLister:
    """A reader of stored objects that skips authorization, in the place of Kubernetes' listers."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def record(self, ref: Ref) -> Record | None:
        return self._store.get(key_of(ref))

    def record_at(self, key: Key) -> Record | None:
        return self._store.get(key)

    def get(self, ref: Ref) -> Obj | None:
        return self.find(*ref)

    def find(self, resource: Resource, namespace: str, name: str) -> Obj | None:
        record = self._store.get(Key(collection_of(resource), namespace, name))
        return record.object if record else None

    def has_any(self, resource: Resource) -> bool:
        return bool(self._store.collection(collection_of(resource)).namespaces)

    def list(self, resource: Resource, namespace: str = "") -> Sequence[Obj]:
        collection = self._store.collection(collection_of(resource))
        is_empty = namespace not in collection.namespaces if namespace else not collection.namespaces
        return () if is_empty else [record.object for record in collection.scan(namespace)]

    def records(self, resource: Resource, namespace: str, labels: Sequence[tuple[str, str]] = ()) -> Sequence[Record]:
        """Objects that lack one of the `labels` may be left out."""
        return self._store.collection(collection_of(resource)).candidates(namespace, labels)

    def follow(self, resource: Resource, observe: Callable[[Obj | None, Obj | None], None]) -> None:
        """Calls `observe(old, new)` for what exists, then for each change before its writer gets an answer.

        It runs inside the commit, so it must neither fail nor write.
        """
        for obj in self.list(resource):
            observe(None, obj)
        self._store.collection(collection_of(resource)).observers.append(
            lambda change: observe(change.old.object if change.old else None, change.new.object if change.new else None)
        )
