"""Each controller can be switched off by name, and then its work is left undone."""

import re

import pytest

import kubeling
from tests.controllers.settled_cluster import SettledCluster
from tests.controllers.workloads import budget, claim, cron_job, job, pod, service, workload
from tests.support.objects import config_map, namespace
from tests.support.programs import ROOT


def has(kind, app=None):
    return lambda settled: bool(settled.all(kind, app))


def lacks(kind, name):
    return lambda settled: name not in settled.names(kind)


def shows(target, text):
    return lambda settled: text in str(settled.get(target))


def of(api_version, kind, name, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


MANUAL_PAGE = ROOT / "docs" / "nodes.md"
GONE = [{"apiVersion": "v1", "kind": "ConfigMap", "name": "gone", "uid": "0"}]
MOUNT = [{"name": "data", "persistentVolumeClaim": {"claimName": "a"}}]
SCRATCH = [{"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": claim("")["spec"]}}}]
DISK = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/data"}}
VOLUME = of("v1", "PersistentVolume", "a", spec=DISK)
ATTRIBUTES = of("storage.k8s.io/v1", "VolumeAttributesClass", "a", driverName="a.io", parameters={"a": "b"})
MIRRORED = [
    of("v1", "Service", "a", spec={"ports": [{"port": 80}]}),
    of("v1", "Endpoints", "a", subsets=[{"addresses": [{"ip": "192.0.2.1"}], "ports": [{"port": 80}]}]),
]
TAINTED = of("v1", "Node", "a", spec={"taints": [{"key": "a", "effect": "NoExecute"}]})
CORDONED = {
    **of("v1", "Node", "a", spec={"unschedulable": True}),
    "metadata": {"name": "a", "annotations": {"kubeling.dev/kubelet": "running"}},
}
EVENT = of("v1", "Event", "a", involvedObject={"kind": "Pod", "namespace": "default", "name": "a"})

# For each name: what to create, or to delete if it is text, and how to tell that the work was done.
WORK = {
    "deployment": ([workload("Deployment", "a")], has("replicasets")),
    "replicaset": ([workload("ReplicaSet", "a")], has("pods")),
    "replicationcontroller": ([workload("ReplicationController", "a")], has("pods")),
    "statefulset": ([workload("StatefulSet", "a")], has("pods")),
    "daemonset": ([workload("DaemonSet", "a")], has("pods")),
    "job": ([job("a")], has("pods")),
    "cronjob": ([cron_job("a", "0 * * * *")], has("jobs")),
    "ttl-after-finished": ([job("a", ttlSecondsAfterFinished=1)], lacks("jobs", "a")),
    "namespace": ([namespace("a"), "namespace/a"], lacks("namespaces", "a")),
    "garbagecollector": ([config_map("a", ownerReferences=GONE)], lacks("configmaps", "a")),
    "endpoint": ([service("a")], lambda settled: "a" in settled.names("endpoints")),
    "endpointslice": ([service("a")], lambda settled: "endpointslice-controller" in str(settled.all("endpointslices"))),
    "endpointslicemirroring": (MIRRORED, lambda settled: "192.0.2.1" in str(settled.all("endpointslices"))),
    "load-balancer": ([service("a", type="LoadBalancer")], shows("service/a", "ingress")),
    "persistentvolume-binder": ([VOLUME, claim("a")], shows("pvc/a", "Bound")),
    "pvc-protection": ([claim("a"), "pvc/a"], lacks("pvc", "a")),
    "pv-protection": ([VOLUME, "pv/a"], lacks("pv", "a")),
    "volumeattributesclass-protection": (
        [ATTRIBUTES, "volumeattributesclass/a"],
        lacks("volumeattributesclasses", "a"),
    ),
    "ephemeral-volume": ([pod("a", volumes=SCRATCH)], has("pvc")),
    "provisioner": ([claim("a"), pod("a", volumes=MOUNT)], has("pv")),
    "disruption": ([budget("a", minAvailable=1)], shows("pdb/a", "DisruptionAllowed")),
    "nodelifecycle": ([CORDONED], shows("node/a", "node.kubernetes.io/unschedulable")),
    "taint-eviction": ([TAINTED, pod("a", nodeName="a")], shows("pod/a", "DeletionByTaintManager")),
    "podgc": ([pod("a", nodeName="gone")], lacks("pods", "a")),
    "event-expiry": ([EVENT], lacks("events", "a")),
    "scheduler": ([pod("a")], shows("pod/a", "node-1")),
    "kubelet": ([pod("a")], shows("pod/a", "Running")),
}


def is_done(name, controllers):
    steps, check = WORK[name]
    with kubeling.Cluster(nodes=1, controllers=controllers) as cluster:
        settled = SettledCluster(cluster)
        for step in steps:
            settled.delete(step) if isinstance(step, str) else settled.create(step)
        settled.advance(minutes=62)
        return check(settled)


@pytest.mark.parametrize("name", WORK)
def test_a_controller_that_is_switched_off_does_nothing(name):
    assert (is_done(name, "*"), is_done(name, f"*,-{name}")) == (True, False)


def test_garbage_is_collected_for_a_user_who_writes_workload_status():
    with kubeling.Cluster(controllers="namespace,garbagecollector") as cluster:
        settled = SettledCluster(cluster)
        settled.create(workload("Deployment", "web"), config_map("stray", ownerReferences=GONE))
        settled.patch("deploy/web", {"status": {"replicas": 7}}, subresource="status")
        assert (settled.get("deploy/web")["status"], settled.names("configmaps")) == ({"replicas": 7}, [])


def test_leaving_one_out_of_none_is_refused():
    with pytest.raises(ValueError, match=r'would run no controller: for all the others, write "\*,-job"'):
        kubeling.Cluster(controllers="-job")


def test_an_unknown_name_is_refused_with_the_known_ones_and_the_manual_has_them_all():
    with pytest.raises(ValueError, match='no controller is named "-jobs": choose from ') as refusal:
        kubeling.Cluster(controllers="*,-jobs")
    known, manual = (
        str(refusal.value).partition("choose from ")[2].split(", "),
        MANUAL_PAGE.read_text(),
    )
    assert set(WORK) <= set(known) <= set(re.findall(r"`([\w-]+)`", manual))
