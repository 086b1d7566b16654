"""Shapes of work in which many objects wait for, or depend on, one thing that changes again and again.

Each takes a cluster with no nodes and a size, and checks its own outcome. Most settle after every write, so that no
controller gains from seeing many events at once.
"""

import asyncio

from kubeling._apimachinery.api import Preconditions, Propagation
from kubeling._apimachinery.objects import dig, name_of, with_metadata
from kubeling._apimachinery.resources import CONFIG_MAPS, PERSISTENT_VOLUME_CLAIMS, PODS
from kubeling._helpers.pods import is_ready, node_of, phase_of
from tests.controllers.workloads import budget, claim, pod, service, workload
from tests.support.objects import config_map, namespace, reference_to

HOSTNAME = "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
RBAC, ADMISSION = "rbac.authorization.k8s.io", "admissionregistration.k8s.io/v1"


def manifest(api_version, kind, name, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def node(name, **capacity):
    declared = manifest("v1", "Node", name, status={"capacity": {"cpu": "1000", **capacity}})
    return with_metadata(declared, annotations={"kubeling.dev/kubelet": "running"})


def volume(name, size="1Gi", **spec):
    source = {} if "csi" in spec else {"hostPath": {"path": f"/data/{name}"}}
    spec = {"capacity": {"storage": size}, "accessModes": ["ReadWriteOnce"], **source, **spec}
    return with_metadata(manifest("v1", "PersistentVolume", name, spec=spec), labels={"disk": name})


def late_class(provisioner):
    fields = {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"}
    return manifest("storage.k8s.io/v1", "StorageClass", "late", **fields)


def mounting(claim_name):
    container = {"name": "main", "image": "app:1", "volumeMounts": [{"name": "data", "mountPath": "/data"}]}
    return {
        "containers": [container],
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim_name}}],
    }


def needing(cpu):
    return {"containers": [{"name": "main", "image": "app:1", "resources": {"requests": {"cpu": cpu}}}]}


def unplaced(name):
    """A pod that costs little, since no scheduler takes it."""
    return pod(name, schedulerName="manual")


def names(size):
    return [f"n-{number}" for number in range(size)]


async def together(cluster, objects, in_namespace="default"):
    created = [await cluster.create(obj, in_namespace) for obj in objects]
    await cluster.settle()
    return created


async def one_by_one(cluster, objects):
    return [(await together(cluster, [obj]))[0] for obj in objects]


async def delete(cluster, resource, obj, **options):
    await cluster.api.delete(resource.ref(obj), Preconditions(), **options)


async def expect(cluster, count, resource, is_counted=bool):
    if (found := sum(map(bool, map(is_counted, (await cluster.api.list(resource)).items)))) != count:
        raise RuntimeError(f"{found} {resource.plural} are as expected, and not {count}")


async def expect_bound(cluster, count):
    await expect(cluster, count, PERSISTENT_VOLUME_CLAIMS, lambda obj: phase_of(obj) == "Bound")


async def run_in_turn(cluster, size):
    """Deletes each pod that gets a node, which makes room for the next."""
    version = (await cluster.api.list(PODS)).version
    (placed,) = filter(node_of, (await cluster.api.list(PODS)).items)
    batches = cluster.api.watch(PODS, since=version)
    for _ in range(size - 1):
        await delete(cluster, PODS, placed, grace_seconds=0)
        gone = name_of(placed)
        while name_of(placed) == gone:
            placed = next((obj for _, obj in await anext(batches) if node_of(obj) and name_of(obj) != gone), placed)
    await batches.aclose()
    await cluster.settle()
    await expect(cluster, 1, PODS)
    await expect(cluster, 1, PODS, is_ready)


async def volumes_for_waiting_claims(cluster, size):
    await together(cluster, (claim(name, f"{n + 1}Gi") for n, name in enumerate(names(size))))
    await one_by_one(cluster, (volume(name, f"{size - n}Gi") for n, name in enumerate(names(size))))
    await expect_bound(cluster, size)


async def claims_for_free_volumes(cluster, size):
    await together(cluster, (volume(name, f"{n + 1}Gi") for n, name in enumerate(names(size))))
    await one_by_one(cluster, (claim(name, f"{size - n}Gi") for n, name in enumerate(names(size))))
    await expect_bound(cluster, size)


async def claims_that_select_their_volumes(cluster, size):
    claims = [claim(name, selector={"matchLabels": {"disk": name}}) for name in names(size)]
    await together(cluster, [*claims[::2], *map(volume, names(size)[1::2])])
    await one_by_one(cluster, [*claims[1::2], *map(volume, names(size)[::2])])
    await expect_bound(cluster, size)


async def claims_for_waiting_pods(cluster, size):
    """Half of the claims find a volume, and the others have one provisioned."""
    pods = (pod(name, **mounting(name)) for name in names(size))
    await together(cluster, [node("one"), *pods, *map(volume, names(size // 2))])
    await one_by_one(cluster, map(claim, names(size)[: size // 4]))
    await together(cluster, map(claim, names(size)[size // 4 :]))
    await expect(cluster, size, PODS, is_ready)


async def local_volumes_for_waiting_pods(cluster, size):
    def local(name):
        term = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [name]}]}
        return volume(name, storageClassName="late", nodeAffinity={"required": {"nodeSelectorTerms": [term]}})

    claims = (claim(name, storageClassName="late") for name in names(size))
    await together(cluster, [late_class("kubernetes.io/no-provisioner"), *map(node, names(size)), *claims])
    await together(cluster, (pod(name, **mounting(name)) for name in names(size)))
    await one_by_one(cluster, map(local, names(size)))
    await expect(cluster, size, PODS, is_ready)


async def volumes_provisioned_for_their_pods(cluster, size):
    claims = (claim(name, storageClassName="late") for name in names(size))
    await together(cluster, [late_class("disk.example.com"), node("one"), *claims])
    await together(cluster, (pod(name, **mounting(name)) for name in names(size)))
    await expect(cluster, size, PODS, is_ready)


async def one_volume_on_every_node(cluster, size):
    shared = {"accessModes": ["ReadWriteMany"]}
    disk = volume("shared", csi={"driver": "disk.example.com", "volumeHandle": "shared"}, **shared)
    await together(cluster, [disk, claim("shared", **shared), *map(node, names(size))])
    await together(cluster, [workload("DaemonSet", "agent", mounting("shared"))])
    await expect(cluster, size, PODS, is_ready)


async def claims_deleted_among_pods(cluster, size):
    await together(cluster, map(unplaced, names(size)))
    for created in await together(cluster, map(claim, names(size))):
        await delete(cluster, *created)
        await asyncio.sleep(0)
    await cluster.settle()
    await expect(cluster, 0, PERSISTENT_VOLUME_CLAIMS)


async def unlike_pods_in_turn(cluster, size):
    await together(cluster, [node("one", cpu="19")])
    await together(cluster, (pod(name, **needing(f"{10_000 + n}m")) for n, name in enumerate(names(size))))
    await run_in_turn(cluster, size)


async def pods_in_turn_for_a_device(cluster, size):
    def typed(kind, name, **spec):
        return manifest("resource.k8s.io/v1", kind, name, spec=spec)

    pool = {"name": "one", "generation": 1, "resourceSliceCount": 1}
    offered = typed(
        "ResourceSlice", "one", driver="gpu.example.com", nodeName="one", pool=pool, devices=[{"name": "a"}]
    )
    wanted = {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]}}
    template = typed("ResourceClaimTemplate", "gpu", spec=wanted)
    await together(cluster, [node("one"), typed("DeviceClass", "gpu"), offered, template])
    entries = [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]
    await together(cluster, (pod(name, resourceClaims=entries) for name in names(size)))
    await run_in_turn(cluster, size)


async def nodes_for_waiting_pods(cluster, size):
    await together(cluster, [workload("ReplicaSet", "web", needing("1"), replicas=size)])
    await one_by_one(cluster, (node(name, cpu="1") for name in names(size)))
    await expect(cluster, size, PODS, is_ready)


async def workloads_with_a_pod_too_many(cluster, size):
    def apart(name):
        term = {"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {"app": name}}}
        return workload("ReplicaSet", name, {"affinity": {"podAntiAffinity": {REQUIRED: [term]}}}, replicas=2)

    await one_by_one(cluster, [node("one"), *map(apart, names(size))])
    await expect(cluster, size, PODS, is_ready)


async def preemption_on_every_node(cluster, size):
    urgent = manifest("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=1000)
    await together(cluster, [urgent, *(node(name, cpu="1") for name in names(size))])
    await together(cluster, (pod(name, nodeName=name, **needing("1")) for name in names(size)))
    pod_spec = {**needing("1"), "priorityClassName": "urgent"}
    await together(cluster, [workload("ReplicaSet", "urgent", pod_spec, replicas=size)])
    await expect(cluster, size, PODS, lambda obj: is_ready(obj) and obj["spec"]["priority"])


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


async def workloads_with_autoscalers(cluster, size):
    def autoscaler(name):
        target = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name}
        return manifest(
            "autoscaling/v2", "HorizontalPodAutoscaler", name, spec={"scaleTargetRef": target, "maxReplicas": 2}
        )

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


SHAPES = {
    "Volumes for waiting claims": volumes_for_waiting_claims,
    "Claims for free volumes": claims_for_free_volumes,
    "Claims that select their volumes": claims_that_select_their_volumes,
    "Claims for waiting pods": claims_for_waiting_pods,
    "Local volumes for waiting pods": local_volumes_for_waiting_pods,
    "Volumes provisioned for their pods": volumes_provisioned_for_their_pods,
    "One volume on every node": one_volume_on_every_node,
    "Claims deleted among pods": claims_deleted_among_pods,
    "Unlike pods in turn on a full node": unlike_pods_in_turn,
    "Pods in turn for a device": pods_in_turn_for_a_device,
    "Nodes for waiting pods": nodes_for_waiting_pods,
    "Workloads with a pod too many": workloads_with_a_pod_too_many,
    "Preemption on every node": preemption_on_every_node,
    "Pods under a quota": pods_under_a_quota,
    "Services of one release": services_of_one_release,
    "Workloads with budgets": workloads_with_budgets,
    "Workloads with autoscalers": workloads_with_autoscalers,
    "Dependents of one owner": dependents_of_one_owner,
    "Owners that orphan": owners_that_orphan,
    "Missing owners in many namespaces": missing_owners_in_many_namespaces,
    "Roles and bindings": roles_and_bindings,
    "Webhooks and policies": webhooks_and_policies,
}
