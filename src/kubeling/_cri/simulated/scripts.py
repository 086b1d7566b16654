"""Decides what each container does: what a test has scripted for it, or else what its pod's annotation says."""

from __future__ import annotations

from collections.abc import Hashable
from fnmatch import fnmatchcase
from typing import Generic, TypedDict, TypeVar, Unpack

from msgspec import Struct
from msgspec.structs import replace

from kubeling._apimachinery.errors import not_implemented
from kubeling._apimachinery.objects import annotations_of, controller_of, labels_of, name_of, namespace_of, uid_of
from kubeling._apimachinery.selectors import Selector
from kubeling._apimachinery.text import quote
from kubeling._cri.container_config import ContainerConfig, ContainerType
from kubeling._cri.simulated.behaviour import (
    ANNOTATION,
    Behaviour,
    ContainerTimeline,
    Program,
    default_timeline,
    parse_annotation,
    timeline_of,
)
from kubeling._helpers.pods import containers_of
from kubeling._util.lru import LRUCache

T = TypeVar("T")

_OTHER_SPELLING = "kubeling.dev/behavior"
_MAX_COUNTS = 10_000


class Choice(TypedDict, total=False):
    """The containers that a script is for. `selector` is a label selector, and the rest may have wildcards."""

    image: str
    selector: str
    name: str
    namespace: str
    container: str


class Script(Struct, Generic[T], frozen=True, eq=False):
    """A behaviour or a function, and the containers that it is for."""

    action: T
    choice: Choice
    selector: Selector

    @staticmethod
    def of(action: T, **choice: Unpack[Choice]) -> Script[T]:
        for key, value in choice.items():
            if key not in Choice.__annotations__:
                raise TypeError(f"containers are chosen by {', '.join(Choice.__annotations__)}, not by {key}")
            if not isinstance(value, str):
                raise TypeError(f"{key} must be a string, not {value!r}")
        return Script(action, choice, Selector.parse(choice.get("selector", "")))

    def chooses(self, container: ContainerConfig) -> bool:
        choice, pod, image = self.choice, container.pod, container.spec["image"]
        return (
            fnmatchcase(name_of(pod), choice.get("name", "*"))
            and fnmatchcase(namespace_of(pod), choice.get("namespace", "*"))
            and fnmatchcase(container.name, choice.get("container", "*"))
            and any(fnmatchcase(name, choice.get("image", "*")) for name in (image, _repository(image)))
            and self.selector.matches(labels_of(pod))
        )


def _repository(image: str) -> str:
    host, slash, name = image.partition("@")[0].rpartition("/")
    return host + slash + name.partition(":")[0]


class Scripts:
    """The scripts of one cluster. Of several that choose one container, the latest wins."""

    def __init__(self) -> None:
        self.containers: list[Script[Behaviour | Program]] = []
        self.commands: list[Script[Program]] = []
        # The UIDs of the pods that never restart and have used up one of a behaviour's `failures`.
        self.failed = LRUCache[Hashable, tuple[str, ...]](_MAX_COUNTS)

    def timeline_for(self, container: ContainerConfig) -> ContainerTimeline:
        """It is asked at every sync, so that a new script also reaches containers that already run."""
        for script in reversed(self.containers):
            reaches_type = container.type is ContainerType.MAIN or script.choice.keys() & {"image", "container"}
            if reaches_type and script.chooses(container):
                if isinstance(script.action, Behaviour):
                    return self._counting_failures(script.action, container, script)
                return ContainerTimeline(function=script.action)
        annotations, error = annotations_of(container.pod), ""
        if ANNOTATION in annotations:
            try:
                return self._annotated(container, annotations[ANNOTATION])
            except ValueError as cause:
                error = f"the annotation {ANNOTATION} is invalid: {cause}"
        elif _OTHER_SPELLING in annotations:
            error = f"the annotation {_OTHER_SPELLING} is spelled {ANNOTATION}"
        return replace(default_timeline(container), config_error=error) if error else default_timeline(container)

    def exec_handler_for(self, container: ContainerConfig) -> Program:
        for script in reversed(self.commands):
            if script.chooses(container):
                return script.action
        raise not_implemented(
            "exec without a handler: containers are simulated, so give this one a function with Cluster.on_exec"
        )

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
