"""Runs a page's examples in order: YAML becomes the file that it names, and commands must print what is shown."""

import os
import re
import shlex
import subprocess
import sys

import pytest

import kubeling
from tests.support.programs import KUBELING, ROOT


@pytest.mark.skipif(sys.platform == "win32", reason="the examples are for a POSIX shell")
@pytest.mark.parametrize("page", ["toolkit.md", "toolkit-reference.md", "insight.md"])
def test_examples(cluster, tmp_path, monkeypatch, page):
    monkeypatch.setenv("KUBECONFIG", os.fspath(cluster.kubeconfig))
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "docs" / page).read_text(), re.MULTILINE | re.DOTALL)
    assert blocks
    for language, text in blocks:
        if language == "yaml":
            path = tmp_path / text.splitlines()[0].removeprefix("# ")
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
        elif language == "python":
            exec(text, {})
        else:
            for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", text, re.MULTILINE):
                script = f'kubeling() {{ {shlex.join(KUBELING)} "$@"; }}; {command}'
                done = subprocess.run(["sh", "-c", script], capture_output=True, text=True, timeout=60)
                assert (done.returncode, done.stdout) == (0, shown), done.stderr


def test_the_reference_names_every_condition_and_method():
    text = (ROOT / "docs" / "toolkit-reference.md").read_text()
    methods = [each for each in vars(kubeling.Client) if not each.startswith("_") and each != "close"]
    conditions = [each for each in kubeling.conditions.__all__ if each.islower()]
    assert [each for each in [*methods, *conditions] if f"`{each}" not in text] == []
