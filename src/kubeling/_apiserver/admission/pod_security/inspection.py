"""A pod as the Pod Security Standards see it, and the wording that their violations share."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from kubeling._apimachinery.objects import Obj, dig
from kubeling._helpers.pods import containers_of


class Violation(NamedTuple):
    """One way in which a pod breaks a standard (`policy.CheckResult`)."""

    reason: str
    detail: str


class Offenders(NamedTuple):
    """The holders of a forbidden setting, such as `pod and container "app"`, and the values that they gave it."""

    who: str
    values: list[Any]


@dataclass(frozen=True)
class Inspected:
    """A pod or a template, under the standards of Kubernetes 1.`minor`."""

    annotations: Mapping[str, str]
    spec: Obj
    minor: int

    @cached_property
    def containers(self) -> list[Obj]:
        return [*containers_of(self.spec), *self.spec.get("ephemeralContainers", ())]

    @property
    def is_windows(self) -> bool:
        """Whether it is a Windows pod, which cannot have Linux's settings."""
        return self.minor >= 25 and dig(self.spec, "os", "name") == "windows"

    def containers_with(self, values_of: Callable[[Obj], Iterable[Any]]) -> dict[str, list[Any]]:
        return {container["name"]: values for container in self.containers if (values := list(values_of(container)))}

    def offenders(self, path: str, is_forbidden: Callable[[Any], object]) -> Offenders:
        """The holders of a forbidden value at this path in the pod's or a container's security context."""

        def forbidden(holder: Obj) -> list[Any]:
            value = dig(holder, "securityContext", *path.split("."))
            return [value] if value is not None and is_forbidden(value) else []

        own, by_container = forbidden(self.spec), self.containers_with(forbidden)
        who = ["pod"] * len(own) + [listed("container", by_container)] * bool(by_container)
        return Offenders(" and ".join(who), [*own, *merged(by_container)])

    def lacking(self, path: str) -> list[str]:
        """The containers that neither have this setting nor inherit it."""
        keys = ("securityContext", *path.split("."))
        if dig(self.spec, *keys) is not None:
            return []
        return [container["name"] for container in self.containers if dig(container, *keys) is None]


def merged(by_container: Mapping[str, list[Any]]) -> list[Any]:
    return [value for values in by_container.values() for value in values]


def quoted(texts: Iterable[str]) -> str:
    return ", ".join(f'"{text}"' for text in texts)


def distinct(values: Iterable[Any]) -> list[str]:
    return sorted(set(map(str, values)))


def plural(noun: str, items: Collection[Any]) -> str:
    return noun if len(items) == 1 else f"{noun}s"


def listed(noun: str, names: Collection[str]) -> str:
    return f"{plural(noun, names)} {quoted(names)}"


def users(noun: str, names: Collection[str]) -> str:
    return f"{listed(noun, names)} {'uses' if len(names) == 1 else 'use'}"
