"""/metrics, in Prometheus' text format. A metric that Kubernetes also has keeps its name."""

from __future__ import annotations

import bisect
import contextlib
import itertools
import time
from collections import Counter, defaultdict
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Mapping

from kubeling._controller_runtime.worker import WorkerPool
from kubeling._storage.store import Store

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.2, 0.4, 1, 2, 5, 10, 30, 60)
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

_Sample = tuple[Mapping[str, object], float]
# A request's verb, group, resource and subresource.
RequestLabels = tuple[str, str, str, str]


class _RequestStats:
    """The counts by status code, and the histogram of durations, for one set of labels."""

    def __init__(self) -> None:
        self.codes: defaultdict[int, int] = defaultdict(int)
        self.buckets, self.seconds = [0] * (len(_BUCKETS) + 1), 0.0


class Metrics:
    """The metrics of one server."""

    def __init__(self, store: Store, pools: Callable[[], Iterable[WorkerPool]]) -> None:
        self._store, self._pools = store, pools
        self._stats: defaultdict[RequestLabels, _RequestStats] = defaultdict(_RequestStats)
        self._streams: Counter[RequestLabels] = Counter()
        self.in_flight = {"readOnly": 0, "mutating": 0}

    def observe(self, labels: RequestLabels, code: int, seconds: float) -> None:
        stats = self._stats[labels]
        stats.codes[code] += 1
        stats.buckets[bisect.bisect_left(_BUCKETS, seconds)] += 1
        stats.seconds += seconds

    async def count_while_open(
        self, labels: RequestLabels, stream: AsyncGenerator[bytes, None]
    ) -> AsyncGenerator[bytes, None]:
        """The caller must take the first, empty chunk, after which closing this generator closes `stream`."""
        self._streams[labels] += 1
        try:
            async with contextlib.aclosing(stream):
                yield b""
                async for chunk in stream:
                    yield chunk
        finally:
            self._streams[labels] -= 1

    def render(self) -> str:
        return "".join(itertools.chain(self._requests(), self._queues(), self._storage()))

    def _requests(self) -> Iterator[str]:
        by_labels = self._stats.items()
        counts: list[_Sample] = []
        for labels, stats in by_labels:
            counts += (({**_named(labels), "code": code}, count) for code, count in stats.codes.items())
        yield from _family("apiserver_request_total", "counter", "Requests that were answered.", counts)
        name = "apiserver_request_duration_seconds"
        yield from _family(name, "histogram", "Time from a request's arrival until its answer begins.", ())
        for labels, stats in by_labels:
            for bound, count in zip((*_BUCKETS, "+Inf"), itertools.accumulate(stats.buckets), strict=True):
                yield _line(f"{name}_bucket", {**_named(labels), "le": bound}, count)
            yield _line(f"{name}_sum", _named(labels), stats.seconds)
            yield _line(f"{name}_count", _named(labels), sum(stats.buckets))
        in_flight = (({"request_kind": kind}, count) for kind, count in self.in_flight.items())
        yield from _family("apiserver_current_inflight_requests", "gauge", "Requests being carried out.", in_flight)
        streams = ((_named(labels), count) for labels, count in self._streams.items())
        yield from _family("apiserver_longrunning_requests", "gauge", "Open watches and other streams.", streams)

    def _queues(self) -> Iterator[str]:
        for name, type_, help_, read in _QUEUE_METRICS:
            totals: Counter[str] = Counter()
            for pool in self._pools():
                totals[pool.controller.name] += read(pool)
            samples = (({"name": controller}, total) for controller, total in totals.items())
            yield from _family(name, type_, help_, samples)

    def _storage(self) -> Iterator[str]:
        store = self._store
        objects = (({"resource": name}, count) for name, count in store.object_counts().items())
        yield from _family("apiserver_storage_objects", "gauge", "Stored objects.", objects)
        yield from _family("kubeling_store_revision", "gauge", "The latest resource version.", [({}, store.revision)])
        is_writable = int(not store.health_error)
        yield from _family("kubeling_store_writable", "gauge", "1 while the store takes writes.", [({}, is_writable)])
        yield from _family("process_cpu_seconds_total", "counter", "CPU time used.", [({}, time.process_time())])


_QUEUE_METRICS: tuple[tuple[str, str, str, Callable[[WorkerPool], int]], ...] = (
    ("workqueue_depth", "gauge", "Objects that wait for a controller.", lambda pool: len(pool.queue.waiting)),
    ("kubeling_reconciles_total", "counter", "Reconciles that were run.", lambda pool: pool.reconciles),
    (
        "kubeling_reconciles_failing",
        "gauge",
        "Objects that wait for a retry.",
        lambda pool: len(pool.queue.backing_off),
    ),
)


def _named(labels: RequestLabels) -> dict[str, object]:
    verb, group, resource, subresource = labels
    return {"verb": verb.upper(), "group": group, "resource": resource, "subresource": subresource}


def _family(name: str, type_: str, help_: str, samples: Iterable[_Sample]) -> Iterator[str]:
    yield f"# HELP {name} {help_}\n# TYPE {name} {type_}\n"
    for labels, value in samples:
        yield _line(name, labels, value)


def _line(name: str, labels: Mapping[str, object], value: float) -> str:
    pairs = ",".join(f'{key}="{str(text).translate(_ESCAPES)}"' for key, text in labels.items())
    return f"{name}{{{pairs}}} {value}\n" if pairs else f"{name} {value}\n"
