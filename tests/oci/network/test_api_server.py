"""Pods reach the API server, and the API server reaches the webhooks that pods serve."""

import base64
import socket
import ssl

import yaml

import kubeling
from kubeling._controlplane.credentials import Credentials
from kubeling._controlplane.data_folder import DataFolder
from tests.support.objects import definition
from tests.support.processes import up
from tests.support.webhooks import self_signed


def test_a_pod_reaches_the_api_server_by_each_of_its_names(pods):
    pods.start("a")
    published = pods.client.get("endpointslice/kubernetes", namespace="default")
    hosts = [
        pods.ask("a", "os.environ['KUBERNETES_SERVICE_HOST'] + ':' + os.environ['KUBERNETES_SERVICE_PORT']"),
        f"{published['endpoints'][0]['addresses'][0]}:{published['ports'][0]['port']}",
        *("kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"),
    ]
    assert {pods.ask("a", f"who_am_i({host!r})") for host in hosts} == {
        f"system:serviceaccount:{pods.namespace}:default"
    }


def test_the_certificate_of_an_older_data_folder_gains_the_inner_names(tmp_path):
    old = Credentials.generate(("localhost", "127.0.0.1", "::1", "kubernetes", "kubernetes.default.svc"))
    DataFolder(tmp_path).write_credentials(old)
    tls = ssl.create_default_context(cadata=old.authority.certificate)
    with up(tmp_path) as cluster:
        port = int(
            yaml.safe_load(cluster.kubeconfig.read_text())["clusters"][0]["cluster"]["server"].rpartition(":")[2]
        )
        with tls.wrap_socket(socket.create_connection(("127.0.0.1", port)), server_hostname="10.96.0.1") as connection:
            assert ("DNS", "kubernetes.default.svc.cluster.local") in connection.getpeercert()["subjectAltName"]


def test_webhooks_are_called_through_their_service_with_verified_tls(pods):
    name, client = f"hook.{pods.namespace}.svc", pods.client
    certificate, key = self_signed(name)
    bundle = base64.b64encode(certificate).decode()

    def config(service="hook", bundle=bundle):
        return {
            "service": {"namespace": pods.namespace, "name": service, "path": "/in", "port": 444},
            "caBundle": bundle,
        }

    def outcome(**changes):
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}
        hook = {"name": "hook.example.com", "clientConfig": config(**changes), "rules": [rule], "sideEffects": "None"}
        hook |= {"admissionReviewVersions": ["v1"], "objectSelector": {"matchLabels": {"hooked": "yes"}}}
        kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration"}
        client.apply({**kind, "metadata": {"name": "hook"}, "webhooks": [hook]})
        try:
            return pods.create("ConfigMap", "a", {"hooked": "yes"})["data"]["called"]
        except kubeling.ApiError as error:
            return str(error).partition('?timeout=10s": ')[2]

    assert outcome() == 'service "hook" not found'
    for service in ("hook", "other"):
        pods.service(service, selector={"app": "hook"}, ports=[{"port": 444, "targetPort": "https"}])
    assert outcome() == 'no endpoints available for service "hook"'
    container = {"name": "main", "image": "python", "args": ["-m", "webhook_program"]}
    container["env"] = [{"name": "PAIR", "value": (certificate + key).decode()}]
    container["ports"] = [{"name": "https", "containerPort": 9443}]
    container["readinessProbe"] = {"tcpSocket": {"port": 9443}, "periodSeconds": 1}
    pods.create("Pod", "hook", {"app": "hook"}, spec={"containers": [container], "terminationGracePeriodSeconds": 0})
    client.wait("pod/hook", namespace=pods.namespace, timeout=60)
    pods.cluster.settle()
    assert "signed by unknown authority" in outcome(bundle=base64.b64encode(self_signed(name)[0]).decode())
    assert f"not valid for 'other.{pods.namespace}.svc'" in outcome(service="other")
    assert outcome() == f"{name}:444/in?timeout=10s"

    crd = definition("example.com", "Thing")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    crd["spec"]["versions"] = [
        {"name": v, "served": True, "storage": v == "v1", "schema": schema} for v in ("v1", "v2")
    ]
    webhook = {"clientConfig": config(), "conversionReviewVersions": ["v1"]}
    crd["spec"]["conversion"] = {"strategy": "Webhook", "webhook": webhook}
    client.apply(crd)
    thing = client.create({"apiVersion": "example.com/v2", "kind": "Thing", "metadata": {"name": "a"}})
    assert thing["convertedIn"] == "a pod"
    client.delete("crd/things.example.com", delete_data=True)
