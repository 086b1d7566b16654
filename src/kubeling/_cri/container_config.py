"""A container as the kubelet hands it to a runtime, with its environment, its command and its mounted files."""

from __future__ import annotations

import base64
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from enum import Enum

from msgspec import Struct

from kubeling._apimachinery.objects import NOTHING, Obj, dig, name_of, namespace_of
from kubeling._apimachinery.quantity import Quantity
from kubeling._apimachinery.resources import CONFIG_MAPS, NODES, SECRETS, Ref, Resource
from kubeling._apimachinery.text import quote
from kubeling._helpers.pods import STATUS_LISTS, containers_of, is_sidecar, node_of

# Finds an object that a pod refers to.
Lookup = Callable[[Ref], Obj | None]

SOURCES = {"configMap": CONFIG_MAPS, "secret": SECRETS}
_REFERENCE = re.compile(r"\$(?:\$|\(([^)]*)\))")
_SUBSCRIPT = re.compile(r"metadata\.(\w+)\['(.*)'\]")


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

    def environment(self) -> dict[str, str]:
        variables = {"HOSTNAME": self.pod["spec"].get("hostname") or name_of(self.pod)[:63]}
        for holder in self.spec.get("envFrom", ()):
            for field, resource in SOURCES.items():
                if source := holder.get(f"{field}Ref"):
                    texts = self._texts(resource, source)
                    variables |= {holder.get("prefix", "") + key: text for key, text in texts.items()}
        for variable in self.spec.get("env", ()):
            source = variable.get("valueFrom")
            value = self._value_from(source) if source else _expanded(variable.get("value", ""), variables)
            if value is not None:
                variables[variable["name"]] = value
        return variables

    def command(self) -> list[str]:
        variables = self.environment()
        return [_expanded(word, variables) for word in (*self.spec.get("command", ()), *self.spec.get("args", ()))]

    def files(self) -> dict[str, bytes]:
        volumes = {volume["name"]: volume for volume in self.pod["spec"].get("volumes", ())}
        files, variables = {}, self.environment()
        for mount in self.spec.get("volumeMounts", ()):
            part = posixpath.normpath(mount.get("subPath") or _expanded(mount.get("subPathExpr", ""), variables))
            for path, content in self._contents(volumes.get(mount["name"], {})):
                if part in (".", path) or path.startswith(f"{part}/"):
                    inner = path if part == "." else path.removeprefix(part).lstrip("/")
                    files[posixpath.normpath(posixpath.join("/", mount["mountPath"], inner))] = content
        return files

    def _contents(self, volume: Obj) -> Iterator[tuple[str, bytes]]:
        for holder in dig(volume, "projected", "sources", default=(volume,)):
            for field, resource in SOURCES.items():
                if source := holder.get(field):
                    data = self._data(resource, source)
                    items = source.get("items") or [{"key": key, "path": key} for key in data]
                    yield from ((item["path"], data[item["key"]]) for item in items if item["key"] in data)
            for item in dig(holder, "downwardAPI", "items", default=()):
                yield item["path"], (self._value_from(item) or "").encode()

    def _data(self, resource: Resource, source: Obj) -> dict[str, bytes]:
        stored = self._stored(resource, source)
        encoded = stored.get("data" if resource is SECRETS else "binaryData") or {}
        plain = {} if resource is SECRETS else stored.get("data") or {}
        decoded = {key: base64.b64decode(text or "") for key, text in encoded.items()}
        return decoded | {key: text.encode() for key, text in plain.items()}

    def _texts(self, resource: Resource, source: Obj) -> Mapping[str, str]:
        if resource is CONFIG_MAPS:
            return self._stored(resource, source).get("data") or {}
        return {key: data.decode(errors="surrogateescape") for key, data in self._data(resource, source).items()}

    def _stored(self, resource: Resource, source: Obj) -> Obj:
        name = source.get("secretName") or source.get("name", "")
        return self.lookup(Ref(resource, namespace_of(self.pod), name)) or {}

    def _value_from(self, source: Obj) -> str | None:
        for field, resource in SOURCES.items():
            if reference := source.get(f"{field}KeyRef"):
                return self._texts(resource, reference).get(reference["key"])
        if reference := source.get("resourceFieldRef"):
            return self._amount(reference)
        return self._field(source["fieldRef"]["fieldPath"]) if "fieldRef" in source else None

    def _field(self, path: str) -> str:
        if subscripted := _SUBSCRIPT.fullmatch(path):
            return str(dig(self.pod, "metadata", *subscripted.groups(), default=""))
        value = dig(self.pod, *path.split("."), default="")
        if isinstance(value, dict):
            return "\n".join(f"{key}={quote(text)}" for key, text in sorted(value.items()))
        return ",".join(address["ip"] for address in value) if isinstance(value, list) else str(value)

    def _amount(self, reference: Obj) -> str:
        """In units of the divisor, rounded up. With no limit of its own, a container has its node's."""
        named = (spec for spec in containers_of(self.pod["spec"]) if spec["name"] == reference.get("containerName"))
        bound, _, name = reference["resource"].partition(".")
        amount = dig(next(named, self.spec), "resources", bound, name)
        if amount is None and bound == "limits":
            amount = dig(self.lookup(Ref(NODES, "", node_of(self.pod))), "status", "allocatable", name)
        divisor = Quantity.parse(reference.get("divisor", "0")) or Quantity.of(1)
        return str(-(-Quantity.parse(amount or "0").nanos // divisor.nanos))


def _expanded(text: str, variables: Mapping[str, str]) -> str:
    """`$(NAME)` stays as it is if there is no such variable, and `$$` is a dollar."""
    return _REFERENCE.sub(lambda match: "$" if match[1] is None else variables.get(match[1], match[0]), text)
