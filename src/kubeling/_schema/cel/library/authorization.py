"""`authorizer.group('apps').resource('deployments').check('get').allowed()`. Only admission declares it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from kubeling._apimachinery import names
from kubeling._schema.cel.functions import Overload, Size, overload, traversal
from kubeling._schema.cel.types import Type
from kubeling._schema.cel.values import EvaluationError

# So that one expression can ask twice, and no more.
_CHECK_COST = 350_000


@dataclass(frozen=True, kw_only=True)
class AccessCheck:
    """About a path, or else a resource. RBAC pays no heed to selectors, so they are not passed on."""

    # A namespace and a name. None stands for the user who made the request.
    service_account: tuple[str, str] | None = None
    verb: str = ""
    path: str = ""
    group: str = ""
    resource: str = ""
    subresource: str = ""
    namespace: str = ""
    name: str = ""


# Gives whether it is allowed, and the reason.
_Decide = Callable[[AccessCheck], tuple[bool, str]]


@dataclass(frozen=True)
class _Asking:
    decide: _Decide
    question: AccessCheck


class _AuthorizerValue(_Asking):
    cel_type = Type("kubernetes.authorization.Authorizer")


class _PathCheck(_Asking):
    cel_type = Type("kubernetes.authorization.PathCheck")


class _GroupCheck(_Asking):
    cel_type = Type("kubernetes.authorization.GroupCheck")


class _ResourceCheck(_Asking):
    cel_type = Type("kubernetes.authorization.ResourceCheck")


@dataclass(frozen=True)
class _DecisionValue:
    cel_type: ClassVar = Type("kubernetes.authorization.Decision")
    allowed: bool
    reason: str


AUTHORIZER_TYPES = {"authorizer": _AuthorizerValue.cel_type, "authorizer.requestResource": _ResourceCheck.cel_type}


def authorizer_values(decide: _Decide, request: AccessCheck) -> dict[str, Any]:
    """For the variables in `AUTHORIZER_TYPES`. `request` names the resource that is being admitted."""
    return dict(
        zip(AUTHORIZER_TYPES, (_AuthorizerValue(decide, AccessCheck()), _ResourceCheck(decide, request)), strict=True)
    )


def _setting(field: str, result: type[_Asking]) -> Callable[[_Asking, str], _Asking]:
    def narrow(asking: _Asking, text: Any) -> _Asking:
        if field in ("path", "resource") and not text.strip():
            raise EvaluationError(f"{field} must not be empty")
        return result(asking.decide, replace(asking.question, **{field: text}))

    return narrow


def _service_account(asking: _Asking, namespace: str, name: str) -> _Asking:
    if names.dns_subdomain(name):
        raise EvaluationError("Invalid service account name")
    if names.dns_label(namespace):
        raise EvaluationError("Invalid service account namespace")
    return _AuthorizerValue(asking.decide, AccessCheck(service_account=(namespace, name)))


def _check(asking: _Asking, verb: str) -> _DecisionValue:
    return _DecisionValue(*asking.decide(replace(asking.question, verb=verb)))


def _overloads() -> Iterator[Overload]:
    authorizer, path, group, resource, decision = (
        each.cel_type for each in (_AuthorizerValue, _PathCheck, _GroupCheck, _ResourceCheck, _DecisionValue)
    )
    yield overload(f"({authorizer}) serviceAccount(string, string) {authorizer}", _service_account)
    yield overload(f"({authorizer}) path(string) {path}", _setting("path", _PathCheck))
    yield overload(f"({authorizer}) group(string) {group}", _setting("group", _GroupCheck))
    yield overload(f"({group}) resource(string) {resource}", _setting("resource", _ResourceCheck))
    for field in ("subresource", "namespace", "name"):
        yield overload(f"({resource}) {field}(string) {resource}", _setting(field, _ResourceCheck))
    for field in ("fieldSelector", "labelSelector"):
        yield overload(f"({resource}) {field}(string) {resource}", lambda asking, _: asking, _selector_cost)
    for each in (path, resource):
        yield overload(f"({each}) check(string) {decision}", _check, lambda *_: _CHECK_COST)
    yield overload(f"({decision}) allowed() bool", lambda decided: decided.allowed)
    yield overload(f"({decision}) reason() string", lambda decided: decided.reason)
    yield overload(f"({decision}) errored() bool", lambda _: False)
    yield overload(f"({decision}) error() string", lambda _: "")


def _selector_cost(_asking: Size, selector: Size) -> int:
    """As if every second character began a requirement."""
    return 10 + traversal(selector.most) + 50 * -(-selector.most // 2)


OVERLOADS = tuple(_overloads())
