"""Helpers that iterate over a pod's containers and edit the items of its lists."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from kubeling._apimachinery.field_errors import Path
from kubeling._apimachinery.objects import Obj

CONTAINER_LISTS = ("initContainers", "containers", "ephemeralContainers")


def every_container(spec: Obj, at: Path) -> Iterator[tuple[Obj, Path]]:
    for key in CONTAINER_LISTS:
        for index, container in enumerate(spec.get(key) or ()):
            yield container, at / key / index


def with_each(obj: Obj, key: str, change: Callable[[Obj], Obj]) -> Obj:
    """`obj` with `change` applied to every item of its list `key`. Returns `obj` itself if no item changes."""
    if not (items := obj.get(key)):
        return obj
    changed = [change(item) for item in items]
    return obj if changed == items else {**obj, key: changed}
