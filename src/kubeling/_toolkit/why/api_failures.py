"""Troubles of the API itself that hold up a deletion: admission, conversion, discovery and idle controllers."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Iterator
from datetime import timedelta

from kubeling._apimachinery import resources
from kubeling._apimachinery.api import Preconditions, Propagation, WriteOptions
from kubeling._apimachinery.errors import ApiError, ForbiddenError
from kubeling._apimachinery.objects import Obj, dig
from kubeling._apimachinery.resources import API_SERVICES, Ref, Resource, split_api_version
from kubeling._apimachinery.times import format_age, parse_time
from kubeling._toolkit.changes import target_of
from kubeling._toolkit.rest_mapper import definition_of
from kubeling._toolkit.wait.readiness import reported
from kubeling._toolkit.why.findings import Cause
from kubeling._toolkit.why.path import CausePath
from kubeling._toolkit.why.reader import ClusterReader
from kubeling._util.concurrency import flatten

_WEBHOOKS = (resources.MUTATING_WEBHOOKS, resources.VALIDATING_WEBHOOKS)
_BY_WEBHOOK = re.compile(r'(admission|failed calling) webhook "([^"]+)"')
_BY_POLICY = re.compile(r"ValidatingAdmissionPolicy '([^']+)'")
_MOST_TRIALS = 25
# Kubernetes itself waits five seconds before it empties a namespace, and looks for new kinds every thirty.
_USUAL_DELAY = timedelta(seconds=45)


async def refusal_in(lead: CausePath, message: str, what: str) -> list[Cause]:
    """The webhook or policy that a server's message names."""
    if policy := _BY_POLICY.search(message):
        advice = "meet the policy, or have its owner exempt this object"
        return [
            lead.cause("admission", f"it refuses {what}: {message}", advice, at=Ref(resources.POLICIES, "", policy[1]))
        ]
    if not (webhook := _BY_WEBHOOK.search(message)):
        return []
    is_down = webhook[1] == "failed calling"
    configurations = flatten([await lead.survey.all(each) for each in _WEBHOOKS])
    named = (
        each for each in configurations if any(one["name"] == webhook[2] for one in each.object.get("webhooks", ()))
    )
    at = next((each.ref for each in named), None)
    return [
        lead.cause(
            "admission",
            f"{'its' if at else 'a'} webhook {'cannot be reached for' if is_down else 'refuses'} {what}: {message}",
            "bring the webhook's server back; if it was uninstalled for good, delete the configuration that it left"
            if is_down
            else "do what the webhook asks, or have its owner exempt this object",
            at=at,
            if_forced="without the webhook, all that it guards goes unchecked, in the whole cluster",
        )
    ]


async def refused_delete(lead: CausePath) -> list[Cause]:
    def attempt() -> Awaitable[Obj]:
        preconditions = Preconditions.same_object(lead.object)
        return lead.survey.op.api.delete(lead.ref, preconditions, propagation=Propagation.BACKGROUND, dry_run=True)

    return await _tried(lead, "DELETE", attempt, f"the deletion of {target_of(lead.ref)}")


async def refused_edit(lead: CausePath, field: str, what: str) -> list[Cause]:
    """Whether a controller would be kept from emptying this field of the object's metadata."""
    patch = {"metadata": {"uid": lead.found.uid, field: None}}

    def attempt() -> Awaitable[Obj]:
        return lead.survey.op.api.patch(lead.ref, patch, options=WriteOptions(dry_run=True))

    return await _tried(lead, "UPDATE", attempt, f"{what} from {target_of(lead.ref)}")


async def _tried(lead: CausePath, operation: str, attempt: Callable[[], Awaitable[Obj]], what: str) -> list[Cause]:
    """Only the server can say what admission would answer, so it gets a dry run: but only where a rule applies."""
    survey, resource = lead.survey, lead.ref.resource
    guards = await _guards(survey, resource, operation)
    if not guards and not any(map(survey.cannot_see, (*_WEBHOOKS, resources.POLICIES))):
        return []
    unknown = f"whether admission{f' ({_listed(guards)})' if guards else ''} refuses to {operation.lower()} {resource}"
    survey.trials += 1
    if survey.trials > _MOST_TRIALS:
        survey.note(f"{unknown}, beyond the first {_MOST_TRIALS} objects")
    elif await _is_aggregated(survey, resource):
        survey.note(f"{unknown}: an aggregated API server might take a dry run for a real one")
    else:
        try:
            await attempt()
        except ApiError as error:
            if causes := await refusal_in(lead, error.message, f"{what}, in a dry run with your credentials"):
                return causes
            if isinstance(error, ForbiddenError):
                survey.note(f"{unknown}: a dry run is forbidden")
    return []


async def _is_aggregated(survey: ClusterReader, resource: Resource) -> bool:
    server = await survey.get(api_service_of(resource.api_version))
    return bool(server and dig(server.object, "spec", "service"))


def _listed(guards: list[Ref]) -> str:
    return ", ".join(map(target_of, guards))


async def _guards(survey: ClusterReader, resource: Resource, operation: str) -> list[Ref]:
    def covers(rule: Obj) -> bool:
        wanted = {"operations": operation, "apiGroups": resource.group, "resources": resource.plural}
        return all({value, "*", "*/*"} & set(rule.get(key, ())) for key, value in wanted.items())

    candidates = flatten([await survey.all(each) for each in (*_WEBHOOKS, resources.POLICIES)])
    return [each.ref for each in candidates if any(map(covers, _rules(each.object)))]


def _rules(guard: Obj) -> Iterator[Obj]:
    yield from dig(guard, "spec", "matchConstraints", "resourceRules", default=())
    for webhook in guard.get("webhooks", ()):
        yield from webhook.get("rules", ())


def api_service_of(api_version: str) -> Ref:
    group, version = split_api_version(api_version)
    return Ref(API_SERVICES, "", f"{version}.{group}")


async def undiscovered(lead: CausePath) -> list[Cause]:
    """A namespace is not let go while any part of the API might still hold some of its content."""
    causes = []
    for api_version, why in (await lead.survey.op.catalog.current()).failures.items():
        at = api_service_of(api_version)
        server = await lead.survey.get(at)
        outage = server and reported(server.object, "Available", "False")
        causes.append(
            lead.cause(
                "api-service" if outage else "discovery",
                f"the kinds of {api_version} cannot be discovered, so no namespace can be emptied: {outage or why}",
                "bring its server back; if that was uninstalled for good, delete the APIService that it left",
                at=at,
                if_forced=f"objects of {api_version} stay in storage, and come back with a namespace of this name",
            )
        )
    return causes


def unconvertible(lead: CausePath, message: str = "") -> list[Cause]:
    """The definitions whose objects the survey, or a controller with this message, failed to list."""
    failed = {resource: error.message for (resource, _), error in lead.survey.failures.items()}
    failed |= {
        each: message
        for each in lead.survey.known_kinds
        if each not in failed
        and re.search(rf"webhook for {re.escape(each.group)}/\w+, Kind={each.kind} failed", message)
    }
    return [
        lead.cause(
            "conversion-webhook",
            f"its objects cannot be read, so they can be neither deleted nor collected: {why}",
            "bring its conversion webhook back, at least until the objects are gone",
            at=definition_of(resource),
            if_forced="the objects stay in storage, unreadable, and what their finalizers guard is never cleaned up",
        )
        for resource, why in failed.items()
        if "conversion webhook" in why
    ]


def stalled(lead: CausePath, controller: str, task: str, *, if_forced: str = "") -> Cause:
    """For when nothing is left to wait for but one of the control plane's own controllers."""
    since = lead.object["metadata"].get("deletionTimestamp")
    age = max(lead.survey.now - parse_time(since), timedelta()) if since else None
    if age is not None and age < _USUAL_DELAY:
        message = f"the {controller} has yet to {task}"
        advice = "give it a minute; after that, check that it is running"
    else:
        message = f"the {controller} has stalled: it has failed to {task}" + (f" for {format_age(age)}" if age else "")
        advice = "check that kube-controller-manager is running, and read its log"
    command = lead.survey.command("get", "lease/kube-controller-manager", "-o", "yaml", namespace="kube-system")
    return lead.cause("collector", message, advice, command, if_forced=if_forced)
