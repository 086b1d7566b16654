"""Runs a page's examples in order: YAML becomes the file that it names, and commands must print what is shown."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import kubeling
from tests.support.programs import KUBELING, ROOT, program
from tests.testing.running import run_pytest


def blocks_of(path):
    return re.findall(r"^```(\w+)\n(.*?)^```", path.read_text(), re.MULTILINE | re.DOTALL)


def run_commands(text):
    for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", text, re.MULTILINE):
        script = f'kubeling() {{ {shlex.join(KUBELING)} "$@"; }}; {command}'
        done = subprocess.run(["sh", "-c", script], capture_output=True, text=True, timeout=60)
        assert (done.returncode, done.stdout) == (0, shown), done.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="the examples are for a POSIX shell")
@pytest.mark.parametrize("page", ["toolkit.md", "toolkit-reference.md", "insight.md", "access.md", "nodes.md"])
def test_examples(cluster, tmp_path, monkeypatch, page):
    monkeypatch.setenv("KUBECONFIG", os.fspath(cluster.kubeconfig))
    monkeypatch.chdir(tmp_path)
    blocks = blocks_of(ROOT / "docs" / page)
    assert blocks
    for language, text in blocks:
        if language == "yaml":
            path = tmp_path / text.splitlines()[0].removeprefix("# ")
            path.parent.mkdir(exist_ok=True)
            path.write_text(text)
        elif language == "python":
            exec(text, {})
        else:
            run_commands(text)


def test_the_readmes_examples(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(program("kubectl")).parent), prepend=os.pathsep)
    monkeypatch.setenv("KUBECACHEDIR", str(tmp_path))
    blocks = dict(blocks_of(ROOT / "README.md"))
    run_commands(blocks["console"])
    (tmp_path / "test_readme.py").write_text(blocks["python"])
    status, output = run_pytest(tmp_path, tmp_path / "test_readme.py", cwd=ROOT)
    assert (status, "1 passed" in output) == (0, True), output


def test_every_link_leads_somewhere():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.md")):
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], page


def test_the_reference_names_every_condition_and_method():
    text = (ROOT / "docs" / "toolkit-reference.md").read_text()
    methods = [each for each in vars(kubeling.Client) if not each.startswith("_") and each != "close"]
    conditions = [each for each in kubeling.conditions.__all__ if each.islower()]
    assert [each for each in [*methods, *conditions] if f"`{each}" not in text] == []
