"""What the API server itself does for CustomResourceDefinitions and APIServices."""

from __future__ import annotations

from kubeling._runtime.controller import Controller


def controllers() -> list[Controller]:
    return []
