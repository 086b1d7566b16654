"""The simulated provisioner. What Kubernetes does with no driver is in the parity scenarios."""

import pytest

from tests.controllers.settled_cluster import condition
from tests.controllers.workloads import claim, pod, workload


def storage_class(name, provisioner="disks.example.com", **fields):
    return {
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": name},
        "provisioner": provisioner,
        **fields,
    }


def user_of(name):
    return pod("app", volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": name}}])


def phase(settled, target):
    return settled.get(target)["status"]["phase"]


def test_a_stateful_set_with_claims_is_ready_out_of_the_box_and_its_volumes_go_with_the_claims(settled):
    settled.create(workload("StatefulSet", "db", replicas=2, volumeClaimTemplates=[claim("data", "5Gi")]))
    assert len(settled.ready_nodes("db")) == 2
    assert [pvc["status"]["capacity"] for pvc in settled.all("pvc")] == [{"storage": "5Gi"}] * 2
    settled.delete("pvc/data-db-0")
    assert phase(settled, "pvc/data-db-0") == "Bound"
    settled.delete("sts/db")
    assert [volume["spec"]["claimRef"]["name"] for volume in settled.all("pv")] == settled.names("pvc") == ["data-db-1"]


@pytest.mark.parametrize("mode", ["Immediate", "WaitForFirstConsumer"])
def test_it_stands_in_for_any_driver_once_a_pod_needs_the_claim(settled, mode):
    settled.create(
        storage_class("fast", volumeBindingMode=mode, reclaimPolicy="Retain"), claim("data", storageClassName="fast")
    )
    assert phase(settled, "pvc/data") == "Pending"
    settled.create(user_of("data"))
    assert (phase(settled, "pvc/data"), phase(settled, "pod/app")) == ("Bound", "Running")
    settled.delete("pod/app")
    settled.delete("pvc/data")
    assert [volume["status"]["phase"] for volume in settled.all("pv")] == ["Released"]


def test_its_own_class_needs_no_pod_and_its_volumes_grow(settled):
    settled.create(
        storage_class("own", "storage.kubeling.dev", allowVolumeExpansion=True), claim("data", storageClassName="own")
    )
    settled.patch("pvc/data", {"spec": {"resources": {"requests": {"storage": "3Gi"}}}})
    assert (
        settled.get("pvc/data")["status"]["capacity"] == settled.all("pv")[0]["spec"]["capacity"] == {"storage": "3Gi"}
    )


def test_an_ephemeral_volume_comes_and_goes_with_its_pod(settled):
    settled.create(
        pod("app", volumes=[{"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": claim("")["spec"]}}}])
    )
    assert (phase(settled, "pvc/app-tmp"), phase(settled, "pod/app")) == ("Bound", "Running")
    settled.delete("pod/app")
    assert settled.names("pvc") == settled.names("pv") == []


@pytest.mark.parametrize("class_name", ["misspelt", "", "manual"])
def test_a_claim_that_no_real_driver_would_serve_holds_its_pod_back(settled, class_name):
    settled.create(storage_class("manual", "kubernetes.io/no-provisioner"), claim("data", storageClassName=class_name))
    settled.create(user_of("data"))
    assert (
        "pod has unbound immediate PersistentVolumeClaims"
        in condition(settled.get("pod/app"), "PodScheduled")["message"]
    )
    assert settled.names("pv") == []
