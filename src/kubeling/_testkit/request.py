"""`Request`: a client's request as tests see it, and the patterns that select requests."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, TypedDict

from kubeling._apimachinery.api import DiscoveredResource
from kubeling._apimachinery.text import printable
from kubeling._apiserver.hooks import ApiRequest, Reply
from kubeling._testkit.faults import Fault

_VERBS = ("get", "list", "watch", "create", "update", "patch", "delete", "deletecollection")

Patterns = str | Collection[str]


class Match(TypedDict, total=False):
    """The keywords that select requests. Each is a pattern with the shell's wildcards, or a list of alternatives."""

    verb: Patterns
    resource: Patterns
    name: Patterns
    namespace: Patterns
    user: Patterns
    agent: Patterns


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    """A request that a client made over HTTP.

    Attributes:
        verb: As RBAC spells it, such as `"list"` or `"patch"`.
        group: The API group, which is empty for the core group.
        resource: As RBAC spells it, such as `"pods"` or `"pods/log"`. It is empty for discovery and other plain paths.
        namespace: Empty for a cluster-scoped resource, and for all namespaces.
        name: Empty for a whole collection.
        path: The URL's path.
        user: Empty if the credentials were not accepted.
        agent: The `User-Agent` up to its first slash, such as `"kopf"` or `"kubectl"`.
        code: The status of the answer.
        fault: What was done to it, if anything.
    """

    verb: str
    group: str
    resource: str
    namespace: str
    name: str
    path: str
    user: str
    agent: str
    code: int = 0
    fault: Fault | None = None
    # The other names by which kubectl knows the resource.
    _aliases: tuple[str, ...] = field(default=(), repr=False, compare=False)

    def __str__(self) -> str:
        target = f"{self.resource} {'/'.join(filter(None, (self.namespace, self.name)))}".strip() or self.path
        injected = " (injected fault)" if self.fault else ""
        return printable(f"{self.verb} {target}: {self.code}, by {self.agent} as {self.user or 'nobody'}{injected}")


def describe(request: ApiRequest, reply: Reply | None = None, fault: Fault | None = None) -> Request:
    info = request.info
    return Request(
        verb=info.verb,
        group=info.group,
        resource=f"{info.plural}/{info.subresource}" if info.subresource else info.plural,
        namespace=info.namespace,
        name=reply.name if reply else request.name,
        path=request.path,
        user=request.user.name if request.user else "",
        agent=request.agent,
        code=reply.code if reply else 0,
        fault=fault,
        _aliases=_aliases_of(request.resource) if request.resource else (),
    )


def _aliases_of(discovered: DiscoveredResource) -> tuple[str, ...]:
    return discovered.resource.kind.lower(), *discovered.short_names


def matcher(match: Match) -> Callable[[Request], bool]:
    wanted = {key: patterns_of(key, value) for key, value in match.items()}
    for pattern in wanted.get("verb", ()):
        if not any(fnmatchcase(verb, pattern) for verb in _VERBS):
            raise ValueError(f"the verb {pattern!r} is none of {', '.join(_VERBS)}")
    return lambda request: all(
        any(fnmatchcase(value, pattern) for value in _values(request, key) for pattern in patterns)
        for key, patterns in wanted.items()
    )


def patterns_of(key: str, value: object) -> list[str]:
    if key not in Match.__annotations__:
        raise TypeError(f"requests are matched by {', '.join(Match.__annotations__)}, not by {key}")
    patterns: list[Any] = list(value) if isinstance(value, Collection) and not isinstance(value, str) else [value]
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise TypeError(f"{key} must be a string or a list of strings, not {value!r}")
    return [pattern.lower() if key == "resource" else pattern for pattern in patterns]


def _values(request: Request, key: str) -> Iterable[str]:
    if key != "resource":
        return (getattr(request, key),)
    return _spellings(request.group, request.resource, request._aliases)


def _spellings(group: str, resource: str, aliases: Iterable[str]) -> Iterator[str]:
    """Every way to name a resource, or a subresource such as `pods/log`, in a pattern."""
    plural, slash, subresource = resource.partition("/")
    names = (plural, *aliases) if plural else ()
    return (f"{name}{suffix}{slash}{subresource}" for name in names for suffix in ("", f".{group}"))


def known_resources(served: Iterable[DiscoveredResource], logged: Iterable[Request]) -> set[str]:
    """Every spelling of what is served, and of what is in the log, whose CRD may have been deleted since."""
    known = {(request.group, request.resource, request._aliases) for request in logged}
    for discovered in served:
        group, plural = discovered.resource.group, discovered.resource.plural
        paths = (plural, *(f"{plural}/{subresource}" for subresource in discovered.subresources))
        known |= {(group, path, _aliases_of(discovered)) for path in paths}
    return {spelling for names in known for spelling in _spellings(*names)}
