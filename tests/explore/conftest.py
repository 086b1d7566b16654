import shutil
import textwrap
from pathlib import Path

import pytest

from tests.testkit.run_pytest import run_pytest

HEADER = """\
import sys, time
from pathlib import Path
import pytest
from suite import Widgets

pytestmark = pytest.mark.kubeling(manifests=Path(__file__).with_name("crd.yaml"))
"""


@pytest.fixture
def project(tmp_path):
    """A user's folder, with the operators and their tests."""
    shutil.copytree(Path(__file__).with_name("operators"), tmp_path, dirs_exist_ok=True)
    return tmp_path


@pytest.fixture
def explore(project):
    """Runs pytest on a test module with this text."""

    def explore(source, *arguments):
        (project / "test_it.py").write_text(HEADER + textwrap.dedent(source))
        return run_pytest(project, "test_it.py", *arguments)

    return explore
