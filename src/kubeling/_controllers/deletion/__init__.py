"""What follows a deletion: a namespace is emptied, and an owner's dependents are collected or set free."""

from __future__ import annotations

from kubeling._controllers.deletion.garbage import garbage_collector
from kubeling._controllers.deletion.namespaces import namespace_deletion
from kubeling._runtime.controller import Controller


def controllers() -> list[Controller]:
    return [namespace_deletion(), garbage_collector()]
