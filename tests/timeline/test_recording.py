"""What is recorded, and what of it reaches the page's file."""

import base64
import json

import pytest

import kubeling
from kubeling._timeline import recorder
from kubeling._timeline.page import write_page
from kubeling._timeline.recording import CommittedWrite, FailedWrite, Mark
from kubeling.testing import Fault
from tests.support.objects import config_map, deployment, namespace, reference_to
from tests.testkit.objects import secret
from tests.timeline.page_data import data_in, marks_in, objects_in


@pytest.fixture
def page(tmp_path):
    return tmp_path / "run.html"


def writes_to(timeline, collection):
    entries = timeline.recording().entries
    return [entry for entry in entries if not isinstance(entry, Mark) and entry.key.collection == collection]


def changes_in(page, name):
    """For each committed write to the object, its changed fields by their paths."""
    data = data_in(page)
    entries = [entry for entry in data["runs"][0]["entries"] if "changes" in entry]
    writes = [json.loads(entry["changes"]) for entry in entries if data["lanes"][entry["lane"]]["name"] == name]
    return [{field["path"]: (field.get("before"), field.get("after")) for field in fields} for fields in writes]


def test_each_write_has_its_author_and_both_states(cluster):
    timeline = cluster._host.record_timeline()
    cluster.client().create(deployment("web", 1))
    cluster.settle()
    pod = writes_to(timeline, "pods")
    assert [(write.author.name, write.verb, write.subresource) for write in pod] == [
        ("replicaset-controller", "create", ""),
        ("kube-scheduler", "create", "binding"),
        ("kubelet", "update", "status"),
    ]
    assert [write.before for write in pod] == [None, pod[0].after, pod[1].after]
    assert pod[0].at.elapsed < pod[1].at.elapsed < pod[2].at.elapsed
    first, second, *_ = (write.author for write in writes_to(timeline, "deployments.apps"))
    assert (first.name, first.is_builtin) == ("kubeling", False)
    assert (second.name, second.is_builtin) == ("deployment-controller", True)


def test_a_refused_write_is_kept_and_a_write_that_changes_nothing_is_not(cluster):
    timeline, client = cluster._host.record_timeline(), cluster.client()
    client.create(config_map("a", data={"k": "v"}))
    client.patch("configmap/a", {"data": {"k": "v"}})
    with pytest.raises(kubeling.ApiError):
        client.create(config_map("a"))
    with pytest.raises(kubeling.NotFoundError):
        client.get("configmap/b")
    created, refused = writes_to(timeline, "configmaps")
    assert (type(created), type(refused), refused.code, refused.key) == (CommittedWrite, FailedWrite, 409, created.key)


def test_what_a_test_does_to_its_cluster_is_marked(page):
    with kubeling.Cluster(timeline=page) as cluster:
        snapshot = cluster.snapshot()
        with cluster.inject(Fault(500), verb="create"), pytest.raises(kubeling.ApiError):
            cluster.client().create(config_map("a"))
        assert cluster.drop_watches() == 0
        cluster.expire_history()
        cluster.restart()
        cluster.fail_node("node-2")
        cluster.clock.advance(90)
        cluster.recover_node("node-2")
        cluster.restore(snapshot)
    assert marks_in(page) == [
        ("step", "injected: status 500 for verb=create"),
        ("fault", "status 500: create configmaps a"),
        ("step", "lifted: status 500 for verb=create"),
        ("fault", "history expired"),
        ("restart", "API server restarted"),
        ("fault", "node node-2 failed"),
        ("clock", "clock advanced by 0:01:30"),
        ("start", "node node-2 recovered"),
        ("step", "snapshot restored"),
    ]
    assert objects_in(page) == ["ConfigMap/a", "Node/node-2"]


def test_changes_are_named_by_their_paths(page):
    with kubeling.Cluster(timeline=page, controllers="namespace") as cluster:
        client = cluster.client()
        client.create(deployment("web", 1))
        patch = [
            {"op": "add", "path": "/metadata/labels", "value": {"a.b/c": "1"}},
            {"op": "replace", "path": "/metadata/labels/a.b~1c", "value": "2"},
            {"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "httpd"},
        ]
        client.patch("deployment/web", patch[:1], type="json")
        client.patch("deployment/web", patch[1:], type="json")
    assert changes_in(page, "web")[1:] == [
        {"metadata.labels": (None, {"a.b/c": "1"})},
        {
            "metadata.generation": (1, 2),
            'metadata.labels["a.b/c"]': ("1", "2"),
            "spec.template.spec.containers[name=main].image": ("app:1", "httpd"),
        },
    ]


def test_objects_that_own_each_other_both_have_a_lane(page):
    with kubeling.Cluster(timeline=page) as cluster:
        client = cluster.client()
        first = client.create(config_map("a"))
        second = client.create(config_map("b", ownerReferences=[reference_to(first)]))
        client.patch("configmap/a", {"metadata": {"ownerReferences": [reference_to(second)]}})
    assert objects_in(page) == ["ConfigMap/a", "ConfigMap/b"]


def test_two_runs_share_the_lanes_of_generated_names_and_of_names_made_from_them(page):
    def run():
        with kubeling.Cluster() as cluster:
            timeline, client = cluster._host.record_timeline(), cluster.client()
            home = client.create(namespace("", generateName="team-"))["metadata"]["name"]
            for _ in range(2):
                name = client.create(config_map("", generateName="db-"), namespace=home)["metadata"]["name"]
                client.create(secret(f"{name}-key"), namespace=home)
        return timeline.recording()

    write_page(page, {"one": run(), "two": run()})
    assert objects_in(page) == ["Namespace/team-*", *2 * ["ConfigMap/db-*", "Secret/db-*-key"]]


def test_no_secret_value_is_in_the_file_and_a_changed_one_shows_as_changed(cluster, page):
    client, values = cluster.client(), ['from "before" the run', "first-password", "second-password", "tiny"]
    client.create(secret("early", key=values[0]))
    timeline = cluster._host.record_timeline()
    applied = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps({"stringData": values[1:]})}
    client.create(
        secret("db", password=values[1], pin=values[3]) | {"metadata": {"name": "db", "annotations": applied}}
    )
    client.patch("secret/db", {"stringData": {"password": values[2]}})
    token = cluster.kubeconfig_for("default").read_text().partition("eyJ")[2].split()[0].strip('",')
    copies = {"url": f"db://u:{values[1]}@db", "early": json.dumps(values[0]), "token": f"eyJ{token}"}
    client.create(config_map("copies", data=copies))
    client.delete("secret/db")
    timeline.mark("exit", f"it printed {values[2]}")
    write_page(page, {"one": timeline.recording(), "two": timeline.recording()}, notes=[f"got {values[1]}"])

    encoded = [base64.b64encode(value.encode()).decode() for value in values]
    assert [value for value in (*values, *encoded, token[:40]) if value in page.read_text()] == []
    assert changes_in(page, "db")[1] == {"data.password": ("*** (before)", "*** (after)")}
    assert changes_in(page, "copies")[0][""][1]["data"] == {"url": "db://u:***@db", "early": '"***"', "token": "***"}
    assert page.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(("limit", "value"), [("MAX_ENTRIES", 3), ("MAX_BYTES", 35_000)])
def test_the_oldest_writes_are_dropped_and_their_secrets_stay_masked(limit, value, page, monkeypatch):
    monkeypatch.setattr(recorder, limit, value)
    with kubeling.Cluster(timeline=page, nodes=0) as cluster:
        cluster.settle()
        cluster.client().create(secret("db", password="a-long-password"))
        for name in "abcde":
            cluster.client().create(config_map(name, data={"copy": "a-long-password", "padding": "x" * 10_000}))
    assert objects_in(page) == ["ConfigMap/c", "ConfigMap/d", "ConfigMap/e"]
    assert data_in(page)["runs"][0]["dropped"] >= 3
    assert "a-long-password" not in page.read_text()
