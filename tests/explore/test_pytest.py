import re
import shlex

import pytest

from tests.testkit.run_pytest import run_pytest

QUICK = "--kubeling-recovery=200ms"
KILLS = ("--kubeling-replay=kill-after:create:*", "--kubeling-replay=kill-before:create:*")


def ordinary_test(operator, *, marker="", variables="{}", body="widgets.create()"):
    return f"""
{marker}
def test_it(kube_cluster, kube_client, tmp_path):
    widgets = Widgets(kube_cluster, kube_client)
    with kube_cluster.run_operator([sys.executable, "{operator}.py"], env={variables}):
        {body}
"""


def test_findings_are_grouped_and_can_be_replayed_also_with_xdist(project):
    status, printed = run_pytest(project, "suite.py", "-k", "partial_setup", *KILLS, QUICK, "-n", 2)
    assert status == 1
    assert "1 failed, 1 passed" in printed
    assert re.search(r"\[flawed\]: 1 finding in \d+ trials", printed)
    assert re.search(r"\[mended\]: no findings in \d+ trials", printed)
    assert re.search(r"the same at: .*kill-before:create:secret/db-cert:1", printed)
    assert re.search(r"test_partial_setup\[mended\]: trial 1 of \d+: kill-after", printed)
    [page] = (project / "kubeling-findings").iterdir()
    assert f"timeline: {page}" in printed
    assert "secret/db-cert was never created" in page.read_text()

    _, *arguments = shlex.split(re.search("replay: (.*)", printed)[1])
    status, printed = run_pytest(project, *arguments)
    assert (status, "1 finding in 1 trial," in printed) == (1, True)


@pytest.mark.parametrize("marker", ["", "@pytest.mark.kubeling(seed=1)"])
def test_what_differs_in_any_run_does_not_count(explore, marker):
    status, printed = explore(ordinary_test("varied", marker=marker), "--kubeling-replay=kill-after")
    assert status == 0, printed
    assert "no findings in 5 trials" in printed


def test_an_object_that_only_some_clean_runs_leave_is_named(explore):
    extra = "{'apiVersion': 'v1', 'kind': 'Secret', 'metadata': {'name': 'extra'}}"
    body = f"next(RUNS) % 2 and kube_client.create({extra}); widgets.create()"
    source = ordinary_test("partial_setup", marker="RUNS = iter(range(99))", body=body)
    status, printed = explore(source, "--kubeling-replay=kill-before:create:secret/db-key:1")
    assert status == 0, printed
    assert "not compared, since their number differs with no fault: secret/extra\n" in printed


@pytest.mark.parametrize(
    "body",
    [
        "widgets.create()",
        # It takes the first Secret as a sign that all is done.
        "widgets.submit(); kube_cluster.wait_until(lambda: kube_client.list('secrets')); time.sleep(1.5); "
        "assert kube_client.list('services')",
    ],
)
def test_an_operator_that_is_slow_to_recover_passes(explore, body):
    variables = '{"STARTED": tmp_path / "started", "PAUSE": "4"}'
    source = ordinary_test("varied", variables=variables, body=body)
    status, printed = explore(source, "--kubeling-replay=kill-after:create:secret/db-*:1")
    assert status == 0, printed
    assert "no findings in 1 trial," in printed


@pytest.mark.parametrize("failing_run", [1, 2])
def test_a_flaky_test_is_reported_as_that(explore, failing_run):
    body = f"widgets.create(); runs.append(1); assert len(runs) != {failing_run}"
    status, printed = explore(ordinary_test("varied", marker="runs = []", body=body), "--kubeling-explore")
    assert status == 1
    assert "the test is flaky without faults: 1 of 2 clean runs failed, with AssertionError" in printed


def test_a_budget_leaves_points_untried_and_says_which(explore):
    marker = "@pytest.mark.kubeling_explore(ignore='secret/*-cert', skip=['error', 'lose-reply:*'])"
    status, printed = explore(
        ordinary_test("partial_setup", marker=marker), "--kubeling-explore", "--kubeling-budget=1"
    )
    assert status == 0, printed
    assert "no findings in 1 trial," in printed
    assert "8 left untried by the budget: 2 kill-after, 1 down, 1 expire, 3 kill-before, 1 stale\n" in printed


def test_other_tests_and_wider_fixtures_run_once(explore, project):
    source = """
        def note(word):
            with open("notes", "a") as file:
                file.write(word + " ")

        @pytest.fixture(scope="module", autouse=True)
        def shared():
            note("up")
            yield
            note("down")

        def test_plain():
            note("plain")

        def test_idle(kube_cluster):
            note("idle")
            kube_cluster.run_operator([sys.executable, "varied.py"])
    """
    status, printed = explore(source, "--kubeling-explore")
    assert (status, "2 passed" in printed) == (0, True)
    assert (project / "notes").read_text() == "up plain idle idle idle down "


def test_what_cannot_be_explored_says_why(explore):
    source = (
        ordinary_test("varied")
        + """
@pytest.mark.kubeling_explore(ignored="x")
def test_marker(kube_cluster):
    kube_cluster.run_operator([sys.executable, "varied.py"])

@pytest.fixture(scope="module")
def shared():
    import kubeling
    with kubeling.Cluster() as cluster, cluster.run_operator([sys.executable, "varied.py"]):
        yield

def test_shared(shared):
    pass
"""
    )
    status, printed = explore(source, "--kubeling-replay=kill-after:patch:widget/db:1")
    assert (status, "3 failed" in printed) == (1, True)
    assert "no point kill-after:patch:widget/db:1. Did you mean kill-after:patch:widget/db/status:1?" in printed
    assert "the marker kubeling_explore takes only the keywords ignore and skip" in printed
    assert "its operator or its cluster outlives the test" in printed


def test_a_bad_budget_is_a_usage_error(explore):
    status, printed = explore("", "--kubeling-explore", "--kubeling-budget=soon")
    assert (status, printed.strip()) == (
        4,
        "ERROR: --kubeling-budget: 'soon' is neither a time, such as 10m, nor a number of trials",
    )
