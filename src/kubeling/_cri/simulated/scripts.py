"""Decides what each container does: what a test has scripted for it, or else what its pod's annotation says."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple, Unpack

from msgspec import Struct, field
from msgspec.structs import replace

from kubeling._apimachinery.errors import not_implemented
from kubeling._apimachinery.objects import annotations_of, controller_of, namespace_of, uid_of
from kubeling._apimachinery.selectors import Selector
from kubeling._apimachinery.text import printable, quote
from kubeling._cri.container_config import ContainerConfig, ContainerType
from kubeling._cri.simulated.behaviour import (
    ANNOTATION,
    Behaviour,
    ContainerTimeline,
    check_with_function,
    default_timeline,
    parse_annotation,
    timeline_of,
    with_function,
)
from kubeling._cri.simulated.choice import Choice, checked_selector, chooses
from kubeling._cri.simulated.process import Program
from kubeling._helpers.pods import containers_of
from kubeling._helpers.system_pods import is_system_pod
from kubeling._util.log import log
from kubeling._util.lru import LRUCache

_OTHER_SPELLING = "kubeling.dev/behavior"
_MAX_COUNTS = 10_000
_MAX_SHOWN = 5


class ScriptOrigin(NamedTuple):
    """Where a script is written, and what it is called in a message."""

    file: str
    line: int | None
    name: str


class Script(Struct, frozen=True, eq=False, kw_only=True):
    """What some containers do: a behaviour, a function or both. With `is_for_exec`, the function runs commands."""

    choice: Choice
    selector: Selector
    origin: ScriptOrigin = ScriptOrigin("", None, "a script")
    behaviour: Behaviour | None = None
    function: Program | None = None
    is_for_exec: bool = False
    # A pattern for a command's arguments joined by spaces, or one for each argument.
    command: str | tuple[str, ...] = "*"
    # For ports of the containers' pod, the ports on this machine's loopback that stand in for them.
    ports: Mapping[int, int] = field(default_factory=dict)

    @staticmethod
    def of(*actions: Behaviour | Program, **choice: Unpack[Choice]) -> Script:
        """From a behaviour, a function, or one of each. Raises TypeError or ValueError."""
        behaviours = [action for action in actions if isinstance(action, Behaviour)]
        functions = [action for action in actions if not isinstance(action, Behaviour)]
        if len(behaviours) > 1 or len(functions) > 1:
            raise TypeError("a script has one Behaviour, one function, or one of each")
        if behaviours and functions:
            check_with_function(behaviours[0])
        behaviour, function = next(iter(behaviours), None), next(iter(functions), None)
        return Script(choice=choice, selector=checked_selector(choice), behaviour=behaviour, function=function)

    def chooses(self, container: ContainerConfig) -> bool:
        reaches_type = container.type is ContainerType.MAIN or self.choice.keys() & {"image", "container"}
        return bool(self.is_for_exec or reaches_type) and chooses(self.choice, self.selector, container)

    def takes(self, command: Sequence[str]) -> bool:
        patterns, words = (
            ([self.command], [" ".join(command).strip()]) if isinstance(self.command, str) else (self.command, command)
        )
        # A shell command that is copied as it is may have brackets, which would not match themselves.
        return len(patterns) == len(words) and all(
            word == pattern or fnmatchcase(word, pattern) for word, pattern in zip(words, patterns, strict=True)
        )


class Scripts:
    """The scripts of one cluster. Of several that choose one container, the latest wins.

    `from_python` says whether they are given to a `Cluster` or on the command line, for the advice in errors.
    """

    def __init__(self, scripts: Sequence[Script] = (), *, from_python: bool = False) -> None:
        self.from_python = from_python
        self.containers: list[Script] = []
        self.commands: list[Script] = []
        self.port_maps: list[Script] = []
        # Those that have chosen no container yet, also if they were removed since.
        self._unmatched: list[Script] = []
        # Some of the images that were run meanwhile, to show beside them.
        self._images: dict[str, None] = {}
        # The UIDs of the pods that never restart and have used up one of a behaviour's `failures`.
        self.failed = LRUCache[Hashable, tuple[str, ...]](_MAX_COUNTS)
        for script in scripts:
            self.add(script)

    def add(self, script: Script) -> None:
        self._list_of(script).append(script)
        self._unmatched.append(script)

    def remove(self, script: Script) -> None:
        self._list_of(script).remove(script)

    @property
    def awaits_containers(self) -> bool:
        """Whether a container that starts now could still call a function, or be the first that a script chooses."""
        return bool(self._unmatched) or any(script.function for script in self.containers)

    def unmatched(self) -> list[tuple[ScriptOrigin, str]]:
        """A message for each script that has chosen no container."""
        images = [*list(self._images)[:_MAX_SHOWN], *(["others"] if len(self._images) > _MAX_SHOWN else [])]
        seen = f"the containers had the images {', '.join(images)}" if images else "none ran while it was in force"
        return [
            (script.origin, printable(f"{script.origin.name} matched no container: {seen}"))
            for script in self._unmatched
        ]

    def log_unmatched(self) -> None:
        for _, message in self.unmatched():
            log.warning("%s", message)

    def timeline_for(self, container: ContainerConfig) -> ContainerTimeline:
        """It is asked at every sync, so that a new script also reaches containers that already run."""
        if self._unmatched:
            self._note_matches(container)
        for script in reversed(self.containers):
            if script.chooses(container):
                if not script.behaviour:
                    return ContainerTimeline(function=script.function)
                timeline = self._counting_failures(script.behaviour, container, script)
                return with_function(timeline, script.behaviour, script.function) if script.function else timeline
        annotations, error = annotations_of(container.pod), ""
        if ANNOTATION in annotations:
            try:
                return self._annotated(container, annotations[ANNOTATION])
            except ValueError as cause:
                error = f"the annotation {ANNOTATION} is invalid: {cause}"
        elif _OTHER_SPELLING in annotations:
            error = f"the annotation {_OTHER_SPELLING} is spelled {ANNOTATION}"
        return replace(default_timeline(container), config_error=error) if error else default_timeline(container)

    def exec_handler_for(self, container: ContainerConfig, command: Sequence[str]) -> Program:
        self._note_matches(container)
        for script in reversed(self.commands):
            if script.function and script.chooses(container) and script.takes(command):
                return script.function
        if self.from_python:
            advice = "give this one a function with Cluster.on_exec"
        else:
            advice = "give this command an answer under `exec` in a file, and start Kubeling with --script FILE"
        raise not_implemented(f"exec without a handler: containers are simulated, so {advice}")

    def _list_of(self, script: Script) -> list[Script]:
        return self.commands if script.is_for_exec else self.port_maps if script.ports else self.containers

    def _note_matches(self, container: ContainerConfig) -> None:
        """A script counts even where a later one wins."""
        if len(self._images) <= _MAX_SHOWN and not is_system_pod(container.pod):
            self._images[container.spec["image"]] = None
        self._unmatched = [
            script for script in self._unmatched if not (script.chooses(container) and script in self._list_of(script))
        ]

    def _annotated(self, container: ContainerConfig, text: str) -> ContainerTimeline:
        pod, behaviours = container.pod, parse_annotation(text)
        if unknown := behaviours.keys() - {"", *(spec["name"] for spec in containers_of(pod["spec"]))}:
            raise ValueError(f"the pod has no container {quote(min(unknown))}")
        default = behaviours.get("") if container.type is ContainerType.MAIN else None
        if not (behaviour := behaviours.get(container.name, default)):
            return default_timeline(container)
        owner = controller_of(pod)
        return self._counting_failures(behaviour, container, (owner["uid"] if owner else namespace_of(pod), behaviour))

    def _counting_failures(self, behaviour: Behaviour, container: ContainerConfig, key: Hashable) -> ContainerTimeline:
        restarts = container.type is ContainerType.SIDECAR or container.pod["spec"]["restartPolicy"] != "Never"
        if restarts or not behaviour.failures:
            return timeline_of(behaviour, container, container.attempt)
        # A pod that never restarts fails once, and the next attempt is another pod with the same key.
        failed, uid = self.failed.get(key, ()), uid_of(container.pod)
        if uid not in failed and len(failed) < behaviour.failures:
            failed = (*failed, uid)
        self.failed.put(key, failed)
        return timeline_of(behaviour, container, 0 if uid in failed else behaviour.failures)
