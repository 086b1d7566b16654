"""Times a restart on a large SQLite store, and the throughput of one to three replicas on three members of etcd."""

import argparse
import asyncio
import contextlib
import signal
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.client import Client
from benchmarks.subjects import resident_megabytes
from benchmarks.workloads import config_maps, new_namespace
from kubeling._util.loop_thread import new_event_loop
from tests.stress.high_availability.replicas import running_replicas
from tests.support.etcd import running_etcd
from tests.support.processes import up

_PER_NAMESPACE = 1000


async def restarts(folder, objects, runs):
    """For each restart after a kill: the seconds until a write is taken, and the megabytes then."""
    with up(folder) as server:
        async with Client(server.kubeconfig) as client:
            for made in range(0, objects, _PER_NAMESPACE):
                namespace = await new_namespace(client, f"maps-{made}")
                await client.send_all(config_maps(client, namespace, min(_PER_NAMESPACE, objects - made)))
        server.stop(signal.SIGKILL)
    figures = []
    for run in range(runs):
        began = time.perf_counter()
        with up(folder) as server:
            async with Client(server.kubeconfig) as client:
                await client.call("POST", f"{namespace}/secrets", {"metadata": {"name": f"run-{run}"}})
                figures.append((time.perf_counter() - began, resident_megabytes([server.process.pid])))
                listed = await client.call("GET", "/api/v1/configmaps?limit=1")
                if listed["metadata"]["remainingItemCount"] < objects:
                    raise RuntimeError("objects were lost")
    return figures


async def per_second(clients, requests_of):
    batches = [requests_of(client) for client in clients]
    began = time.perf_counter()
    await asyncio.gather(*map(Client.send_all, clients, batches))
    return sum(map(len, batches)) / (time.perf_counter() - began)


async def throughputs(folder, count, requests, runs):
    """For each run: creates and gets a second, over all the replicas. Each has 16 connections."""
    with running_etcd(3) as etcd, running_replicas(folder, etcd, count) as replicas:
        async with contextlib.AsyncExitStack() as stack:
            clients = [await stack.enter_async_context(Client(replica.kubeconfig)) for replica in replicas]
            return [await creates_and_gets(clients, requests // count, f"run-{run}") for run in range(runs)]


async def creates_and_gets(clients, share, name):
    places = {client: await new_namespace(client, f"{name}-{number}") for number, client in enumerate(clients)}

    def gets(client):
        return [client.request("GET", f"{places[client]}/configmaps/map-{number}") for number in range(share)] * 2

    creates = await per_second(clients, lambda client: config_maps(client, places[client], share))
    return creates, await per_second(clients, gets)


def medians(figures):
    return map(statistics.median, zip(*figures, strict=True))


def report(runs, objects=100_000, requests=3000):
    with tempfile.TemporaryDirectory(prefix="bench-") as folder, asyncio.Runner(loop_factory=new_event_loop) as runner:
        seconds, megabytes = medians(runner.run(restarts(Path(folder, "sqlite"), objects, runs)))
        print(f"A restart on SQLite with {objects:,} ConfigMaps of 1 KB: {seconds:.2f} s, and {megabytes:.0f} MB.\n")
        print("| Replicas on etcd | Creates a second | Gets a second |\n| ---: | ---: | ---: |")
        for count in (1, 2, 3):
            creates, gets = medians(runner.run(throughputs(Path(folder, str(count)), count, requests, runs)))
            print(f"| {count} | {creates:,.0f} | {gets:,.0f} |")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.stores", description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--objects", type=int, default=100_000)
    parser.add_argument("--requests", type=int, default=3000, help="creates in each run on etcd")
    report(**vars(parser.parse_args()))


if __name__ == "__main__":
    main()
