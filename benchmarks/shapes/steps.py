"""The objects and the steps that shapes have in common."""

from kubeling._apimachinery.api import Preconditions
from kubeling._apimachinery.objects import with_metadata
from tests.controllers.workloads import pod

HOSTNAME = "kubernetes.io/hostname"


def manifest(api_version, kind, name, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def node(name, **capacity):
    declared = manifest("v1", "Node", name, status={"capacity": {"cpu": "1000", **capacity}})
    return with_metadata(declared, annotations={"kubeling.dev/kubelet": "running"})


def volume(name, size="1Gi", **spec):
    source = {} if "csi" in spec else {"hostPath": {"path": f"/data/{name}"}}
    spec = {"capacity": {"storage": size}, "accessModes": ["ReadWriteOnce"], **source, **spec}
    return with_metadata(manifest("v1", "PersistentVolume", name, spec=spec), labels={"disk": name})


def autoscaler(name):
    target = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name}
    return manifest(
        "autoscaling/v2", "HorizontalPodAutoscaler", name, spec={"scaleTargetRef": target, "maxReplicas": 2}
    )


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
