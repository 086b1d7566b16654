"""Kubeling's command line with two faults planted in it, for the checkers to find."""

import asyncio
import itertools

from kubeling._apiserver.registry.registry import Registry
from kubeling._cli.main import main
from kubeling._storage.etcd.client import EtcdClient
from kubeling._storage.watch_cache import Watcher


def answer_from_a_lagging_cache():
    watch = EtcdClient.watch

    async def watch_slowly(*arguments):
        async for items in watch(*arguments):
            await asyncio.sleep(0.005)
            yield items

    EtcdClient.watch, Registry.catch_up = watch_slowly, lambda _: asyncio.sleep(0)


def drop_some_events():
    offer, numbers = Watcher.offer, itertools.count()

    def offer_most(watch, change, event):
        is_an_update = change.key.collection == "configmaps" and change.old and change.new
        if not is_an_update or next(numbers) % 10:
            offer(watch, change, event)

    Watcher.offer = offer_most


if __name__ == "__main__":
    answer_from_a_lagging_cache()
    drop_some_events()
    main()
