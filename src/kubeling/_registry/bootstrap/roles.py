"""The default roles and bindings."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._core.objects import Obj
from kubeling._core.resources import Resource


def default_roles() -> Iterator[tuple[Resource, Obj]]:
    yield from ()
