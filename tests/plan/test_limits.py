"""A plan refuses a change that adds too many pods to rehearse."""

import json

import pytest

import kubeling
from kubeling._plan import limits
from tests.support.objects import deployment, workload
from tests.support.processes import run_kubeling

TOO_MANY = "the change adds more than the 10,000 pods that a plan rehearses"


@pytest.fixture
def planner(cluster, monkeypatch):
    monkeypatch.setattr(limits, "_PODS_ON_TRIAL", 20)
    return kubeling.plan(cluster.client())


@pytest.mark.parametrize("kind", ["Deployment", "ReplicaSet", "StatefulSet", "Job"])
def test_a_million_replicas_are_refused(planner, kind):
    with pytest.raises(kubeling.RefusedError, match=f"{TOO_MANY}: 1,000,000 for {kind} default/web$"):
        planner.apply(workload(kind, "web", 1_000_000))


def test_workloads_add_up(planner):
    with pytest.raises(kubeling.RefusedError, match=f"{TOO_MANY}: 6,000 for Deployment default/b, 5,000 for"):
        planner.apply([deployment("a", 5000), deployment("b", 6000)])


def test_a_quota_that_stops_the_pods_is_shown_instead(cluster, planner):
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "few"}, "spec": {"hard": {"pods": "3"}}}
    cluster.client().create(quota)
    cluster.settle()
    assert [cause.reason for cause in planner.apply(deployment("web", 1_000_000)).refused] == ["quota"]


def test_the_command_refuses_to_scale_that_far(cluster, tmp_path):
    cluster.client().apply(deployment("web", 1))
    cluster.settle()
    (tmp_path / "web.json").write_text(json.dumps(deployment("web", 1_000_000)))
    done = run_kubeling("plan", "apply", "-f", tmp_path / "web.json", "--kubeconfig", cluster.kubeconfig)
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1] == f"Error: {TOO_MANY}: 999,999 for Deployment default/web"
