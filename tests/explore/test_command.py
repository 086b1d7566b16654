import re
import shlex
import sys

import pytest

from tests.support.processes import run_kubeling

OPERATOR = shlex.join([sys.executable, "partial_setup.py"])
# It stands for a test in any language, which knows only its KUBECONFIG.
TEST = """
import time
from plain import call, find

call("POST", "widgets", {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "db"}, "spec": {}})
while not find("widgets/db").get("status"):
    time.sleep(0.02)
"""


@pytest.fixture
def explore(project):
    (project / "check.py").write_text(TEST)

    def explore(*flags, test="check.py"):
        arguments = ["--operator", OPERATOR, "-f", "crd.yaml", *flags, "--", sys.executable, test]
        return run_kubeling("explore", *arguments, cwd=project, timeout=300)

    return explore


def test_a_finding_has_a_timeline_and_a_command_that_replays_it(explore, project):
    done = explore("--budget", "1", "--recovery", "200ms")
    assert done.returncode == 1, done.stderr
    assert done.stdout.startswith("killed after it created secret/db-key: secret/db-cert was never created\n")
    assert "left untried by the budget" in done.stdout
    assert (project / re.search("timeline: (.*)", done.stdout)[1]).is_file()

    _, *arguments = shlex.split(re.search("replay: (.*)", done.stdout)[1])
    assert "--replay=kill-after:create:secret/db-key:1" in arguments
    done = run_kubeling(arguments[0], "--ignore", "secret/db-cert", *arguments[1:], cwd=project, timeout=300)
    assert (done.returncode, done.stdout.partition(",")[0]) == (0, "no findings in 1 trial"), done.stderr


def test_a_test_that_fails_without_faults_shows_its_output(explore, project):
    (project / "broken.py").write_text("raise SystemExit('no such widget')")
    done = explore(test="broken.py")
    assert done.returncode == 1
    assert "the test fails without faults: exit status 1 after 'no such widget'" in done.stdout
    assert "--- output of the test ---\nno such widget\n" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--operator", "no-such-operator", "--", "true"], 1, 'cannot run "no-such-operator": No such file'),
        (
            ["--operator", OPERATOR, "-f", "crd.yaml", "--", "no-such-test"],
            1,
            'cannot run "no-such-test": No such file',
        ),
        (["--operator", "sleep '60", "--", "true"], 2, "No closing quotation"),
        (["--operator", "sleep 60", "-f", "missing.yaml", "--", "true"], 1, "missing.yaml"),
    ],
)
def test_bad_input_is_named(arguments, status, message, project):
    done = run_kubeling("explore", *arguments, cwd=project)
    assert (done.returncode, message in done.stderr, "Traceback" in done.stderr) == (status, True, False), done.stderr
