"""How much the server takes from its clients. docs/operations.md states these."""

from __future__ import annotations

import sys

from msgspec import Struct

from kubeling._apimachinery.errors import TooManyRequestsError

MIB = 1024 * 1024


class Limits(Struct, frozen=True, kw_only=True):
    """The limits of one server."""

    body_bytes: int = 3 * MIB
    objects_in_body: int = 100_000
    header_bytes: int = MIB
    # The total for all requests that have begun to arrive and are not yet answered.
    buffered_bytes: int = 128 * MIB
    pipelined_requests: int = 16
    connections: int = 4096
    # The requests that are served at once, which the priority levels divide, and how long one may wait for its turn.
    seats: int = 600
    queue_seconds: float = 15
    # A large body takes many times its size once decoded, so only this many are served at once, and others wait.
    heavy_requests: int = 4
    # The time that a client has to send a whole request, or to read some of a response that waits for it.
    transfer_seconds: float = 60
    idle_seconds: float = 90
    # The time for which a client may read nothing of an upgraded connection or a proxied response, as in a pager.
    paused_stream_seconds: float = 4 * 3600

    def max_connections(self) -> int:
        """A quarter of the descriptors that the process may have is left for its own files."""
        if sys.platform == "win32":
            return self.connections
        import resource

        allowed, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        return self.connections if allowed < 0 else min(self.connections, allowed * 3 // 4)


LIMITS = Limits()


class Budget:
    """Bytes that all connections draw on."""

    def __init__(self, size: int) -> None:
        self.left = size


def overloaded(cause: str) -> TooManyRequestsError:
    return TooManyRequestsError(f"Too many requests, please try again later: {cause}", {"retryAfterSeconds": 1})
