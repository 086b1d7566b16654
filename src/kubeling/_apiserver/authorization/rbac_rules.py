"""What the rules of a role permit."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from kubeling._apimachinery.objects import Obj
from kubeling._apiserver.registry.request import RequestInfo


class Permission(NamedTuple):
    """One verb on one resource, or on one `path`. Without a name it is for every object."""

    verb: str
    group: str = ""
    # With its subresource, as in `pods/status`.
    resource: str = ""
    name: str | None = None
    path: str | None = None

    @staticmethod
    def needed_for(info: RequestInfo) -> Permission:
        if info.path:
            return Permission(info.verb, path=info.path)
        resource = f"{info.plural}/{info.subresource}" if info.subresource else info.plural
        return Permission(info.verb, info.group, resource, info.name)

    def is_given_by(self, rules: Iterable[Obj]) -> bool:
        return any(self._is_in(rule) for rule in rules if self.verb in rule["verbs"] or "*" in rule["verbs"])

    def _is_in(self, rule: Obj) -> bool:
        if self.path is not None:
            return any(_path_matches(self.path, pattern) for pattern in rule.get("nonResourceURLs", ()))
        groups, resources = rule.get("apiGroups", ()), rule.get("resources", ())
        if self.group not in groups and "*" not in groups:
            return False
        if "resourceNames" in rule and self.name not in rule["resourceNames"]:
            return False
        subresource = self.resource.partition("/")[2]
        return self.resource in resources or "*" in resources or (bool(subresource) and f"*/{subresource}" in resources)


def _path_matches(path: str, pattern: str) -> bool:
    return path == pattern or (pattern.endswith("*") and path.startswith(pattern.rstrip("*")))


def permissions_in(rules: Sequence[Obj]) -> Iterator[Permission]:
    for rule in rules:
        verbs, names = rule.get("verbs") or (), rule.get("resourceNames", [None])
        parts = itertools.product(rule.get("apiGroups", ()), rule.get("resources", ()), verbs, names)
        yield from (Permission(verb, group, resource, name) for group, resource, verb, name in parts)
        yield from (Permission(verb, path=path) for path in rule.get("nonResourceURLs", ()) for verb in verbs)
