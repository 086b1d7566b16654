"""What a rehearsal found refused, pending or hanging, and what it could not foresee."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kubeling._apimachinery import resources
from kubeling._apimachinery.identity import ADMIN
from kubeling._apimachinery.objects import Obj, dig, uid_of
from kubeling._apimachinery.resources import DEVICE_CLASSES, NODES, PODS, RESOURCE_SLICES, Ref, split_api_version
from kubeling._apiserver.registry.served_resources import ServedResources
from kubeling._controllers.util.persistent_volumes import NO_PROVISIONER
from kubeling._helpers.storage_class import storage_class_of
from kubeling._plan import result
from kubeling._plan.compare import Comparison, Objects, root_of
from kubeling._plan.placeholders import is_placeholder
from kubeling._plan.result import Plan
from kubeling._plan.sandbox import CopyApi, Sandbox
from kubeling._toolkit.changes import Change, describe, some_of, target_of
from kubeling._toolkit.operation import OperationContext, ResourceObject
from kubeling._toolkit.rest_mapper import RESTMapper
from kubeling._toolkit.why.devices import UNALLOCATED
from kubeling._toolkit.why.explain import distinct
from kubeling._toolkit.why.findings import Cause
from kubeling._toolkit.why.path import CausePath
from kubeling._toolkit.why.reader import ClusterReader
from kubeling._toolkit.why.stuck_deletion import why_held
from kubeling._toolkit.why.unready import CHILDREN, why_unready
from kubeling._util.concurrency import flatten

_REFUSALS = ("quota", "admission")


async def with_problems(
    plan: Plan, sandbox: Sandbox, start: Objects, comparison: Comparison, real: OperationContext
) -> Plan:
    """The sandbox is as the run left it."""
    run, api = comparison.run, CopyApi(sandbox, ADMIN, "kubeling")
    # The webhooks are noted before `why` makes dry runs of its own.
    unforeseen = [
        *sandbox.copy.unseen,
        *_webhooks(sandbox),
        *_third_parties(plan.changes, run.objects),
        *_provisioners(plan.changes, sandbox),
    ]
    op = OperationContext(api, RESTMapper(api), cluster_flags=real.cluster_flags, environment=sandbox.environment)
    reader = ClusterReader(op)
    held = [run.objects[uid] for uid in comparison.removed if uid in run.objects]
    hanging = distinct(flatten([await why_held(CausePath(reader, entry)) for entry in held]))
    waiting = distinct(await _waiting(plan.changes, reader, sandbox, start, comparison))
    refused = [
        Cause._about(ref, reason=error.reason.lower(), message=error.message) for ref, error in run.refusals.items()
    ]
    return replace(
        plan,
        refused=(*refused, *(cause for cause in waiting if cause.reason in _REFUSALS)),
        pending=tuple(cause for cause in waiting if cause.reason not in _REFUSALS),
        hanging=hanging,
        unforeseen=tuple(dict.fromkeys(unforeseen)),
    )


async def _waiting(
    changes: Sequence[Change], reader: ClusterReader, sandbox: Sandbox, start: Objects, comparison: Comparison
) -> list[Cause]:
    """Why the workloads that the change touches are not ready. Pods that were there before are left out."""
    objects = comparison.run.objects
    everything = {**start, **objects}
    touched = (uid_of(obj) for change in changes if (obj := change.after or change.before))
    roots = {root_of(everything[uid], everything).uid for uid in touched if uid in everything}
    roots -= comparison.removed.keys()
    workloads = [entry for uid, entry in objects.items() if uid in roots and entry.resource in (*CHILDREN, PODS)]
    old_pods = (entry.ref for uid, entry in objects.items() if entry.resource == PODS and uid in start)
    old_names = {(ref.namespace, target_of(ref)) for ref in old_pods}
    return [
        cause
        for workload in workloads
        for cause in await why_unready(CausePath(reader, workload))
        if not any((workload.ref.namespace, target) in old_names for target in (*cause.chain, cause.target))
        if cause.reason != "unschedulable" or sandbox.copy.has_all(NODES)
        if cause.reason != UNALLOCATED or all(map(sandbox.copy.has_all, (NODES, DEVICE_CLASSES, RESOURCE_SLICES)))
    ]


def _webhooks(sandbox: Sandbox) -> Iterator[str]:
    calls = defaultdict(set)
    for call in sandbox.webhooks.passed_over:
        calls[call.webhook, call.configuration].add(f"{call.operation.lower()} {call.target.resource}")
    for (webhook, configuration), asked in calls.items():
        yield f"what the webhook {webhook} of {describe(configuration)} would answer to: {some_of(sorted(asked))}"


def _provisioners(changes: Sequence[Change], sandbox: Sandbox) -> Iterator[str]:
    claims = (change for change in changes if (change.kind, change.action) == ("PersistentVolumeClaim", result.CREATED))
    names = {storage_class_of(claim.after) for claim in claims if claim.after and sandbox.provisioner.is_for_kubernetes}
    for name in sorted(filter(None, names)):
        class_ = sandbox.registry.lister.get(Ref(resources.STORAGE_CLASSES, "", name))
        if class_ and class_["provisioner"] != NO_PROVISIONER and not sandbox.provisioner.is_installed(class_):
            yield f"whether {class_['provisioner']} serves the class {name}: nothing shows that it is installed"


def _third_parties(changes: Sequence[Change], objects: Objects) -> Iterator[str]:
    builtin = {(served.resource.api_version, served.resource.kind) for served in ServedResources()}
    crds = (entry.object for entry in objects.values() if entry.resource == resources.CUSTOM_RESOURCE_DEFINITIONS)
    definitions = {(crd["spec"]["group"], crd["spec"]["names"]["kind"]): crd for crd in crds}
    for api_version, kind in sorted({(change.api_version, change.kind) for change in changes} - builtin):
        group = split_api_version(api_version)[0]
        yield f"what the controller of {kind}.{group} does in turn"
        definition = definitions.get((group, kind))
        if definition and is_placeholder(definition):
            yield f"whether {kind}.{group} objects are valid: no CRD for them could be read"
        if dig(definition, "spec", "conversion", "strategy") == "Webhook":
            yield f"what the conversion webhook of {kind}.{group} makes of its objects"
    created = [change for change in changes if change.action == result.CREATED]
    new_pods = [change.after for change in created if change.kind == PODS.kind and change.after]
    for scheduler in sorted({pod["spec"].get("schedulerName", "") for pod in new_pods} - {"default-scheduler"}):
        yield f"where the scheduler {scheduler} puts its pods"
    if jobs := [change.name for change in created if change.kind == "Job"]:
        subject = f"the Jobs {some_of(jobs)} do when they run" if jobs[1:] else f"the Job {jobs[0]} does when it runs"
        yield f"what {subject}, such as make a Secret"
    yield from _autoscalers(changes, objects)
    yield from _backends(changes, objects)


def _autoscalers(changes: Sequence[Change], objects: Objects) -> Iterator[str]:
    touched = {(change.kind, change.namespace, change.name) for change in changes}
    for entry in objects.values():
        if (entry.resource.group, entry.resource.plural) == ("autoscaling", "horizontalpodautoscalers"):
            target, namespace = entry.object["spec"]["scaleTargetRef"], entry.ref.namespace
            involved = {(target["kind"], namespace, target["name"]), (entry.resource.kind, namespace, entry.ref.name)}
            if touched & involved:
                yield f"how {describe(entry.ref)} scales {target['kind']} {target['name']}"


def _backends(changes: Sequence[Change], objects: Objects) -> Iterator[str]:
    """Deleted Services that the API server would still call, which is the usual cause of a stuck namespace."""
    gone = {(change.namespace, change.name) for change in changes if change.kind == "Service" and change.after is None}
    for entry in objects.values() if gone else ():
        for service in _services_called_by(entry):
            if (service.get("namespace"), service.get("name")) in gone:
                name = f"{service['namespace']}/{service['name']}"
                yield f"what is refused or hangs when {describe(entry.ref)} stays, and its Service {name} is gone"


def _services_called_by(entry: ResourceObject) -> list[Obj]:
    obj, holders = entry.object, []
    if entry.resource in (resources.MUTATING_WEBHOOKS, resources.VALIDATING_WEBHOOKS):
        holders = [webhook["clientConfig"] for webhook in obj.get("webhooks", ())]
    elif entry.resource == resources.API_SERVICES:
        holders = [obj["spec"]]
    elif entry.resource == resources.CUSTOM_RESOURCE_DEFINITIONS:
        holders = [dig(obj, "spec", "conversion", "webhook", "clientConfig", default={})]
    return [holder["service"] for holder in holders if holder.get("service")]
