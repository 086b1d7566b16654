"""The kubelet's decisions and reports, for what only a runtime other than the simulated one would tell it."""

from datetime import timedelta

import pytest
from msgspec.structs import replace

from kubeling._cri.runtime import ContainerStatus, PodStatus
from kubeling._kubelet.pod_actions import compute_pod_actions
from kubeling._kubelet.pod_state import pod_state
from kubeling._kubelet.pod_status import generate_status
from tests.testkit.objects import START, container, pod, state, status_of

NOW, ADDRESS = "2030-01-01T00:00:00Z", "192.0.2.2"
RUNNING = ContainerStatus("oci://1", 0, "app:1", "sha256:1", NOW, is_started=True, is_ready=True)
FAILED = replace(RUNNING, is_started=False, is_ready=False, finished_at=NOW, exit_code=128)


def new_pod(policy):
    made = pod(restartPolicy=policy, terminationGracePeriodSeconds=30)
    return {**made, "metadata": {**made["metadata"], "namespace": "default", "uid": "u"}, "status": {}}


def sync(old, address=ADDRESS, **containers):
    """The actions, and the pod with the status that is reported if none of them has any effect yet."""
    observed = pod_state(old, PodStatus(address, containers))
    reported = {**old, "status": generate_status(observed, NOW, is_past_deadline=False)}
    return compute_pod_actions(observed, START, {}), reported


@pytest.mark.parametrize(("policy", "phase", "attempts"), [("Always", "Running", [1]), ("Never", "Failed", [])])
def test_a_container_that_the_runtime_has_lost_counts_as_killed(policy, phase, attempts):
    _, running = sync(new_pod(policy), main=RUNNING)
    _, lost = sync(running, address="")
    assert (state(lost), lost["status"]["phase"]) == ("ContainerStatusUnknown 137", phase)
    actions, _ = sync(lost, address="")
    assert ([start.attempt for start in actions.start], actions.create_sandbox) == (attempts, bool(attempts))


def test_a_process_that_fails_to_start_is_reported_before_it_is_tried_again():
    actions, failed = sync(new_pod("Always"), main=FAILED)
    assert (actions.start, state(failed)) == ([], "Error 128")
    actions, _ = sync(failed, main=FAILED)
    assert [start.attempt for start in actions.start] == [1]
    _, failed_again = sync(failed, main=replace(FAILED, id="oci://2", attempt=1))
    assert status_of(failed_again)["lastState"]["terminated"]["containerID"] == "oci://1"
    actions, _ = sync(failed_again)
    assert (actions.start, actions.requeue_at) == ([], START + timedelta(seconds=10))


def test_a_new_image_starts_only_once_the_old_container_has_stopped():
    _, running = sync(new_pod("Never"), main=RUNNING)
    running["spec"]["containers"] = [container(image="app:2")]
    actions, stopping = sync(running, main=RUNNING)
    [stop] = actions.stop
    assert (stop.grace.end - START, actions.start, state(stopping)) == (timedelta(seconds=30), [], "ready")
    _, stopped = sync(stopping, main=FAILED)
    assert (state(stopped), stopped["status"]["phase"]) == ("ContainerCreating", "Running")
    assert [start.attempt for start in sync(stopped, main=FAILED)[0].start] == [1]
