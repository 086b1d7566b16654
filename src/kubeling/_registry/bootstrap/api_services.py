"""An APIService for each built-in group and version."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._core.objects import Obj
from kubeling._core.resources import Resource


def local_api_services() -> Iterator[tuple[Resource, Obj]]:
    yield from ()
