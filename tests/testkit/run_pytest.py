"""Runs pytest as a user of the plugin does, in a process of its own."""

import os
import subprocess
import sys
from importlib.metadata import entry_points

from tests.support.programs import BIN

# Where Kubeling is on the path but not installed, pytest does not find the plugin by itself.
PLUGIN = [] if entry_points(group="pytest11", name="kubeling") else ["-p", "kubeling.testing._plugin"]


def run_pytest(home, *arguments, cwd=None, timeout=300, **environment):
    """Returns its exit status and all that it printed. `home` stands in for the user's own."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    path = os.pathsep.join([str(BIN), os.path.dirname(sys.executable), os.environ["PATH"]])  # noqa: PTH120
    # pytest would rewrite each of these plugins' many modules, which takes seconds.
    quick = ["-p", "no:hypothesispytest", "-p", "no:anyio", "-p", "no:cacheprovider"]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *PLUGIN, *quick, "-ra", *map(str, arguments)],
        cwd=cwd or home,
        env={**kept, "HOME": str(home), "PATH": path, "COLUMNS": "200", **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=timeout,
    )
    return done.returncode, done.stdout
