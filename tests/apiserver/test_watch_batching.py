"""Watchers get each event at once, unless there are many of them and many events."""

import asyncio

import pytest

from benchmarks.client import Client
from benchmarks.workloads import config_maps, watched_namespace
from kubeling._apiserver.endpoints import watch


@pytest.mark.parametrize("at_once", [1, 10])
def test_a_short_burst_reaches_many_watchers_with_no_pause(cluster, monkeypatch, at_once):
    monkeypatch.setattr(watch, "_PAUSE_PER_WATCHER", 3600)
    monkeypatch.setattr(watch, "_LONGEST_PAUSE", 3600)

    async def counts_seen():
        async with Client(cluster.kubeconfig) as client, asyncio.timeout(60):
            namespace = await watched_namespace(client, "watched")
            writes, queues, counts = config_maps(client, namespace, 50), [asyncio.Queue() for _ in range(10)], []
            for queue in queues:
                await client.watch(f"{namespace}/configmaps", len(writes), queue.put_nowait)
            for sent in range(at_once, len(writes) + 1, at_once):
                await client.send_all(writes[sent - at_once : sent])
                for queue in queues:
                    while (count := await queue.get()) < sent:
                        pass
                    counts.append(count)
            return counts

    assert asyncio.run(counts_seen()) == [sent for sent in range(at_once, 51, at_once) for _ in range(10)]
