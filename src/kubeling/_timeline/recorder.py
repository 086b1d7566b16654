"""Observes a running control plane, and keeps its writes."""

from __future__ import annotations

import threading
import time
from collections import deque

from kubeling._apimachinery.objects import Obj, name_of, namespace_of
from kubeling._apimachinery.resources import SECRETS
from kubeling._apiserver.hooks import ApiRequest, Reply, RequestHook
from kubeling._apiserver.registry.api_resource import collection_of
from kubeling._apiserver.registry.request import RequestContext
from kubeling._controller_runtime.worker import current_controller
from kubeling._controlplane.control_plane import component_user
from kubeling._storage.backend import Key, Transaction
from kubeling._storage.records import Record
from kubeling._storage.store import Store
from kubeling._timeline.recording import (
    Author,
    CommittedWrite,
    FailedWrite,
    Mark,
    MarkKind,
    Moment,
    Recording,
    TimelineEntry,
)
from kubeling._util.clock import Clock

# The oldest entries go when there are more than this, or when the JSON of their objects is longer than this.
MAX_ENTRIES, MAX_BYTES = 50_000, 128 * 2**20

_SECRETS = collection_of(SECRETS)
_WRITE_VERBS = ("create", "update", "patch", "delete", "deletecollection")
# A restored snapshot and the `kubernetes` Service are written with no request, and so are other replicas' writes.
_NO_REQUEST = Author("system:apiserver", "kube-apiserver", is_builtin=True), "", ""


class Recorder(RequestHook):
    """A store's observer, which keeps each committed write, and the request hook that keeps clients' failed ones.

    `mark` and `recording` may be called in any thread, also after the cluster has closed.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock, self._began = clock, time.perf_counter()
        self._lock = threading.Lock()
        self._entries: deque[tuple[TimelineEntry, int]] = deque()
        self._bytes = self._dropped = 0
        self._earlier_secrets: dict[Key, Obj] = {}
        # The author, verb and subresource for each key that is being committed.
        self._requests: dict[Key, tuple[Author, str, str]] = {}

    def observe(self, store: Store) -> None:
        store.observer = self
        for secret in (record.object for record in store.collection(_SECRETS).scan("")):
            self._earlier_secrets[Key(_SECRETS, namespace_of(secret), name_of(secret))] = secret

    def mark(self, kind: MarkKind, text: str, key: Key | None = None) -> None:
        self._add(Mark(self._now(), kind, text, key), len(text))

    def recording(self) -> Recording:
        with self._lock:
            entries = tuple(entry for entry, _ in self._entries)
            return Recording(entries, self._dropped, tuple(self._earlier_secrets.values()))

    def before_commit(self, transaction: Transaction) -> None:
        request = _NO_REQUEST
        if isinstance(ctx := transaction.origin, RequestContext):
            request = _author_of(ctx), ctx.info.verb, ctx.info.subresource
        for write in transaction.writes:
            self._requests[write.key] = request

    def on_change(self, key: Key, old: Record | None, new: Record | None) -> None:
        request = self._requests.pop(key, _NO_REQUEST)
        if either := new or old:
            self._add(CommittedWrite(self._now(), key, *request, _object_of(old), _object_of(new)), len(either.json))

    async def after_request(self, request: ApiRequest, reply: Reply) -> None:
        info = request.info
        if reply.code >= 400 and info.verb in _WRITE_VERBS and request.resource and (key := key_of(request, reply)):
            author = Author(request.user.name if request.user else "", request.agent)
            kind = request.resource.resource.kind
            self._add(FailedWrite(self._now(), key, author, info.verb, info.subresource, kind, reply.code), 0)

    def _now(self) -> Moment:
        return Moment(time.perf_counter() - self._began, self._clock.now())

    def _add(self, entry: TimelineEntry, size: int) -> None:
        with self._lock:
            self._entries.append((entry, size))
            self._bytes += size
            while len(self._entries) > MAX_ENTRIES or self._bytes > MAX_BYTES:
                self._drop(*self._entries.popleft())

    def _drop(self, entry: TimelineEntry, size: int) -> None:
        self._bytes, self._dropped = self._bytes - size, self._dropped + 1
        if isinstance(entry, CommittedWrite) and entry.key.collection == _SECRETS:
            self._earlier_secrets.pop(entry.key, None)
            if entry.after:
                self._earlier_secrets[entry.key] = entry.after


def key_of(request: ApiRequest, reply: Reply) -> Key | None:
    """The key of the object that a request is about, or None if it names no served resource."""
    if not request.resource:
        return None
    resource = request.resource.resource
    return Key(collection_of(resource), request.info.namespace if resource.namespaced else "", reply.name)


def _author_of(ctx: RequestContext) -> Author:
    if ctx.user != component_user(ctx.agent):
        return Author(ctx.user.name, ctx.agent)
    # Most controllers share this field manager.
    controller = current_controller.get() if ctx.agent == "kube-controller-manager" else ""
    return Author(ctx.user.name, f"{controller}-controller" if controller else ctx.agent, is_builtin=True)


def _object_of(record: Record | None) -> Obj | None:
    return record.object if record else None
