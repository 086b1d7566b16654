"""What a store promises, on every backend."""

import asyncio
import contextlib

import pytest

from kubeling._storage import watch_cache
from kubeling._storage.backend import ABSENT, Key, StaleError, Transaction, Write
from kubeling._storage.memory import MemoryBackend
from kubeling._storage.sqlite.backend import SqliteBackend
from kubeling._storage.watch_cache import CompactedError
from tests.storage.stores import eventually, in_loop, key, on_etcd, opened, put, things, told, values, watch, write


@pytest.fixture(params=["memory", "sqlite", "etcd"])
def open_store(request, tmp_path, prefix):
    if request.param == "etcd":
        urls = request.getfixturevalue("etcd").urls
        return lambda: on_etcd(urls, prefix)
    return lambda: opened(SqliteBackend(tmp_path / "db") if request.param == "sqlite" else MemoryBackend())


durable = pytest.mark.parametrize("open_store", ["sqlite", "etcd"], indirect=True)


@in_loop
async def test_a_write_is_visible_when_it_returns_under_a_higher_revision(open_store):
    async with open_store() as store:
        revisions = [store.revision]
        for value in range(3):
            record = await put(store, "a", value)
            assert store.get(key("a")) is record
            assert record.object["metadata"]["resourceVersion"] == str(record.revision) == str(store.revision)
            revisions.append(record.revision)
        assert await put(store, "a", None) is None
        assert values(store) == {}
        assert 0 < revisions[0] < revisions[1] < revisions[2] < revisions[3] < store.revision
        assert store.health_error == ""


@in_loop
async def test_a_transaction_happens_whole_or_not_at_all(open_store):
    async with open_store() as store:
        first = await store.commit(Transaction([write("a", 1), write("b", 1)]))
        assert store.get(key("b")).revision == first.revision
        for stale in (
            Transaction([write("c", 2), write("a", 2)]),
            Transaction([write("c", 2), write("a", None, first.revision + 1)]),
            Transaction([write("c", 2), write("d", 2, first.revision)]),
            Transaction([write("c", 2)], [(key("a"), ABSENT)]),
        ):
            with pytest.raises(StaleError):
                await store.commit(stale)
        assert (values(store), store.revision) == ({"a": 1, "b": 1}, first.revision)
        await store.commit(Transaction([write("c", 2), write("a", None, first.revision)], [(key("b"), first.revision)]))
        assert values(store) == {"b": 1, "c": 2}


@in_loop
async def test_racing_writers_lose_no_update(open_store):
    async def add_one():
        while True:
            with contextlib.suppress(StaleError):
                return await put(store, "count", values(store)["count"] + 1)

    async with open_store() as store:
        await put(store, "count", 0)
        await asyncio.gather(*(add_one() for _ in range(20)))
        assert values(store) == {"count": 20}


@in_loop
async def test_a_watch_has_every_change_once_and_in_order(open_store):
    async with open_store() as store:
        start, live = store.revision, watch(store, store.revision)
        records = await asyncio.gather(*(put(store, f"n{number}", number) for number in range(150)))
        await put(store, "n0", "changed")
        await put(store, "n0", None)
        events = await live.next_batch()
        assert [event.record.revision for event in events[:150]] == sorted({record.revision for record in records})
        assert told(events[150:]) == [("MODIFIED", "n0", "changed"), ("DELETED", "n0", "changed")]
        assert told(await watch(store, start).next_batch()) == told(events)


@in_loop
async def test_the_past_can_be_listed(open_store):
    async with open_store() as store:
        await put(store, "a", 1)
        then = (await put(store, "b", 1)).revision
        for name, value in (("a", 2), ("b", None), ("c", 2)):
            await put(store, name, value)
        assert (values(store, then), values(store)) == ({"a": 1, "b": 1}, {"a": 2, "c": 2})


@in_loop
async def test_pages_show_one_revision_until_it_expires(open_store, monkeypatch):
    def rest(revision, name):
        return [record.object["value"] for record in things(store).scan_after("", revision, ("", name))]

    monkeypatch.setattr(watch_cache, "HISTORY_LENGTH", 2)
    async with open_store() as store:
        then = (await store.commit(Transaction([write(name, name) for name in "cab"]))).revision
        assert rest(then, "a") == ["b", "c"]
        now = (await put(store, "c", "changed")).revision
        assert (rest(then, "b"), rest(now, "b"), rest(then, "c")) == (["c"], ["changed"], [])
        for value in range(2):
            await put(store, "a", value)
        with pytest.raises(watch_cache.CompactedError):
            rest(then, "b")


@in_loop
async def test_a_commit_outlives_its_cancelled_caller(open_store):
    async with open_store() as store:
        caller = asyncio.create_task(put(store, "a", 1))
        await asyncio.sleep(0)
        caller.cancel()
        await eventually(lambda: values(store))
        assert (await put(store, "a", 2)).object["value"] == 2


@in_loop
async def test_history_and_backlogs_are_bounded_in_bytes(open_store, monkeypatch):
    monkeypatch.setattr(watch_cache, "HISTORY_BYTES", 50_000)
    monkeypatch.setattr(watch_cache, "MAX_BACKLOG_BYTES", 50_000)
    async with open_store() as store:
        stalled = watch(store, store.revision)
        revisions = [(await put(store, "large", "x" * 10_000)).revision for _ in range(12)]
        assert len(await watch(store, revisions[-5]).next_batch()) == 4
        with pytest.raises(watch_cache.CompactedError):
            watch(store, revisions[-6])
        assert [event.record.revision for event in await stalled.next_batch()] == revisions[:6]
        assert await stalled.next_batch() == []


@in_loop
async def test_a_full_backlog_ends_between_revisions(open_store, monkeypatch):
    monkeypatch.setattr(watch_cache, "MAX_BACKLOG", 2)
    async with open_store() as store:
        stalled = watch(store, store.revision)
        await store.commit(Transaction([write(name, 1) for name in "abcd"]))
        await put(store, "e", 1)
        assert [len(await stalled.next_batch()) for _ in range(2)] == [4, 0]


@in_loop
async def test_a_failing_observer_keeps_a_change_from_no_one(open_store, caplog):
    async with open_store() as store:
        things(store).observers.append(lambda _: 1 / 0)
        live = watch(store, store.revision)
        await put(store, "a", 1)
        assert told(await live.next_batch()) == [("ADDED", "a", 1)]
        assert "an observer of things failed" in caplog.text


@durable
@in_loop
async def test_objects_and_the_revision_survive_reopening(open_store):
    odd = Key("things.example.com", "", "it's; é:\u2028%00\x00")
    content = {"metadata": {}, "text": "\x00'\U0001f600", "numbers": [2**63 - 1, 0.1, True, None], "large": "x" * 2**21}
    async with open_store() as store:
        await store.commit(Transaction([Write(odd, content, ABSENT)]))
        await store.commit(Transaction([write("twice", 1), write("twice", 2)]))
        await put(store, "gone", 1)
        await put(store, "gone", None)
        before = store.revision, store.get(odd).json, values(store)
    async with open_store() as store:
        assert (store.revision, store.get(odd).json, values(store)) == before
        assert (await put(store, "later", 1)).revision > before[0]


@in_loop
async def test_old_history_is_forgotten_and_a_quiet_resource_can_still_be_watched():
    async with opened(MemoryBackend()) as store:
        quiet, first = store.collection("quiet"), store.revision
        second = (await put(store, "a", 1)).revision
        await put(store, "a", 2)
        store.compact(second)
        with pytest.raises(CompactedError):
            watch(store, first)
        assert told(await watch(store, second).next_batch()) == [("MODIFIED", "a", 2)]
        assert quiet.watch(first, "", "", None)
