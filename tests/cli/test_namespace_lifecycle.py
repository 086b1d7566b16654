"""The product's first promise, end to end, with the real kubectl."""

import gzip
import json

import pytest

from tests.support.processes import up
from tests.support.programs import ROOT, Kubectl, manifest


def own_example():
    return (ROOT / "examples/shop/shop.yaml").read_text(), "storefront"


def microservices_demo():
    return gzip.decompress(manifest("microservices-demo.yaml.gz").read_bytes()).decode(), "frontend"


@pytest.mark.parametrize("example", [own_example, microservices_demo])
def test_apply_roll_out_restart_and_delete(example, tmp_path):
    text, name = example()
    deployment = f"deployment/{name}"

    def shop(*args, **options):
        return kubectl("-n", "shop", *args, **options)

    def image():
        return shop("get", deployment, "-o", "jsonpath={.spec.template.spec.containers[0].image}")

    def everything():
        items = json.loads(shop("get", "all,configmaps,serviceaccounts", "-o", "json"))["items"]
        return {(obj["kind"], obj["metadata"]["name"]): obj for obj in items}

    with up(tmp_path / "data") as first:
        kubectl = Kubectl(first.kubeconfig, tmp_path / "cache")
        kubectl("create", "namespace", "shop")
        shop("apply", "-f", "-", stdin=text)
        shop("wait", "deploy", "--all", "--for=condition=Available")
        original = image()
        shop("set", "image", deployment, "server=shop.example/next:2")
        assert "successfully rolled out" in shop("rollout", "status", deployment)
        assert shop("rollout", "history", deployment).split()[3::2] == ["1", "2"]
        shop("rollout", "undo", deployment)
        shop("rollout", "status", deployment)
        assert image() == original
        shop("scale", deployment, "--replicas=3")
        shop("wait", deployment, "--for=jsonpath={.status.readyReplicas}=3")
        rows = [line.split() for line in shop("get", "all", "-o", "wide").splitlines()]
        assert [row[1:3] for row in rows if row and row[0].startswith(f"pod/{name}-")] == [["1/1", "Running"]] * 3
        assert "Scaled up replica set" in shop("describe", deployment)
        before, config = everything(), first.kubeconfig.read_text()
        assert first.stop()[0] == 0

    with up(tmp_path / "data") as second:
        assert second.kubeconfig.read_text() == config
        assert everything() == before
        kubectl("delete", "namespace", "shop")
        assert "NotFound" in kubectl.attempt("get", "namespace", "shop").stderr
        assert everything() == {}
        assert shop("get", "events", "-o", "name") == ""
        assert second.stop()[1].splitlines()[1:] == [f"Stopped. The data is kept in {tmp_path / 'data'}."]
