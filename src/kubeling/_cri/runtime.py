"""What the kubelet and the API server ask of a container runtime (CRI's RuntimeService and ImageService)."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, timedelta
from enum import Enum
from typing import NamedTuple, Protocol

from msgspec import Struct

from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import Ref
from kubeling._apimachinery.text import quote
from kubeling._cri.container_config import ContainerConfig
from kubeling._cri.logs import Logs
from kubeling._cri.lookup import Lookup
from kubeling._cri.streams import PodConnection, ProcessStreams, StreamOptions

# The exit codes of a process that is ended by SIGKILL, and by SIGTERM.
KILLED, TERMINATED = 137, 143
# A container has this long between its stop signal and SIGKILL, however little is left of its grace period.
LEAST_GRACE = timedelta(seconds=2)


class ImagePullError(KubelingError):
    """An image that could not be pulled. The kubelet tries again with backoff."""


class ContainerConfigError(KubelingError):
    """A container that cannot be created as it is configured. The kubelet tries again when something changes."""


class SandboxError(KubelingError):
    """A pod's sandbox that could not be created. The kubelet says so in an event, and tries again later."""


class MountError(SandboxError):
    """A volume that could not be set up."""

    def __init__(self, volume: str, cause: str) -> None:
        super().__init__(f"MountVolume.SetUp failed for volume {quote(volume)} : {cause}")


class Check(Enum):
    """A check whose failure makes the kubelet stop a container."""

    LIVENESS_PROBE = "liveness"
    STARTUP_PROBE = "startup"
    POST_START_HOOK = "postStart"


class ContainerWarning(NamedTuple):
    """A probe or a hook that failed once, as the kubelet's event is to say it, such as `Unhealthy`."""

    container: str
    reason: str
    message: str
    # If this is set, the failure recurs this often, for as long as every status of the pod has this warning.
    period: timedelta | None = None


class ContainerStatus(Struct, frozen=True, gc=False):
    """The present state of one attempt at a container (CRI's ContainerStatus). Times are as objects hold them."""

    id: str
    attempt: int
    # As the container's spec named it.
    image: str
    image_id: str
    started_at: str
    # The results of its startup and readiness probes.
    is_started: bool = False
    is_ready: bool = False
    # Its postStart hook has not returned, so the pod's status does not show it as running yet.
    awaits_post_start: bool = False
    # It stays set after the exit.
    failed_check: Check | None = None
    # These are set once it has exited.
    finished_at: str = ""
    exit_code: int = 0
    # "OOMKilled" or "StartError", where the exit code does not say all.
    reason: str = ""
    # What it wrote to its termination message file, or why it could not start.
    message: str = ""


class ContainerStats(NamedTuple):
    """What a running container uses at present (CRI's ContainerStats)."""

    # Billionths of a core, as an average over the last few seconds.
    nano_cores: int
    # Its working set.
    memory_bytes: int


class PodStatus(NamedTuple):
    """The present state of a pod in the runtime (the kubelet's kubecontainer.PodStatus)."""

    # The address of its sandbox, or nothing while it has none.
    address: str
    # The latest attempt at each container, by name. An exit that the pod's status already shows may be left out.
    containers: Mapping[str, ContainerStatus]
    # Each is reported once, unless it has a period.
    warnings: Sequence[ContainerWarning] = ()


class GracePeriod(NamedTuple):
    """The time from when a container is to be told to stop until it is killed."""

    start: datetime
    end: datetime


class ContainerRuntime(Protocol):
    """Runs the containers of pods. tests/cri/test_contract.py holds every implementation to this interface.

    It also runs their probes and hooks. No method waits for a pull, a hook or an exit: it reports the present, and the
    runtime sends an event when that changes.

    The kubelet retries a pod with backoff after any error that is not named here.
    """

    # The runtime writes each container's output here, as a CRI runtime does to the kubelet's log directory.
    logs: Logs

    def subscribe(self, on_event: Callable[[Ref], None]) -> None:
        """Names a pod, on the event loop, whenever asking about it again may give another answer."""

    async def pod_status(self, pod: Obj, lookup: Lookup) -> PodStatus:
        """A runtime may adopt what the pod's status shows as running. The kubelet takes the rest of that for lost."""

    async def run_pod_sandbox(self, pod: Obj, lookup: Lookup, is_address_used: Callable[[str], object]) -> str:
        """Creates the pod's sandbox and volumes, and returns its address. Raises `SandboxError`.

        The pod's status has its node's address.
        """

    def source_changed(self, ref: Ref) -> None:
        """Says that a ConfigMap or a Secret has changed, which a running pod's volume may show."""

    async def stop_pod_sandbox(self, uid: str) -> None:
        """Kills whatever still runs in the pod, and keeps its logs. The pod need not be known."""

    async def remove_pod_sandbox(self, uid: str) -> None:
        """Stops the sandbox, and drops its logs too."""

    async def has_image(self, container: ContainerConfig) -> bool: ...

    async def pull_image(self, container: ContainerConfig) -> int | None:
        """Begins a pull unless one is under way. Returns the image's size once it is done. Raises `ImagePullError`."""

    async def start_container(self, container: ContainerConfig) -> ContainerStatus | None:
        """Returns None while the container is still being created. Raises `ContainerConfigError`.

        A container whose process cannot be started is returned as exited.
        """

    async def stop_container(self, container: ContainerConfig, grace: GracePeriod) -> ContainerStatus:
        """Tells a running container to stop. The call is repeated until it has, and may shorten the grace period."""

    async def resize_container(self, container: ContainerConfig) -> None:
        """Gives a running container the resources of this spec. Until then it keeps those that it started with."""

    async def exec(self, container: ContainerConfig, command: Sequence[str], options: StreamOptions) -> ProcessStreams:
        """Prepares a command in the running container of this name. Raises `ApiError`."""

    async def attach(self, container: ContainerConfig, options: StreamOptions) -> ProcessStreams:
        """Prepares to follow the running container's output, and to write to its input. Raises `ApiError`."""

    async def dial(self, pod: Obj, port: int, *, on_loopback: bool) -> PodConnection:
        """Connects from the node to the pod's address, or else to its own loopback. Raises `OSError` or `ApiError`.

        The pod is found by its UID. An address in its status, which a client may have written, is never dialled.
        """

    async def container_stats(self, container: ContainerConfig) -> ContainerStats | None:
        """The usage of the container of this name, which its pod's status shows as running. None if not yet known."""

    async def reset(self) -> None:
        """Kills every container, and forgets pods and subscribers. The logs stay, and a new kubelet may follow."""
