"""Finds the action behind a create. A module is imported when one of its actions is first called."""

from __future__ import annotations

import importlib
from collections.abc import Awaitable, Callable
from functools import cache
from typing import TYPE_CHECKING

from kubeling._core.objects import Obj
from kubeling._registry.calls import Call

if TYPE_CHECKING:
    from kubeling._registry.registry import Registry

# Takes the decoded and admitted body, and returns the answer.
_Action = Callable[["Registry", Call, Obj], Awaitable[Obj]]

# By the kind of the body: the module and the function.
_ACTIONS = {
    "Binding": ("binding", "bind"),
    "Eviction": ("eviction", "evict"),
    "TokenRequest": ("tokens", "request_token"),
    "TokenReview": ("tokens", "review_token"),
    "SelfSubjectReview": ("reviews", "review_self"),
    "SubjectAccessReview": ("reviews", "review_access"),
    "LocalSubjectAccessReview": ("reviews", "review_access"),
    "SelfSubjectAccessReview": ("reviews", "review_own_access"),
    "SelfSubjectRulesReview": ("reviews", "review_own_rules"),
}
ACTION_KINDS = frozenset(_ACTIONS)


@cache
def action_for(kind: str) -> _Action:
    module, function = _ACTIONS[kind]
    action: _Action = getattr(importlib.import_module(f"kubeling._registry.actions.{module}"), function)
    return action
