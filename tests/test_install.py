"""The package as users get it: built into a wheel from a git URL, and run away from the checkout."""

import os
import shutil
import subprocess
import sys

from tests.support.programs import ROOT, program


def test_it_installs_from_a_git_url_and_runs(tmp_path):
    repository, site = tmp_path / "repository", tmp_path / "site"
    shutil.copytree(ROOT / "src", repository / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, repository)
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        subprocess.run([*git, *arguments], check=True, capture_output=True)
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--target", site]
    subprocess.run([*install, f"git+{repository.as_uri()}"], check=True)
    shutil.rmtree(repository)

    def output(*command):
        environment = {**os.environ, "PYTHONPATH": str(site)}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True, timeout=120)

    assert output(sys.executable, "-c", "import kubeling; print(kubeling.__file__)").startswith(str(site))
    assert (site / "kubeling" / "py.typed").exists()
    kubectl = [program("kubectl"), "--cache-dir", tmp_path / "cache"]
    assert output(site / "bin" / "kubeling", "run", "--", *kubectl, "create", "ns", "a") == "namespace/a created\n"
