"""The documentation is true: its examples run as typed, and what it names exists."""

import dataclasses
import os
import re
import shlex
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

import kubeling
import kubeling.testing
from kubeling._cri.simulated.behaviour import parse_annotation
from tests.support.containers import require_containers
from tests.support.etcd import running_etcd, spare_port
from tests.support.images import busybox_archive
from tests.support.pages import follow
from tests.support.programs import BIN, ROOT, program, write_kubeling
from tests.support.reference import SCRIPT, reference_cluster

PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in sorted((*ROOT.glob("*.md"), *ROOT.glob("[!.]*/**/*.md")))
}
# What each page's prose tells its reader to have, as fixtures.
GIVEN = {
    "README.md": ("a_clone", "an_empty_environment", "an_image"),
    "CONTRIBUTING.md": ("a_clone", "no_reference_left"),
    "docs/access.md": ("a_cluster",),
    "docs/containers.md": ("an_image",),
    "docs/exploration.md": ("a_kopf_with_no_other_clients",),
    "docs/insight.md": ("a_cluster",),
    "docs/nodes.md": ("a_bare_server",),
    "docs/operations.md": ("an_address", "an_etcd"),
    "docs/toolkit.md": ("a_cluster",),
    "docs/toolkit-reference.md": ("a_cluster",),
}

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the examples are for a POSIX shell")


@pytest.fixture
def home(tmp_path, monkeypatch):
    """A reader's home folder, with Kubeling and kubectl installed, and an empty folder to work in."""
    program("kubectl")
    for name in ("bin", "tmp", "work"):
        (tmp_path / name).mkdir()
    write_kubeling(tmp_path / "bin")
    for folder in (BIN, Path(sys.executable).parent, tmp_path / "bin"):
        monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
    monkeypatch.setenv("K8S_REFERENCE", str(BIN.parent))
    monkeypatch.setenv("OWN_HOME", str(Path.home()))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    for name in ("XDG_DATA_HOME", "KUBECACHEDIR", "KUBELING_REFERENCE", "PYTEST_ADDOPTS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path


@pytest.fixture
def a_clone(home):
    # Other tests write bytecode meanwhile.
    shutil.copytree(ROOT, Path.cwd(), ignore=shutil.ignore_patterns(".*", "__pycache__"), dirs_exist_ok=True)


@pytest.fixture
def an_empty_environment(home, monkeypatch):
    venv.create(home / "venv", symlinks=True)
    (home / "bin" / "kubeling").unlink()
    programs = home / "venv" / "bin"
    # This environment's pip is used, with its settings and cache, since installing another takes seconds.
    pip = shlex.join([sys.executable, "-m", "pip", "--python", str(programs / "python")])
    (programs / "pip").write_text(f'#!/bin/sh\nHOME="$OWN_HOME" PIP_COMPILE=no exec {pip} "$@"\n')
    (programs / "pip").chmod(0o755)
    monkeypatch.setenv("PATH", os.pathsep.join([str(programs), str(BIN), os.defpath]))
    monkeypatch.delenv("PYTHONPATH", raising=False)


@pytest.fixture
def no_reference_left(home):
    """Stops the page's reference cluster, even if the page fails first."""
    yield
    for pid_file in list(home.glob("tmp/*/etcd.pid")):
        subprocess.run([SCRIPT, "down", pid_file.parent], check=True)


@pytest.fixture
def a_cluster(cluster, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig))


@pytest.fixture
def a_kopf_with_no_other_clients(home):
    """kopf imports every client that is installed, which would be most of each start."""
    hidden = 'sys.modules.update(dict.fromkeys(("kubernetes", "kubernetes_asyncio", "pykube")))'
    (home / "bin" / "kopf").write_text(f"#!{sys.executable}\nimport sys\n{hidden}\nfrom kopf.cli import main\nmain()\n")
    (home / "bin" / "kopf").chmod(0o755)


@pytest.fixture
def a_bare_server(home):
    with reference_cluster("none") as kubeconfig:
        shutil.copy(kubeconfig, "envtest.kubeconfig")
        yield


@pytest.fixture
def an_address(monkeypatch):
    monkeypatch.setenv("ADDRESS", "127.0.0.1")
    monkeypatch.setenv("PORT", str(spare_port()))


@pytest.fixture
def an_image(home):
    require_containers()
    shutil.copy(busybox_archive(), "busybox.tar")


@pytest.fixture
def an_etcd(monkeypatch):
    with running_etcd() as etcd:
        monkeypatch.setenv("ETCD", etcd.endpoints)
        yield


@pytest.mark.parametrize("page", PAGES)
def test_examples(page, home, request):
    for fixture in GIVEN.get(page, ()):
        request.getfixturevalue(fixture)
    follow(PAGES[page], home)


@pytest.mark.parametrize(
    ("page", "complaint"),
    [
        ("```\ntrue\n```", "nothing runs the block on line 1"),
        ("- a list\n\n  ~~~yaml\n  kind: Pod\n  ~~~", "nothing runs the block on line 3"),
        ("    true", "nothing runs"),
        ("```console\ntrue\n```", "nothing runs"),
        ("```yaml\n# k8s/a.yaml\n```\n```sh\necho k8s/b.yaml\n```", "nothing uses k8s/a.yaml"),
        ("```sh\nfalse | cat\ntrue\n```", "cat failed"),
        ("```sh\nword=one\n```\n```console\n$ echo \\\n  $word\ntwo\n```", r"printed:\n *one"),
        ("```sh\nkubeling up --nonsense\n```", "No such option"),
    ],
)
def test_a_bad_example_is_found(page, complaint, home):
    with pytest.raises(AssertionError, match=complaint):
        follow(page, home)


def test_every_make_target_exists():
    named = {target for text in PAGES.values() for target in re.findall(r"`make\s+([\w-]+)", text)}
    assert {"test", "bench"} <= named <= set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE))


def test_every_link_leads_somewhere():
    for page in map(ROOT.joinpath, PAGES):
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), f"{page.name}: {path}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], (
                    page
                )


def test_the_toolkits_reference_names_every_condition_and_method():
    text = PAGES["docs/toolkit-reference.md"]
    methods = [name for name in vars(kubeling.Client) if not name.startswith("_") and name != "close"]
    conditions = [name for name in kubeling.conditions.__all__ if name.islower()]
    assert [name for name in [*methods, *conditions] if f"`{name}" not in text] == []


def test_each_behaviour_in_the_guide_is_what_its_annotation_says():
    def in_seconds(behaviour):
        return [getattr(value, "seconds", value) for value in dataclasses.astuple(behaviour)]

    rows = re.findall(r"^\| [^|`]+ \| `(\w+=[^`]+)`[^|]* \| `([^`]+)` \|$", PAGES["docs/testing.md"], re.MULTILINE)
    assert len(rows) == 11
    for arguments, annotation in rows:
        [parsed] = parse_annotation(annotation).values()
        assert in_seconds(parsed) == in_seconds(eval(f"kubeling.testing.Behaviour({arguments})"))


def test_the_test_kits_reference_names_all_that_is_public():
    classes = [kubeling.Cluster, *(getattr(kubeling.testing, name) for name in kubeling.testing.__all__)]
    members = {name for cls in classes for name in (*vars(cls), *vars(cls).get("__annotations__", ()), cls.__name__)}
    text = PAGES["docs/testing-reference.md"]
    assert [name for name in sorted(members) if not name.startswith("_") and f"`{name}" not in text] == []
