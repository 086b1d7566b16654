"""The many pod writes of one reconcile: how many there may be, and what a refusal among them means."""

from __future__ import annotations

from collections.abc import Awaitable

from kubeling._controllers.pod_control import is_namespace_terminating
from kubeling._core.errors import ApiError, ConflictError

# At most this many pods are made or removed before the status is written, and the spec read again.
BURST = 500


async def refusal_of(writes: Awaitable[object]) -> ApiError | None:
    """The error to raise once the status is written. A conflict is raised at once, since that status would be stale."""
    try:
        await writes
    except ConflictError:
        raise
    except ApiError as error:
        return None if is_namespace_terminating(error) else error
    return None
