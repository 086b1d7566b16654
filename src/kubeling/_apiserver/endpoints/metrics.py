"""/metrics, in Prometheus' text format. What Kubernetes measures too has the name that it has there."""

from __future__ import annotations

import bisect
import contextlib
import itertools
import time
from collections import Counter, defaultdict
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Mapping

from msgspec import Struct, structs

from kubeling._controller_runtime.worker import WorkerPool
from kubeling._storage.store import Store

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.2, 0.4, 1, 2, 5, 10, 30, 60)
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

_Sample = tuple[Mapping[str, object], float]


class RequestLabels(Struct, frozen=True):
    """The labels of a request's series, but for its status code."""

    verb: str
    group: str = ""
    resource: str = ""
    subresource: str = ""

    @property
    def labels(self) -> dict[str, object]:
        return {**structs.asdict(self), "verb": self.verb.upper()}


class _Tally:
    def __init__(self) -> None:
        self.codes: defaultdict[int, int] = defaultdict(int)
        self.buckets, self.seconds = [0] * (len(_BUCKETS) + 1), 0.0


class Metrics:
    def __init__(self, store: Store, pools: Callable[[], Iterable[WorkerPool]]) -> None:
        self._store, self._pools = store, pools
        self._tallies: defaultdict[RequestLabels, _Tally] = defaultdict(_Tally)
        self._streams: Counter[RequestLabels] = Counter()
        self.in_flight = {"readOnly": 0, "mutating": 0}

    def observe(self, route: RequestLabels, code: int, seconds: float) -> None:
        tally = self._tallies[route]
        tally.codes[code] += 1
        tally.buckets[bisect.bisect_left(_BUCKETS, seconds)] += 1
        tally.seconds += seconds

    async def count_while_open(
        self, route: RequestLabels, stream: AsyncGenerator[bytes, None]
    ) -> AsyncGenerator[bytes, None]:
        """It starts with an empty chunk. Once that is taken, closing it closes the stream."""
        self._streams[route] += 1
        try:
            async with contextlib.aclosing(stream):
                yield b""
                async for chunk in stream:
                    yield chunk
        finally:
            self._streams[route] -= 1

    def render(self) -> str:
        return "".join(itertools.chain(self._requests(), self._queues(), self._storage()))

    def _requests(self) -> Iterator[str]:
        tallies = self._tallies.items()
        counts = (({**route.labels, "code": code}, n) for route, each in tallies for code, n in each.codes.items())
        yield from _family("apiserver_request_total", "counter", "Requests that were answered.", counts)
        name = "apiserver_request_duration_seconds"
        yield from _family(name, "histogram", "Time from a request's arrival until its answer begins.", ())
        for route, tally in tallies:
            for bound, count in zip((*_BUCKETS, "+Inf"), itertools.accumulate(tally.buckets), strict=True):
                yield _line(f"{name}_bucket", {**route.labels, "le": bound}, count)
            yield _line(f"{name}_sum", route.labels, tally.seconds)
            yield _line(f"{name}_count", route.labels, sum(tally.buckets))
        in_flight = (({"request_kind": kind}, count) for kind, count in self.in_flight.items())
        yield from _family("apiserver_current_inflight_requests", "gauge", "Requests being carried out.", in_flight)
        streams = ((route.labels, count) for route, count in self._streams.items())
        yield from _family("apiserver_longrunning_requests", "gauge", "Open watches and other streams.", streams)

    def _queues(self) -> Iterator[str]:
        for name, type_, meaning, read in _QUEUE_METRICS:
            totals: Counter[str] = Counter()
            for pool in self._pools():
                totals[pool.controller.name] += read(pool)
            yield from _family(name, type_, meaning, (({"name": each}, total) for each, total in totals.items()))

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


def _family(name: str, type_: str, meaning: str, samples: Iterable[_Sample]) -> Iterator[str]:
    yield f"# HELP {name} {meaning}\n# TYPE {name} {type_}\n"
    for labels, value in samples:
        yield _line(name, labels, value)


def _line(name: str, labels: Mapping[str, object], value: float) -> str:
    pairs = ",".join(f'{key}="{str(text).translate(_ESCAPES)}"' for key, text in labels.items())
    return f"{name}{{{pairs}}} {value}\n" if pairs else f"{name} {value}\n"
