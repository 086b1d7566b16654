import kubeling
from tests.support.objects import config_map, deployment, namespace
from tests.support.programs import program


def test_kubernetes_own_controllers_and_scheduler_run_against_the_server(launch, tmp_path):
    with kubeling.Cluster(controllers="kubelet") as cluster:
        common = ["--kubeconfig", cluster.kubeconfig, "--secure-port=0", "--kube-api-qps=500", "--kube-api-burst=1000"]
        # Each controller then has a token of its own, and only the rights of its default role.
        own = ["--use-service-account-credentials", "--flex-volume-plugin-dir", tmp_path / "plugins"]
        logs = [
            launch("controllers", program("kube-controller-manager"), *common, *own),
            launch("scheduler", program("kube-scheduler"), *common),
        ]
        client = cluster.client()
        client.apply([namespace("shop"), deployment("web", 3), config_map("settings")], namespace="shop")
        client.rollout_status("deploy/web", namespace="shop", timeout=120)

        client.apply(deployment("web", 3, containers=[{"name": "main", "image": "app:2"}]), namespace="shop")
        client.rollout_status("deploy/web", namespace="shop", timeout=120)
        pods = [pod for pod in client.list("pods", namespace="shop") if "deletionTimestamp" not in pod["metadata"]]
        assert [(pod["spec"]["containers"][0]["image"], pod["status"]["phase"]) for pod in pods] == [
            ("app:2", "Running")
        ] * 3

        client.delete("namespace/shop", timeout=120)
        assert "shop" not in [namespace["metadata"]["name"] for namespace in client.list("namespaces")]
        assert client.list("pods,replicasets,configmaps", namespace="shop") == []
    assert [line for log in logs for line in log.read_text().splitlines() if "is forbidden: User" in line] == []
