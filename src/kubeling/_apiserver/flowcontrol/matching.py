"""Whether a FlowSchema matches a request, and which flow it puts that request in."""

from __future__ import annotations

from collections.abc import Sequence

from kubeling._apimachinery.identity import User
from kubeling._apimachinery.objects import Obj, dig
from kubeling._apiserver.registry.request import RequestInfo
from kubeling._helpers.serviceaccount import account_of


def schema_matches(schema: Obj, user: User, info: RequestInfo) -> bool:
    key, covers = ("nonResourceRules", _covers_path) if info.path else ("resourceRules", _covers_resource)
    return any(
        any(_is_subject(subject, user) for subject in rule["subjects"])
        and any(_is_listed(info.verb, requests["verbs"]) and covers(requests, info) for requests in rule.get(key, ()))
        for rule in schema["spec"].get("rules", ())
    )


def distinguisher(schema: Obj, user: User, info: RequestInfo) -> str:
    method = dig(schema, "spec", "distinguisherMethod", "type")
    return user.name if method == "ByUser" else info.scope if method == "ByNamespace" else ""


def _is_listed(value: str, listed: Sequence[str]) -> bool:
    return value in listed or "*" in listed


def _is_subject(subject: Obj, user: User) -> bool:
    match subject["kind"]:
        case "User":
            return subject["user"]["name"] in ("*", user.name)
        case "Group":
            return subject["group"]["name"] in ("*", *user.groups)
    wanted, account = subject["serviceAccount"], account_of(user.name)
    return account is not None and wanted["namespace"] == account[0] and wanted["name"] in ("*", account[1])


def _covers_resource(rule: Obj, info: RequestInfo) -> bool:
    resource = f"{info.plural}/{info.subresource}" if info.subresource else info.plural
    is_in_scope = _is_listed(info.scope, rule.get("namespaces", ())) if info.scope else rule.get("clusterScope", False)
    return is_in_scope and _is_listed(info.group, rule["apiGroups"]) and _is_listed(resource, rule["resources"])


def _covers_path(rule: Obj, info: RequestInfo) -> bool:
    """Unlike in a role, a URL covers the paths under it even without a star."""
    return any(
        url == info.path or info.path.startswith(url.removesuffix("*").removesuffix("/") + "/")
        for url in rule["nonResourceURLs"]
    )
