"""How a container uses its pod's volumes: `volumeMounts` and `volumeDevices`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from kubeling._apimachinery.field_errors import FieldError, Forbidden, Invalid, NotFound, NotSupported, Path, Required
from kubeling._apimachinery.objects import Obj, dig
from kubeling._apis.validation.fields import one_of
from kubeling._apis.validation.formats import descending_path, no_backsteps

_propagation = one_of("Bidirectional", "HostToContainer", "None")


def mounts(container: Obj, at: Path, volumes: Mapping[str, Obj]) -> Iterator[FieldError]:
    devices = {device["name"]: device["devicePath"] for device in container.get("volumeDevices", ())}
    taken, at = set(), at / "volumeMounts"
    for index, mount in enumerate(container["volumeMounts"]):
        name, path = mount["name"], mount["mountPath"]
        if not name:
            yield Required(at / index / "name")
        if name not in volumes:
            yield NotFound(at / index / "name", name)
        if not path:
            yield Required(at / index / "mountPath")
        if path in taken:
            yield Invalid(at / index / "mountPath", path, "must be unique")
        taken.add(path)
        if name in devices:
            yield Invalid(at / index / "name", name, "must not already exist in volumeDevices")
        if path in devices.values():
            yield Invalid(at / index / "mountPath", path, "must not already exist as a path in volumeDevices")
        yield from _options(mount, at, index, container)


def _options(mount: Obj, at: Path, index: int, container: Obj) -> Iterator[FieldError]:
    """Validates a mount's options. Kubernetes leaves the index out of most of these paths."""
    if "subPath" in mount:
        yield from descending_path(mount["subPath"], at / "subPath")
    if expression := mount.get("subPathExpr"):
        if "subPath" in mount:
            yield Invalid(at / index / "subPathExpr", expression, "subPathExpr and subPath are mutually exclusive")
        yield from descending_path(expression, at / "subPathExpr")
    if (propagation := mount.get("mountPropagation")) is not None:
        yield from _propagation(propagation, at / "mountPropagation")
        if propagation == "Bidirectional" and not dig(container, "securityContext", "privileged"):
            detail = "Bidirectional mount propagation is available only to privileged containers"
            yield Forbidden(at / "mountPropagation", detail)
    if "recursiveReadOnly" in mount:
        yield from _recursive_read_only(mount, at / "recursiveReadOnly")


def _recursive_read_only(mount: Obj, at: Path) -> Iterator[FieldError]:
    if (mode := mount["recursiveReadOnly"]) in ("Enabled", "IfPossible"):
        if "readOnly" not in mount:
            yield Forbidden(at, "may only be specified when readOnly is true")
        if mount.get("mountPropagation", "None") != "None":
            yield Forbidden(at, "may only be specified when mountPropagation is None or not specified")
    elif mode != "Disabled":
        yield NotSupported(at, mode, ("Disabled", "Enabled", "IfPossible"))


def devices(container: Obj, at: Path, volumes: Mapping[str, Obj]) -> Iterator[FieldError]:
    mounted = {mount["name"]: mount["mountPath"] for mount in container.get("volumeMounts", ())}
    names, paths = set(), set()
    for index, device in enumerate(container["volumeDevices"]):
        name, path, here = device["name"], device["devicePath"], at / "volumeDevices" / index
        if not name:
            yield Required(here / "name")
        if name in names:
            yield Invalid(here / "name", name, "must be unique")
        if name not in volumes:
            yield NotFound(here / "name", name)
        elif volumes[name].keys().isdisjoint(("persistentVolumeClaim", "ephemeral")):
            detail = "can only use volume source type of PersistentVolumeClaim or Ephemeral for block mode"
            yield Invalid(here / "name", name, detail)
        if not path:
            yield Required(here / "devicePath")
        if path in paths:
            yield Invalid(here / "devicePath", path, "must be unique")
        if no_backsteps(path, here):
            yield Invalid(here / "devicePath", path, "can not contain backsteps ('..')")
        else:
            paths.add(path)
        if name in mounted:
            yield Invalid(here / "name", name, "must not already exist in volumeMounts")
        if path in mounted.values():
            yield Invalid(here / "devicePath", path, "must not already exist as a path in volumeMounts")
        if name:
            names.add(name)
