"""Workloads on simulated nodes: waits that only time ends, big sets, and Services."""

import pytest

import kubeling
from tests.controllers.settled_cluster import SettledCluster, condition
from tests.controllers.workloads import claim, service, with_image, workload

COST = "controller.kubernetes.io/pod-deletion-cost"


def images(settled):
    return sorted(pod["spec"]["containers"][0]["image"] for pod in settled.all("pods"))


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "DaemonSet"])
def test_min_ready_seconds_pace_a_rollout(settled, kind):
    spec = {} if kind == "DaemonSet" else {"replicas": 3}
    spec |= {"progressDeadlineSeconds": 900} if kind == "Deployment" else {}
    settled.create(workload(kind, "web", minReadySeconds=600, **spec))
    settled.advance(minutes=35)
    settled.patch(f"{kind.lower()}/web", with_image("app:2"), type="strategic")
    for updated in (1, 2, 3):
        settled.advance(minutes=5)
        assert images(settled).count("app:2") == updated
        settled.advance(minutes=5)
    settled.advance(minutes=5)
    status = settled.get(f"{kind.lower()}/web")["status"]
    assert (images(settled), status.get("availableReplicas", status.get("numberAvailable"))) == (["app:2"] * 3, 3)


def test_a_rollout_that_makes_no_progress_times_out(settled):
    settled.create(workload("Deployment", "web", {"nodeSelector": {"no": "where"}}))
    settled.advance(minutes=8)
    assert condition(settled.get("deploy/web"), "Progressing")["status"] == "True"
    settled.advance(minutes=3)
    assert condition(settled.get("deploy/web"), "Progressing")["reason"] == "ProgressDeadlineExceeded"


def test_of_two_replica_sets_with_one_template_and_one_age_the_first_by_name_is_the_new_one(settled):
    orphan = workload("ReplicaSet", "web", replicas=0)
    settled.create(*({**orphan, "metadata": {"name": name, "labels": {"app": "web"}}} for name in ("b", "a")))
    settled.create(workload("Deployment", "web", replicas=2))
    assert [found["spec"]["replicas"] for found in settled.all("rs")] == [2, 0]


def test_a_big_set_gives_up_its_cheapest_pod_and_its_service_has_slices_of_a_hundred(settled):
    settled.create(workload("Deployment", "web", replicas=130), service("web"))
    assert sorted(
        len(endpoint_slice["endpoints"])
        for endpoint_slice in settled.all("endpointslices")
        if "web" in str(endpoint_slice)
    ) == [30, 100]
    cheap, *others = settled.names("pods")
    settled.patch(f"pod/{cheap}", {"metadata": {"annotations": {COST: "-1"}}})
    settled.patch("deploy/web", {"spec": {"replicas": 129}})
    assert settled.names("pods") == others
    assert len(settled.get("endpoints/web")["subsets"][0]["addresses"]) == 129


def test_replicas_spread_over_the_nodes_and_stay_spread_as_they_shrink(settled):
    settled.create(workload("Deployment", "web", replicas=4))
    settled.patch("deploy/web", {"spec": {"replicas": 3}})
    assert settled.ready_nodes("web") == ["node-1", "node-2", "node-3"]


def test_on_many_nodes_replicas_that_fit_nowhere_are_placed_when_there_is_room():
    apart = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "web"}}}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}
    with kubeling.Cluster(nodes=110) as cluster:
        settled = SettledCluster(cluster)
        settled.create(workload("Deployment", "web", {"affinity": affinity}, replicas=113))
        messages = [condition(pod, "PodScheduled").get("message", "") for pod in settled.all("pods")]
        assert sum("110 node(s) didn't match pod anti-affinity rules" in message for message in messages) == 3
        cluster.add_node()
        cluster.settle()
        assert len(settled.ready_nodes("web")) == len(set(settled.ready_nodes("web"))) == 111


def test_waiting_for_a_load_balancer_ends(settled, settled_kubectl):
    settled.create(
        service("web", type="LoadBalancer"), service("other", type="LoadBalancer", loadBalancerClass="a.io/b")
    )
    settled_kubectl("wait", "service/web", "--for=jsonpath={.status.loadBalancer.ingress[0].ip}")
    assert settled.get("service/other")["status"] == {"loadBalancer": {}}


def test_a_stateful_set_does_not_take_a_claim_that_is_to_go_with_an_earlier_set_of_its_name():
    earlier = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "earlier"}
    with kubeling.Cluster(controllers="*,-garbagecollector") as cluster:
        settled = SettledCluster(cluster)
        settled.create({**claim(""), "metadata": {"name": "data-db-0", "ownerReferences": [earlier]}})
        settled.create(workload("StatefulSet", "db", replicas=1, volumeClaimTemplates=[claim("data")]))
        assert settled.names("pods") == []
        settled.delete("pvc/data-db-0")
        assert settled.ready_nodes("db") != []
        assert "ownerReferences" not in settled.get("pvc/data-db-0")["metadata"]
