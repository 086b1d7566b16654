"""The ways to get a timeline: `Cluster`, pytest and `kubeling run`."""

import os
import re
import signal
import subprocess

import pytest

import kubeling
from tests.support.objects import config_map
from tests.support.processes import run_kubeling
from tests.support.programs import KUBELING, program
from tests.testkit.run_pytest import run_pytest
from tests.timeline.page_data import data_in, marks_in, objects_in

SUITE = """
import pytest

@pytest.mark.parametrize("name", ["../a", "../A", "x" * 300])
def test_passes(kube_cluster, name):
    pass

def test_fails(kube_client):
    kube_client.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "mine"}})
    assert False

def test_has_no_cluster():
    pass
"""


def test_a_cluster_writes_where_it_was_told_even_after_an_error(tmp_path, monkeypatch):
    def fail():
        with kubeling.Cluster(timeline="link.html") as cluster:
            monkeypatch.chdir("/")
            cluster.client().create(config_map("a"))
            raise ZeroDivisionError

    monkeypatch.chdir(tmp_path)
    (tmp_path / "link.html").symlink_to("run.html")
    with pytest.raises(ZeroDivisionError):
        fail()
    assert objects_in(tmp_path / "run.html") == ["ConfigMap/a"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("missing/run.html", "No such file or directory"),
        ("", "it is a folder"),
        ("pipe", "it is not a regular file"),
        ("x" * 300, "File name too long"),
    ],
)
def test_a_path_that_cannot_be_written_is_refused_at_once(name, cause, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(kubeling.KubelingError, match=f"cannot write the timeline to .*: {cause}"):
        kubeling.Cluster(timeline=tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == ["pipe"]


def test_pytest_writes_a_page_for_each_cluster_and_names_that_of_a_failed_test(tmp_path):
    (tmp_path / "test_suite.py").write_text(SUITE)
    status, output = run_pytest(tmp_path, "-n", 1, "--kubeling-timeline", "out/pages")
    pages = {data_in(page)["title"]: page for page in (tmp_path / "out" / "pages").iterdir()}
    assert (status, len(pages)) == (1, 4), output
    assert len({page.name.lower() for page in pages.values() if re.fullmatch(r"[\w-]{1,130}\.html", page.name)}) == 4
    failed = pages["test_suite.py::test_fails"]
    assert re.search(rf"Kubeling: timeline -+\n{re.escape(str(failed))}\n", output)
    assert objects_in(failed) == ["ConfigMap/mine"]


def test_pytest_refuses_a_folder_that_it_cannot_make(tmp_path):
    (tmp_path / "file").touch()
    status, output = run_pytest(tmp_path, "--kubeling-timeline=file/pages")
    assert (status, output.strip()) == (
        4,
        'ERROR: --kubeling-timeline: cannot make the folder "file/pages": Not a directory',
    )


@pytest.mark.parametrize("store", ["memory", "sqlite"])
def test_run_writes_the_page_of_a_command_that_fails(store, tmp_path):
    create = f"{program('kubectl')} --cache-dir cache create deployment web --image nginx"
    done = run_kubeling(
        "run", "--store", store, "--timeline", "run.html", "sh", "-c", f"{create}; {create}", cwd=tmp_path
    )
    page = tmp_path / "run.html"
    assert (done.returncode, marks_in(page)) == (1, [("start", "sh started"), ("exit", "sh exited with status 1")])
    assert objects_in(page)[0] == "Deployment/web"
    data = data_in(page)
    by_clients = [
        (data["authors"][entry["author"]]["name"], entry["action"])
        for entry in data["runs"][0]["entries"]
        if "author" in entry and not data["authors"][entry["author"]]["isBuiltin"]
    ]
    assert by_clients == [("kubectl", "created"), ("kubectl", "failed")]


def test_run_writes_the_page_when_it_is_stopped(tmp_path):
    # The signal may come before `run` has handlers, unless the command has had an answer from it.
    script = f"{program('kubectl')} --cache-dir cache get namespace default -o name; exec sleep 60"
    command = [*KUBELING, "run", "--timeline", "run.html", "sh", "-c", script]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"namespace/default\n"
        process.send_signal(signal.SIGTERM)
    assert (process.returncode, marks_in(tmp_path / "run.html")[-1]) == (143, ("exit", "sh exited with status 143"))


def test_run_starts_no_command_whose_page_cannot_be_written(tmp_path):
    done = run_kubeling("run", "--timeline", "missing/run.html", "touch", "started", cwd=tmp_path)
    assert done.stderr == 'Error: cannot write the timeline to "missing/run.html": No such file or directory\n'
    assert (done.returncode, list(tmp_path.iterdir())) == (1, [])
