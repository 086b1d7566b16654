"""A data folder that is removed, moved or replaced under a running server."""

import asyncio
import re
import shutil

import pytest

from kubeling._storage.backend import DataLostError, StorageError
from kubeling._storage.sqlite.backend import SqliteBackend
from kubeling._storage.sqlite.database import Writer, reading
from tests.storage.stores import eventually, in_loop, opened, put, values
from tests.support.objects import config_map
from tests.support.processes import run_kubeling, up
from tests.support.sessions import MAPS, Session


@pytest.fixture
def database(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data" / "db"


@pytest.fixture
def other(tmp_path):
    """Another cluster's database."""

    async def fill():
        async with opened(SqliteBackend(tmp_path / "other")) as store:
            await put(store, "theirs", 1)

    asyncio.run(fill())
    return tmp_path / "other"


def found_in(database):
    with reading(database, is_live=True) as contents:
        return {key.name for key, _, _ in contents.objects}


def log_of(database):
    return database.with_name("db-wal")


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda database, _: shutil.rmtree(database.parent), "was removed"),
        (lambda database, _: database.unlink(), "was removed"),
        (lambda database, other: other.replace(database), "was replaced"),
        (lambda database, _: log_of(database).write_bytes(b""), "was overwritten"),
        (lambda database, _: log_of(database).write_bytes(bytes(log_of(database).stat().st_size + 1)), "overwritten"),
    ],
)
@in_loop
async def test_no_write_is_acknowledged_once_the_database_is_lost(harm, cause, database, other):
    with pytest.raises(DataLostError, match=cause):  # noqa: PT012
        async with opened(SqliteBackend(database)) as store:
            await put(store, "before", 1)
            harm(database, other)
            with pytest.raises(StorageError, match=cause):
                await put(store, "after", 1)
            seen = values(store), store.is_ready
    assert seen == ({"before": 1}, False)


@in_loop
async def test_a_database_that_takes_the_place_of_ours_is_left_whole(database, other):
    with pytest.raises(DataLostError):  # noqa: PT012
        async with opened(SqliteBackend(database)) as store:
            await put(store, "ours", 1)
            other.replace(database)
    database.with_name("db-mark").unlink()
    assert found_in(database) == {"theirs"}


@pytest.mark.parametrize("moved", [lambda database: database, lambda database: database.parent])
@in_loop
async def test_a_moved_database_is_whole_and_takes_writes_once_it_is_back(moved, database, tmp_path):
    away = tmp_path / "away"
    with pytest.raises(StorageError, match="was moved, but still holds the data"):  # noqa: PT012
        async with opened(SqliteBackend(database)) as store:
            await put(store, "before", 1)
            moved(database).rename(away)
            assert not store.is_ready
            with pytest.raises(StorageError, match="was moved"):
                await put(store, "refused", 1)
            away.rename(moved(database))
            await put(store, "back", 1)
            assert store.is_ready
            moved(database).rename(away)
    assert found_in(away / "db" if away.is_dir() else away) == {"before", "back"}


@pytest.mark.parametrize(
    "harm",
    [
        lambda database: log_of(database).unlink(),
        lambda database: [path.unlink() for path in database.parent.glob("db-*")],
        lambda database: [path.touch() for path in database.parent.iterdir()],
    ],
)
@in_loop
async def test_what_can_be_made_whole_loses_nothing_and_refuses_nothing(harm, database, tmp_path):
    async with opened(SqliteBackend(database)) as store:
        await put(store, "before", 1)
        harm(database)
        await put(store, "after", 1)
        shutil.copytree(database.parent, tmp_path / "as-a-kill-leaves-it")
    assert found_in(tmp_path / "as-a-kill-leaves-it" / "db") == {"before", "after"}


@in_loop
async def test_a_removed_log_is_noticed_with_no_write(database):
    async with opened(SqliteBackend(database)) as store:
        await put(store, "before", 1)
        log_of(database).unlink()
        await eventually(log_of(database).exists)
    assert found_in(database) == {"before"}


@in_loop
async def test_a_log_that_is_removed_during_a_commit_loses_nothing(database, tmp_path, monkeypatch):
    def commit_without_log(*arguments):
        monkeypatch.undo()
        log_of(database).unlink()
        Writer.commit(*arguments)

    async with opened(SqliteBackend(database)) as store:
        monkeypatch.setattr(Writer, "commit", commit_without_log)
        await put(store, "during", 1)
        shutil.copytree(database.parent, tmp_path / "as-a-kill-leaves-it")
    assert found_in(tmp_path / "as-a-kill-leaves-it" / "db") == {"during"}


def test_a_server_whose_folder_is_removed_says_so_and_saves_a_backup(tmp_path):
    folder = tmp_path / "data"
    with up(folder) as server, Session(server.kubeconfig) as call:
        call("POST", MAPS, config_map("before"))
        shutil.rmtree(folder)
        assert (call.code("/readyz"), call.code("/livez")) == (500, 200)
        refusal = call.attempt("POST", MAPS, config_map("after"))
        assert (refusal.code, "kubeling.db was removed" in refusal.body["message"]) == (500, True)
        status, log = server.stop()
        assert (status, "is kept" in log, "Traceback" in log) == (1, False, False)
        last = log.splitlines()[-1]
        backup = re.fullmatch(r"Error: .* was removed\. The cluster is saved in (.*), which .*", last)[1]
        assert run_kubeling("restore", backup, "--data-dir", folder).returncode == 0
    with up(folder) as server, Session(server.kubeconfig) as call:
        assert [call.code(f"{MAPS}/{name}") for name in ("before", "after")] == [200, 404]
