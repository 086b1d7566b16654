"""The reviews that ask who a user is and what they may do."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kubeling._apimachinery.errors import BadRequestError, invalid
from kubeling._apimachinery.identity import User
from kubeling._apimachinery.objects import Obj, without_empty
from kubeling._apimachinery.text import summarize
from kubeling._apis.authorization import access_review_errors, ignored_selectors
from kubeling._apiserver.registry.before_write import without_server_metadata
from kubeling._apiserver.registry.request import RequestContext, RequestInfo

if TYPE_CHECKING:
    from kubeling._apiserver.registry.registry import Registry

_FIELDS = ("verb", "group", "version", "resource", "namespace", "name", "subresource")


async def review_self(registry: Registry, call: RequestContext, review: Obj) -> Obj:
    metadata = {"creationTimestamp": registry.environment.clock.timestamp()}
    return {**review, "metadata": metadata, "status": {"userInfo": call.user.as_user_info()}}


async def review_access(registry: Registry, _call: RequestContext, review: Obj) -> Obj:
    spec = review["spec"]
    extra = spec.get("extra", {})
    return await _decided(registry, User(spec.get("user", ""), tuple(spec.get("groups", ())), extra=extra), review)


async def review_own_access(registry: Registry, call: RequestContext, review: Obj) -> Obj:
    return await _decided(registry, call.user, review)


async def review_own_rules(registry: Registry, call: RequestContext, review: Obj) -> Obj:
    if "namespace" not in review["spec"]:
        raise BadRequestError("no namespace on request")
    rules, problems = registry.authorizer.rules_for(call.user, review["spec"]["namespace"])
    status = {
        "resourceRules": [rule for rule in rules if "resources" in rule],
        "nonResourceRules": [rule for rule in rules if "nonResourceURLs" in rule],
        "incomplete": False,
        **without_empty(evaluationError=problems and summarize(problems)),
    }
    return {**review, "metadata": {}, "spec": {}, "status": status}


async def _decided(registry: Registry, user: User, review: Obj) -> Obj:
    review = without_server_metadata(review)
    if errors := list(access_review_errors(review)):
        raise invalid("authorization.k8s.io", "", "", errors)
    if (fields := review["spec"].get("resourceAttributes")) is not None:
        asked = RequestInfo(*(fields.get(key, "") for key in _FIELDS))
    else:
        fields = review["spec"]["nonResourceAttributes"]
        # No rule names a blank path, but it must still count as a path.
        asked = RequestInfo(fields.get("verb", ""), path=fields.get("path", " "))
    decision = registry.authorizer.decide(user, asked)
    remarks = without_empty(reason=decision.reason, evaluationError="; ".join(ignored_selectors(fields)))
    return {**review, "status": {"allowed": decision.allowed, **remarks}}
