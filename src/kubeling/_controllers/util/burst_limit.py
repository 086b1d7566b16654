"""Many pods in one reconcile: how many writes there may be, what a refusal means, and how soon to look again."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable

from kubeling._apimachinery.errors import ApiError, ConflictError
from kubeling._controllers.util.pod_control import is_namespace_terminating

# At most this many pods are made or removed before the status is written, and the spec read again.
BURST = 500
_PODS_A_TURN = 16


async def refusal_of(writes: Awaitable[object]) -> ApiError | None:
    """The error to raise once the status is written. A conflict is raised at once, since that status would be stale."""
    try:
        await writes
    except ConflictError:
        raise
    except ApiError as error:
        return None if is_namespace_terminating(error) else error
    return None


async def let_changes_gather(pods_read: int) -> None:
    """For a reconcile that has to read all its pods, which would cost their square if each change got one of its own.

    It sits out turns of the loop in proportion, and the changes made meanwhile wake it once. An idle turn is cheap.
    """
    for _ in range(pods_read // _PODS_A_TURN):
        await asyncio.sleep(0)
