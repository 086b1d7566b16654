"""A store on each backend, with nothing above it."""

import asyncio
import contextlib
import functools

from kubeling._storage.backend import ABSENT, Key, Transaction, Write
from kubeling._storage.etcd import client
from kubeling._storage.etcd.backend import EtcdBackend
from kubeling._storage.etcd.backup import shared_credentials
from kubeling._storage.etcd.options import EtcdOptions
from kubeling._storage.store import Store
from kubeling._util.tasks import PendingWork


def in_loop(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(asyncio.wait_for(test(*args, **kwargs), 90))

    return run


@contextlib.asynccontextmanager
async def opened(backend):
    store = Store(backend, PendingWork())
    await store.open()
    try:
        yield store
    finally:
        await store.close()


@contextlib.asynccontextmanager
async def on_etcd(urls, prefix, **more):
    options = EtcdOptions(endpoints=urls, prefix=prefix, **more)
    await shared_credentials(options, lambda: b"{}")
    async with opened(EtcdBackend(options)) as store:
        yield store


class Deafness:
    """Holds back what etcd tells the next store that is opened, as a pause or a slow network would."""

    def __init__(self, monkeypatch):
        self.hears, self._client, original = asyncio.Event(), None, client.EtcdClient.watch
        self.hears.set()

        async def watch(this, *arguments):
            self._client = self._client or this
            async for items in original(this, *arguments):
                if this is self._client and not self.hears.is_set():
                    await self.hears.wait()
                    return
                yield items

        monkeypatch.setattr(client.EtcdClient, "watch", watch)


def key(name):
    return Key("things", "here", name)


def write(name, value, expected=ABSENT):
    return Write(key(name), None if value is None else {"metadata": {"name": name}, "value": value}, expected)


async def put(store, name, value):
    """Whatever is there. A value of None removes it."""
    old = store.get(key(name))
    return await store.commit(Transaction([write(name, value, old.revision if old else ABSENT)]))


def values(store, revision=None):
    return {record.object["metadata"]["name"]: record.object["value"] for record in things(store).scan("", revision)}


def things(store):
    return store.collection("things")


def watch(store, since):
    return things(store).watch(since, "", "", None)


def told(events):
    return [(event.type, event.record.object["metadata"]["name"], event.record.object["value"]) for event in events]


async def eventually(holds):
    while not holds():  # noqa: ASYNC110
        await asyncio.sleep(0.02)
