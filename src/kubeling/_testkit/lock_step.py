"""Lock-step mode, which makes a run with a seed and a frozen clock repeat exactly."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Callable

from kubeling._apiserver.hooks import ApiRequest, Reply, RequestHook
from kubeling._util.tasks import PendingWork

# How long a reply waits for the cluster: while nothing is written, and in all.
_STALLED_SECONDS, _TOTAL_SECONDS = 2, 20


class LockStep(RequestHook):
    """The hook that holds a reply until controllers have reacted, so that the next request cannot race them."""

    def __init__(self, pending_work: PendingWork, revision: Callable[[], int]) -> None:
        self._pending_work, self._revision = pending_work, revision
        self._held: set[ApiRequest] = set()

    async def before_request(self, request: ApiRequest) -> None:
        # A request that comes while there is work may be part of that work, from a webhook or a container's function.
        if not self._pending_work.busy:
            self._held.add(request)

    async def after_request(self, request: ApiRequest, reply: Reply) -> None:
        if request in self._held:
            self._held.remove(request)
            await self.wait_until_idle()

    async def wait_until_idle(self) -> None:
        """Returns when the cluster has no work left, or the work has stalled, or seems not to end."""
        deadline, revision = time.monotonic() + _TOTAL_SECONDS, 0
        while self._pending_work.busy and self._revision() != revision and time.monotonic() < deadline:
            revision = self._revision()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._pending_work.idle(), _STALLED_SECONDS)
