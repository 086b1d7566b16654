import contextlib
import os
import subprocess

import pytest


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    for name in [variable for variable in os.environ if variable.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def launch(tmp_path):
    """Starts a program that runs until the test ends. The end of its log is shown if the test fails."""
    with contextlib.ExitStack() as stack:

        def launch(name, *command, **environment):
            log = tmp_path / f"{name}.log"
            stack.callback(lambda: print(f"--- {name}\n{log.read_text()[-6000:]}"))
            output = stack.enter_context(log.open("w"))
            process = subprocess.Popen(
                list(map(str, command)), stdout=output, stderr=output, env=os.environ | environment
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return log

        yield launch
