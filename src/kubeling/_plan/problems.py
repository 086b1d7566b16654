"""What a rehearsal found refused, pending or hanging, and what it could not foresee."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kubeling._apimachinery import resources
from kubeling._apimachinery.identity import ADMIN
from kubeling._apimachinery.objects import Obj, dig, uid_of
from kubeling._apimachinery.resources import NODES, PODS, Ref, split_api_version
from kubeling._apiserver.registry.served_resources import ServedResources as BuiltIn
from kubeling._controllers.util.volume_matching import NO_PROVISIONER
from kubeling._helpers.storage_class import storage_class_of
from kubeling._plan import result
from kubeling._plan.compare import Comparison, Objects, root_of
from kubeling._plan.placeholders import is_stand_in
from kubeling._plan.result import Plan
from kubeling._plan.sandbox import CopyApi, Sandbox
from kubeling._toolkit.changes import Change, describe, some_of, target_of
from kubeling._toolkit.operation import OperationContext, ResourceObject
from kubeling._toolkit.rest_mapper import RESTMapper
from kubeling._toolkit.why.explain import distinct
from kubeling._toolkit.why.findings import Cause
from kubeling._toolkit.why.path import CausePath
from kubeling._toolkit.why.reader import ClusterReader
from kubeling._toolkit.why.stuck_deletion import why_held
from kubeling._toolkit.why.unready import CHILDREN, why_unready
from kubeling._util.concurrency import flatten

_REFUSALS = ("quota", "admission")


async def with_troubles(
    plan: Plan, stage: Sandbox, start: Objects, comparison: Comparison, real: OperationContext
) -> Plan:
    """The stage is as the run left it."""
    run, api = comparison.run, CopyApi(stage, ADMIN, "kubeling")
    # Before `why` makes dry runs of its own.
    unforeseen = [
        *stage.copy.unseen,
        *_webhooks(stage),
        *_third_parties(plan.changes, run.objects),
        *_provisioners(plan.changes, stage),
    ]
    survey = ClusterReader(
        OperationContext(api, RESTMapper(api), cluster_flags=real.cluster_flags, environment=stage.environment)
    )
    held = [run.objects[uid] for uid in comparison.doomed if uid in run.objects]
    hanging = distinct(flatten([await why_held(CausePath(survey, each)) for each in held]))
    waiting = distinct(await _waiting(plan.changes, survey, stage, start, comparison))
    refused = [
        Cause._about(ref, reason=error.reason.lower(), message=error.message) for ref, error in run.refusals.items()
    ]
    return replace(
        plan,
        refused=(*refused, *(each for each in waiting if each.reason in _REFUSALS)),
        pending=tuple(each for each in waiting if each.reason not in _REFUSALS),
        hanging=hanging,
        unforeseen=tuple(dict.fromkeys(unforeseen)),
    )


async def _waiting(
    changes: Sequence[Change], survey: ClusterReader, stage: Sandbox, start: Objects, comparison: Comparison
) -> list[Cause]:
    """Why the workloads that the change touches are not ready. A pod that was there before is not its doing."""
    objects = comparison.run.objects
    everything = {**start, **objects}
    touched = (uid_of(obj) for each in changes if (obj := each.after or each.before))
    roots = {root_of(everything[uid], everything).uid for uid in touched if uid in everything}
    roots -= comparison.doomed.keys()
    workloads = [each for uid, each in objects.items() if uid in roots and each.resource in (*CHILDREN, PODS)]
    old_pods = (each.ref for uid, each in objects.items() if each.resource == PODS and uid in start)
    old_names = {(each.namespace, target_of(each)) for each in old_pods}
    return [
        cause
        for workload in workloads
        for cause in await why_unready(CausePath(survey, workload))
        if not any((workload.ref.namespace, each) in old_names for each in (*cause.chain, cause.target))
        if cause.reason != "unschedulable" or stage.copy.has_all(NODES)
    ]


def _webhooks(stage: Sandbox) -> Iterator[str]:
    calls = defaultdict(set)
    for each in stage.webhooks.passed_over:
        calls[each.webhook, each.configuration].add(f"{each.operation.lower()} {each.target.resource}")
    for (webhook, configuration), asked in calls.items():
        yield f"what the webhook {webhook} of {describe(configuration)} would answer to: {some_of(sorted(asked))}"


def _provisioners(changes: Sequence[Change], stage: Sandbox) -> Iterator[str]:
    claims = (each for each in changes if (each.kind, each.action) == ("PersistentVolumeClaim", result.CREATED))
    names = {storage_class_of(each.after) for each in claims if each.after and stage.drivers.are_real}
    for name in sorted(filter(None, names)):
        found = stage.registry.lister.get(Ref(resources.STORAGE_CLASSES, "", name))
        if found and found["provisioner"] != NO_PROVISIONER and not stage.drivers.is_installed(found):
            yield f"whether {found['provisioner']} serves the class {name}: nothing shows that it is installed"


def _third_parties(changes: Sequence[Change], objects: Objects) -> Iterator[str]:
    ours, definitions = {(each.resource.api_version, each.resource.kind) for each in BuiltIn()}, _definitions(objects)
    for api_version, kind in sorted({(each.api_version, each.kind) for each in changes} - ours):
        group = split_api_version(api_version)[0]
        yield f"what the controller of {kind}.{group} does in turn"
        definition = definitions.get((group, kind))
        if definition and is_stand_in(definition):
            yield f"whether {kind}.{group} objects are valid: no CRD for them could be read"
        if dig(definition, "spec", "conversion", "strategy") == "Webhook":
            yield f"what the conversion webhook of {kind}.{group} makes of its objects"
    new_pods = [
        each.after for each in changes if each.kind == PODS.kind and each.action == result.CREATED and each.after
    ]
    for scheduler in sorted({each["spec"].get("schedulerName", "") for each in new_pods} - {"default-scheduler"}):
        yield f"where the scheduler {scheduler} puts its pods"
    if jobs := [each.name for each in changes if each.kind == "Job" and each.action == result.CREATED]:
        yield f"what the Jobs {some_of(jobs)} do when they run, such as make a Secret"
    yield from _autoscalers(changes, objects)
    yield from _backends(changes, objects)


def _definitions(objects: Objects) -> dict[tuple[str, str], Obj]:
    found = (each.object for each in objects.values() if each.resource == resources.CUSTOM_RESOURCE_DEFINITIONS)
    return {(each["spec"]["group"], each["spec"]["names"]["kind"]): each for each in found}


def _autoscalers(changes: Sequence[Change], objects: Objects) -> Iterator[str]:
    touched = {(each.kind, each.namespace, each.name) for each in changes}
    for each in objects.values():
        if (each.resource.group, each.resource.plural) == ("autoscaling", "horizontalpodautoscalers"):
            target, namespace = each.object["spec"]["scaleTargetRef"], each.ref.namespace
            if touched & {(target["kind"], namespace, target["name"]), (each.resource.kind, namespace, each.ref.name)}:
                yield f"how {describe(each.ref)} scales {target['kind']} {target['name']}"


def _backends(changes: Sequence[Change], objects: Objects) -> Iterator[str]:
    """The usual start of a namespace that never goes: the API is left calling a Service that was deleted."""
    gone = {(each.namespace, each.name) for each in changes if each.kind == "Service" and each.after is None}
    for each in objects.values() if gone else ():
        for service in _services_called_by(each):
            if (service.get("namespace"), service.get("name")) in gone:
                name = f"{service['namespace']}/{service['name']}"
                yield f"what is refused or hangs when {describe(each.ref)} stays, and its Service {name} is gone"


def _services_called_by(found: ResourceObject) -> list[Obj]:
    obj, holders = found.object, []
    if found.resource in (resources.MUTATING_WEBHOOKS, resources.VALIDATING_WEBHOOKS):
        holders = [each["clientConfig"] for each in obj.get("webhooks", ())]
    elif found.resource == resources.API_SERVICES:
        holders = [obj["spec"]]
    elif found.resource == resources.CUSTOM_RESOURCE_DEFINITIONS:
        holders = [dig(obj, "spec", "conversion", "webhook", "clientConfig", default={})]
    return [each["service"] for each in holders if each.get("service")]
