"""Backup and restore, and the cluster of format 1 that every release must open whole.

The files in format_1 never change. Their keys protect nothing.
"""

import asyncio
import gzip
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from click.testing import CliRunner

from kubeling._apimachinery.objects import name_of, with_metadata
from kubeling._cli.main import main
from kubeling._controlplane.data_folder import DataFolder
from kubeling._storage.backend import Key, StorageError, Transaction, Write
from kubeling._storage.sqlite.backend import SqliteBackend
from tests.storage.stores import key, on_etcd, opened, put, write
from tests.support.objects import config_map
from tests.support.processes import run_kubeling, up
from tests.support.sessions import DEPLOYMENTS, MAPS, Session, has_rolled_out, version_of
from tests.support.waiting import until

FORMAT_1 = Path(__file__).with_name("format_1")
BACKUP = FORMAT_1 / "cluster.backup"


def kubeling(*arguments):
    done = CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


def refusal(*arguments):
    done = CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == 1
    [line] = done.stderr.splitlines()
    return line


def lines_of(backup):
    header, *lines = map(json.loads, gzip.decompress(backup.read_bytes()).splitlines())
    return header, {Key(line["collection"], line["namespace"], line["name"]): line for line in lines}


def contents_of(backup):
    header, lines = lines_of(backup)
    return header["credentials"], {name: line["object"] for name, line in lines.items()}


@pytest.fixture
def old_folder(tmp_path):
    (folder := tmp_path / "old").mkdir()
    (folder / "kubeling.db").write_bytes(gzip.decompress((FORMAT_1 / "kubeling.db.gz").read_bytes()))
    shutil.copy(FORMAT_1 / "credentials.json", folder)
    return folder


@pytest.fixture
def in_etcd(etcd, prefix):
    return "--etcd", etcd.endpoints, "--etcd-prefix", prefix


def check_it_carries_on(server, tmp_path):
    """With the kubeconfig and the token that its users had then."""
    old = tmp_path / "old-kubeconfig"
    address = next(line for line in server.kubeconfig.read_text().splitlines() if "server:" in line)
    old.write_text((FORMAT_1 / "kubeconfig").read_text().replace("    server: https://127.0.0.1:1", address))
    with Session(old) as call, Session(old, token=(FORMAT_1 / "token").read_text()) as robot:
        assert robot("GET", f"{MAPS}/settings")["data"] == {"greeting": "grüß dich"}
        assert robot.code("/api/v1/secrets") == 403
        assert call("GET", "/apis/example.com/v1/namespaces/default/toys/ball")["spec"] == {"size": 3}
        spec = call("GET", "/api/v1/namespaces/default/services/web")["spec"]
        for taken in (
            {"clusterIP": spec["clusterIP"], "ports": [{"port": 80}]},
            {"type": "NodePort", "ports": spec["ports"]},
        ):
            reply = call.attempt(
                "POST", "/api/v1/namespaces/default/services", {"metadata": {"name": "x"}, "spec": taken}
            )
            assert "already allocated" in reply.body["message"]
        call("PATCH", f"{DEPLOYMENTS}/web", {"spec": {"replicas": 3}})
        until(lambda: has_rolled_out(call("GET", f"{DEPLOYMENTS}/web")))
        assert len(call("GET", "/apis/apps/v1/namespaces/default/replicasets")["items"]) == 1
        assert version_of(call("POST", MAPS, config_map("new"))) > lines_of(BACKUP)[0]["revision"]
        return next(call.watch(MAPS, lines_of(BACKUP)[0]["revision"]))


def test_a_database_of_format_1_opens_whole(old_folder, tmp_path):
    kubeling("backup", tmp_path / "now", "--data-dir", old_folder)
    assert lines_of(tmp_path / "now") == lines_of(BACKUP)
    with up(old_folder) as server:
        assert check_it_carries_on(server, tmp_path)["object"]["metadata"]["name"] == "new"


def test_a_pod_that_a_crash_left_marked_for_removal_goes(old_folder):
    """A delete with no grace is two commits: the mark, and the removal."""

    async def mark():
        async with opened(SqliteBackend(old_folder / "kubeling.db")) as store:
            pod = store.collection("pods").scan("")[0]
            ended = pod.object | {"status": {"phase": "Succeeded"}}
            marked = with_metadata(ended, deletionTimestamp="2026-01-01T00:00:00Z", deletionGracePeriodSeconds=0)
            await store.commit(Transaction([Write(Key("pods", "default", name_of(marked)), marked, pod.revision)]))
            return name_of(marked)

    name = asyncio.run(mark())
    with up(old_folder) as server, Session(server.kubeconfig) as call:
        until(lambda: call.code(f"/api/v1/namespaces/default/pods/{name}") == 404)


def test_a_cluster_moves_to_etcd_and_back(in_etcd, tmp_path):
    count = len(lines_of(BACKUP)[1])
    assert f"Restored {count} objects" in kubeling("restore", BACKUP, *in_etcd)
    assert f"Wrote {count} objects" in kubeling("backup", tmp_path / "from-etcd", *in_etcd)
    kubeling("restore", tmp_path / "from-etcd", "--data-dir", tmp_path / "back")
    kubeling("backup", tmp_path / "from-sqlite", "--data-dir", tmp_path / "back")
    backups = BACKUP, tmp_path / "from-etcd", tmp_path / "from-sqlite"
    assert contents_of(backups[0]) == contents_of(backups[1]) == contents_of(backups[2])
    first, second, third = (lines_of(path)[0]["revision"] for path in backups)
    assert first < second < third
    assert {path.stat().st_mode & 0o077 for path in (*backups[1:], *(tmp_path / "back").iterdir())} == {0}
    with up(tmp_path / "replica", *in_etcd) as server:
        assert check_it_carries_on(server, tmp_path)["object"]["code"] == 410


@pytest.mark.parametrize("store", ["sqlite", "etcd"])
def test_a_backup_under_load_is_of_one_moment(store, old_folder, etcd, prefix, in_etcd, tmp_path):
    """Two objects always change together, and more than a page of others lies between them."""
    is_writing, is_done = threading.Event(), threading.Event()
    where = in_etcd if store == "etcd" else ("--data-dir", old_folder)

    async def keep_writing():
        async with (
            on_etcd(etcd.urls, prefix) if store == "etcd" else opened(SqliteBackend(old_folder / "kubeling.db")) as live
        ):
            for batch in range(3):
                await live.commit(Transaction([write(f"m{batch}-{number}", 0) for number in range(100)]))
            revision = 0
            while not is_done.is_set():
                await live.commit(Transaction([write(name, revision, revision) for name in "az"]))
                revision = live.revision
                is_writing.set()

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(asyncio.run, keep_writing())
        try:
            assert is_writing.wait(60)
            assert run_kubeling("backup", tmp_path / "backup", *where).stderr == ""
        finally:
            is_done.set()
        writer.result()
    header, lines = lines_of(tmp_path / "backup")
    assert lines[key("a")]["revision"] == lines[key("z")]["revision"] == header["revision"]


def test_a_restore_replaces_nothing_unasked(old_folder, in_etcd, etcd, prefix):
    before = (old_folder / "kubeling.db").read_bytes()
    assert "already holds a cluster: add --force" in refusal("restore", BACKUP, "--data-dir", old_folder)
    with DataFolder(old_folder).locked():
        assert "another Kubeling is using" in refusal("restore", BACKUP, "--data-dir", old_folder, "--force")
    assert (old_folder / "kubeling.db").read_bytes() == before

    async def replace_under_a_replica():
        async with on_etcd(etcd.urls, prefix) as live:
            await put(live, "a", 1)
            assert "already holds a cluster" in await asyncio.to_thread(run_restore)
            await put(live, "a", 2)
            assert "Restored" in await asyncio.to_thread(run_restore, "--force")
            with pytest.raises(StorageError, match="has been replaced"):
                await put(live, "b", 1)

    def run_restore(*flags):
        done = run_kubeling("restore", BACKUP, *in_etcd, *flags)
        return done.stdout + done.stderr

    asyncio.run(replace_under_a_replica())
    assert etcd.ctl("get", "--prefix", f"{prefix}/objects/things") == ""


def test_a_forced_restore_mends_a_damaged_database(old_folder, tmp_path):
    (old_folder / "kubeling.db").write_bytes(b"ruined" * 1000)
    assert "is damaged" in refusal("backup", tmp_path / "after", "--data-dir", old_folder)
    assert not (tmp_path / "after").exists()
    kubeling("restore", BACKUP, "--data-dir", old_folder, "--force")
    kubeling("backup", tmp_path / "after", "--data-dir", old_folder)
    assert lines_of(tmp_path / "after")[1] == lines_of(BACKUP)[1]


def test_a_backup_needs_a_cluster_and_a_free_name(old_folder, in_etcd, tmp_path):
    (taken := tmp_path / "taken").write_text("mine")
    assert "exists: name another file, or add --force" in refusal("backup", taken, "--data-dir", old_folder)
    assert "there is no cluster on SQLite" in refusal("backup", taken, "--data-dir", tmp_path / "none", "--force")
    assert "there is no cluster at" in refusal("backup", taken, *in_etcd, "--force")
    assert "cannot write" in refusal("backup", tmp_path / "none" / "backup", "--data-dir", old_folder)
    assert (taken.read_text(), (tmp_path / "none").exists()) == ("mine", False)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data[:-100], "is damaged"),
        (lambda data: data[:-6] + b"\0\0" + data[-4:], "is damaged"),
        (lambda _: b"", "is not a Kubeling backup"),
        (lambda _: b"apiVersion: v1", "is not a Kubeling backup"),
        (lambda data: gzip.compress(gzip.decompress(data).replace(b'"format":1', b'"format":2', 1)), "has format 2"),
        (lambda data: gzip.compress(gzip.decompress(data).replace(b"admin_token", b"x", 1)), "is damaged"),
    ],
)
def test_a_spoilt_backup_replaces_nothing(spoil, cause, old_folder, tmp_path):
    (tmp_path / "spoilt").write_bytes(spoil(BACKUP.read_bytes()))
    before = {path.name: path.read_bytes() for path in old_folder.iterdir()}
    assert cause in refusal("restore", tmp_path / "spoilt", "--data-dir", old_folder, "--force")
    assert {path.name: path.read_bytes() for path in old_folder.iterdir()} == before
