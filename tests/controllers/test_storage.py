"""The simulated provisioner. What Kubernetes does with no driver is in the parity scenarios."""

import pytest

from tests.controllers.scene import condition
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


def phase(scene, target):
    return scene.get(target)["status"]["phase"]


def test_a_stateful_set_with_claims_is_ready_out_of_the_box_and_its_volumes_go_with_the_claims(scene):
    scene.create(workload("StatefulSet", "db", replicas=2, volumeClaimTemplates=[claim("data", "5Gi")]))
    assert len(scene.homes("db")) == 2
    assert [each["status"]["capacity"] for each in scene.all("pvc")] == [{"storage": "5Gi"}] * 2
    scene.delete("pvc/data-db-0")
    assert phase(scene, "pvc/data-db-0") == "Bound"
    scene.delete("sts/db")
    assert [each["spec"]["claimRef"]["name"] for each in scene.all("pv")] == scene.names("pvc") == ["data-db-1"]


@pytest.mark.parametrize("mode", ["Immediate", "WaitForFirstConsumer"])
def test_it_stands_in_for_any_driver_once_a_pod_needs_the_claim(scene, mode):
    scene.create(
        storage_class("fast", volumeBindingMode=mode, reclaimPolicy="Retain"), claim("data", storageClassName="fast")
    )
    assert phase(scene, "pvc/data") == "Pending"
    scene.create(user_of("data"))
    assert (phase(scene, "pvc/data"), phase(scene, "pod/app")) == ("Bound", "Running")
    scene.delete("pod/app")
    scene.delete("pvc/data")
    assert [each["status"]["phase"] for each in scene.all("pv")] == ["Released"]


def test_its_own_class_needs_no_pod_and_its_volumes_grow(scene):
    scene.create(
        storage_class("own", "storage.kubeling.dev", allowVolumeExpansion=True), claim("data", storageClassName="own")
    )
    scene.patch("pvc/data", {"spec": {"resources": {"requests": {"storage": "3Gi"}}}})
    assert scene.get("pvc/data")["status"]["capacity"] == scene.all("pv")[0]["spec"]["capacity"] == {"storage": "3Gi"}


def test_an_ephemeral_volume_comes_and_goes_with_its_pod(scene):
    scene.create(
        pod("app", volumes=[{"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": claim("")["spec"]}}}])
    )
    assert (phase(scene, "pvc/app-tmp"), phase(scene, "pod/app")) == ("Bound", "Running")
    scene.delete("pod/app")
    assert scene.names("pvc") == scene.names("pv") == []


@pytest.mark.parametrize("class_name", ["misspelt", "", "manual"])
def test_a_claim_that_no_real_driver_would_serve_holds_its_pod_back(scene, class_name):
    scene.create(storage_class("manual", "kubernetes.io/no-provisioner"), claim("data", storageClassName=class_name))
    scene.create(user_of("data"))
    assert (
        "pod has unbound immediate PersistentVolumeClaims" in condition(scene.get("pod/app"), "PodScheduled")["message"]
    )
    assert scene.names("pv") == []
