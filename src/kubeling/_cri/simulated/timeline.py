"""What a simulated container does, as data. A crashing pod is one more timeline, and no special path in the runtime."""

from __future__ import annotations

from datetime import timedelta
from typing import TYPE_CHECKING

from msgspec import Struct

from kubeling._cri.container_config import ContainerConfig, ContainerType

if TYPE_CHECKING:
    from kubeling._cri.simulated.process import Program

AT_ONCE = timedelta()


class ContainerTimeline(Struct, frozen=True, kw_only=True):
    """The course of one attempt at a container. None means never. Delays count from timestamps, in whole seconds."""

    # Why the image cannot be pulled, or the container not be created. With either, it does not start.
    pull_error: str = ""
    config_error: str = ""
    # This counts from when the attempt is due, and is spent pulling the image.
    start_after: timedelta | None = AT_ONCE
    # These two count from the start.
    ready_after: timedelta | None = AT_ONCE
    exit_after: timedelta | None = None
    exit_code: int = 0
    out_of_memory: bool = False
    # This counts from the start of the grace period, at whose end the container is killed.
    stop_after: timedelta | None = AT_ONCE
    logs: str = ""
    # It is called once the container runs, and returns the exit code.
    function: Program | None = None


_SERVES, _SUCCEEDS = ContainerTimeline(), ContainerTimeline(exit_after=AT_ONCE)


def is_server(container: ContainerConfig) -> bool:
    """Whether the container is restarted even after a success."""
    if container.type is ContainerType.MAIN:
        return bool(container.pod["spec"]["restartPolicy"] == "Always")
    return container.type is ContainerType.SIDECAR


def default_timeline(container: ContainerConfig) -> ContainerTimeline:
    """A container that is meant to keep running is ready at once, and any other succeeds."""
    return _SERVES if is_server(container) or container.type is ContainerType.EPHEMERAL else _SUCCEEDS
