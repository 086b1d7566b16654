"""A container as the kubelet hands it to a runtime, with its environment, its command and its mounted files."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator, Mapping
from enum import Enum

from msgspec import Struct

from kubeling._apimachinery.objects import NOTHING, Obj, name_of, namespace_of
from kubeling._cri.downward_api import downward_value
from kubeling._cri.lookup import SOURCES, Lookup, PodToken
from kubeling._cri.service_variables import service_variables
from kubeling._cri.volume_files import volume_files
from kubeling._helpers.pods import STATUS_LISTS, is_sidecar, node_of

_REFERENCE = re.compile(r"\$(?:\$|\(([^)]*)\))")


class ContainerType(Enum):
    """A container's role in its pod."""

    INIT = "init"
    SIDECAR = "sidecar"
    MAIN = "main"
    EPHEMERAL = "ephemeral"


_TYPES = dict(zip(STATUS_LISTS, (ContainerType.INIT, ContainerType.MAIN, ContainerType.EPHEMERAL), strict=True))


def containers_with_status(pod: Obj) -> Iterator[tuple[Obj, ContainerType, Obj]]:
    """Each container's spec and type, and its entry in the pod's status, which is empty at first."""
    for key, type_ in _TYPES.items():
        if specs := pod["spec"].get(key):
            statuses = {status["name"]: status for status in pod["status"].get(STATUS_LISTS[key], ())}
            for spec in specs:
                is_restartable = key == "initContainers" and is_sidecar(spec)
                yield spec, ContainerType.SIDECAR if is_restartable else type_, statuses.get(spec["name"], NOTHING)


def state_of(status: Obj, state: str) -> Obj | None:
    """The details of a container's state, if that is "waiting", "running" or "terminated" as asked."""
    return (status.get("state") or NOTHING).get(state)


def next_attempt(status: Obj) -> int:
    """The number of the attempt that follows those which a container's status shows."""
    has_run = state_of(status, "waiting") is None or bool(status.get("lastState"))
    return int(status["restartCount"] + has_run) if status.get("state") else 0


class ContainerConfig(Struct, frozen=True):
    """One attempt at a container (CRI's ContainerConfig). Its references are resolved only when a runtime asks.

    What is optional and missing is left out. The kubelet starts no container that misses anything else.
    """

    pod: Obj
    spec: Obj
    type: ContainerType
    lookup: Lookup
    # The first attempt is 0.
    attempt: int = 0
    # The timestamp of when this attempt's turn to start came. It is given for pulls and starts.
    due_at: str = ""

    @staticmethod
    def named(pod: Obj, name: str, lookup: Lookup) -> ContainerConfig:
        spec, type_, status = next(entry for entry in containers_with_status(pod) if entry[0]["name"] == name)
        return ContainerConfig(pod, spec, type_, lookup, status.get("restartCount", 0))

    @property
    def name(self) -> str:
        return self.spec["name"]  # type: ignore[no-any-return]

    def variables(self) -> dict[str, str]:
        """The variables that the kubelet sets, which are those that `$(NAME)` can refer to."""
        variables = service_variables(self.pod, self.lookup)
        for holder in self.spec.get("envFrom", ()):
            for field, resource in SOURCES.items():
                if source := holder.get(f"{field}Ref"):
                    texts = self.lookup.texts(self.pod, resource, source)
                    variables |= {holder.get("prefix", "") + key: text for key, text in texts.items()}
        for variable in self.spec.get("env", ()):
            source = variable.get("valueFrom")
            value = self._value_from(source) if source else expand_variables(variable.get("value", ""), variables)
            if value is not None:
                variables[variable["name"]] = value
        return variables

    def environment(self) -> dict[str, str]:
        """The process's environment, but for what its image sets."""
        return {"HOSTNAME": hostname_of(self.pod), **self.variables()}

    def expanded(self, key: str) -> list[str]:
        """The container's "command" or its "args", with references to variables replaced."""
        variables = self.variables() if any("$" in word for word in self.spec.get(key, ())) else {}
        return [expand_variables(word, variables) for word in self.spec.get(key, ())]

    def command(self) -> list[str]:
        return [*self.expanded("command"), *self.expanded("args")]

    def sub_path(self, mount: Obj) -> str:
        """The part of its volume that a mount shows, which is empty for all of it."""
        expression = mount.get("subPathExpr")
        return expand_variables(expression, self.variables()) if expression else mount.get("subPath", "")

    def missing_variables(self, expression: str) -> list[str]:
        """Those that the expression refers to, and that are unset or empty."""
        variables, names = self.variables(), set(_REFERENCE.findall(expression))
        return sorted(name for name in names if name and not variables.get(name))

    def files(self, tokens: Mapping[str, Mapping[str, PodToken]] = NOTHING) -> dict[str, bytes]:
        """The files that the kubelet fills, by absolute path. `tokens` has each volume's `volume_tokens`."""
        volumes, files = {volume["name"]: volume for volume in self.pod["spec"].get("volumes", ())}, {}
        for mount in self.spec.get("volumeMounts", ()):
            name, part = mount["name"], posixpath.normpath(self.sub_path(mount))
            for path, file in volume_files(self.pod, volumes.get(name, {}), self.lookup, tokens.get(name, {})).items():
                if part in (".", path) or path.startswith(f"{part}/"):
                    inner = path if part == "." else path.removeprefix(part).lstrip("/")
                    files[posixpath.normpath(posixpath.join("/", mount["mountPath"], inner))] = file.content
        return files

    def _value_from(self, source: Obj) -> str | None:
        for field, resource in SOURCES.items():
            if reference := source.get(f"{field}KeyRef"):
                return self.lookup.texts(self.pod, resource, reference).get(reference["key"])
        return downward_value(self.pod, source, self.lookup, self.name)


def hostname_of(pod: Obj) -> str:
    spec = pod["spec"]
    if spec.get("hostNetwork"):
        return node_of(pod)
    short = (spec.get("hostname") or name_of(pod))[:63].rstrip("-.")
    is_qualified = spec.get("setHostnameAsFQDN") and "subdomain" in spec
    return f"{short}.{spec['subdomain']}.{namespace_of(pod)}.svc.cluster.local" if is_qualified else short


def expand_variables(text: str, variables: Mapping[str, str]) -> str:
    """`$(NAME)` stays as it is if there is no such variable, and `$$` is a dollar."""
    return _REFERENCE.sub(lambda match: "$" if match[1] is None else variables.get(match[1], match[0]), text)
