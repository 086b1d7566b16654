"""What a simulated container does, as data. A crashing pod is one more timeline, and no special path in the kubelet."""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from datetime import timedelta
from enum import Enum
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from kubeling._apimachinery.objects import Obj, uid_of

if TYPE_CHECKING:
    from kubeling._cri.simulated.process import Program

AT_ONCE = timedelta()
# The exit codes of a process that SIGKILL ends, and SIGTERM.
KILLED, TERMINATED = 137, 143


class ContainerType(Enum):
    INIT = "init"
    SIDECAR = "sidecar"
    MAIN = "main"
    EPHEMERAL = "ephemeral"


class ContainerAttempt(NamedTuple):
    """One start of one container. The first attempt is 0."""

    pod: Obj
    container: Obj
    role: ContainerType
    attempt: int

    @property
    def container_id(self) -> str:
        return "kubeling://" + digest(f"{uid_of(self.pod)}/{self.container['name']}/{self.attempt}")

    @property
    def field_path(self) -> str:
        lists = {ContainerType.MAIN: "containers", ContainerType.EPHEMERAL: "ephemeralContainers"}
        return f"spec.{lists.get(self.role, 'initContainers')}{{{self.container['name']}}}"


class ContainerTimeline(Struct, frozen=True, kw_only=True):
    """The course of one launch. None means never. Delays count from timestamps, which hold whole seconds."""

    # Why the image cannot be pulled, or the container not be created. With either, it does not start.
    pull_error: str = ""
    config_error: str = ""
    start_after: timedelta | None = AT_ONCE
    # These two count from the start.
    ready_after: timedelta | None = AT_ONCE
    exit_after: timedelta | None = None
    exit_code: int = 0
    # Its exit is the kernel's doing, and has the code 137.
    out_of_memory: bool = False
    # From when it is told to stop. It is killed when the grace period ends.
    stop_after: timedelta | None = AT_ONCE
    logs: str = ""
    # Called once the container runs. It exits with the code that this returns.
    program: Program | None = None


# It is asked again at every look at the pod, so it must be quick. A new answer counts from the container's start.
RunOf = Callable[[ContainerAttempt], ContainerTimeline]

_SERVES, _SUCCEEDS = ContainerTimeline(), ContainerTimeline(exit_after=AT_ONCE)


def ordinary(launch: ContainerAttempt) -> ContainerTimeline:
    """What is meant to keep running is ready at once, and anything else succeeds."""
    if launch.role is ContainerType.MAIN:
        return _SERVES if launch.pod["spec"]["restartPolicy"] == "Always" else _SUCCEEDS
    return _SUCCEEDS if launch.role is ContainerType.INIT else _SERVES


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()
