"""An ordinary test for each operator in this folder, and for its mended twin. With no fault, all of them pass."""

import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
pytestmark = pytest.mark.kubeling(manifests=HERE / "crd.yaml")


class Widgets:
    def __init__(self, cluster, client, operator=None):
        self.cluster, self.client, self.operator = cluster, client, operator

    def submit(self, size=1):
        widget = {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "db"}, "spec": {"size": size}}
        self.client.create(widget)

    def create(self, size=1):
        self.submit(size)
        self.until("ready", True)

    def until(self, field, value):
        self.cluster.wait_until(lambda: self.client.get("widget/db")["status"][field] == value)

    def delete(self):
        self.client.delete("widget/db", wait=False)
        self.cluster.wait_until(lambda: not self.client.list("widgets"))


@pytest.fixture(params=["flawed", "mended"])
def widgets(request, kube_cluster, kube_client, tmp_path):
    """Runs the operator that the test is named after."""
    script = HERE / f"{request.node.originalname.removeprefix('test_')}.py"
    variables = {"MENDED": "1" if request.param == "mended" else "", "BILLS": tmp_path}
    with kube_cluster.run_operator([sys.executable, script], env=variables) as operator:
        yield Widgets(kube_cluster, kube_client, operator)


def test_partial_setup(widgets):
    widgets.create()


def test_generated_name(widgets):
    widgets.create()


def test_blind_retry(widgets):
    widgets.create()


def test_missed_deletion(widgets):
    widgets.create()
    widgets.delete()


def test_reused_name(widgets):
    widgets.create(size=1)
    widgets.delete()
    widgets.create(size=2)


def test_dropped_conflict(widgets):
    widgets.create()
    widgets.client.patch("widget/db", {"spec": {"size": 2}})
    widgets.until("size", 2)


def test_error_as_absence(widgets):
    widgets.create()
    widgets.delete()


def test_early_finalizer(widgets):
    widgets.create()
    widgets.delete()


def test_stale_cache(widgets):
    widgets.create()


def test_old_view(widgets):
    widgets.create()
    widgets.delete()
    widgets.create()


def test_second_password(widgets):
    widgets.create()


def test_outside_effect(widgets, tmp_path):
    widgets.create()
    assert len(list(tmp_path.iterdir())) == 1


def test_repeated_create(widgets):
    widgets.create()


def test_split_patch(widgets):
    widgets.create()


def test_permanent_error(widgets):
    widgets.create()


def test_stuck_finalizer(widgets):
    widgets.create()
    widgets.delete()
