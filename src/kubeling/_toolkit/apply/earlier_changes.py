"""Decides whether a dry run's refusal may be for the lack of something that the run does first.

A dry run sees the cluster as it is, and the write sees it after the run's earlier steps. Where those could change the
answer, the refusal does not count, and the write decides.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kubeling._apimachinery import resources
from kubeling._apimachinery.errors import ApiError, ForbiddenError, NotFoundError
from kubeling._apimachinery.objects import Obj, dig, with_metadata
from kubeling._apimachinery.resources import NAMESPACES, SERVICE_ACCOUNTS, Ref
from kubeling._toolkit.apply.immutable_fields import causes_of, is_immutable
from kubeling._toolkit.apply.object_apply import UNDECLARED_FIELD, conflicting_managers
from kubeling._toolkit.changes import describe
from kubeling._toolkit.delete.own_access import BINDINGS, binds, caller, role_of
from kubeling._toolkit.operation import OperationContext, ResourceObject
from kubeling._toolkit.ordering import ApplyPhase, phase_of_kind
from kubeling._toolkit.references import references
from kubeling._toolkit.rest_mapper import definition_of, is_builtin_group

NEW_NAMESPACE = "its namespace does not exist yet"
NEW_SCHEMA = "its CustomResourceDefinition changes too"

_ROLES = (resources.ROLES, resources.CLUSTER_ROLES)
_WEBHOOKS = (resources.MUTATING_WEBHOOKS, resources.VALIDATING_WEBHOOKS)
_LIMITED = (resources.PODS, resources.PERSISTENT_VOLUME_CLAIMS)

_NO_DRY_RUN = re.compile(r"not support dry.?run|dry.?run is not supported", re.IGNORECASE)
_NO_RIGHT = re.compile(r'cannot \w+ resource "|attempting to grant RBAC permissions')
_MALFORMED = re.compile(r"failed to create typed patch object|failed to convert new object|strict decoding error")
_UNANSWERED = re.compile(r'failed calling webhook "([^"]*)"|conversion webhook')
_DENIED = re.compile(r'admission webhook "([^"]*)" denied the request:?(.*)', re.DOTALL)
_POLICY = re.compile(r"ValidatingAdmissionPolicy '([^']*)'(.*)", re.DOTALL)
_ABSENT = re.compile(r"not found|not exist|n't exist|must exist|no such|was found|no params found|not ready|not yet")
_SERVICE_NAMESPACE = re.compile(r"https://[\w-]+\.([\w-]+)\.svc")


class Position(NamedTuple):
    """When a run writes an object. It may wait for programs between two steps, but not between a step's phases."""

    step: int
    phase: int = 0


class PlannedChange(NamedTuple):
    """An object that the run creates, changes, deletes or waits for."""

    ref: Ref
    object: Obj
    position: Position
    exists: bool
    is_hook: bool = False

    @property
    def mutates(self) -> bool:
        """Whether it has the server edit other objects."""
        resource = self.ref.resource
        return resource.group == resources.MUTATING_WEBHOOKS.group and resource.kind.startswith("Mutating")


@dataclass
class EarlierChanges:
    """All that a run changes. Whatever is in an object's own phase may come before it too."""

    op: OperationContext
    changes: Mapping[Ref, PlannedChange]
    # The whole input, with what is unchanged.
    declared: Mapping[Ref, Obj]
    _caller: tuple[str, Sequence[str]] | None = None
    _webhooks: list[Obj] | None = None
    _policies: dict[str, Obj | None] = field(default_factory=dict)

    async def excuse(self, subject: PlannedChange, error: ApiError) -> str:
        """Why the refusal may not hold by the time of the write. Empty if it will."""
        message = error.message
        home = self._before(subject, Ref(NAMESPACES, "", subject.ref.namespace))
        if _NO_DRY_RUN.search(message):
            return "the server cannot try it in a dry run"
        if home and not home.exists and isinstance(error, NotFoundError):
            return NEW_NAMESPACE
        is_of_schema = causes_of(error) or _MALFORMED.search(message) or UNDECLARED_FIELD in message
        if self._before(subject, definition_of(subject.ref.resource)) and (is_of_schema or _UNANSWERED.search(message)):
            return NEW_SCHEMA
        earlier = [change for change in self.changes.values() if self._before(subject, change.ref)]
        if _MALFORMED.search(message) or not earlier:
            return ""
        if _NO_RIGHT.search(message):
            cause = await self._granting(subject, message, earlier)
        elif conflicting_managers(error) or any(map(is_immutable, causes_of(error))):
            cause = next(self._hooks_that_may_write(subject, earlier), None)
        elif causes_of(error) and not is_from_webhook(error):
            cause = next(_bearing_on_validation(subject, error, earlier), None)
        else:
            cause = home or await self._bearing_on_admission(subject, error, earlier)
        if cause is None:
            return ""
        state = "runs first" if cause.is_hook else "comes first" if cause.exists else "does not exist yet"
        return f"{describe(cause.ref)} {state}"

    def _before(self, subject: PlannedChange, ref: Ref) -> PlannedChange | None:
        change = self.changes.get(ref)
        return change if change and change.position <= subject.position and ref != subject.ref else None

    def _hooks_that_may_write(
        self, subject: PlannedChange, earlier: Sequence[PlannedChange]
    ) -> Iterator[PlannedChange]:
        """The hooks whose account may change the subject, as charts have them do to get past an immutable field.

        An account that the input does not make, or a role that it binds and does not have, may have any right.
        """
        verbs, kinds = {"*", "delete", "patch", "update"}, {"*", subject.ref.resource.plural}
        bindings = [ResourceObject(ref.resource, obj) for ref, obj in self.declared.items() if ref.resource in BINDINGS]
        for hook in (change for change in earlier if change.is_hook and _may_make_objects(change, subject)):
            for account in (use.ref for use in references(_found(hook)) if use.ref.resource == SERVICE_ACCOUNTS):
                user = f"system:serviceaccount:{account.namespace}:{account.name}"
                roles = [self.declared.get(role_of(binding)) for binding in bindings if binds(binding, user, ())]
                is_foreign = account not in self.declared and account.name != "default"
                if is_foreign or any(role is None or _covers(role, kinds, verbs) for role in roles):
                    yield hook

    async def _granting(
        self, subject: PlannedChange, message: str, earlier: Sequence[PlannedChange]
    ) -> PlannedChange | None:
        """A role that has what the caller lacks, or that the subject binds, or a binding that names the caller."""
        nearby = [change for change in earlier if change.ref.namespace in ("", subject.ref.namespace)]
        named = {"*", *re.findall(r'"([^"]*)"', message)}
        for change in nearby:
            if change.ref.resource in _ROLES and (
                _covers(change.object, named)
                or dig(change.object, "aggregationRule")
                or dig(subject.object, "roleRef", "name") == change.ref.name
                or ("attempting to grant" in message and _covers(change.object, {"roles", "clusterroles"}))
            ):
                return change
        if bindings := [change for change in nearby if change.ref.resource in BINDINGS]:
            name, groups = self._caller = self._caller or await caller(self.op)
            return next((change for change in bindings if not name or binds(_found(change), name, groups)), None)
        return None

    async def _bearing_on_admission(
        self, subject: PlannedChange, error: ApiError, earlier: Sequence[PlannedChange]
    ) -> PlannedChange | None:
        message = error.message
        for change in earlier:
            is_interceptor = phase_of_kind(change.ref.resource) is ApplyPhase.INTERCEPTORS
            if is_interceptor or (_ABSENT.search(message) and _may_make_objects(change, subject)):
                return change
        if unanswered := _UNANSWERED.search(message):
            namespaces = {*_SERVICE_NAMESPACE.findall(message), *await self._namespaces_of(unanswered[1])}
            return next((change for change in earlier if change.is_hook or change.ref.namespace in namespaces), None)
        if denied := _DENIED.search(message):
            namespaces = await self._namespaces_of(denied[1])
            backends = (change for change in earlier if change.ref.namespace in namespaces - {subject.ref.namespace})
            return next(backends, None) or next(_bearing_on_webhook(subject, denied[2], earlier), None)
        if policy := _POLICY.search(message):
            return await self._parameter_of(policy[1], earlier) or await self._granting(subject, "", earlier)
        if error.code == 503:
            return earlier[0]
        return next(_bearing_on_plugins(subject, message, earlier), None)

    async def _namespaces_of(self, webhook: str | None) -> set[str]:
        """Where the Services of the webhooks of this name are, as far as the caller may read that."""
        if self._webhooks is None:
            self._webhooks = []
            with contextlib.suppress(ForbiddenError):
                for resource in _WEBHOOKS:
                    for found in await self.op.list(resource):
                        self._webhooks += found.object.get("webhooks") or ()
        services = (dig(hook, "clientConfig", "service") for hook in self._webhooks if hook["name"] == webhook)
        return {service["namespace"] for service in services if service}

    async def _parameter_of(self, name: str, earlier: Sequence[PlannedChange]) -> PlannedChange | None:
        """An object of the kind that the policy takes as its parameter."""
        try:
            if name not in self._policies:
                self._policies[name] = await self.op.find(Ref(resources.POLICIES, "", name))
            kind = dig(self._policies[name], "spec", "paramKind", "kind")
            return next((change for change in earlier if change.ref.resource.kind == kind), None)
        except ForbiddenError:
            usual = (change for change in earlier if change.ref.resource == resources.CONFIG_MAPS or _is_custom(change))
            return next(usual, None)


def is_from_webhook(error: ApiError) -> bool:
    """A webhook's denial may have the form of a failed validation, although it can depend on other objects."""
    return bool(_DENIED.search(error.message))


def _bearing_on_validation(
    subject: PlannedChange, error: ApiError, earlier: Sequence[PlannedChange]
) -> Iterator[PlannedChange]:
    """Validation reads no other object, but it follows mutation, and a Service's addresses come from a range."""
    for change in earlier:
        resource = change.ref.resource
        if (
            change.mutates
            or (_limits(change, subject) and "resources" in error.message)
            or (resource == resources.SERVICE_CIDRS and "failed to allocate" in error.message)
        ):
            yield change


def _bearing_on_plugins(
    subject: PlannedChange, message: str, earlier: Sequence[PlannedChange]
) -> Iterator[PlannedChange]:
    """Kubernetes' own admission plugins name the kind that they have read, but for the one that enforces limits."""
    reason = message.partition(" is forbidden: ")[2] or message
    names, letters = {*_words(reason), *_strings(subject.object.get("spec"))}, reason.lower().replace(" ", "")
    for change in earlier:
        resource, namespace, name = change.ref
        if namespace not in ("", subject.ref.namespace):
            continue
        is_alike = resource == subject.ref.resource or (subject.ref.resource == resources.PODS and _is_workload(change))
        may_free_quota = "exceeded quota" in reason and change.exists and is_alike
        kind = "quota" if resource == resources.RESOURCE_QUOTAS else resource.kind.lower()
        # A claim that names no class has the default one.
        is_named = name in names or resource == resources.STORAGE_CLASSES
        if (is_named and kind in letters) or _limits(change, subject) or may_free_quota:
            yield change


def _bearing_on_webhook(
    subject: PlannedChange, reason: str, earlier: Sequence[PlannedChange]
) -> Iterator[PlannedChange]:
    """A webhook may read anything, so whatever its answer or the object mentions is taken to matter."""
    words = _words(reason) | _words(reason.lower())
    names = {*words, *_strings(with_metadata(subject.object, namespace=None))} - {subject.ref.name}
    used = {use.ref for use in references(_found(subject))}
    for change in earlier:
        resource = change.ref.resource
        kinds = {"secret", "configmap"} if change.is_hook else {resource.kind.lower(), resource.plural}
        is_kind_named = resource != subject.ref.resource and not words.isdisjoint(kinds)
        if change.ref.name in names or change.ref in used or is_kind_named or _ABSENT.search(reason):
            yield change


def _may_make_objects(change: PlannedChange, subject: PlannedChange) -> bool:
    """Whether it sets a program going before the subject's step: a workload, or a custom object with its operator."""
    return change.position.step < subject.position.step and (_is_workload(change) or _is_custom(change))


def _is_workload(change: PlannedChange) -> bool:
    return phase_of_kind(change.ref.resource) is ApplyPhase.WORKLOADS


def _is_custom(change: PlannedChange) -> bool:
    return not is_builtin_group(change.ref.resource.group)


def _limits(change: PlannedChange, subject: PlannedChange) -> bool:
    is_near = change.ref.namespace == subject.ref.namespace
    return change.ref.resource == resources.LIMIT_RANGES and is_near and subject.ref.resource in _LIMITED


def _covers(role: Obj, kinds: set[str], verbs: set[str] | None = None) -> bool:
    rules = role.get("rules")
    return any(
        not kinds.isdisjoint(_strings(dig(rule, "resources")))
        and (verbs is None or not verbs.isdisjoint(_strings(dig(rule, "verbs"))))
        for rule in (rules if isinstance(rules, list) else ())
    )


def _found(change: PlannedChange) -> ResourceObject:
    return ResourceObject(change.ref.resource, change.object)


def _words(text: str) -> set[str]:
    """The parts of a text that could be names. A name may have dots and colons in it, but a sentence ends in them."""
    return {word.strip(".:") for word in re.findall(r"[\w.:-]+", text)}


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _strings(child)
