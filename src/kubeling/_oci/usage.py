"""The present usage of real containers. They are measured only while somebody asks."""

from __future__ import annotations

import asyncio
import time
from collections import deque

from kubeling._cri.runtime import ContainerStats
from kubeling._oci.node import usage
from kubeling._oci.node.process import NodeProcess

# CPU usage is the difference of two samples that are at least, and at most, this many seconds apart.
_SHORTEST_WINDOW, _LONGEST_WINDOW = 0.5, 30


class UsageMeter:
    """Samples all containers at once, and answers from the last two samples."""

    def __init__(self, node: NodeProcess) -> None:
        self._node, self._lock = node, asyncio.Lock()
        self._samples: deque[tuple[float, dict[str, usage.ProcessUsage]]] = deque(maxlen=2)

    async def stats(self, name: str) -> ContainerStats | None:
        async with self._lock:
            if self._age() > _LONGEST_WINDOW or name not in self._samples[-1][1]:
                await self._sample()
            if self._age() > 2 * _SHORTEST_WINDOW or not self._is_measured(name):
                await asyncio.sleep(_SHORTEST_WINDOW - self._age())
                await self._sample()
            if not self._is_measured(name):
                return None
            (began, before), (ended, after) = self._samples
        cores = max(after[name].cpu_seconds - before[name].cpu_seconds, 0) / (ended - began)
        return ContainerStats(round(cores * 1e9), after[name].memory_bytes)

    def _is_measured(self, name: str) -> bool:
        if len(self._samples) < 2:
            return False
        (began, before), (ended, after) = self._samples
        return name in before and name in after and _SHORTEST_WINDOW / 2 <= ended - began <= 2 * _LONGEST_WINDOW

    def _age(self) -> float:
        return time.monotonic() - self._samples[-1][0] if self._samples else float("inf")

    async def _sample(self) -> None:
        sample = await self._node.call(usage.sample)
        self._samples.append((time.monotonic(), sample))
