"""What only a shared backend has to get right."""

import asyncio
import contextlib
import json

import pytest

from kubeling._apimachinery.errors import ApiError
from kubeling._controlplane.credentials import Credentials
from kubeling._controlplane.leader_election import LEASE, LeaderElector
from kubeling._storage.backend import StaleError, StorageError, Transaction, UnknownOutcomeError, Write
from kubeling._storage.etcd import backend, client
from kubeling._storage.etcd.backup import shared_credentials
from kubeling._storage.etcd.options import EtcdOptions
from kubeling._storage.watch_cache import CompactedError
from kubeling._util.environment import Environment
from tests.storage.stores import Deafness, eventually, in_loop, key, on_etcd, put, things, told, values, watch, write
from tests.support.etcd import running_etcd, spare_port


@pytest.fixture
def deafness(monkeypatch):
    return Deafness(monkeypatch)


def compact(etcd):
    etcd.ctl("compact", json.loads(etcd.ctl("put", "/elsewhere", "x", "-w", "json"))["header"]["revision"])


@in_loop
async def test_a_store_that_is_behind_neither_reads_nor_writes_over_the_others(etcd, prefix, deafness):
    async with on_etcd(etcd.urls, prefix) as slow, on_etcd(etcd.urls, prefix) as other:
        deafness.hears.clear()
        await put(other, "a", "theirs")
        reading, writing = asyncio.create_task(slow.catch_up()), asyncio.create_task(put(slow, "a", "ours"))
        assert not (await asyncio.wait([reading, writing], timeout=0.2))[0]
        deafness.hears.set()
        await reading
        with pytest.raises(StaleError):
            await writing
        assert (values(slow), slow.revision) == ({"a": "theirs"}, other.revision)


@in_loop
async def test_a_leader_that_has_not_heard_of_its_successor_cannot_write(etcd, prefix, deafness):
    async with on_etcd(etcd.urls, prefix) as paused, on_etcd(etcd.urls, prefix) as other:
        election = LeaderElector(paused, Environment())
        await election.acquire()
        await paused.commit(Transaction([write("before", 1)], [election.fence()]))
        await other.catch_up()
        deafness.hears.clear()
        lease = other.get(LEASE)
        await other.commit(
            Transaction([Write(LEASE, lease.object | {"spec": {"holderIdentity": "x"}}, lease.revision)])
        )

        late = asyncio.create_task(paused.commit(Transaction([write("after", 1)], [election.fence()])))
        await asyncio.sleep(0)
        deafness.hears.set()
        with pytest.raises(StaleError):
            await late
        with pytest.raises(ApiError, match="no longer holds"):
            election.fence()
        await other.catch_up()
        assert values(other) == {"before": 1}


@in_loop
async def test_a_later_store_has_the_history_that_etcd_has(etcd, prefix, monkeypatch):
    async with on_etcd(etcd.urls, prefix) as first:
        forgotten = (await put(first, "a", 0)).revision
        then = (await put(first, "a", 1)).revision
        compact(etcd)
        recent = (await put(first, "b", 1)).revision
        await put(first, "a", None)
        async with on_etcd(etcd.urls, prefix) as later:
            assert (later.revision, values(later, then)) == (first.revision, {"a": 1})
            assert told(await watch(later, then).next_batch()) == [("ADDED", "b", 1), ("DELETED", "a", 1)]
            with pytest.raises(CompactedError):
                watch(later, forgotten)
        monkeypatch.setattr(backend, "REPLAYED_REVISIONS", 1)
        async with on_etcd(etcd.urls, prefix) as later:
            assert told(await watch(later, recent).next_batch()) == [("DELETED", "a", 1)]
            with pytest.raises(CompactedError):
                watch(later, then)


@in_loop
async def test_a_store_that_compaction_has_passed_loads_again_and_expires_its_watches(etcd, prefix, deafness):
    async with on_etcd(etcd.urls, prefix) as slow, on_etcd(etcd.urls, prefix) as other:
        for name in ("same", "changed", "gone"):
            await put(slow, name, 1)
        await other.catch_up()
        before, live, observed = slow.revision, watch(slow, slow.revision), []
        things(slow).observers.append(lambda change: observed.append(change.key.name))
        deafness.hears.clear()
        for name, value in (("changed", 2), ("gone", None), ("new", 2)):
            await put(other, name, value)
        compact(etcd)
        deafness.hears.set()
        await slow.catch_up()
        assert (values(slow), slow.revision) == (values(other), other.revision)
        assert sorted(observed) == ["changed", "gone", "new"]
        assert await live.next_batch() == []
        with pytest.raises(CompactedError):
            watch(slow, before)


@in_loop
async def test_a_read_of_one_key_gets_no_other(etcd, prefix):
    etcd.ctl("put", f"{prefix}/b", "later")
    async with contextlib.aclosing(client.EtcdClient(EtcdOptions(endpoints=etcd.urls, prefix=prefix))) as connected:
        assert await connected.get(f"{prefix}/a".encode()) is None


@in_loop
async def test_it_compacts_etcd(etcd, prefix):
    async with on_etcd(etcd.urls, prefix, compaction_seconds=0.05) as store:
        old = (await put(store, "a", 1)).revision
        await put(store, "a", 2)
        await eventually(lambda: "has been compacted" in etcd.attempt("get", "/", "--rev", old).stderr)
        assert values(store, old) == {"a": 1}


@in_loop
async def test_prefixes_keep_clusters_apart(etcd, prefix):
    async with (
        on_etcd(etcd.urls, prefix) as one,
        on_etcd(etcd.urls, f"{prefix}2") as longer,
        on_etcd(etcd.urls, f"{prefix}/inner") as inner,
    ):
        for store, name in ((one, "a"), (longer, "b"), (inner, "c")):
            await put(store, name, 1)
        await one.catch_up()
        assert [*map(values, (one, longer, inner))] == [{"a": 1}, {"b": 1}, {"c": 1}]
        assert one.revision == one.get(key("a")).revision


@in_loop
async def test_of_those_that_start_together_one_makes_the_credentials(etcd, prefix):
    # Only a round in which several find none and make their own is a race.
    for round_ in range(50):
        options, offers = EtcdOptions(endpoints=etcd.urls, prefix=f"{prefix}-{round_}"), [b"1", b"2", b"3", b"4", b"5"]
        assert len(set(await asyncio.gather(*(shared_credentials(options, offers.pop) for _ in range(5))))) == 1
        if len(offers) < 4:
            return
    pytest.fail("there was never a race")


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("format", '{"format": 2}', "has format 2, and this release reads up to 1"),
        ("format", '{"format": 1, "restoring": true}', "has not finished"),
        ("format", "theirs", "is not a Kubeling cluster"),
        ("objects/things/here/a", "{", 'is damaged: ".*/things/here/a" holds no object'),
    ],
)
@in_loop
async def test_what_it_cannot_read_is_refused_and_left_alone(name, value, cause, etcd, prefix):
    async with on_etcd(etcd.urls, prefix) as store:
        await put(store, "a", 1)
    etcd.ctl("put", f"{prefix}/{name}", value)
    etcd.ctl("put", f"{prefix}/head", "")
    before = etcd.ctl("get", "--prefix", prefix, "-w", "json")
    with pytest.raises(StorageError, match=cause):
        async with on_etcd(etcd.urls, prefix):
            pass
    assert etcd.ctl("get", "--prefix", prefix, "-w", "json") == before


@in_loop
async def test_a_damaged_key_is_trouble_until_it_is_removed(etcd, prefix):
    async with on_etcd(etcd.urls, prefix) as store:
        etcd.ctl("put", f"{prefix}/objects/things/here/a", "{")
        await eventually(lambda: "holds no object" in store.health_error)
        etcd.ctl("del", f"{prefix}/objects/things/here/a")
        await eventually(lambda: not store.health_error)
    async with on_etcd(etcd.urls, prefix) as store:
        await put(store, "a", 1)


@in_loop
async def test_a_store_whose_cluster_is_wiped_writes_nothing_more(etcd, prefix):
    async with on_etcd(etcd.urls, prefix) as store:
        etcd.ctl("del", "--prefix", prefix)
        with pytest.raises(StorageError, match="has been replaced"):
            await put(store, "a", 1)
        assert "restart this replica" in store.health_error
        assert etcd.ctl("get", "--prefix", prefix) == ""


@in_loop
async def test_a_dead_endpoint_is_passed_over(etcd, prefix):
    async with on_etcd([f"http://127.0.0.1:{spare_port()}", *etcd.urls], prefix) as store:
        await put(store, "a", 1)
        assert values(store) == {"a": 1}


@in_loop
async def test_silence_is_an_unknown_outcome_and_trouble_until_it_ends(etcd, prefix, monkeypatch):
    [member] = etcd.members
    async with on_etcd(etcd.urls, prefix) as store:
        await put(store, "before", 1)
        member.pause()
        try:
            with monkeypatch.context() as patch:
                patch.setattr(client, "TIMEOUT_SECONDS", 0.3)
                with pytest.raises(UnknownOutcomeError):
                    await put(store, "unknown", 1)
                await eventually(lambda: "cannot reach etcd" in store.health_error)
        finally:
            member.resume()
        await eventually(lambda: not store.health_error)
        await put(store, "after", 1)
        assert {"before", "after"} <= values(store).keys()


@in_loop
async def test_a_full_etcd_is_trouble_until_it_has_room(prefix):
    async def fill():
        for number in range(100):
            await put(store, "large", f"{number}" + "x" * 500_000)

    with running_etcd(1, "--quota-backend-bytes", 2**21) as etcd:
        async with on_etcd(etcd.urls, prefix) as store:
            with pytest.raises(StorageError, match="etcd is full"):
                await fill()
            assert "etcd is full" in store.health_error
            await store.catch_up()
            etcd.ctl("compact", "--physical", store.revision)
            etcd.ctl("defrag")
            etcd.ctl("alarm", "disarm")
            await eventually(lambda: not store.health_error)
            assert (await put(store, "small", 1)).object["value"] == 1


@in_loop
async def test_tls_checks_both_sides(tmp_path, prefix, monkeypatch):
    def files(name, pair):
        paths = tmp_path / f"{name}.crt", tmp_path / f"{name}.key"
        for path, text in zip(paths, (pair.certificate, pair.key), strict=True):
            path.write_text(text)
        return paths

    ours, strangers = Credentials.generate(), Credentials.generate()
    (authority, _), server, admin = files("ca", ours.authority), files("etcd", ours.server), files("admin", ours.admin)
    foreign = files("foreign", strangers.admin)
    flags = "--cert-file", server[0], "--key-file", server[1], "--trusted-ca-file", authority, "--client-cert-auth"
    right = {"authority": authority, "certificate": admin[0], "key": admin[1]}
    with running_etcd(1, *flags, client_flags=("--cacert", authority, "--cert", admin[0], "--key", admin[1])) as etcd:
        async with on_etcd(etcd.urls, prefix, **right) as store:
            assert (await put(store, "a", 1)).object["value"] == 1
        monkeypatch.setattr(client, "TIMEOUT_SECONDS", 0)
        monkeypatch.setattr(client, "ATTEMPT_SECONDS", 30)
        for wrong, cause in (
            ({"authority": files("other", strangers.authority)[0]}, "cannot reach etcd.*VERIFY_FAILED"),
            ({"certificate": None, "key": None}, "cannot reach etcd"),
            ({"certificate": foreign[0], "key": foreign[1]}, "cannot reach etcd"),
            ({"key": foreign[1]}, "are not a certificate and its unencrypted key"),
            ({"authority": admin[1]}, "is not a certificate in PEM"),
            ({"key": tmp_path / "missing"}, "cannot read .*missing"),
        ):
            with pytest.raises(StorageError, match=cause):
                async with on_etcd(etcd.urls, prefix, **right | wrong):
                    pass
