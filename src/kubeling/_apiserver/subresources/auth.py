"""Token requests, and the reviews that ask who a user is and what they may do."""

from __future__ import annotations

from datetime import timedelta

from kubeling._apimachinery import resources
from kubeling._apimachinery.errors import BadRequestError, conflict, invalid, not_found
from kubeling._apimachinery.field_errors import ROOT
from kubeling._apimachinery.identity import User
from kubeling._apimachinery.objects import Obj, name_of, uid_of, with_metadata, without_empty
from kubeling._apimachinery.resources import NODES, PODS, SECRETS, SERVICE_ACCOUNTS, Ref, Resource
from kubeling._apimachinery.text import quote, summarize
from kubeling._apimachinery.times import format_time
from kubeling._apis.authentication import token_request_errors
from kubeling._apis.authorization import access_review_errors, ignored_selectors
from kubeling._apiserver.authentication import Authenticator, TokenError
from kubeling._apiserver.authorization import Authorizer
from kubeling._apiserver.registry.before_write import without_server_metadata
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._apiserver.registry.request import RequestContext, RequestInfo
from kubeling._helpers.pods import node_of
from kubeling._helpers.serviceaccount import ISSUER, Signer, account_username
from kubeling._util.clock import Clock
from kubeling._util.environment import Environment

_TOKEN_REQUESTS = Resource("authentication.k8s.io", "v1", "tokenrequests", "TokenRequest")
_BINDABLE = {resource.kind: resource for resource in (PODS, SECRETS, NODES)}
_DEFAULT_SECONDS = 3600
# The token of a pod's own volume lasts for a year, for the sake of programs that never read the file again.
_MOUNTED_SECONDS, _YEAR_SECONDS = 3607, 365 * 24 * 3600

_RESOURCE_ATTRIBUTES = ("verb", "group", "version", "resource", "namespace", "name", "subresource")


async def request_token(
    signer: Signer, lister: StoreLister, environment: Environment, ctx: RequestContext, request: Obj
) -> Obj:
    account = _existing(lister, Ref(SERVICE_ACCOUNTS, ctx.namespace, ctx.name))
    if uid_of(request) not in ("", uid_of(account)):
        cause = f"the UID in the token request ({uid_of(request)}) does not match the UID of the service account"
        raise conflict(_TOKEN_REQUESTS._replace(plural=_TOKEN_REQUESTS.kind), ctx.name, f"{cause} ({uid_of(account)})")
    given = {key: value for key, value in request["spec"].items() if value is not None}
    spec = {"expirationSeconds": _DEFAULT_SECONDS, **given, "audiences": given.get("audiences") or [ISSUER]}
    if errors := list(token_request_errors({**request, "spec": spec}, ROOT)):
        raise invalid(_TOKEN_REQUESTS.group, _TOKEN_REQUESTS.kind, "", errors)

    now, seconds = environment.clock.now(), spec["expirationSeconds"]
    issued = int(now.timestamp())
    bound: Obj = {"namespace": ctx.namespace, "serviceaccount": _claim_on(account)}
    if "boundObjectRef" in spec:
        bound |= _binding_claims(lister, ctx, spec["boundObjectRef"])
    if "pod" in bound and seconds == _MOUNTED_SECONDS and set(spec["audiences"]) == {ISSUER}:
        bound["warnafter"] = issued + seconds
    claims = {
        "iss": ISSUER,
        "sub": account_username(ctx.namespace, ctx.name),
        "aud": spec["audiences"],
        "jti": environment.random.uid(),
        "iat": issued,
        "nbf": issued,
        "exp": issued + (_YEAR_SECONDS if "warnafter" in bound else seconds),
        "kubernetes.io": bound,
    }
    token, expires = signer.sign(claims), format_time(now + timedelta(seconds=seconds))
    request = with_metadata(request, uid=uid_of(account), creationTimestamp=format_time(now))
    spec.setdefault("boundObjectRef", None)
    return {**request, "spec": spec, "status": {"token": token, "expirationTimestamp": expires}}


async def review_token(authenticator: Authenticator, _ctx: RequestContext, review: Obj) -> Obj:
    spec = review["spec"]
    if "token" not in spec:
        raise BadRequestError("token is required for TokenReview in authentication")
    try:
        user, audiences = authenticator.authenticate_token(spec["token"], spec.get("audiences", [ISSUER]))
    except TokenError as error:
        return {**review, "status": {"user": {}, "error": summarize(["invalid bearer token", *error.args])}}
    return {**review, "status": {"authenticated": True, "user": user.as_user_info(), "audiences": list(audiences)}}


def _existing(lister: StoreLister, ref: Ref) -> Obj:
    if obj := lister.get(ref):
        return obj
    raise not_found(ref.resource, ref.name)


def _claim_on(obj: Obj) -> Obj:
    return without_empty(name=name_of(obj), uid=uid_of(obj))


def _binding_claims(lister: StoreLister, ctx: RequestContext, reference: Obj) -> Obj:
    api_version, kind = reference.get("apiVersion", ""), reference.get("kind", "")
    if resources.split_api_version(api_version)[0] or kind not in _BINDABLE:
        raise BadRequestError(f"cannot bind token to object of type {resources.qualified_kind(api_version, kind)}")
    resource, name = _BINDABLE[kind], reference.get("name", "")
    if not name:
        raise BadRequestError("Name parameter required.")
    target = _existing(lister, Ref(resource, ctx.namespace if resource.namespaced else "", name))
    claims = {kind.lower(): _claim_on(target)}
    if resource == PODS:
        if target["spec"].get("serviceAccountName") != ctx.name:
            raise BadRequestError(
                f"cannot bind token for serviceaccount {quote(ctx.name)} to pod running with different "
                "serviceaccount name."
            )
        if node := node_of(target):
            claims["node"] = _claim_on(lister.get(Ref(NODES, "", node)) or {"metadata": {"name": node}})
    if reference.get("uid", uid_of(target)) != uid_of(target):
        cause = f"the UID in the bound object reference ({reference['uid']}) does not match the UID in record."
        cause += " The object might have been deleted and then recreated"
        raise conflict(resource._replace(plural=kind), name, cause)
    return claims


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
        info = RequestInfo(*(fields.get(key, "") for key in _RESOURCE_ATTRIBUTES))
    else:
        fields = review["spec"]["nonResourceAttributes"]
        # No rule names a blank path, but it must still count as a path.
        info = RequestInfo(fields.get("verb", ""), path=fields.get("path", " "))
    decision = authorizer.decide(user, info)
    remarks = without_empty(reason=decision.reason, evaluationError="; ".join(ignored_selectors(fields)))
    return {**review, "status": {"allowed": decision.allowed, **remarks}}
