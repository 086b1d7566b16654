"""The real programs and the outside data that tests use."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
BIN = Path(os.environ.get("K8S_REFERENCE", CACHE / "k8s-reference")) / "bin"
MANIFESTS = Path(os.environ.get("KUBELING_MANIFESTS", ROOT.parent / "shared" / "manifests"))
KUBELING = [sys.executable, "-m", "kubeling"]


def program(name):
    """One of the reference's programs. If it is missing the test is skipped, except in CI, where it fails."""
    if not (BIN / name).exists():
        refuse = pytest.fail if os.environ.get("CI") else pytest.skip
        refuse(f"{name} is not installed: run tools/reference-cluster install")
    return str(BIN / name)


def manifest(name):
    """A file of another project's, which is not ours to keep. If it is missing the test is skipped."""
    if not (MANIFESTS / name).exists():
        pytest.skip(f"{name} is not in the folder that KUBELING_MANIFESTS names")
    return MANIFESTS / name


class Kubectl:
    """The real kubectl, tied to one kubeconfig. A call returns its output, and fails the test on an error."""

    def __init__(self, kubeconfig, cache):
        self.command = [program("kubectl"), "--kubeconfig", str(kubeconfig), "--cache-dir", str(cache)]

    def attempt(self, *args, stdin=""):
        return subprocess.run([*self.command, *map(str, args)], input=stdin, capture_output=True, text=True, timeout=90)

    def __call__(self, *args, stdin=""):
        done = self.attempt(*args, stdin=stdin)
        assert done.returncode == 0, done.stderr
        return done.stdout


def write_kubeling(folder):
    """The command as pip would write it, for a shell to find."""
    (folder / "kubeling").write_text(f"#!{sys.executable}\nfrom kubeling.__main__ import main\nmain()\n")
    (folder / "kubeling").chmod(0o755)
