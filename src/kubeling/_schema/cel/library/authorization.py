"""Kubernetes' authz library: `authorizer.group('apps').resource('deployments').check('get').allowed()`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, ClassVar

from msgspec import Struct
from msgspec.structs import replace

from kubeling._apimachinery import names
from kubeling._schema.cel.functions import Overload, Size, overload, scan_cost
from kubeling._schema.cel.types import Type
from kubeling._schema.cel.values import EvaluationError

# At this cost, one expression can make two checks.
_CHECK_COST = 350_000


class AccessCheck(Struct, frozen=True, kw_only=True):
    """The attributes of an authorization check, on a path or a resource. Selectors are left out: RBAC ignores them."""

    # The namespace and name of a service account to check, or None for the requesting user.
    service_account: tuple[str, str] | None = None
    verb: str = ""
    path: str = ""
    group: str = ""
    resource: str = ""
    subresource: str = ""
    namespace: str = ""
    name: str = ""


# Returns whether the access is allowed, and the reason.
_Decide = Callable[[AccessCheck], tuple[bool, str]]


class _CheckBuilder(Struct, frozen=True):
    """A partly built check. Each subclass is the CEL type of one step."""

    decide: _Decide
    check: AccessCheck


class _AuthorizerValue(_CheckBuilder, frozen=True):
    """The value of `authorizer`."""

    cel_type: ClassVar = Type("kubernetes.authorization.Authorizer")


class _PathCheck(_CheckBuilder, frozen=True):
    """The result of `path()`."""

    cel_type: ClassVar = Type("kubernetes.authorization.PathCheck")


class _GroupCheck(_CheckBuilder, frozen=True):
    """The result of `group()`."""

    cel_type: ClassVar = Type("kubernetes.authorization.GroupCheck")


class _ResourceCheck(_CheckBuilder, frozen=True):
    """The result of `resource()`."""

    cel_type: ClassVar = Type("kubernetes.authorization.ResourceCheck")


class _DecisionValue(Struct, frozen=True):
    """The result of `check()`."""

    cel_type: ClassVar = Type("kubernetes.authorization.Decision")
    allowed: bool
    reason: str


AUTHORIZER_TYPES = {"authorizer": _AuthorizerValue.cel_type, "authorizer.requestResource": _ResourceCheck.cel_type}


def authorizer_values(decide: _Decide, request: AccessCheck) -> dict[str, Any]:
    """The values of the variables in `AUTHORIZER_TYPES`. `request` names the resource that is being admitted."""
    return {
        "authorizer": _AuthorizerValue(decide, AccessCheck()),
        "authorizer.requestResource": _ResourceCheck(decide, request),
    }


def _setter(field: str, result: type[_CheckBuilder]) -> Callable[[_CheckBuilder, str], _CheckBuilder]:
    def set_field(builder: _CheckBuilder, text: Any) -> _CheckBuilder:
        if field in ("path", "resource") and not text.strip():
            raise EvaluationError(f"{field} must not be empty")
        return result(builder.decide, replace(builder.check, **{field: text}))

    return set_field


def _service_account(builder: _CheckBuilder, namespace: str, name: str) -> _CheckBuilder:
    if names.dns_subdomain(name):
        raise EvaluationError("Invalid service account name")
    if names.dns_label(namespace):
        raise EvaluationError("Invalid service account namespace")
    return _AuthorizerValue(builder.decide, AccessCheck(service_account=(namespace, name)))


def _check(builder: _CheckBuilder, verb: str) -> _DecisionValue:
    return _DecisionValue(*builder.decide(replace(builder.check, verb=verb)))


def _overloads() -> Iterator[Overload]:
    authorizer, path, group, resource, decision = (
        class_.cel_type for class_ in (_AuthorizerValue, _PathCheck, _GroupCheck, _ResourceCheck, _DecisionValue)
    )
    yield overload(f"({authorizer}) serviceAccount(string, string) {authorizer}", _service_account)
    yield overload(f"({authorizer}) path(string) {path}", _setter("path", _PathCheck))
    yield overload(f"({authorizer}) group(string) {group}", _setter("group", _GroupCheck))
    yield overload(f"({group}) resource(string) {resource}", _setter("resource", _ResourceCheck))
    for field in ("subresource", "namespace", "name"):
        yield overload(f"({resource}) {field}(string) {resource}", _setter(field, _ResourceCheck))
    for field in ("fieldSelector", "labelSelector"):
        yield overload(f"({resource}) {field}(string) {resource}", lambda builder, _: builder, _selector_cost)
    for target in (path, resource):
        yield overload(f"({target}) check(string) {decision}", _check, lambda *_: _CHECK_COST)
    yield overload(f"({decision}) allowed() bool", lambda result: result.allowed)
    yield overload(f"({decision}) reason() string", lambda result: result.reason)
    yield overload(f"({decision}) errored() bool", lambda _: False)
    yield overload(f"({decision}) error() string", lambda _: "")


def _selector_cost(_builder: Size, selector: Size) -> int:
    """The worst case, in which every second character begins a requirement."""
    return 10 + scan_cost(selector.max) + 50 * -(-selector.max // 2)


OVERLOADS = tuple(_overloads())
