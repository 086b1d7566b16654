"""Objects that a controller, or the API server, keeps track of together."""

import asyncio
import math

from benchmarks.shapes.steps import (
    autoscaler,
    delete,
    expect,
    manifest,
    names,
    needing,
    node,
    one_by_one,
    together,
    unplaced,
)
from kubeling._apimachinery.api import Propagation
from kubeling._apimachinery.objects import dig, name_of, with_metadata
from kubeling._apimachinery.resources import CONFIG_MAPS, PODS
from tests.controllers.workloads import budget, pod, service, workload
from tests.support.objects import config_map, definition, namespace, reference_to

RBAC, ADMISSION = "rbac.authorization.k8s.io", "admissionregistration.k8s.io/v1"


def of_web(name):
    return with_metadata(pod(name), labels={"app": "web"})


async def pods_under_a_quota(cluster, size):
    ((quotas, _),) = await together(cluster, [manifest("v1", "ResourceQuota", "all", spec={"hard": {"pods": "1M"}})])
    for created in (await one_by_one(cluster, map(unplaced, names(size))))[1:]:
        await delete(cluster, *created)
        await cluster.settle()
    await expect(cluster, 1, quotas, lambda quota: quota["status"]["used"] == {"pods": "1"})


async def services_of_one_release(cluster, size):
    """Their selectors all have one label in common."""
    common = {"a-release": "shop"}
    services = [service(name) for name in names(size)]
    await together(
        cluster,
        [
            node("one"),
            *({**obj, "spec": {**obj["spec"], "selector": {**common, "app": name_of(obj)}}} for obj in services),
        ],
    )
    await one_by_one(cluster, (with_metadata(pod(name), labels={**common, "app": name}) for name in names(size)))
    endpoints = (await cluster.api.discover()).for_kind("v1", "Endpoints")
    await expect(cluster, size, endpoints, lambda obj: name_of(obj) != "kubernetes" and "subsets" in obj)


async def workloads_with_budgets(cluster, size):
    (_, (budgets, _), *_) = await together(
        cluster, [node("one"), *(budget(name, maxUnavailable=1) for name in names(size))]
    )
    await one_by_one(cluster, (workload("ReplicaSet", name, replicas=1) for name in names(size)))
    await expect(cluster, size, budgets, lambda obj: obj["status"]["disruptionsAllowed"] == 1)


async def pods_of_one_service(cluster, size):
    await together(cluster, [node("one"), service("web")])
    created = await one_by_one(cluster, map(of_web, names(size)))
    slices = (await cluster.api.discover()).for_kind("discovery.k8s.io/v1", "EndpointSlice")
    await expect(cluster, math.ceil(size / 100), slices, lambda obj: name_of(obj) != "kubernetes" and obj["endpoints"])
    for entry in created[1:]:
        await delete(cluster, *entry)
        await cluster.settle()
    await expect(cluster, 1, slices, lambda obj: dig(obj["endpoints"][-1], "targetRef", "name") == "n-0")


async def pods_of_one_budget(cluster, size):
    (_, (budgets, _)) = await together(cluster, [node("one"), budget("web", minAvailable=1)])
    await one_by_one(cluster, map(of_web, names(size)))
    await expect(cluster, 1, budgets, lambda obj: obj["status"]["disruptionsAllowed"] == size - 1)


async def evictions_among_budgets(cluster, size):
    await together(cluster, [node("one"), *(budget(name, minAvailable=0) for name in names(size))])
    await together(cluster, map(pod, names(size)))
    for name in names(size):
        eviction = with_metadata(manifest("policy/v1", "Eviction", name), namespace="default")
        await cluster.api.create(PODS, eviction, subresource="eviction")
        await cluster.settle()
    await expect(cluster, 0, PODS)


async def workloads_with_autoscalers(cluster, size):
    await together(cluster, [node("one"), *(workload("ReplicaSet", name, needing("1m")) for name in names(size))])
    ((autoscalers, _), *_) = await together(cluster, map(autoscaler, names(size)))
    await cluster.advance(60)
    await expect(cluster, size, autoscalers, lambda obj: obj["status"]["currentMetrics"][0]["type"])


async def dependents_of_one_owner(cluster, size):
    ((_, owner),) = await together(cluster, [config_map("owner")])
    owners = [reference_to(owner, blockOwnerDeletion=True)]
    held = await together(
        cluster, (config_map(name, ownerReferences=owners, finalizers=["a.b/c"]) for name in names(size))
    )
    await delete(cluster, CONFIG_MAPS, owner, propagation=Propagation.FOREGROUND)
    for _, obj in held:
        await cluster.settle()
        await cluster.api.patch(CONFIG_MAPS.ref(obj), {"metadata": {"finalizers": None}})
    await cluster.settle()
    await expect(cluster, 0, CONFIG_MAPS, lambda obj: name_of(obj) in ("owner", "n-0"))


async def release_in_turn(cluster, container, held):
    """Deletes a namespace or a CRD, and then lets go of its objects."""
    await delete(cluster, *container)
    for resource, obj in held:
        await cluster.settle()
        await cluster.api.patch(resource.ref(obj), {"metadata": {"finalizers": None}})
    await cluster.settle()
    await expect(cluster, 0, container[0], lambda obj: name_of(obj) == name_of(container[1]))


async def held_objects_of_a_namespace(cluster, size):
    (home,) = await together(cluster, [namespace("home")])
    held = await together(cluster, (config_map(name, finalizers=["a.b/c"]) for name in names(size)), "home")
    await release_in_turn(cluster, home, held)


async def held_objects_of_a_crd(cluster, size):
    (crd,) = await together(cluster, [definition("example.com", "Thing")])
    things = (with_metadata(manifest("example.com/v1", "Thing", name), finalizers=["a.b/c"]) for name in names(size))
    await release_in_turn(cluster, crd, await together(cluster, things))


async def owners_that_orphan(cluster, size):
    owners = await together(cluster, map(config_map, names(size)))
    await together(
        cluster, (config_map(f"of-{name_of(obj)}", ownerReferences=[reference_to(obj)]) for _, obj in owners)
    )
    for created in owners:
        await delete(cluster, *created, propagation=Propagation.ORPHAN)
    await cluster.settle()
    await expect(
        cluster, 0, CONFIG_MAPS, lambda obj: name_of(obj).startswith("n-") or "ownerReferences" in obj["metadata"]
    )
    await expect(cluster, size, CONFIG_MAPS, lambda obj: name_of(obj).startswith("of-"))


async def missing_owners_in_many_namespaces(cluster, size):
    await together(cluster, map(namespace, names(size)))
    owners = [{"apiVersion": "v1", "kind": "ConfigMap", "name": "gone", "uid": "gone"}]
    for name in names(size):
        await together(cluster, [config_map("dependent", ownerReferences=owners)], name)
    await expect(cluster, 0, CONFIG_MAPS, lambda obj: name_of(obj) == "dependent")


async def roles_and_bindings(cluster, size):
    for name in names(size):
        rules = [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]
        grant = {"roleRef": {"kind": "ClusterRole", "name": name}, "subjects": [{"kind": "User", "name": name}]}
        role = manifest(f"{RBAC}/v1", "ClusterRole", name, rules=rules)
        _, (bindings, _) = await one_by_one(
            cluster, [role, manifest(f"{RBAC}/v1", "ClusterRoleBinding", name, **grant)]
        )
    await expect(cluster, size, bindings, lambda obj: name_of(obj).startswith("n-"))


async def webhooks_and_policies(cluster, size):
    rules = [{"apiGroups": ["example.com"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["things"]}]
    spec = {"matchConstraints": {"resourceRules": rules}, "validations": [{"expression": "true"}]}
    hook = {"name": "things.example.com", "rules": rules, "clientConfig": {"service": {"namespace": "a", "name": "b"}}}
    hooks = [{**hook, "sideEffects": "None", "admissionReviewVersions": ["v1"]}]
    await one_by_one(
        cluster, (manifest(ADMISSION, "ValidatingWebhookConfiguration", name, webhooks=hooks) for name in names(size))
    )
    for name in names(size):
        bound = {"policyName": name, "validationActions": ["Deny"]}
        binding = manifest(ADMISSION, "ValidatingAdmissionPolicyBinding", name, spec=bound)
        (policies, _), _ = await one_by_one(
            cluster, [manifest(ADMISSION, "ValidatingAdmissionPolicy", name, spec=spec), binding]
        )
    await expect(cluster, size, policies, lambda obj: dig(obj, "status", "observedGeneration"))


async def watchers_of_one_label_each(cluster, size):
    since = (await cluster.api.list(CONFIG_MAPS)).version
    watches = [cluster.api.watch(CONFIG_MAPS, since=since, labels=f"app={name}") for name in names(size)]
    firsts = [asyncio.ensure_future(anext(batches)) for batches in watches]
    for name, first, batches in zip(names(size), firsts, watches, strict=True):
        await cluster.create(config_map(name, labels={"app": name}))
        if (seen := [name_of(event.object) for event in await first]) != [name]:
            raise RuntimeError(f"the watcher of {name} saw {seen}")
        await batches.aclose()
