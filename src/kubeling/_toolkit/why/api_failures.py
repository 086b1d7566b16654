"""Failures of the API that hold up a deletion: admission, conversion, discovery and idle controllers."""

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
_MOST_DRY_RUNS = 25
# Kubernetes itself waits five seconds before it empties a namespace, and looks for new kinds every thirty.
_USUAL_DELAY = timedelta(seconds=45)


async def refusal_in(path: CausePath, message: str, what: str) -> list[Cause]:
    """The webhook or policy that a server's message names."""
    if policy := _BY_POLICY.search(message):
        advice = "meet the policy, or have its owner exempt this object"
        return [
            path.cause("admission", f"it refuses {what}: {message}", advice, at=Ref(resources.POLICIES, "", policy[1]))
        ]
    if not (webhook := _BY_WEBHOOK.search(message)):
        return []
    is_down = webhook[1] == "failed calling"
    configurations = flatten([await path.reader.all(kind) for kind in _WEBHOOKS])
    named = (
        found for found in configurations if any(one["name"] == webhook[2] for one in found.object.get("webhooks", ()))
    )
    at = next((found.ref for found in named), None)
    return [
        path.cause(
            "admission",
            f"{'its' if at else 'a'} webhook {'cannot be reached for' if is_down else 'refuses'} {what}: {message}",
            "bring the webhook's server back; if it was uninstalled for good, delete the configuration that it left"
            if is_down
            else "do what the webhook asks, or have its owner exempt this object",
            at=at,
            if_forced="without the webhook, all that it guards goes unchecked, in the whole cluster",
        )
    ]


async def refused_delete(path: CausePath) -> list[Cause]:
    def attempt() -> Awaitable[Obj]:
        preconditions = Preconditions.same_object(path.object)
        return path.reader.op.api.delete(path.ref, preconditions, propagation=Propagation.BACKGROUND, dry_run=True)

    return await _refusal_of_dry_run(path, "DELETE", attempt, f"the deletion of {target_of(path.ref)}")


async def refused_edit(path: CausePath, field: str, what: str) -> list[Cause]:
    """Whether a controller would be kept from emptying this field of the object's metadata."""
    patch = {"metadata": {"uid": path.found.uid, field: None}}

    def attempt() -> Awaitable[Obj]:
        return path.reader.op.api.patch(path.ref, patch, options=WriteOptions(dry_run=True))

    return await _refusal_of_dry_run(path, "UPDATE", attempt, f"{what} from {target_of(path.ref)}")


async def _refusal_of_dry_run(
    path: CausePath, operation: str, attempt: Callable[[], Awaitable[Obj]], what: str
) -> list[Cause]:
    """Admission's refusal of a write, found by a dry run. That is sent only where a rule covers the object."""
    reader, resource = path.reader, path.ref.resource
    configs = await _admission_configs(reader, resource, operation)
    if not configs and not any(map(reader.cannot_see, (*_WEBHOOKS, resources.POLICIES))):
        return []
    unknown = (
        f"whether admission{f' ({_listed(configs)})' if configs else ''} refuses to {operation.lower()} {resource}"
    )
    reader.dry_runs += 1
    if reader.dry_runs > _MOST_DRY_RUNS:
        reader.note(f"{unknown}, beyond the first {_MOST_DRY_RUNS} objects")
    elif await _is_aggregated(reader, resource):
        reader.note(f"{unknown}: an aggregated API server might take a dry run for a real one")
    else:
        try:
            await attempt()
        except ApiError as error:
            if causes := await refusal_in(path, error.message, f"{what}, in a dry run with your credentials"):
                return causes
            if isinstance(error, ForbiddenError):
                reader.note(f"{unknown}: a dry run is forbidden")
    return []


async def _is_aggregated(reader: ClusterReader, resource: Resource) -> bool:
    server = await reader.get(api_service_of(resource.api_version))
    return bool(server and dig(server.object, "spec", "service"))


def _listed(configs: list[Ref]) -> str:
    return ", ".join(map(target_of, configs))


async def _admission_configs(reader: ClusterReader, resource: Resource, operation: str) -> list[Ref]:
    def covers(rule: Obj) -> bool:
        wanted = {"operations": operation, "apiGroups": resource.group, "resources": resource.plural}
        return all({value, "*", "*/*"} & set(rule.get(key, ())) for key, value in wanted.items())

    candidates = flatten([await reader.all(kind) for kind in (*_WEBHOOKS, resources.POLICIES)])
    return [found.ref for found in candidates if any(map(covers, _rules(found.object)))]


def _rules(safeguards: Obj) -> Iterator[Obj]:
    yield from dig(safeguards, "spec", "matchConstraints", "resourceRules", default=())
    for webhook in safeguards.get("webhooks", ()):
        yield from webhook.get("rules", ())


def api_service_of(api_version: str) -> Ref:
    group, version = split_api_version(api_version)
    return Ref(API_SERVICES, "", f"{version}.{group}")


async def undiscovered(path: CausePath) -> list[Cause]:
    """The API groups that cannot be discovered. Each keeps every namespace from being finalized."""
    causes = []
    for api_version, why in (await path.reader.op.mapper.current()).failures.items():
        at = api_service_of(api_version)
        server = await path.reader.get(at)
        outage = server and reported(server.object, "Available", "False")
        causes.append(
            path.cause(
                "api-service" if outage else "discovery",
                f"the kinds of {api_version} cannot be discovered, so no namespace can be emptied: {outage or why}",
                "bring its server back; if that was uninstalled for good, delete the APIService that it left",
                at=at,
                if_forced=f"objects of {api_version} stay in storage, and come back with a namespace of this name",
            )
        )
    return causes


def unconvertible(path: CausePath, message: str = "") -> list[Cause]:
    """The CRDs whose objects the reader, or a controller with this message, failed to list."""
    failed = {resource: error.message for (resource, _), error in path.reader.failures.items()}
    failed |= {
        kind: message
        for kind in path.reader.known_kinds
        if kind not in failed
        and re.search(rf"webhook for {re.escape(kind.group)}/\w+, Kind={kind.kind} failed", message)
    }
    return [
        path.cause(
            "conversion-webhook",
            f"its objects cannot be read, so they can be neither deleted nor collected: {why}",
            "bring its conversion webhook back, at least until the objects are gone",
            at=definition_of(resource),
            if_forced="the objects stay in storage, unreadable, and what their finalizers guard is never cleaned up",
        )
        for resource, why in failed.items()
        if "conversion webhook" in why
    ]


def stalled(path: CausePath, controller: str, task: str, *, if_forced: str = "") -> Cause:
    """The cause for when nothing is left to wait for but one of the control plane's own controllers."""
    since = path.object["metadata"].get("deletionTimestamp")
    age = max(path.reader.now - parse_time(since), timedelta()) if since else None
    if age is not None and age < _USUAL_DELAY:
        message = f"the {controller} has yet to {task}"
        advice = "give it a minute; after that, check that it is running"
    else:
        message = f"the {controller} has stalled: it has failed to {task}" + (f" for {format_age(age)}" if age else "")
        advice = "check that kube-controller-manager is running, and read its log"
    command = path.reader.command("get", "lease/kube-controller-manager", "-o", "yaml", namespace="kube-system")
    return path.cause("collector", message, advice, command, if_forced=if_forced)
