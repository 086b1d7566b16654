"""The toolkit's operations, each on many objects at once. The cluster's own work is counted too."""

from benchmarks.shapes.steps import autoscaler, expect, late_class, names, node, together, unplaced, volume
from kubeling._apimachinery.objects import name_of
from kubeling._apimachinery.resources import CONFIG_MAPS, PERSISTENT_VOLUME_CLAIMS, PODS, REPLICA_SETS, STATEFUL_SETS
from kubeling._toolkit.apply.apply import apply
from kubeling._toolkit.apply.options import ApplyOptions
from kubeling._toolkit.delete.delete import delete
from kubeling._toolkit.delete.options import DeleteOptions
from kubeling._toolkit.delete.stop import stop
from kubeling._toolkit.manifests.read import read_manifests
from kubeling._toolkit.operation import OperationContext
from kubeling._toolkit.resource_builder import select
from kubeling._toolkit.rest_mapper import RESTMapper
from kubeling._toolkit.scale import ScaleOptions, scale
from kubeling._toolkit.wait import conditions
from kubeling._toolkit.wait.wait import wait
from tests.controllers.workloads import claim, service, workload
from tests.support.objects import config_map


def operation(cluster):
    return OperationContext(cluster.api, RESTMapper(cluster.api), timeout=3600, progress=lambda _: None)


async def apply_and_prune(cluster, size):
    def application(name):
        container = {"name": "main", "image": "app:1", "envFrom": [{"configMapRef": {"name": name}}]}
        return config_map(name), service(name), workload("ReplicaSet", name, {"containers": [container]}, replicas=0)

    how = ApplyOptions(applyset="shop", prune=True, confirm_prune=True, deletion=DeleteOptions(wait=True))
    for kept in (2 * size, size):
        await apply(operation(cluster), read_manifests([obj for name in names(kept) for obj in application(name)]), how)
    await expect(cluster, size, CONFIG_MAPS, lambda obj: name_of(obj).startswith("n-"))


async def wait_for_unused_claims(cluster, size):
    claims = (claim(name, storageClassName="late") for name in names(size))
    await together(cluster, [late_class("disk.example.com"), *claims, *map(unplaced, names(size))])
    op = operation(cluster)
    if len(await wait(op, await select(op, "pvc", all=True), conditions.ready)) != size:
        raise RuntimeError("the wait missed a claim")


async def scale_with_autoscalers(cluster, size):
    idle = (workload("ReplicaSet", name, replicas=0) for name in names(size))
    await together(cluster, [*idle, *map(autoscaler, names(size))])
    op = operation(cluster)
    await scale(op, await select(op, "rs", all=True), ScaleOptions(replicas=1, dry_run="server"))
    await expect(cluster, size, REPLICA_SETS)


async def stop_workloads(cluster, size):
    await together(cluster, [node("one"), *(workload("ReplicaSet", name, replicas=2) for name in names(size))])
    op = operation(cluster)
    await stop(op, await select(op, "rs", all=True), DeleteOptions(), scales_timeout=False)
    await expect(cluster, 0, PODS)


async def delete_among_stored_data(cluster, size):
    """Each StatefulSet would take its claims along, but the bound ones are not its own."""
    storage = {
        "volumeClaimTemplates": [claim("data")],
        "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"},
    }
    sets = (workload("StatefulSet", name, replicas=0, **storage) for name in names(size))
    await together(cluster, [*sets, *map(volume, names(size)), *map(claim, names(size))])
    op = operation(cluster)
    await delete(op, await select(op, "sts", all=True), DeleteOptions())
    await expect(cluster, 0, STATEFUL_SETS)
    await expect(cluster, size, PERSISTENT_VOLUME_CLAIMS)
