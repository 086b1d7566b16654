import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from launcher import LaunchError, launch

from kubeling.testing import Behaviour


def test_output_is_shown_while_the_command_runs(kube_cluster, kube_client):
    lines, has_shown = [], threading.Event()

    def train(process):
        process.log("running", *process.command)
        has_shown.wait()
        process.log("done")

    def show(line):
        lines.append(line)
        has_shown.set()

    kube_cluster.script(train, image="trainer")
    launch("trainer:3", ["train", "--fast"], show=show)

    assert lines == ["running train --fast", "done"]
    kube_cluster.settle()
    assert kube_client.list("jobs,pods") == []


@pytest.mark.parametrize(
    ("behaviour", "message"),
    [
        (Behaviour(exit_code=3), "Error, with exit code 3"),
        (Behaviour(out_of_memory=True), "OOMKilled, with exit code 137"),
        (Behaviour(image_pull_error=True), "ImagePullBackOff"),
    ],
)
def test_a_failure_is_explained(kube_cluster, behaviour, message):
    kube_cluster.script(behaviour)
    with pytest.raises(LaunchError, match=message):
        launch("trainer:3", ["train"])


def test_a_flaky_command_is_tried_again(kube_cluster):
    kube_cluster.script(Behaviour(failures=2, logs="trying"))
    lines = []
    with ThreadPoolExecutor() as pool:
        launched = pool.submit(launch, "trainer:3", ["train"], retries=2, show=lines.append)
        kube_cluster.wait_until(lambda: lines)
        kube_cluster.clock.advance(30)  # The Job backs off for 10 s, and then for 20 s.
        launched.result()
    assert lines == ["trying"] * 3


def test_the_role_that_it_needs(kube_cluster):
    launch("trainer:3", ["train"])
    [role] = kube_cluster.requests.least_roles("launcher")
    assert role["rules"] == [
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["watch"]},
        {"apiGroups": [""], "resources": ["pods/log"], "verbs": ["get"]},
        {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["create", "delete"]},
    ]
