"""What Windows does differently, imitated here: a code page for standard output, and PATHEXT."""

import json
import os
import subprocess
import sys

import pytest
import yaml

from kubeling._util.programs import find_program
from tests.support.programs import KUBELING
from tests.toolkit.objects import config

TEXT = "é ✓ 日本 😀 \x1b[31m"


def test_output_is_utf_8_whatever_the_code_page(client, kubectl, kubeconfig, home, tmp_path):
    def output(*args, status=0):
        command = [*KUBELING, *args, "--kubeconfig", kubeconfig, "-n", home]
        done = subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True, timeout=60)
        assert done.returncode == status, done.stderr
        return (done.stdout + done.stderr).decode()

    client.apply(config("a", {"text": TEXT}))
    assert json.loads(output("get", "cm/a", "-o=json"))["data"] == {"text": TEXT}
    assert yaml.safe_load(output("get", "cm/a", "-o=yaml"))["data"] == {"text": TEXT}
    value = ("get", "cm/a", "-o=jsonpath={.data.text}")
    assert output(*value) == kubectl(*value) == TEXT
    (tmp_path / "a.json").write_text(json.dumps(config("a", {"text": "語"})))
    assert "+  text: 語\n" in output("diff", "-f", tmp_path / "a.json", status=1)
    assert "└─" in output("tree", f"namespace/{home}")
    assert '"語" not found' in output("get", "cm/語", status=1)


@pytest.mark.parametrize(
    ("command", "found"),
    [
        ("az", "first/az.CMD"),
        ("az.EXE", "second/az.EXE"),
        ("gke.auth", "second/gke.auth.EXE"),
        ("./second/az", "second/az.EXE"),
        ("here", None),
    ],
)
def test_a_program_is_found_by_pathext_and_not_in_the_current_folder(tmp_path, monkeypatch, command, found):
    for name in ("first/az", "first/az.CMD", "second/az.EXE", "second/gke.auth.EXE", "az.EXE", "here.CMD"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", os.pathsep.join(str(tmp_path / folder) for folder in ("first", "second")))
    monkeypatch.setenv("PATHEXT", ".EXE;.CMD")
    with monkeypatch.context() as windows:
        windows.setattr(sys, "platform", "win32")
        result = find_program(command)
    assert tmp_path / result == tmp_path / (found or command)
