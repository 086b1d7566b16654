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
# The workloads of each, and what holds some back: a Secret that only one of its own containers would create.
PROJECTS = {
    "microservices-demo": (12, {}),
    "cert-manager": (3, {}),
    "ingress-nginx": (1, {"ingress-nginx-controller": "ingress-nginx-admission"}),
    "argo-cd": (
        7,
        dict.fromkeys(
            ("argocd-application-controller", "argocd-redis", "argocd-repo-server", "argocd-server"), "argocd-redis"
        ),
    ),
    "kube-prometheus": (6, {}),
}


def unready(client):
    found = client.list("deployments,statefulsets,daemonsets", all_namespaces=True)
    return len(found), {
        each["metadata"]["name"]: each["metadata"]["namespace"]
        for each in found
        if each["status"].get("readyReplicas", each["status"].get("numberReady")) != each["spec"].get("replicas", 3)
    }


@pytest.mark.parametrize("project", PROJECTS)
def test_every_workload_is_ready_or_waits_for_a_secret(project, tmp_path):
    text, (count, held) = gzip.decompress(manifest(f"{project}.yaml.gz").read_bytes()).decode(), PROJECTS[project]
    with kubeling.Cluster(services=dict.fromkeys(IGNORED, "ignore")) as cluster:
        client = cluster.client()
        (tmp_path / "all.yaml").write_text(text)
        client.apply(tmp_path / "all.yaml")
        cluster.settle()
        total, waiting = unready(client)
        assert (total, waiting.keys()) == (count, held.keys())
        assert all(each["status"].get("succeeded") for each in client.list("jobs", all_namespaces=True))
        warnings = [each for each in client.list("events", all_namespaces=True) if each["type"] == "Warning"]
        for name, secret in held.items():
            assert any(
                e["involvedObject"]["name"].startswith(name) and f'secret "{secret}" not found' in e["message"]
                for e in warnings
            )
            metadata = {"name": secret, "namespace": waiting[name]}
            client.apply({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"auth": "word"}})
        cluster.settle()
        assert unready(client) == (count, {})
