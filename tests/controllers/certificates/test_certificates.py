import base64
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
import yaml
from cryptography import x509

import kubeling
from tests.controllers.certificates.steps import KEY_PEM, KUBELET_CLIENT, decide, finished, request
from tests.parity import runner
from tests.parity.context import Context, Server

SCENARIOS = runner.load(folder=Path(__file__).parent)


@pytest.mark.parametrize("name", SCENARIOS)
def test_kubeling_signs_as_kubernetes_does(name, cluster):
    problem = runner.check(Server(cluster.kubeconfig), name, SCENARIOS[name])
    assert not problem, problem


class TestOnAClockOfItsOwn:
    """The cluster's time is years from the system's, by which TLS checks dates."""

    @pytest.fixture
    def cluster(self):
        with kubeling.Cluster(frozen_at=datetime(2040, 1, 1, tzinfo=UTC)) as cluster:
            yield cluster

    def test_a_user_logs_in_with_kubectl(self, cluster, http, kubectl):
        path = request(http, "ann", "CN=ann,O=staff,O=admins", expirationSeconds=600)
        kubectl("certificate", "approve", f"{http.ns}-ann")
        config = yaml.safe_load(cluster.kubeconfig.read_text())
        pair = {"certificate": finished(http, path)["certificate"], "key": base64.b64encode(KEY_PEM).decode()}
        config["users"][0]["user"] = {f"client-{part}-data": value for part, value in pair.items()}
        (own := Path(http.server.scratch.name, "ann")).write_text(yaml.safe_dump(config))
        answer = Context(Server(own)).kubectl("auth", "whoami", "-o", "json")
        user = yaml.safe_load(answer.out)["status"]["userInfo"]
        assert (user["username"], sorted(user["groups"])) == ("ann", ["admins", "staff", "system:authenticated"])

    def test_requests_are_cleaned_up(self, cluster, http):
        paths = {
            "issued": decide(http, request(http, "issued", "CN=a"), lastUpdateTime="2020-01-01T00:00:00Z"),
            "denied": decide(http, request(http, "denied", "CN=a"), "Denied"),
            "failed": decide(http, request(http, "failed", "CN=a", usages=["any"])),
            "pending": request(http, "pending", "CN=a"),
            "late": request(http, "late", "CN=a"),
            "unsigned": decide(http, request(http, "unsigned", "CN=a", "example.com/signer")),
        }

        def left_after(**duration):
            cluster.clock.advance(timedelta(**duration))
            return [name for name, path in paths.items() if http.get(path).code == 200]

        assert left_after(minutes=59) == list(paths)
        assert left_after(minutes=1) == ["pending", "late", "unsigned"]
        assert left_after(hours=22, minutes=30) == ["pending", "late", "unsigned"]
        decide(http, paths["late"])
        assert left_after(minutes=30) == ["late", "unsigned"]
        assert left_after(days=30) == ["unsigned"]

    def test_a_right_that_comes_later_still_approves(self, cluster, http, kubectl):
        kubectl("create", "clusterrolebinding", "ask", "--clusterrole", "system:node-bootstrapper", "--user", "joiner")
        usages, joiner = ["client auth", "digital signature"], {"Impersonate-User": "joiner"}
        path = request(http, "node", "CN=system:node:a,O=system:nodes", KUBELET_CLIENT, usages, headers=joiner)
        cluster.clock.advance(60)
        assert http.get(path).body["status"] == {}
        role = "system:certificates.k8s.io:certificatesigningrequests:nodeclient"
        kubectl("create", "clusterrolebinding", "get", "--clusterrole", role, "--user", "joiner")
        cluster.clock.advance(10)
        assert "certificate" in http.get(path).body["status"]


def test_an_extension_that_cannot_be_read_fails_the_request(http):
    broken = x509.UnrecognizedExtension(x509.ExtensionOID.BASIC_CONSTRAINTS, b"not DER")
    failure = finished(http, decide(http, request(http, "a", "CN=a", extensions=[broken])))["conditions"][-1]
    assert (failure["type"], failure["reason"]) == ("Failed", "SignerValidationFailure")
    assert failure["message"].startswith("unable to parse the request: ")
