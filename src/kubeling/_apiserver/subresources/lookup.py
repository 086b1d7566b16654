"""Finds the action behind a create. A module is imported when one of its actions is first called."""

from __future__ import annotations

import importlib
from collections.abc import Awaitable, Callable
from functools import cache
from typing import TYPE_CHECKING

from kubeling._apimachinery.objects import Obj
from kubeling._apiserver.registry.request import RequestContext

if TYPE_CHECKING:
    from kubeling._apiserver.registry.registry import Registry

# Takes the decoded and admitted body, and returns the answer.
_Action = Callable[["Registry", RequestContext, Obj], Awaitable[Obj]]

# By the kind of the body: the module and the function.
_ACTIONS = {
    "Binding": ("binding", "bind"),
    "Eviction": ("eviction", "evict"),
    "TokenRequest": ("token", "request_token"),
    "TokenReview": ("token", "review_token"),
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
    action: _Action = getattr(importlib.import_module(f"kubeling._apiserver.subresources.{module}"), function)
    return action
