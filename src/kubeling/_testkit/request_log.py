"""The log of requests, and how some of them are picked."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, overload

from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.text import printable

if TYPE_CHECKING:
    from kubeling._testkit.faults import Fault

_VERBS = ("get", "list", "watch", "create", "update", "patch", "delete", "deletecollection")
_MAX_KEPT = 100_000

Patterns = str | Collection[str]


class Match(TypedDict, total=False):
    """Which requests. Each is a pattern with the shell's wildcards, or a list of them, of which one must match."""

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
    # The other names by which kubectl knows its resource.
    _aliases: tuple[str, ...] = field(default=(), repr=False, compare=False)

    def __str__(self) -> str:
        target = f"{self.resource} {'/'.join(filter(None, (self.namespace, self.name)))}".strip() or self.path
        injected = " (injected fault)" if self.fault else ""
        return printable(f"{self.verb} {target}: {self.code}, by {self.agent} as {self.user or 'nobody'}{injected}")


def matcher(match: Match) -> Callable[[Request], bool]:
    wanted = {key: _patterns(key, value) for key, value in match.items()}
    for pattern in wanted.get("verb", ()):
        if not any(fnmatchcase(verb, pattern) for verb in _VERBS):
            raise ValueError(f"the verb {pattern!r} is none of {', '.join(_VERBS)}")
    return lambda request: all(
        any(fnmatchcase(value, pattern) for value in _values(request, key) for pattern in patterns)
        for key, patterns in wanted.items()
    )


def _patterns(key: str, value: object) -> list[str]:
    if key not in Match.__annotations__:
        raise TypeError(f"requests are matched by {', '.join(Match.__annotations__)}, not by {key}")
    patterns: list[Any] = list(value) if isinstance(value, Collection) and not isinstance(value, str) else [value]
    if not all(isinstance(each, str) for each in patterns):
        raise TypeError(f"{key} must be a string or a list of strings, not {value!r}")
    return [each.lower() if key == "resource" else each for each in patterns]


def _values(request: Request, key: str) -> Iterable[str]:
    if key != "resource":
        return (getattr(request, key),)
    return spellings(request.group, request.resource, request._aliases)


def spellings(group: str, resource: str, aliases: Iterable[str]) -> Iterator[str]:
    """Every way to name a resource, or a subresource such as `pods/log`, in a pattern."""
    plural, slash, subresource = resource.partition("/")
    names = (plural, *aliases) if plural else ()
    return (f"{each}{suffix}{slash}{subresource}" for each in names for suffix in ("", f".{group}"))


def _require_known(pattern: str, known: Collection[str]) -> None:
    """A misspelt name would match nothing, and an assertion that nothing was asked would pass."""
    if not any(fnmatchcase(each, pattern) for each in known):
        from difflib import get_close_matches

        advice = "".join(f": did you mean {each!r}?" for each in get_close_matches(pattern, known, n=1))
        raise LookupError(f"the cluster has no resource {pattern!r}{advice}")


class Requests(Sequence[Request]):
    """Requests in the order in which they were answered. A cluster's own log grows, and keeps the last 100,000."""

    def __init__(self, known_resources: Callable[[], Collection[str]], /) -> None:
        self._known_resources = known_resources
        self._kept: deque[Request] = deque(maxlen=_MAX_KEPT)
        self._is_whole = True

    def where(self, **match: Unpack[Match]) -> Requests:
        """Those that match by `verb`, `resource`, `name`, `namespace`, `user` and `agent`.

        Raises:
            LookupError: A `resource` is neither served nor in the log. To `wait_until` that means not yet.
        """
        found = self._part(filter(matcher(match), self))
        for pattern in _patterns("resource", match.get("resource", ())):
            if not any(map(matcher({"resource": pattern}), self)):
                _require_known(pattern, self._known_resources())
        return found

    def clear(self) -> None:
        """Forgets them, such as those of a test's set-up."""
        self._kept.clear()
        self._is_whole = True

    def least_roles(self, name: str) -> list[dict[str, Any]]:
        """What RBAC must grant for these requests: a Role in each namespace, and a ClusterRole if one is needed."""
        from kubeling._testkit.least_privilege import least_roles

        if not self._is_whole:
            raise KubelingError(
                f"the log has dropped all but its last {_MAX_KEPT:,} requests, so a role would lack rules"
            )
        return least_roles(self, name)

    def _part(self, requests: Iterable[Request]) -> Requests:
        part = Requests(self._known_resources)
        part._kept.extend(requests)
        part._is_whole = self._is_whole
        return part

    def _add(self, request: Request) -> None:
        self._is_whole = self._is_whole and len(self._kept) < _MAX_KEPT
        self._kept.append(request)

    def __iter__(self) -> Iterator[Request]:
        # The cluster's thread may add one meanwhile.
        return iter(self._kept.copy())

    def __len__(self) -> int:
        return len(self._kept)

    @overload
    def __getitem__(self, index: int) -> Request: ...

    @overload
    def __getitem__(self, index: slice) -> Requests: ...

    def __getitem__(self, index: int | slice) -> Request | Requests:
        return self._part(list(self)[index]) if isinstance(index, slice) else self._kept[index]

    def __eq__(self, other: object) -> bool:
        return list(self) == list(other) if isinstance(other, Requests | list) else NotImplemented

    def __repr__(self) -> str:
        return f"Requests({[str(each) for each in self]})"
