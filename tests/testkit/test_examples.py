"""The projects in examples/, run as its README says."""

import os

from tests.support.processes import run_kubeling
from tests.support.programs import BIN, ROOT, program
from tests.testkit.run_pytest import run_pytest

EXAMPLES = ROOT / "examples"


def test_the_operator_and_the_launcher(tmp_path):
    status, output = run_pytest(tmp_path, "operator", "launcher", cwd=EXAMPLES)
    assert (status, " 9 passed" in output) == (0, True), output


def test_the_spawner(tmp_path):
    status, output = run_pytest(tmp_path, "spawner", cwd=EXAMPLES)
    assert (status, " 3 passed" in output, "Unmatched" in output) == (0, True, False), output


def test_the_chart(tmp_path):
    program("kubectl"), program("helm")
    environment = {**os.environ, "HOME": str(tmp_path), "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    done = run_kubeling("run", "--", "sh", EXAMPLES / "chart" / "test.sh", env=environment)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "The chart works."), done.stderr
