"""The wait of `minReadySeconds`, whose end no change to a pod announces."""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime, timedelta

from kubeling._core.objects import Obj
from kubeling._core.pods import ready_since
from kubeling._runtime.controller import Requeue


def next_availability(pods: Iterable[Obj], min_ready_seconds: int, now: datetime) -> Requeue | None:
    """When the next of these pods will have been ready for long enough."""
    if not min_ready_seconds:
        return None
    moments = (since + timedelta(seconds=min_ready_seconds) for since in filter(None, map(ready_since, pods)))
    return min((Requeue(at=each) for each in moments if each > now), default=None)
