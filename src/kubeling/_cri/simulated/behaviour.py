"""What a simulated container does: given as a function, a `Behaviour` or an annotation, and its timeline."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from kubeling._apimachinery.quantity import Quantity
from kubeling._apimachinery.text import quote
from kubeling._apimachinery.times import parse_duration
from kubeling._cri.container_config import ContainerConfig, ContainerType
from kubeling._cri.simulated.process import Program
from kubeling._helpers.image_reference import full_image_name
from kubeling._util.clock import Duration, as_timedelta

ANNOTATION = "kubeling.dev/behaviour"
AT_ONCE = timedelta()
# Kubernetes computes with thousandths of these in 64 bits.
_MAX_USAGE = {"cpu": 10**6, "memory": 2**50}
_SERVER_FIELDS = ("ports", "startupProbe", "readinessProbe", "livenessProbe")

Delay = Duration | Literal["never"]


@dataclass(frozen=True, kw_only=True)
class Behaviour:
    """What a simulated container does. Whether it then restarts, and how soon, is up to its pod, as in Kubernetes.

    A delay is seconds or a `timedelta` of the cluster's clock, or `"never"`.

    Args:
        start_after: How long it stays in `ContainerCreating`.
        ready_after: How long after its start it turns ready.
        exit_after: How long it runs. By default it exits at once, unless it is meant to keep running and does not fail.
        exit_code: Makes it exit, with this code.
        out_of_memory: Makes it exit as `OOMKilled`.
        failures: It fails only this many times, by default with the code 1, and then behaves.
        image_pull_error: Its image cannot be pulled, so it never starts.
        stop_after: How long it takes to stop when its pod is deleted. It is killed when the grace period ends.
        logs: What it prints when it starts.
        cpu: The CPU that it uses while it runs, in cores or as a quantity such as `"200m"`. By default it is idle.
        memory: The memory that it uses while it runs, in bytes or as a quantity such as `"128Mi"`.
    """

    start_after: Delay = 0
    ready_after: Delay = 0
    exit_after: Delay | None = None
    exit_code: int | None = None
    out_of_memory: bool = False
    failures: int | None = None
    image_pull_error: bool = False
    stop_after: Delay = 0
    logs: str = ""
    cpu: str | float = 0
    memory: str | int = 0

    def __post_init__(self) -> None:
        for name in ("start_after", "ready_after", "exit_after", "stop_after"):
            _delay(self, name)
        for name in ("cpu", "memory"):
            _usage(self, name)
        for name in ("out_of_memory", "image_pull_error"):
            if not isinstance(flag := getattr(self, name), bool):
                raise TypeError(f"{name} must be True or False, not {flag!r}")
        if self.exit_code is not None and (type(self.exit_code) is not int or not 0 <= self.exit_code <= 255):
            raise ValueError(f"exit_code must be from 0 to 255, not {self.exit_code!r}")
        if self.failures is not None and (type(self.failures) is not int or self.failures < 0):
            raise ValueError(f"failures must be a count, not {self.failures!r}")
        if self.exit_code is not None and self.out_of_memory:
            raise ValueError("out_of_memory has an exit code of its own, 137")
        if self.failures is not None and (self.exit_code == 0 or self.image_pull_error):
            raise ValueError("failures counts exits with an error: it goes with exit_code above 0, or out_of_memory")
        if not isinstance(self.logs, str):
            raise TypeError(f"logs must be a string, not {type(self.logs).__name__}")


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
    # What it uses while it runs. It is idle by default, so that no autoscaler adds pods unasked.
    nano_cores: int = 0
    memory_bytes: int = 0
    # It is called once the container runs, and returns the exit code. `function_logs` is printed just before.
    function: Program | None = None
    function_logs: str = ""
    # After the function has succeeded, the container runs on until `exit_after`.
    outlives_function: bool = False


_SERVES, _SUCCEEDS = ContainerTimeline(), ContainerTimeline(exit_after=AT_ONCE)


def is_server(container: ContainerConfig) -> bool:
    """Whether it is meant to keep running: it restarts even after a success, or has a port or a probe and no Job."""
    if container.type is not ContainerType.MAIN:
        return container.type is ContainerType.SIDECAR
    if container.pod["spec"]["restartPolicy"] == "Always":
        return True
    owners = container.pod["metadata"].get("ownerReferences", ())
    return not any(owner["kind"] == "Job" for owner in owners) and any(map(container.spec.get, _SERVER_FIELDS))


def default_timeline(container: ContainerConfig) -> ContainerTimeline:
    """A container that is meant to keep running is ready at once, and any other succeeds."""
    return _SERVES if is_server(container) or container.type is ContainerType.EPHEMERAL else _SUCCEEDS


def timeline_of(behaviour: Behaviour, container: ContainerConfig, earlier_failures: int) -> ContainerTimeline:
    timeline = ContainerTimeline(
        pull_error=_not_found(container.spec["image"]) if behaviour.image_pull_error else "",
        start_after=_delay(behaviour, "start_after"),
        ready_after=_delay(behaviour, "ready_after"),
        exit_after=_delay(behaviour, "exit_after"),
        exit_code=behaviour.exit_code or 0,
        out_of_memory=behaviour.out_of_memory,
        stop_after=_delay(behaviour, "stop_after"),
        logs=behaviour.logs,
        nano_cores=_usage(behaviour, "cpu").nanos,
        memory_bytes=_usage(behaviour, "memory").value,
    )
    if behaviour.failures is None:
        exits = behaviour.exit_code is not None or behaviour.out_of_memory or behaviour.exit_after is not None
    elif exits := earlier_failures < behaviour.failures:
        timeline = replace(timeline, exit_code=timeline.exit_code or 1)
    else:
        timeline = replace(timeline, exit_code=0, out_of_memory=False)
    if not exits and default_timeline(container).exit_after is None:
        return replace(timeline, exit_after=None)
    # A container that fails at once is never seen ready, so that no rollout takes it for a success.
    fails_at_once = timeline.exit_after == AT_ONCE and (timeline.exit_code or timeline.out_of_memory)
    return replace(timeline, ready_after=None) if fails_at_once else timeline


def _not_found(image: str) -> str:
    name = full_image_name(image)
    cause = f"failed to resolve reference {quote(name)}: {name}: not found"
    return f"rpc error: code = NotFound desc = failed to pull and unpack image {quote(name)}: {cause}"


def check_with_function(behaviour: Behaviour) -> None:
    """Raises ValueError if no attempt would last long enough for a function to be called."""
    says_exit = behaviour.exit_code is not None or behaviour.out_of_memory
    at_once = _delay(behaviour, "exit_after") == AT_ONCE and (says_exit or behaviour.exit_after is not None)
    if at_once and (behaviour.failures is None or behaviour.exit_after is not None):
        raise ValueError(
            "this Behaviour exits at once, so the function would never run: "
            "give it exit_after above 0, or have the function return the exit code"
        )


def with_function(timeline: ContainerTimeline, behaviour: Behaviour, function: Program) -> ContainerTimeline:
    """The function ends the container, unless the behaviour says when. An attempt that fails at once calls none."""
    is_timed = behaviour.exit_after is not None
    if not is_timed and (timeline.exit_code or timeline.out_of_memory):
        return timeline
    exit_after = timeline.exit_after if is_timed else None
    return replace(
        timeline,
        exit_after=exit_after,
        logs="",
        function=function,
        function_logs=timeline.logs,
        outlives_function=is_timed,
    )


def _delay(behaviour: Behaviour, name: str) -> timedelta | None:
    value = getattr(behaviour, name)
    return None if value == "never" else as_timedelta(0 if value is None and name == "exit_after" else value, name)


def _usage(behaviour: Behaviour, name: str) -> Quantity:
    value = getattr(behaviour, name)
    try:
        quantity = Quantity.parse(str(value).strip())
    except ValueError:
        quantity = None
    # A fraction of a byte is a slip, such as 128m for 128Mi.
    if quantity is None or not 0 <= quantity.value < _MAX_USAGE[name] or (name == "memory" and quantity.nanos % 10**9):
        examples = "200m or 1.5" if name == "cpu" else "128Mi or 1G"
        raise ValueError(f"{name} must be a quantity such as {examples}, not {value!r}")
    return quantity


@lru_cache(256)
def parse_annotation(text: str) -> Mapping[str, Behaviour]:
    """The behaviours by container name, where "" stands for the pod's regular containers. Raises ValueError."""
    behaviours: dict[str, Behaviour] = {}
    for line in filter(str.strip, text.split("\n")):
        values = dict(map(_setting, shlex.split(line)))
        container = values.pop("container", "")
        if container in behaviours:
            raise ValueError("two lines are for the same containers: join them, or begin one with container=NAME")
        behaviours[container] = Behaviour(**values)
    return behaviours


def _setting(word: str) -> tuple[str, Any]:
    key, _, text = word.partition("=")
    if key == "container":
        return key, text
    if key not in SETTINGS:
        raise ValueError(f"unknown setting {quote(key)}: choose from container, {', '.join(SETTINGS)}")
    try:
        return key.replace("-", "_"), SETTINGS[key](text)
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None


def read_delay(text: str) -> Delay:
    return "never" if text == "never" else parse_duration(text)


def read_count(text: str) -> int:
    if not (text.isascii() and text.isdigit()):
        raise ValueError(f"not a whole number: {quote(text)}")
    return int(text)


def read_lines(text: str) -> str:
    return text.replace("\\n", "\n")


def _read_flag(text: str) -> bool:
    if text not in ("", "true", "false"):
        raise ValueError(f"neither true nor false: {quote(text)}")
    return text != "false"


# The fields of `Behaviour` as the annotation and script files spell them, each with the reader of its text.
SETTINGS: Mapping[str, Callable[[str], object]] = {
    "start-after": read_delay,
    "ready-after": read_delay,
    "exit-after": read_delay,
    "exit-code": read_count,
    "out-of-memory": _read_flag,
    "failures": read_count,
    "image-pull-error": _read_flag,
    "stop-after": read_delay,
    "logs": read_lines,
    "cpu": str,
    "memory": str,
}
