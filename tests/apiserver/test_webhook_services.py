"""Webhooks behind a Service, which only the user's mapping can reach."""

import pytest

import kubeling
from tests.support.objects import config_map
from tests.support.processes import run_kubeling, up
from tests.support.webhooks import response_to, webhook

SERVICE = {"namespace": "system", "name": "hooks", "path": "/mutate", "port": 8443}
LABEL = [{"op": "add", "path": "/metadata/labels", "value": {"seen": "yes"}}]


def configuration(ca_bundle="", resources=("configmaps",), **client_config):
    hook = {
        "name": "label.example.com",
        "clientConfig": {"caBundle": ca_bundle, **(client_config or {"service": SERVICE})},
        "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": list(resources)}],
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
    }
    typed = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
    return {**typed, "metadata": {"name": "hooks"}, "webhooks": [hook]}


def labelling(path, review):
    return response_to(review, LABEL) if path == "/prefix/mutate" else (404, b"")


def create_through(url, ca_bundle=""):
    with kubeling.Cluster(nodes=0, services={"system/hooks": url} if url else {}) as cluster:
        client = cluster.client()
        client.create(configuration(ca_bundle))
        return client.create(config_map("a"))["metadata"]


@pytest.mark.parametrize("name", ["hooks.system.svc", None])
def test_a_mapped_service_is_called_with_its_own_certificate_or_without_tls(name):
    with webhook(labelling, certified_as=name) as server:
        assert create_through(f"{server.url}/prefix/", server.ca_bundle)["labels"] == {"seen": "yes"}


def test_a_certificate_must_name_the_service_as_in_production():
    advice = r"failed to verify certificate.*must be for hooks\.system\.svc.*http://"
    with webhook(labelling) as server, pytest.raises(kubeling.ApiError, match=advice):
        create_through(server.url, server.ca_bundle)


def test_an_ignored_service_is_passed_over():
    assert "labels" not in create_through("ignore")


def test_an_unmapped_service_fails_and_says_how_to_map_it():
    advice = r"Cluster\(services=\{'system/hooks': 'URL'\}\)"
    with pytest.raises(kubeling.ApiError, match=rf"hooks\.system\.svc:8443/mutate.*{advice}") as error:
        create_through(None)
    assert error.value.code == 500


@pytest.mark.parametrize(
    ("service", "url", "problem"),
    [
        ("hooks", "ignore", "write NAMESPACE/NAME"),
        ("a/b/c", "ignore", "write NAMESPACE/NAME"),
        ("a/b", "127.0.0.1:9443", "does not start with"),
        ("a/b", None, "does not start with"),
        ("a/b", "https://", "no valid host"),
        ("a/b", "https://127.0.0.1:port", "no valid host"),
        ("a/b", "https://127.0.0.1/a b", "has a space"),
        ("a/b", "https://ann:secret@127.0.0.1", "has a user"),
    ],
)
def test_a_bad_mapping_is_refused_at_once(service, url, problem):
    with pytest.raises(ValueError, match=problem) as error:
        kubeling.Cluster(services={service: url})
    assert "secret" not in str(error.value)


def test_a_bad_flag_is_wrong_usage(tmp_path):
    done = run_kubeling("up", "--data-dir", tmp_path / "data", "--service", "a/b=9443")
    assert (done.returncode, "the URL for a/b does not start with" in done.stderr) == (2, True)
    assert not (tmp_path / "data").exists()


def test_a_webhook_that_refuses_everything_survives_a_restart_and_can_be_removed(tmp_path):
    with up(tmp_path) as first, kubeling.connect(first.kubeconfig) as client:
        client.create(configuration(resources=["*/*"]))
    with up(tmp_path) as second, kubeling.connect(second.kubeconfig) as client:
        with pytest.raises(kubeling.ApiError, match="failed calling webhook"):
            client.create(config_map("a"))
        client.delete("mutatingwebhookconfigurations/hooks")
        client.create(config_map("a"))


def test_a_restore_takes_a_webhook_out_of_force(cluster):
    client, before = cluster.client(), cluster.snapshot()
    client.create(configuration())
    with pytest.raises(kubeling.ApiError, match="failed calling webhook"):
        client.create(config_map("a"))
    cluster.restore(before)
    client.create(config_map("a"))


@pytest.mark.parametrize(
    "operation",
    [
        {"op": "replace", "path": "", "value": []},
        {"op": "replace", "path": "/kind", "value": "Secret"},
        {"op": "replace", "path": "/metadata", "value": 1},
        {"op": "add", "path": 1},
        {"op": ["add"], "path": "/data"},
        {},
    ],
)
def test_a_patch_that_makes_no_sense_stores_nothing(cluster, caplog, operation):
    client = cluster.client()
    with webhook(lambda _, review: response_to(review, [operation])) as server:
        client.create(configuration(server.ca_bundle, url=server.url))
        with pytest.raises(kubeling.ApiError, match="Internal error occurred"):
            client.create(config_map("a"))
    assert [obj["metadata"]["name"] for obj in client.list("configmaps")] == ["kube-root-ca.crt"]
    assert not caplog.records
