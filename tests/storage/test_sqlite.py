"""The database under damage and churn."""

import asyncio
import contextlib
import itertools
import random
import shutil
import sqlite3

import pytest

from kubeling._storage.backend import Key, StorageError
from kubeling._storage.sqlite.backend import SqliteBackend
from kubeling._storage.sqlite.database import Writer, reading, row_of
from tests.storage.stores import in_loop, opened, put, values

VALUES = {f"n{number}": f"value {number} " * 20 for number in range(60)}


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def loaded(folder):
    async def load():
        async with opened(SqliteBackend(folder / "db")) as store:
            return values(store), store.revision

    return asyncio.run(load())


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """A database as a stop leaves it, and as a kill does: with its log."""
    stopped, killed = tmp_path_factory.mktemp("stopped"), tmp_path_factory.mktemp("killed")

    async def fill():
        async with opened(SqliteBackend(stopped / "db")) as store:
            for name, value in {**VALUES, "gone": 1}.items():
                await put(store, name, value)
            await put(store, "gone", None)
            shutil.copytree(stopped, killed, dirs_exist_ok=True)

    asyncio.run(fill())
    return {"stopped": stopped, "killed": killed}


def execute(statement):
    def damage(folder):
        with contextlib.closing(sqlite3.connect(folder / "db", isolation_level=None)) as connection:
            connection.execute(statement)

    return damage


def rewrite(name, change):
    return lambda folder: (folder / name).write_bytes(change((folder / name).read_bytes()))


def flip(data, at):
    return data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :]


@pytest.mark.parametrize(
    ("state", "damage", "cause"),
    [
        ("stopped", rewrite("db", lambda data: data[: len(data) // 2]), "is damaged"),
        ("stopped", rewrite("db", lambda _: b""), "writes up to 63 were acknowledged"),
        ("stopped", rewrite("db", lambda _: b"not a database" * 99), "is damaged"),
        ("stopped", rewrite("db", lambda data: data.replace(b"value 7 ", b"value 8 ")), "checksum of 'things' 'n7'"),
        ("stopped", execute("DELETE FROM objects WHERE name = 'n7'"), "objects are missing"),
        ("stopped", execute("UPDATE latest SET revision = revision + 1"), "objects are missing or out of date"),
        ("stopped", execute("DELETE FROM latest"), "its revision is lost"),
        ("stopped", execute("PRAGMA user_version = 2"), "has format 2, and this release reads up to 1"),
        ("killed", rewrite("db-wal", lambda data: flip(data, len(data) // 2)), "were acknowledged"),
        ("killed", rewrite("db-wal", lambda data: flip(data, 0)), "were acknowledged"),
        ("killed", lambda folder: (folder / "db-wal").unlink(), "were acknowledged"),
    ],
)
def test_damage_is_refused_and_every_file_is_left_as_it_was(state, damage, cause, originals, tmp_path):
    shutil.copytree(originals[state], tmp_path, dirs_exist_ok=True)
    damage(tmp_path)
    before = files_in(tmp_path)
    with pytest.raises(StorageError, match=cause):
        loaded(tmp_path)
    assert files_in(tmp_path) == before


def test_no_flipped_bit_gives_wrong_data(originals, tmp_path):
    whole, refused = (originals["stopped"] / "db").read_bytes(), 0
    for at in [*range(100), *random.Random(1).sample(range(len(whole)), 400)]:
        (tmp_path / "db").write_bytes(flip(whole, at))
        try:
            with reading(tmp_path / "db") as (revision, objects):
                assert ({key.name: obj["value"] for key, obj, _ in objects}, revision) == (VALUES, 63), at
        except StorageError:
            refused += 1
    assert refused > 50


def test_what_a_damaged_log_still_holds_can_be_kept_by_choice(originals, tmp_path):
    shutil.copytree(originals["killed"], tmp_path, dirs_exist_ok=True)
    rewrite("db-wal", lambda data: data[: len(data) // 2])(tmp_path)
    (tmp_path / "db-mark").unlink()
    assert set() < loaded(tmp_path)[0].items() < VALUES.items()


@pytest.mark.parametrize("size", [0, 32])
def test_a_log_that_a_kill_left_with_no_commit_is_no_damage(size, originals, tmp_path):
    shutil.copytree(originals["killed"], tmp_path, dirs_exist_ok=True)
    shutil.copy(originals["stopped"] / "db", tmp_path)
    rewrite("db-wal", lambda data: data[:size])(tmp_path)
    assert loaded(tmp_path) == (VALUES, 63)


def test_removing_the_database_starts_afresh(originals, tmp_path):
    shutil.copytree(originals["killed"], tmp_path, dirs_exist_ok=True)
    (tmp_path / "db").unlink()
    assert [loaded(tmp_path) for _ in range(2)] == [({}, 1)] * 2


@in_loop
async def test_the_files_stay_small_under_churn(tmp_path):
    """It writes 30 MB, of which 1 MB is alive at a time."""
    async with opened(SqliteBackend(tmp_path / "db")) as store:
        for turn in range(30):
            names = [f"{turn}-{number}" for number in range(20)]
            for value in ("x" * 50_000, None):
                await asyncio.gather(*(put(store, name, value) for name in names))
        assert sum(map(len, files_in(tmp_path).values())) < 8 * 2**20


def test_commits_of_every_size_store_their_rows_and_no_others(tmp_path):
    revisions, keys = itertools.count(2), []
    with contextlib.closing(Writer(tmp_path / "db")) as writer:
        for size in (1, 2, 3, 5, 33, 64, 67):
            keys += (batch := [Key("things", str(size), str(number)) for number in range(size)])
            writer.commit([row_of(key, {"metadata": {}}, next(revisions)) for key in batch])
    with reading(tmp_path / "db") as contents:
        assert {key for key, _, _ in contents.objects} == set(keys)
        assert contents.revision == len(keys) + 1
