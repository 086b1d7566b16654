import json
import os
import subprocess
from pathlib import Path

from tests.support.programs import program

CHART = Path(__file__).with_name("chart")


def test_a_release_is_installed_upgraded_rolled_back_and_uninstalled(cluster, tmp_path):
    def helm(*arguments):
        command = [program("helm"), "--kubeconfig", cluster.kubeconfig, "-n", "shop", *arguments]
        homes = {f"HELM_{folder}_HOME": str(tmp_path) for folder in ("CACHE", "CONFIG", "DATA")}
        done = subprocess.run(command, capture_output=True, text=True, timeout=120, env=os.environ | homes)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def held(kinds):
        return {obj["metadata"]["name"]: obj for obj in client.list(kinds, namespace="shop")}

    def serving():
        pods = [pod for pod in held("pods").values() if pod["metadata"]["labels"].get("app") == "web"]
        return [(pod["spec"]["containers"][0]["image"], pod["status"]["phase"]) for pod in pods]

    def migrated():
        job = held("jobs")["migration"]
        return job["spec"]["template"]["spec"]["containers"][0]["image"], job["status"]["succeeded"]

    client = cluster.client()
    helm("install", "shop", CHART, "--create-namespace", "--wait")
    assert serving() == [("shop:1", "Running")] * 2
    assert migrated() == ("shop:1", 1)
    assert held("coupons,configmaps").keys() >= {"welcome", "banner"}

    helm("upgrade", "shop", CHART, "--set", "image=shop:2,banner=false", "--wait")
    cluster.settle()
    assert serving() == [("shop:2", "Running")] * 2
    assert migrated() == ("shop:2", 1)
    assert "banner" not in held("configmaps")

    helm("rollback", "shop", "1", "--wait")
    cluster.settle()
    assert serving() == [("shop:1", "Running")] * 2
    assert "banner" in held("configmaps")
    history = json.loads(helm("history", "shop", "-o", "json"))
    assert [revision["status"] for revision in history] == ["superseded", "superseded", "deployed"]

    helm("uninstall", "shop", "--wait")
    cluster.settle()
    assert serving() == []
    assert held("deployments,replicasets,services,coupons,secrets") == {}
