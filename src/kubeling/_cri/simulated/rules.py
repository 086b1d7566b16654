"""Decides what each container does: what a test has scripted for it, or else what its pod's annotation says."""

from __future__ import annotations

from collections.abc import Hashable
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Generic, TypedDict, TypeVar, Unpack

from msgspec import Struct
from msgspec.structs import replace

from kubeling._apimachinery.objects import annotations_of, controller_of, labels_of, name_of, namespace_of, uid_of
from kubeling._apimachinery.selectors import Selector
from kubeling._apimachinery.text import quote
from kubeling._cri.simulated.behaviour import ANNOTATION, Behaviour, parse_annotation, run_of
from kubeling._cri.simulated.timeline import ContainerAttempt, ContainerTimeline, ContainerType, ordinary
from kubeling._helpers.pods import containers_of
from kubeling._util.lru import LRUCache

if TYPE_CHECKING:
    from kubeling._cri.simulated.process import Program

T = TypeVar("T")

_OTHER_SPELLING = "kubeling.dev/behavior"
_MAX_COUNTS = 10_000


class Choice(TypedDict, total=False):
    """Which containers. All but `selector`, which is a label selector, may have the shell's wildcards."""

    image: str
    selector: str
    name: str
    namespace: str
    container: str


class Script(Struct, Generic[T], frozen=True, eq=False):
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

    def is_for(self, launch: ContainerAttempt) -> bool:
        choice, pod, image = self.choice, launch.pod, launch.container["image"]
        return (
            fnmatchcase(name_of(pod), choice.get("name", "*"))
            and fnmatchcase(namespace_of(pod), choice.get("namespace", "*"))
            and fnmatchcase(launch.container["name"], choice.get("container", "*"))
            and any(fnmatchcase(each, choice.get("image", "*")) for each in (image, _repository(image)))
            and self.selector.matches(labels_of(pod))
        )


def _repository(image: str) -> str:
    host, slash, name = image.partition("@")[0].rpartition("/")
    return host + slash + name.partition(":")[0]


class Scripts:
    """Of several that are for one container, the latest wins."""

    def __init__(self) -> None:
        self.containers: list[Script[Behaviour | Program]] = []
        self.commands: list[Script[Program]] = []
        # Of pods that never restart, the UIDs of those that took up a behaviour's failures.
        self.failed = LRUCache[Hashable, tuple[str, ...]](_MAX_COUNTS)

    def run_of(self, launch: ContainerAttempt) -> ContainerTimeline:
        for script in reversed(self.containers):
            if script.is_for(launch) and (
                launch.role is ContainerType.MAIN or script.choice.keys() & {"image", "container"}
            ):
                if isinstance(script.action, Behaviour):
                    return self._run(script.action, launch, script)
                return ContainerTimeline(program=script.action)
        annotations = annotations_of(launch.pod)
        if ANNOTATION in annotations:
            try:
                return self._annotated(launch, annotations[ANNOTATION])
            except ValueError as error:
                return replace(ordinary(launch), config_error=f"the annotation {ANNOTATION} is invalid: {error}")
        if _OTHER_SPELLING in annotations:
            return replace(ordinary(launch), config_error=f"the annotation {_OTHER_SPELLING} is spelled {ANNOTATION}")
        return ordinary(launch)

    def command_for(self, launch: ContainerAttempt) -> Program | None:
        return next((each.action for each in reversed(self.commands) if each.is_for(launch)), None)

    def _annotated(self, launch: ContainerAttempt, text: str) -> ContainerTimeline:
        pod, behaviours = launch.pod, parse_annotation(text)
        if unknown := behaviours.keys() - {"", *(each["name"] for each in containers_of(pod["spec"]))}:
            raise ValueError(f"the pod has no container {quote(min(unknown))}")
        default = behaviours.get("") if launch.role is ContainerType.MAIN else None
        if not (behaviour := behaviours.get(launch.container["name"], default)):
            return ordinary(launch)
        owner = controller_of(pod)
        return self._run(behaviour, launch, (owner["uid"] if owner else namespace_of(pod), behaviour))

    def _run(self, behaviour: Behaviour, launch: ContainerAttempt, family: Hashable) -> ContainerTimeline:
        if (
            not behaviour.failures
            or launch.role is ContainerType.SIDECAR
            or launch.pod["spec"]["restartPolicy"] != "Never"
        ):
            return run_of(behaviour, launch, launch.attempt)
        # Such a pod fails once, and what tries again is the next pod of its family.
        failed, uid = self.failed.get(family, ()), uid_of(launch.pod)
        if uid not in failed and len(failed) < behaviour.failures:
            failed = (*failed, uid)
        self.failed.put(family, failed)
        return run_of(behaviour, launch, 0 if uid in failed else behaviour.failures)
