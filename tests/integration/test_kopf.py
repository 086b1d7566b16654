import sys
from pathlib import Path

import pytest

import kubeling
from tests.support.webhooks import self_signed

FOLDER = Path(__file__).parent
RIGHTS = """
apiVersion: v1
kind: ServiceAccount
metadata: {name: operator}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: operator}
rules:
  - {apiGroups: [example.com], resources: [coupons, coupons/status], verbs: [list, watch, patch]}
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
  - {apiGroups: [admissionregistration.k8s.io], resources: ["*"], verbs: [create, patch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: operator}
roleRef: {kind: ClusterRole, name: operator}
subjects: [{kind: ServiceAccount, name: operator, namespace: default}]
"""


def coupon(name, percent):
    return {"apiVersion": "example.com/v1", "kind": "Coupon", "metadata": {"name": name}, "spec": {"percent": percent}}


def test_an_operator_with_webhooks_and_a_finalizer_runs_under_its_own_rights(cluster, launch, tmp_path):
    def webhooks():
        found = client.list("mutatingwebhookconfigurations,validatingwebhookconfigurations")
        return [
            webhook for configuration in found for webhook in configuration.get("webhooks", ()) if webhook.get("rules")
        ]

    client = cluster.client()
    (tmp_path / "rights.yaml").write_text(RIGHTS)
    client.apply([FOLDER / "chart" / "crds", tmp_path / "rights.yaml"], wait=True)
    for name, content in zip(("tls.crt", "tls.key"), self_signed("127.0.0.1"), strict=True):
        (tmp_path / name).write_bytes(content)
    command = [sys.executable, "-m", "kopf", "run", "--standalone", "--all-namespaces", FOLDER / "coupon_operator.py"]
    log = launch("kopf", *command, KUBECONFIG=str(cluster.kubeconfig_for("operator")), CERTIFICATES=str(tmp_path))
    cluster.wait_until(lambda: len(webhooks()) == 2, timeout=120)

    with pytest.raises(kubeling.ForbiddenError, match="denied the request: that is too generous"):
        client.create(coupon("lavish", 90))
    assert client.create(coupon("spring", 10))["spec"]["code"] == "SPRING"
    cluster.wait_until(lambda: client.get("coupons/spring").get("status", {}).get("issue") == "SPRING", timeout=60)

    client.delete("coupons/spring", wait=False)
    cluster.wait_until(lambda: "it still has a value" in log.read_text(), timeout=60)
    assert client.get("coupons/spring")["metadata"]["finalizers"] == ["kopf.zalando.org/KopfFinalizerMarker"]
    client.patch("coupons/spring", {"spec": {"percent": 0}})
    cluster.wait_until(lambda: not client.list("coupons"), timeout=60)
    assert "forbidden" not in log.read_text().lower()
