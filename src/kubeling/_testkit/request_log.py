"""Clients' requests as tests see them: their log, the patterns that select them, and the roles that allow them."""

from __future__ import annotations

import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, TypedDict, Unpack, overload

from kubeling._apimachinery.api import DiscoveredResource
from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.objects import Obj, without_empty
from kubeling._apimachinery.resources import ROLES, Ref, Resource
from kubeling._apimachinery.text import printable
from kubeling._apiserver.hooks import ApiRequest, Reply, RequestHook
from kubeling._testkit.faults import Fault
from kubeling._testkit.resource_names import require_known

_VERBS = ("get", "list", "watch", "create", "update", "patch", "delete", "deletecollection")

Patterns = str | Collection[str]
_MAX_KEPT = 100_000
# The default roles open these paths and resources to every user and every ServiceAccount.
_OPEN_PATHS = ("api", "apis", "openapi", "version", "healthz", "livez", "readyz", "openid", ".well-known")
_OPEN_RESOURCES = ("selfsubjectaccessreviews", "selfsubjectrulesreviews", "selfsubjectreviews")

# Verbs, keyed by API group and resource, or by None and a plain path.
_Verbs = dict[tuple[str | None, str], set[str]]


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
    wanted = {key: _patterns_of(key, value) for key, value in match.items()}
    for pattern in wanted.get("verb", ()):
        if not any(fnmatchcase(verb, pattern) for verb in _VERBS):
            raise ValueError(f"the verb {pattern!r} is none of {', '.join(_VERBS)}")
    return lambda request: all(
        any(fnmatchcase(value, pattern) for value in _values(request, key) for pattern in patterns)
        for key, patterns in wanted.items()
    )


def resource_patterns(match: Match) -> list[str]:
    return _patterns_of("resource", match.get("resource", ()))


def _patterns_of(key: str, value: object) -> list[str]:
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


class Requests(Sequence[Request]):
    """Requests in the order in which they were answered. A cluster's own log grows, and keeps the last 100,000."""

    def __init__(self, known_resources: Callable[[], Collection[str]], /) -> None:
        self._known_resources = known_resources
        self._requests: deque[Request] = deque(maxlen=_MAX_KEPT)
        self._is_complete = True

    def where(self, **match: Unpack[Match]) -> Requests:
        """Those that match by `verb`, `resource`, `name`, `namespace`, `user` and `agent`.

        Raises:
            LookupError: A `resource` is neither served nor in the log. To `wait_until` that means not yet.
        """
        matching = self._subset(filter(matcher(match), self))
        for pattern in resource_patterns(match):
            if not any(map(matcher({"resource": pattern}), self)):
                require_known(pattern, self._known_resources())
        return matching

    def clear(self) -> None:
        """Forgets them, such as those of a test's set-up."""
        self._requests.clear()
        self._is_complete = True

    def least_roles(self, name: str) -> list[dict[str, Any]]:
        """What RBAC must grant for these requests: a Role in each namespace, and a ClusterRole if one is needed."""
        if not self._is_complete:
            raise KubelingError(
                f"the log has dropped all but its last {_MAX_KEPT:,} requests, so a role would lack rules"
            )
        return _least_roles(self, name)

    def _subset(self, requests: Iterable[Request]) -> Requests:
        part = Requests(self._known_resources)
        part._requests.extend(requests)
        part._is_complete = self._is_complete
        return part

    def _add(self, request: Request) -> None:
        self._is_complete = self._is_complete and len(self._requests) < _MAX_KEPT
        self._requests.append(request)

    def __iter__(self) -> Iterator[Request]:
        # The cluster's thread may add one meanwhile.
        return iter(self._requests.copy())

    def __len__(self) -> int:
        return len(self._requests)

    @overload
    def __getitem__(self, index: int) -> Request: ...

    @overload
    def __getitem__(self, index: slice) -> Requests: ...

    def __getitem__(self, index: int | slice) -> Request | Requests:
        return self._subset(list(self)[index]) if isinstance(index, slice) else self._requests[index]

    def __eq__(self, other: object) -> bool:
        return list(self) == list(other) if isinstance(other, Requests | list) else NotImplemented

    def __repr__(self) -> str:
        return f"Requests({[str(request) for request in self]})"


def _least_roles(requests: Iterable[Request], name: str) -> list[Obj]:
    needed: dict[str, _Verbs] = defaultdict(lambda: defaultdict(set))
    for request in requests:
        if not request.resource:
            if request.path.strip("/").partition("/")[0] not in _OPEN_PATHS:
                needed[""][None, request.path].add(request.verb)
        elif request.verb and request.resource not in _OPEN_RESOURCES:
            verbs = needed[request.namespace][request.group, request.resource]
            verbs.add(request.verb)
            # An apply or an update that makes the object needs `create` as well.
            if request.code == 201:
                verbs.add("create")
    everywhere = needed.get("", {})
    roles = []
    for namespace, own in sorted(needed.items()):
        lacking = {key: verbs - everywhere.get(key, set()) for key, verbs in own.items()} if namespace else own
        if rules := list(_rules(lacking)):
            kind, metadata = "Role" if namespace else "ClusterRole", without_empty(name=name, namespace=namespace)
            roles.append({"apiVersion": ROLES.api_version, "kind": kind, "metadata": metadata, "rules": rules})
    return roles


def _rules(needed: _Verbs) -> Iterator[Obj]:
    """Resources of one group that need the same verbs share a rule."""
    alike: dict[tuple[str | None, tuple[str, ...]], list[str]] = defaultdict(list)
    for (group, resource), wanted in sorted(needed.items(), key=lambda entry: (entry[0][0] or "", entry[0][1])):
        if wanted:
            alike[group, tuple(sorted(wanted))].append(resource)
    for (group, verbs), resources in alike.items():
        what = {"nonResourceURLs": resources} if group is None else {"apiGroups": [group], "resources": resources}
        yield {**what, "verbs": list(verbs)}


class RequestLogger(RequestHook):
    """The hook that adds each answered request to a log, with the fault that was applied to it."""

    def __init__(self, log: Requests, faults: Mapping[ApiRequest, Fault]) -> None:
        self._log, self._faults = log, faults
        self._in_flight, self._last_reply, self.answered = 0, 0.0, 0

    @property
    def last_active(self) -> float:
        """When a client last had a request under way, by `time.monotonic`. An open watch does not count."""
        return time.monotonic() if self._in_flight else self._last_reply

    async def before_request(self, request: ApiRequest) -> None:
        self._in_flight += 1

    async def after_request(self, request: ApiRequest, reply: Reply) -> None:
        self._in_flight, self._last_reply = self._in_flight - 1, time.monotonic()
        self._log._add(describe(request, reply, self._faults.get(request)))
        self.answered += 1

    def writes_since(self, answered: int) -> Counter[tuple[str, Ref]]:
        """How often each client has written each object, since so many requests had been answered."""
        recent = list(self._log)[max(0, len(self._log) - (self.answered - answered)) :]
        return Counter(
            (f"the client {request.agent}", _object_of(request))
            for request in recent
            if request.verb in ("create", "update", "patch", "delete") and request.name
        )


def _object_of(request: Request) -> Ref:
    return Ref(Resource(request.group, "", request.resource.partition("/")[0], ""), request.namespace, request.name)
