"""Other projects' install manifests: each workload becomes ready, or is held back as Kubernetes would hold it."""

import gzip

import pytest

import kubeling
from tests.support.programs import manifest

IGNORED = (
    "cert-manager/cert-manager-webhook",
    "ingress-nginx/ingress-nginx-controller-admission",
    "monitoring/prometheus-adapter",
)
LONGEST_PROBE_DELAY = 60
# For each project: its number of workloads, its number of Jobs, and the workloads that wait for a Secret which only one
# of its own containers would create.
PROJECTS = {
    "microservices-demo": (12, 0, {}),
    "cert-manager": (3, 0, {}),
    "ingress-nginx": (1, 2, {"ingress-nginx-controller": "ingress-nginx-admission"}),
    "argo-cd": (
        7,
        0,
        dict.fromkeys(
            ("argocd-application-controller", "argocd-redis", "argocd-repo-server", "argocd-server"), "argocd-redis"
        ),
    ),
    "kube-prometheus": (6, 0, {}),
}


def unready(client):
    workloads = client.list("deployments,statefulsets,daemonsets", all_namespaces=True)
    return len(workloads), {
        workload["metadata"]["name"]: workload["metadata"]["namespace"]
        for workload in workloads
        if workload["status"].get("readyReplicas", workload["status"].get("numberReady"))
        != workload["spec"].get("replicas", 3)
    }


@pytest.mark.parametrize("project", PROJECTS)
def test_every_workload_is_ready_or_waits_for_a_secret(project, tmp_path):
    count, job_count, held = PROJECTS[project]
    text = gzip.decompress(manifest(f"{project}.yaml.gz").read_bytes()).decode()
    with kubeling.Cluster(services=dict.fromkeys(IGNORED, "ignore")) as cluster:
        client = cluster.client()
        (tmp_path / "all.yaml").write_text(text)
        client.apply(tmp_path / "all.yaml")
        cluster.clock.advance(LONGEST_PROBE_DELAY)
        total, waiting = unready(client)
        assert (total, waiting.keys()) == (count, held.keys())
        # These Jobs are deleted as soon as they finish, so only their events show that they completed.
        events = client.list("events", all_namespaces=True)
        completed = {event["involvedObject"]["name"] for event in events if event["reason"] == "Completed"}
        assert (len(completed), client.list("jobs", all_namespaces=True)) == (job_count, [])
        warnings = [event for event in events if event["type"] == "Warning"]
        for name, secret in held.items():
            assert any(
                event["involvedObject"]["name"].startswith(name) and f'secret "{secret}" not found' in event["message"]
                for event in warnings
            )
            metadata = {"name": secret, "namespace": waiting[name]}
            client.apply({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"auth": "word"}})
        cluster.clock.advance(LONGEST_PROBE_DELAY)
        assert unready(client) == (count, {})
