"""PodMetrics and NodeMetrics, as metrics-server answers. Each request asks the runtime, and nothing is stored."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Sequence

from kubeling._apimachinery.errors import not_found
from kubeling._apimachinery.objects import Obj, labels_of, name_of, namespace_of, without_empty
from kubeling._apimachinery.quantity import Notation, Quantity
from kubeling._apimachinery.resources import NODES, PODS, Resource
from kubeling._apiserver.registry.get_list_watch import ListOptions, Page, select
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._apiserver.registry.request import RequestContext
from kubeling._apiserver.registry.rest import ComputedStorage
from kubeling._cri.container_config import ContainerConfig, containers_with_status, state_of
from kubeling._cri.lookup import Lookup
from kubeling._cri.runtime import ContainerRuntime, ContainerStats
from kubeling._helpers.node_annotations import has_live_kubelet
from kubeling._helpers.pods import node_of, phase_of
from kubeling._storage.records import Record
from kubeling._util.clock import Clock

# An autoscaler ignores a pod's CPU until the pod has been ready for this long.
_WINDOW = "10s"
_PODS_PER_TURN = 256


class _MetricsStorage(ComputedStorage):
    """The storage of metrics that are named and labelled after the objects which they measure."""

    measured: Resource

    def __init__(self, lister: StoreLister, runtime: ContainerRuntime, clock: Clock) -> None:
        self._lister, self._runtime, self._clock = lister, runtime, clock

    async def get(self, ctx: RequestContext, version: str = "") -> Record:
        obj = self._lister.find(self.measured, ctx.namespace, ctx.name)
        if obj is None:
            raise not_found(self.measured, ctx.name)
        if records := await self._records(ctx, [obj]):
            return records[0]
        resource = ctx.served.resource
        raise not_found(resource._replace(plural=resource.kind.lower()), f"{ctx.namespace}/{ctx.name}".lstrip("/"))

    async def list(self, ctx: RequestContext, options: ListOptions) -> Page:
        """There are no resource versions, and so no pages."""
        predicate = select(ctx, options.labels, options.fields)
        candidates = self._lister.records(self.measured, ctx.namespace, predicate.exact_labels)
        chosen = await ctx.offloader.run(lambda: predicate.filter(candidates), is_long=options.is_long_for(candidates))
        return Page(await self._records(ctx, [record.object for record in chosen]), {})

    async def _measure(self, objects: Sequence[Obj]) -> Iterable[tuple[Obj, Obj]]:
        """Each object that has metrics, with the fields that give its usage."""
        raise NotImplementedError

    async def _records(self, ctx: RequestContext, objects: Sequence[Obj]) -> Sequence[Record]:
        measurements, now = await self._measure(objects), self._clock.timestamp()

        def record(obj: Obj, usage: Obj) -> Record:
            metadata = without_empty(
                name=name_of(obj), namespace=namespace_of(obj), creationTimestamp=now, labels=labels_of(obj)
            )
            return Record(ctx.served.resource.typed(metadata=metadata, timestamp=now, window=_WINDOW, **usage))

        return [record(*measurement) for measurement in measurements]

    async def _container_stats(self, pods: Iterable[Obj]) -> Sequence[tuple[Obj, dict[str, ContainerStats]]]:
        """Each pod that has measured containers, with their usage by name."""
        found = []
        for count, pod in enumerate(pods, 1):
            if not count % _PODS_PER_TURN:
                await asyncio.sleep(0)
            if not has_live_kubelet(self._lister.find(NODES, "", node_of(pod))):
                continue
            by_name = {}
            for spec, _, status in containers_with_status(pod):
                if state_of(status, "running") is not None:
                    container = ContainerConfig.named(pod, spec["name"], Lookup(self._lister.get))
                    if stats := await self._runtime.container_stats(container):
                        by_name[spec["name"]] = stats
            if by_name:
                found.append((pod, by_name))
        return found


class PodMetricsStorage(_MetricsStorage):
    """The usage of each container of a running pod."""

    measured = PODS

    async def _measure(self, objects: Sequence[Obj]) -> Iterable[tuple[Obj, Obj]]:
        return (
            (pod, {"containers": [{"name": name, "usage": _usage([stats])} for name, stats in by_name.items()]})
            for pod, by_name in await self._container_stats(pod for pod in objects if phase_of(pod) == "Running")
        )


class NodeMetricsStorage(_MetricsStorage):
    """The usage of a node, which is that of its containers."""

    measured = NODES

    async def _measure(self, objects: Sequence[Obj]) -> Iterable[tuple[Obj, Obj]]:
        nodes = {name_of(node): node for node in objects if has_live_kubelet(node)}
        by_node = defaultdict[str, list[ContainerStats]](list)
        for pod, by_name in await self._container_stats(
            pod for pod in self._lister.list(PODS) if node_of(pod) in nodes
        ):
            by_node[node_of(pod)] += by_name.values()
        return ((node, {"usage": _usage(by_node[name])}) for name, node in nodes.items())


def _usage(containers: Sequence[ContainerStats]) -> Obj:
    return {
        "cpu": str(Quantity(sum(stats.nano_cores for stats in containers))),
        "memory": str(Quantity.of(sum(stats.memory_bytes for stats in containers), Notation.BINARY)),
    }
