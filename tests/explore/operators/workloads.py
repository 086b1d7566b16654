"""Ordinary tests of workloads, with Kubernetes' own controller manager as the operator."""

import pytest

PATIENCE = 120


def run_by(*controllers):
    """The cluster leaves these controllers to the operator. Both know them by the same names."""
    return pytest.mark.kubeling(nodes=1, controllers=",".join(["*", *(f"-{name}" for name in controllers)]))


@pytest.fixture(autouse=True)
def controller_manager(request, kube_cluster, tmp_path):
    _, *controllers = request.node.get_closest_marker("kubeling").kwargs["controllers"].split(",-")
    flags = ["--secure-port=0", "--leader-elect=false", f"--controllers={','.join(controllers)}"]
    # It does not read the variable.
    script = 'exec kube-controller-manager --kubeconfig="$KUBECONFIG" "$@"'
    with kube_cluster.run_operator(["sh", "-c", script, "sh", *flags]):
        yield


def template(image, **spec):
    return {"metadata": {"labels": {"app": "a"}}, "spec": {"containers": [{"name": "main", "image": image}], **spec}}


def workload(kind, name, **spec):
    spec = {"selector": {"matchLabels": {"app": "a"}}, "template": template("app:1"), **spec}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}


def running(client):
    """The image of each pod that runs, and None for any other."""
    return [
        pod["spec"]["containers"][0]["image"] if pod["status"]["phase"] == "Running" else None
        for pod in client.list("pods")
    ]


@run_by("replicaset")
def test_replicas(kube_cluster, kube_client):
    kube_client.create(workload("ReplicaSet", "web", replicas=1))
    kube_cluster.wait_until(lambda: kube_client.get("rs/web")["status"]["readyReplicas"] == 1, timeout=PATIENCE)


@run_by("deployment", "replicaset")
def test_rollout(kube_cluster, kube_client):
    kube_client.create(workload("Deployment", "web", replicas=2))
    kube_client.rollout_status("deploy/web", timeout=PATIENCE)
    kube_client.patch("deploy/web", {"spec": {"template": template("app:2")}})
    kube_client.rollout_status("deploy/web", timeout=PATIENCE)
    kube_cluster.wait_until(lambda: running(kube_client) == ["app:2"] * 2, timeout=PATIENCE)


@run_by("statefulset")
def test_claims(kube_cluster, kube_client):
    storage = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claims = {
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": storage}],
        "persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"},
    }
    kube_client.create(workload("StatefulSet", "db", replicas=2, **claims))
    kube_client.rollout_status("sts/db", timeout=PATIENCE)
    kube_client.patch("sts/db", {"spec": {"replicas": 1}})
    kube_cluster.wait_until(lambda: len(kube_client.list("pvc")) == 1, timeout=PATIENCE)


@run_by("job")
def test_job(kube_cluster, kube_client):
    spec = {"completions": 2, "template": template("app:1", restartPolicy="Never")}
    kube_client.create({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "work"}, "spec": spec})
    kube_cluster.wait_until(lambda: kube_client.get("job/work")["status"]["completionTime"], timeout=PATIENCE)
