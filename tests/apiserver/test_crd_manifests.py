"""The install manifests of six well-known projects, applied with kubectl. The results are Kubernetes' own."""

import gzip
import re

import pytest

import kubeling
from tests.support.programs import Kubectl, manifest

PROJECTS = ("gateway-api", "cert-manager", "argo-cd", "ingress-nginx", "microservices-demo", "kube-prometheus")
SERVICES = (
    "cert-manager/cert-manager-webhook",
    "ingress-nginx/ingress-nginx-controller-admission",
    "monitoring/prometheus-adapter",
)
IDENTITY = (
    r"jsonpath={range .items[*]}{.kind}/{.metadata.namespace}/{.metadata.name} {.metadata.resourceVersion}{'\n'}{end}"
)


def install(kubectl, *flags):
    """Applies everything twice. Returns what exists, what was refused and why, and what the second time changed."""
    texts = (gzip.decompress(manifest(f"{project}.yaml.gz").read_bytes()).decode() for project in PROJECTS)
    documents = [document for text in texts for document in re.split(r"(?m)^---$", text)]
    definitions = "\n---\n".join(document for document in documents if "\nkind: CustomResourceDefinition" in document)
    others = "\n---\n".join(document for document in documents if "\nkind: CustomResourceDefinition" not in document)

    def apply(text):
        return kubectl.attempt("apply", *flags, "-f", "-", stdin=text).stderr

    def versions():
        found = (
            kubectl("get", "crd", "-o", IDENTITY)
            + kubectl.attempt("get", "-f", "-", "-o", IDENTITY, stdin=others).stdout
        )
        return dict(line.split() for line in found.splitlines())

    complaints = apply(definitions)
    kubectl("wait", "crd", "--all", "--for=condition=Established")
    complaints += apply(others)
    before = versions()
    apply(f"{definitions}\n---\n{others}")
    return set(before), complaints, {name for name, version in versions().items() if version != before[name]}


@pytest.fixture
def kubectl(tmp_path):
    with kubeling.Cluster(nodes=0, controllers="", services=dict.fromkeys(SERVICES, "ignore")) as cluster:
        yield Kubectl(cluster.kubeconfig, tmp_path)


def test_all_of_them_apply_server_side(kubectl):
    installed, complaints, changed = install(kubectl, "--server-side")
    assert (len(installed), complaints) == (300, "")
    assert changed == {"Namespace//cert-manager"}


def test_client_side_the_largest_definitions_do_not_fit_their_annotation(kubectl):
    installed, complaints, changed = install(kubectl)
    too_long = re.findall(r'"(\w+)\.monitoring\.coreos\.com" is invalid: metadata\.annotations: Too long', complaints)
    assert too_long == [
        "alertmanagerconfigs",
        "alertmanagers",
        "prometheuses",
        "prometheusagents",
        "scrapeconfigs",
        "thanosrulers",
    ]
    assert re.findall(r'no matches for kind "(\w+)"', complaints) == ["Alertmanager", "Prometheus"]
    assert (len(installed), changed) == (292, set())
