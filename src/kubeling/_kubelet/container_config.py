"""What a container finds when it starts: its environment, its command and its mounted files."""

from __future__ import annotations

import base64
import posixpath
import re
from collections.abc import Iterator, Mapping
from functools import cached_property

from kubeling._apimachinery.objects import Obj, dig, name_of, namespace_of
from kubeling._apimachinery.quantity import Quantity
from kubeling._apimachinery.resources import CONFIG_MAPS, NODES, SECRETS, Resource
from kubeling._apimachinery.text import quote
from kubeling._controller_runtime.informer_factory import Informers
from kubeling._helpers.pods import containers_of, node_of
from kubeling._kubelet.pod_dependencies import SOURCES

_REFERENCE = re.compile(r"\$(?:\$|\(([^)]*)\))")
_SUBSCRIPT = re.compile(r"metadata\.(\w+)\['(.*)'\]")


class ContainerConfig:
    """What is optional and missing is left out. The kubelet starts no container that misses anything else."""

    def __init__(self, pod: Obj, container: Obj, informers: Informers) -> None:
        self._pod, self._container, self._informers = pod, container, informers

    @cached_property
    def environment(self) -> dict[str, str]:
        found = {"HOSTNAME": self._pod["spec"].get("hostname") or name_of(self._pod)[:63]}
        for holder in self._container.get("envFrom", ()):
            for field, resource in SOURCES.items():
                if source := holder.get(f"{field}Ref"):
                    texts = self._texts(resource, source)
                    found |= {holder.get("prefix", "") + key: text for key, text in texts.items()}
        for variable in self._container.get("env", ()):
            source = variable.get("valueFrom")
            value = self._value_from(source) if source else _expanded(variable.get("value", ""), found)
            if value is not None:
                found[variable["name"]] = value
        return found

    def command(self) -> list[str]:
        words = (*self._container.get("command", ()), *self._container.get("args", ()))
        return [_expanded(each, self.environment) for each in words]

    def files(self) -> dict[str, bytes]:
        volumes = {each["name"]: each for each in self._pod["spec"].get("volumes", ())}
        found = {}
        for mount in self._container.get("volumeMounts", ()):
            part = posixpath.normpath(mount.get("subPath") or _expanded(mount.get("subPathExpr", ""), self.environment))
            for path, content in self._contents(volumes.get(mount["name"], {})):
                if part in (".", path) or path.startswith(f"{part}/"):
                    inner = path if part == "." else path.removeprefix(part).lstrip("/")
                    found[posixpath.normpath(posixpath.join("/", mount["mountPath"], inner))] = content
        return found

    def _contents(self, volume: Obj) -> Iterator[tuple[str, bytes]]:
        for holder in dig(volume, "projected", "sources", default=(volume,)):
            for field, resource in SOURCES.items():
                if source := holder.get(field):
                    data = self._data(resource, source)
                    items = source.get("items") or [{"key": key, "path": key} for key in data]
                    yield from ((each["path"], data[each["key"]]) for each in items if each["key"] in data)
            for item in dig(holder, "downwardAPI", "items", default=()):
                yield item["path"], (self._value_from(item) or "").encode()

    def _data(self, resource: Resource, source: Obj) -> dict[str, bytes]:
        found = self._stored(resource, source)
        encoded = found.get("data" if resource is SECRETS else "binaryData") or {}
        plain = {} if resource is SECRETS else found.get("data") or {}
        decoded = {key: base64.b64decode(text or "") for key, text in encoded.items()}
        return decoded | {key: text.encode() for key, text in plain.items()}

    def _texts(self, resource: Resource, source: Obj) -> Mapping[str, str]:
        if resource is CONFIG_MAPS:
            return self._stored(resource, source).get("data") or {}
        return {key: each.decode(errors="surrogateescape") for key, each in self._data(resource, source).items()}

    def _stored(self, resource: Resource, source: Obj) -> Obj:
        name = source.get("secretName") or source.get("name", "")
        return self._informers[resource].get(namespace_of(self._pod), name) or {}

    def _value_from(self, source: Obj) -> str | None:
        for field, resource in SOURCES.items():
            if reference := source.get(f"{field}KeyRef"):
                return self._texts(resource, reference).get(reference["key"])
        if reference := source.get("resourceFieldRef"):
            return self._amount(reference)
        return self._field(source["fieldRef"]["fieldPath"]) if "fieldRef" in source else None

    def _field(self, path: str) -> str:
        if subscripted := _SUBSCRIPT.fullmatch(path):
            return str(dig(self._pod, "metadata", *subscripted.groups(), default=""))
        value = dig(self._pod, *path.split("."), default="")
        if isinstance(value, dict):
            return "\n".join(f"{key}={quote(text)}" for key, text in sorted(value.items()))
        return ",".join(each["ip"] for each in value) if isinstance(value, list) else str(value)

    def _amount(self, reference: Obj) -> str:
        """In units of the divisor, rounded up. With no limit of its own, a container has its node's."""
        named = (each for each in containers_of(self._pod["spec"]) if each["name"] == reference.get("containerName"))
        bound, _, name = reference["resource"].partition(".")
        amount = dig(next(named, self._container), "resources", bound, name)
        if amount is None and bound == "limits":
            amount = dig(self._informers[NODES].get("", node_of(self._pod)), "status", "allocatable", name)
        divisor = Quantity.parse(reference.get("divisor", "0")) or Quantity.of(1)
        return str(-(-Quantity.parse(amount or "0").nanos // divisor.nanos))


def _expanded(text: str, variables: Mapping[str, str]) -> str:
    """`$(NAME)` stays as it is if there is no such variable, and `$$` is a dollar."""
    return _REFERENCE.sub(lambda found: "$" if found[1] is None else variables.get(found[1], found[0]), text)
