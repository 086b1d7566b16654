"""Claims, volumes and pods that wait for one another."""

import asyncio

from benchmarks.shapes.steps import (
    HOSTNAME,
    delete,
    expect,
    late_class,
    mounting,
    names,
    node,
    one_by_one,
    together,
    unplaced,
    volume,
)
from kubeling._apimachinery.resources import PERSISTENT_VOLUME_CLAIMS, PODS, VOLUME_ATTACHMENTS
from kubeling._helpers.pods import is_ready, phase_of
from tests.controllers.workloads import claim, pod, workload


async def expect_bound(cluster, count):
    await expect(cluster, count, PERSISTENT_VOLUME_CLAIMS, lambda obj: phase_of(obj) == "Bound")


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


async def pods_in_turn_on_shared_volumes(cluster, size):
    """One volume's pods are all on one node, and the other's each on a node of its own."""
    for name, mode in (("near", "ReadWriteOnce"), ("far", "ReadWriteMany")):
        disk = volume(name, csi={"driver": "disk.example.com", "volumeHandle": name}, accessModes=[mode])
        await together(cluster, [disk, claim(name, accessModes=[mode])])
    await together(cluster, map(node, names(size)))
    pods = [pod(f"near-{name}", nodeName="n-0", **mounting("near")) for name in names(size)]
    created = await one_by_one(cluster, [*pods, *(pod(name, nodeName=name, **mounting("far")) for name in names(size))])
    await expect(cluster, 2 * size, PODS, is_ready)
    for entry in created[1:]:
        await delete(cluster, *entry)
        await cluster.settle()
    await expect(cluster, 1, VOLUME_ATTACHMENTS)


async def claims_deleted_among_pods(cluster, size):
    await together(cluster, map(unplaced, names(size)))
    for created in await together(cluster, map(claim, names(size))):
        await delete(cluster, *created)
        await asyncio.sleep(0)
    await cluster.settle()
    await expect(cluster, 0, PERSISTENT_VOLUME_CLAIMS)
