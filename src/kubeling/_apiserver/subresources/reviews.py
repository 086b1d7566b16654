"""The reviews that ask who a user is and what they may do."""

from __future__ import annotations

from kubeling._apimachinery.errors import BadRequestError, invalid
from kubeling._apimachinery.identity import User
from kubeling._apimachinery.objects import Obj, without_empty
from kubeling._apimachinery.text import summarize
from kubeling._apis.authorization import access_review_errors, ignored_selectors
from kubeling._apiserver.authorization.authorizer import Authorizer
from kubeling._apiserver.registry.before_write import without_server_metadata
from kubeling._apiserver.registry.request import RequestContext, RequestInfo
from kubeling._util.clock import Clock

_FIELDS = ("verb", "group", "version", "resource", "namespace", "name", "subresource")


async def review_self(clock: Clock, ctx: RequestContext, review: Obj) -> Obj:
    metadata = {"creationTimestamp": clock.timestamp()}
    return {**review, "metadata": metadata, "status": {"userInfo": ctx.user.as_user_info()}}


async def review_access(authorizer: Authorizer, _ctx: RequestContext, review: Obj) -> Obj:
    spec = review["spec"]
    extra = spec.get("extra", {})
    return _decided(authorizer, User(spec.get("user", ""), tuple(spec.get("groups", ())), extra=extra), review)


async def review_own_access(authorizer: Authorizer, ctx: RequestContext, review: Obj) -> Obj:
    return _decided(authorizer, ctx.user, review)


async def review_own_rules(authorizer: Authorizer, ctx: RequestContext, review: Obj) -> Obj:
    if "namespace" not in review["spec"]:
        raise BadRequestError("no namespace on request")
    rules, problems = authorizer.rules_for(ctx.user, review["spec"]["namespace"])
    status = {
        "resourceRules": [rule for rule in rules if "resources" in rule],
        "nonResourceRules": [rule for rule in rules if "nonResourceURLs" in rule],
        "incomplete": False,
        **without_empty(evaluationError=problems and summarize(problems)),
    }
    return {**review, "metadata": {}, "spec": {}, "status": status}


def _decided(authorizer: Authorizer, user: User, review: Obj) -> Obj:
    review = without_server_metadata(review)
    if errors := list(access_review_errors(review)):
        raise invalid("authorization.k8s.io", "", "", errors)
    if (fields := review["spec"].get("resourceAttributes")) is not None:
        info = RequestInfo(*(fields.get(key, "") for key in _FIELDS))
    else:
        fields = review["spec"]["nonResourceAttributes"]
        # No rule names a blank path, but it must still count as a path.
        info = RequestInfo(fields.get("verb", ""), path=fields.get("path", " "))
    decision = authorizer.decide(user, info)
    remarks = without_empty(reason=decision.reason, evaluationError="; ".join(ignored_selectors(fields)))
    return {**review, "status": {"allowed": decision.allowed, **remarks}}
