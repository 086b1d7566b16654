"""An audit policy (`audit.k8s.io/v1` Policy): how it is checked, and which of its rules a request meets."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from kubeling._apimachinery import names
from kubeling._apimachinery.field_errors import FieldError, Invalid, NotSupported, Required
from kubeling._apimachinery.identity import User
from kubeling._apimachinery.text import quote, summarize
from kubeling._apiserver.registry.request import RequestInfo

API_VERSION = "audit.k8s.io/v1"
LEVELS = NONE, METADATA, REQUEST, REQUEST_RESPONSE = "None", "Metadata", "Request", "RequestResponse"
STAGES = RECEIVED, STARTED, COMPLETE, _PANIC = "RequestReceived", "ResponseStarted", "ResponseComplete", "Panic"

_WORDS = {"`object`": "a mapping", "`array`": "a list", "`str`": "text", "`int`": "a number", "`bool`": "true or false"}


class GroupResources(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """Some resources of one API group, or all of them."""

    group: str = ""
    resources: tuple[str, ...] = ()
    resource_names: tuple[str, ...] = ()

    def cover(self, info: RequestInfo) -> bool:
        if self.group != info.group or (self.resource_names and info.name not in self.resource_names):
            return False
        plural, part = info.plural, info.subresource
        patterns = {"*", f"{plural}/*", *((f"{plural}/{part}", f"*/{part}") if part else (plural,))}
        return not self.resources or not patterns.isdisjoint(self.resources)


class AuditRule(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """One rule of a policy. A list that is empty matches every request."""

    level: str = ""
    users: tuple[str, ...] = ()
    user_groups: tuple[str, ...] = ()
    verbs: tuple[str, ...] = ()
    resources: tuple[GroupResources, ...] = ()
    namespaces: tuple[str, ...] = ()
    urls: tuple[str, ...] = msgspec.field(default=(), name="nonResourceURLs")
    omit_stages: tuple[str, ...] = ()
    omit_managed_fields: bool | None = None

    def matches(self, user: User | None, info: RequestInfo) -> bool:
        if self.users and not (user and user.name in self.users):
            return False
        if self.user_groups and not (user and any(group in self.user_groups for group in user.groups)):
            return False
        if self.verbs and info.verb not in self.verbs:
            return False
        if self.namespaces or self.resources:
            is_in_scope = not info.path and (not self.namespaces or info.scope in self.namespaces)
            return is_in_scope and (not self.resources or any(entry.cover(info) for entry in self.resources))
        return not self.urls or (bool(info.path) and any(_covers_path(url, info.path) for url in self.urls))


class AuditPolicy(Struct, frozen=True, rename="camel", forbid_unknown_fields=True):
    """A policy file's content."""

    api_version: str
    kind: str
    metadata: dict[str, Any] | None = None
    rules: tuple[AuditRule, ...] = ()
    omit_stages: tuple[str, ...] = ()
    omit_managed_fields: bool = False

    def rule_for(self, user: User | None, info: RequestInfo) -> AuditRule | None:
        """None if the request is not logged. `user` is None if the credentials were not accepted."""
        for rule in self.rules:
            if rule.matches(user, info):
                return None if rule.level == NONE else rule
        return None


def _covers_path(url: str, path: str) -> bool:
    return url == path or (url.endswith("*") and path.startswith(url[:-1]))


def decode_policy(document: object) -> AuditPolicy:
    """Raises ValueError. The result's rules include what the policy says for all of them.

    An unknown field is refused, since a rule with a misspelt condition would match more than its author meant.
    """
    if not isinstance(document, dict) or (document.get("apiVersion"), document.get("kind")) != (API_VERSION, "Policy"):
        raise ValueError(f"this is not an audit policy: it must have `apiVersion: {API_VERSION}` and `kind: Policy`")
    try:
        policy = msgspec.convert(_without_nulls(document), AuditPolicy)
    except msgspec.ValidationError as error:
        raise ValueError(_in_plain_words(str(error))) from None
    if errors := list(_policy_errors(policy)):
        raise ValueError(summarize(map(str, errors)))
    rules = (
        replace(
            rule,
            omit_stages=policy.omit_stages + rule.omit_stages,
            omit_managed_fields=policy.omit_managed_fields
            if rule.omit_managed_fields is None
            else rule.omit_managed_fields,
        )
        for rule in policy.rules
    )
    return replace(policy, rules=tuple(rules))


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [*map(_without_nulls, value)] if isinstance(value, list) else value


def _in_plain_words(message: str) -> str:
    cause, _, place = message.partition(" - at `$.")
    if unknown := re.fullmatch("Object contains unknown field `(.*)`", cause, re.DOTALL):
        cause = f"unknown field {quote(unknown[1])}"
    else:
        cause = re.sub(r"`\w+`", lambda word: _WORDS.get(word[0], word[0]), cause.replace(" | null", "")).lower()
    return f"{place.removesuffix('`')}: {cause}" if place else cause


def _policy_errors(policy: AuditPolicy) -> Iterator[FieldError]:
    if not policy.rules:
        yield Required("rules", "a policy with no rules would log nothing")
    yield from _stage_errors("omitStages", policy.omit_stages)
    for index, rule in enumerate(policy.rules):
        at = f"rules[{index}]"
        if rule.level not in LEVELS:
            yield NotSupported(f"{at}.level", rule.level, LEVELS) if rule.level else Required(f"{at}.level")
        yield from _stage_errors(f"{at}.omitStages", rule.omit_stages)
        yield from _url_errors(f"{at}.nonResourceURLs", rule)
        for number, entry in enumerate(rule.resources):
            place = f"{at}.resources[{number}]"
            for problem in names.dns_subdomain(entry.group) if entry.group else ():
                yield Invalid(f"{place}.group", entry.group, problem)
            if entry.resource_names and not entry.resources:
                yield Required(f"{place}.resources", "using resourceNames requires at least one resource")


def _stage_errors(at: str, stages: tuple[str, ...]) -> Iterator[FieldError]:
    return (NotSupported(f"{at}[{index}]", stage, STAGES) for index, stage in enumerate(stages) if stage not in STAGES)


def _url_errors(at: str, rule: AuditRule) -> Iterator[FieldError]:
    if rule.urls and (rule.resources or rule.namespaces):
        yield Invalid(at, list(rule.urls), "rules cannot apply to both regular resources and non-resource URLs")
    for index, url in enumerate(rule.urls):
        if url != "*" and not url.startswith("/"):
            yield Invalid(f"{at}[{index}]", url, "non-resource URL rules must begin with a '/' character")
        if "*" in url[:-1]:
            yield Invalid(
                f"{at}[{index}]", url, "non-resource URL wildcards '*' must be the final character of the rule"
            )
