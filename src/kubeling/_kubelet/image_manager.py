"""Has a container's image present, by its pull policy and with backoff (the kubelet's EnsureImageExists)."""

from __future__ import annotations

from datetime import datetime, timedelta

from msgspec import Struct

from kubeling._apimachinery.objects import dig
from kubeling._apimachinery.text import quote
from kubeling._apimachinery.times import format_duration
from kubeling._cri.container_config import ContainerConfig
from kubeling._cri.runtime import ContainerRuntime, ImagePullError
from kubeling._helpers.image_reference import InvalidImageNameError, parse_image_reference
from kubeling._kubelet.pod_events import AT_EACH_RETRY, PodEvent
from kubeling._kubelet.pod_state import CREATING, Container, Waiting
from kubeling._util.flowcontrol import Backoff

PULL_FAILED, PULL_BACKOFF = "ErrImagePull", "ImagePullBackOff"
_BACKOFF = Backoff(timedelta(seconds=10), timedelta(minutes=5))
# How long a pull that was tried again shows as failed, before its backoff begins.
_FAILS_FOR = timedelta(seconds=10)


class ImagePull(Struct):
    """The pulls of one image for one attempt at a container."""

    image: str
    attempt: int
    # This is set while a pull is under way.
    began_at: datetime | None = None
    is_done: bool = False
    failures: int = 0
    error: str = ""
    # When the last failure begins to show as a backoff, and when that ends.
    backoff: tuple[datetime, datetime] | None = None


class ImageManager:
    """The pulls of one sync of one pod. `pulls` lasts between syncs, and is keyed by the container's name."""

    def __init__(
        self, runtime: ContainerRuntime, pulls: dict[str, ImagePull], events: list[PodEvent], now: datetime
    ) -> None:
        self._runtime, self._pulls, self._events, self._now = runtime, pulls, events, now

    async def ensure_image(self, container: Container, config: ContainerConfig) -> Waiting | None:
        """Returns why the container cannot start yet, if it cannot."""
        image, policy = container.spec["image"], container.spec.get("imagePullPolicy")
        try:
            parse_image_reference(image)
        except InvalidImageNameError as error:
            cause = f"couldn't parse image name {quote(image)}: {error}"
            message = f"Failed to apply default image tag {quote(image)}: {cause}"
            return self._failing(container, "InvalidImageName", message, "InspectFailed")
        pull = self._pulls.get(container.name)
        if not pull or (pull.image, pull.attempt) != (image, config.attempt):
            self._pulls.pop(container.name, None)
            pull = None
        if pull and pull.is_done:
            return None
        try:
            if policy != "Always" and not (pull and pull.began_at) and await self._runtime.has_image(config):
                return None
        except ImagePullError as error:
            message = f"Failed to inspect image {quote(image)}: {error}"
            return self._failing(container, "ImageInspectError", message, "InspectFailed")
        if policy == "Never":
            message = f"Container image {quote(image)} is not present with pull policy of Never"
            return self._failing(container, "ErrImageNeverPull", message, "ErrImageNeverPull")
        pull = self._pulls[container.name] = pull or ImagePull(image, config.attempt)
        if pull.backoff and self._now < pull.backoff[1]:
            return self._backing_off(container, pull, *pull.backoff)
        return await self._pull(container, config, pull)

    def if_present(self, container: Container) -> list[PodEvent]:
        """The event of an image that needed no pull. It goes with each attempt to create the container."""
        pull, image = self._pulls.get(container.name), quote(container.spec["image"])
        message = f"Container image {image} already present on machine"
        return [] if pull and pull.is_done else [PodEvent("Pulled", message, container.field_path)]

    def forget(self, container: Container) -> None:
        self._pulls.pop(container.name, None)

    async def _pull(self, container: Container, config: ContainerConfig, pull: ImagePull) -> Waiting | None:
        image, field_path = quote(pull.image), container.field_path
        if not pull.began_at:
            pull.began_at = self._now
            self._events.append(PodEvent("Pulling", f"Pulling image {image}", field_path))
        try:
            size = await self._runtime.pull_image(config)
        except ImagePullError as error:
            pull.began_at, pull.failures, pull.error = None, pull.failures + 1, str(error)
            start = self._now + (_FAILS_FOR if pull.failures > 1 else timedelta())
            pull.backoff = start, start + _BACKOFF.delay(pull.failures)
            for message in (f"Failed to pull image {image}: {error}", f"Error: {PULL_FAILED}"):
                self._events.append(PodEvent("Failed", message, field_path, is_warning=True))
            return Waiting(PULL_FAILED, pull.error, start)
        if size is None:
            # While a pull is tried again, the last failure stays on show.
            old = dig(container.status, "state", "waiting", default={})
            return Waiting(old["reason"], old.get("message")) if pull.failures and old else Waiting(CREATING)
        took, pull.began_at, pull.is_done = format_duration(self._now - pull.began_at), None, True
        message = f"Successfully pulled image {image} in {took} ({took} including waiting). Image size: {size} bytes."
        self._events.append(PodEvent("Pulled", message, field_path))
        return None

    def _backing_off(self, container: Container, pull: ImagePull, start: datetime, end: datetime) -> Waiting:
        if self._now < start:
            return Waiting(PULL_FAILED, pull.error, start)
        message = f"Back-off pulling image {quote(pull.image)}"
        self._events += (
            PodEvent("BackOff", message, container.field_path, recurs=AT_EACH_RETRY),
            PodEvent("Failed", f"Error: {PULL_BACKOFF}", container.field_path, True, AT_EACH_RETRY),
        )
        return Waiting(PULL_BACKOFF, f"{message}: {PULL_FAILED}: {pull.error}", end)

    def _failing(self, container: Container, reason: str, message: str, event_reason: str) -> Waiting:
        self._events += (
            PodEvent(event_reason, message, container.field_path, True, AT_EACH_RETRY),
            PodEvent("Failed", f"Error: {reason}", container.field_path, True, AT_EACH_RETRY),
        )
        return Waiting(reason, message)
