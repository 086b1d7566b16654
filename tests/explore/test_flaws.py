"""Each operator in `operators/` is found out, and its mended twin is not.

CI takes a flaw for each kind of fault, at the point that shows it. `make explore` takes every flaw and every point.
"""

import os

import pytest

from tests.testkit.run_pytest import run_pytest

FLAWS = {
    "partial_setup": (
        "kill-after:create:secret/db-key:1",
        "killed after it created secret/db-key: secret/db-cert was never created",
    ),
    "generated_name": (
        "kill-after:create:configmap/*:1",
        "killed after it created configmap/*: configmap/db-* was doubled",
    ),
    "blind_retry": (
        "lose-reply:create:configmap/*:1",
        "lost the reply when it created configmap/*: configmap/db-* was doubled",
    ),
    "missed_deletion": (
        "down:delete:widget/db:1",
        "down while the test deleted widget/db: configmap/db was left behind",
    ),
    "reused_name": (
        "expire:delete:widget/db:1",
        "its watch expired while the test deleted widget/db: configmap/config-2 was never created",
    ),
    "dropped_conflict": (
        "conflict:update:configmap/db:1",
        'another write came just before it updated configmap/db: configmap/db has data.size = "1", not "2"',
    ),
    "error_as_absence": (
        "error:get:configmap/db:1",
        "got a server error when it tried to read configmap/db: configmap/db was left behind",
    ),
    "early_finalizer": (
        "kill-after:patch:widget/db:2",
        "killed after it patched widget/db for the 2nd time: configmap/db was left behind",
    ),
    "stuck_finalizer": (
        "kill-after:delete:configmap/db:1",
        "killed after it deleted configmap/db: widget/db is stuck in deletion, held by example.com/cleanup",
    ),
    "stale_cache": (
        "stale:create:secret/*:1",
        "its reads were stale after it created secret/*: secret/db-* was doubled",
    ),
    "old_view": (
        "rewind:delete:widget/db:1",
        "restarted with a view from when the test deleted widget/db: persistentvolumeclaim/db was deleted, with its",
    ),
    "second_password": (
        "kill-after:create:secret/db-server:1",
        "killed after it created secret/db-server: data.password of secret/db-client no longer equals data.password",
    ),
    "outside_effect": (
        "kill-before:patch:widget/db/status:1",
        "killed before it patched widget/db/status: the test failed: AssertionError: assert 2 == 1",
    ),
    "repeated_create": (
        "kill-after:create:configmap/db:1",
        "killed after it created configmap/db: widget/db has ",
    ),
    "split_patch": (
        "kill-after:patch:widget/db:1",
        "killed after it patched widget/db: widget/db has no status.ready",
    ),
    "permanent_error": (
        "error:patch:widget/db/status:1",
        "got a server error when it tried to patch widget/db/status: widget/db has no status.ready",
    ),
}
RUNS = int(os.environ.get("KUBELING_EXPLORE_RUNS", 0))
ONE_FOR_EACH_FAULT = ["second_password", "outside_effect", "missed_deletion", "reused_name", "stale_cache", "old_view"]
ONE_FOR_EACH_FAULT += ["dropped_conflict", "permanent_error", "blind_retry"]


@pytest.mark.parametrize("flaw", FLAWS if RUNS else ONE_FOR_EACH_FAULT)
@pytest.mark.parametrize("_run", range(RUNS or 1))
def test_a_flaw_is_found(project, flaw, _run):
    point, sentence = FLAWS[flaw]
    choice = "--kubeling-explore" if RUNS else f"--kubeling-replay={point}"
    status, printed = run_pytest(project, f"suite.py::test_{flaw}[flawed]", choice, "--kubeling-recovery=200ms")
    assert status == 1, printed
    # Among all points, another may show the same damage first, as when the test's next step falls in a restart.
    assert (f": {sentence.partition(': ')[2]}" if RUNS else f"\n  {sentence}") in printed


@pytest.mark.parametrize("flaw", FLAWS if RUNS else ONE_FOR_EACH_FAULT)
@pytest.mark.parametrize("_run", range(RUNS or 1))
def test_its_mended_twin_passes(project, flaw, _run):
    choice = "--kubeling-explore" if RUNS else f"--kubeling-replay={FLAWS[flaw][0].partition(':')[0]}"
    status, printed = run_pytest(project, f"suite.py::test_{flaw}[mended]", choice)
    assert status == 0, printed
    assert "no findings in" in printed
    assert "in 0 trials" not in printed
