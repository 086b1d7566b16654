"""How a script chooses its containers."""

from __future__ import annotations

from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import TypedDict

from kubeling._apimachinery.objects import labels_of, name_of, namespace_of
from kubeling._apimachinery.selectors import Selector, SelectorError
from kubeling._cri.container_config import ContainerConfig
from kubeling._helpers.image_reference import InvalidImageNameError, parse_image_reference
from kubeling._helpers.system_pods import SYSTEM_NAMESPACE, is_system_pod


class Choice(TypedDict, total=False):
    """The containers that a script is for. `selector` is a label selector, and the rest may have wildcards."""

    image: str
    selector: str
    name: str
    namespace: str
    container: str


def checked_selector(choice: Choice) -> Selector:
    """Raises TypeError or ValueError if anything in the choice is malformed."""
    for key, value in choice.items():
        if key not in Choice.__annotations__:
            raise TypeError(f"containers are chosen by {', '.join(Choice.__annotations__)}, not by {key}")
        if not isinstance(value, str):
            raise TypeError(f"{key} must be a string, not {value!r}")
    try:
        return Selector.parse(choice.get("selector", ""))
    except SelectorError as error:
        raise ValueError(f"bad selector: {error}") from None


def chooses(choice: Choice, selector: Selector, container: ContainerConfig) -> bool:
    pod = container.pod
    # A script for every container is meant for the user's own.
    if is_system_pod(pod) and choice.get("namespace") != SYSTEM_NAMESPACE:
        return False
    return (
        fnmatchcase(name_of(pod), choice.get("name", "*"))
        and fnmatchcase(namespace_of(pod), choice.get("namespace", "*"))
        and fnmatchcase(container.name, choice.get("container", "*"))
        and _matches_image(container.spec["image"], choice.get("image", "*"))
        and selector.matches(labels_of(pod))
    )


@lru_cache(1024)
def _matches_image(image: str, pattern: str) -> bool:
    return any(fnmatchcase(name, pattern) for name in _image_names(image, pattern.count("/") + 1))


def _image_names(image: str, parts: int) -> Iterator[str]:
    """The image as it is written, and so many of the last parts of its full name, with and without tag and digest."""
    folder, slash, last = image.partition("@")[0].rpartition("/")
    yield from (image, folder + slash + last.partition(":")[0])
    try:
        reference = parse_image_reference(image)
    except InvalidImageNameError:
        return
    tag, digest = reference.tag and f":{reference.tag}", reference.digest and f"@{reference.digest}"
    for full_name in (reference.name, reference.name.replace("docker.io/library/", "docker.io/")):
        name = "/".join(full_name.split("/")[-parts:])
        yield from (name, name + tag, name + digest, name + tag + digest)
