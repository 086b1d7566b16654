"""Runs the same real containers on Kubeling and on a real node, and prints the medians and their ratios. Needs root."""

import argparse
import asyncio
import contextlib
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from benchmarks import subjects
from benchmarks.client import Client
from benchmarks.comparison import print_ratios
from benchmarks.workloads import PATIENCE_SECONDS, deployment, until_status
from kubeling._util.loop_thread import new_event_loop
from tests.support.images import busybox_archive, confine_images
from tests.support.process_tree import proportional_megabytes
from tests.support.programs import KUBELING, ROOT

NODE_SCRIPT = ROOT / "tools" / "reference-node"
PODS, JOBS = "/api/v1/namespaces/default/pods", "/apis/batch/v1/namespaces/default/jobs"
SLEEPER = {"containers": [{"name": "main", "image": "busybox:1"}], "terminationGracePeriodSeconds": 1}
TRIVIAL = {"containers": [{"name": "main", "image": "busybox:1", "command": ["true"]}], "restartPolicy": "Never"}
REPEATS, MANY = 3, 30
AIMS = {
    "From nothing to a first running pod": 10,
    "One pod started": 5,
    "A trivial Job done": 10,
    f"{MANY} pods started": 3,
    f"Memory with those {MANY} running": 5,
}


@contextlib.contextmanager
def kubeling():
    """Like the real node, it starts with no image, and loads one."""
    with tempfile.TemporaryDirectory(prefix="bench-images-") as cache:
        os.environ["KUBELING_IMAGE_CACHE"] = cache
        subprocess.run([*KUBELING, "image", "load", busybox_archive()], check=True, capture_output=True)
        with subjects.kubeling("--runtime", "oci", "--nodes", "1") as started:
            yield started


@contextlib.contextmanager
def reference():
    """Its API server is in a network namespace of its own, which this thread enters meanwhile."""
    from kubeling._oci.node.linux import setns

    folder = Path(tempfile.mkdtemp(prefix="bench-node-"))
    folder.chmod(0o755)
    environment = {**os.environ, "CONTROLLER_FLAGS": "--kube-api-qps 5000 --kube-api-burst 10000"}
    with contextlib.ExitStack() as stack:
        stack.callback(subprocess.run, [NODE_SCRIPT, "down", folder], check=False)
        subprocess.run([NODE_SCRIPT, "up", folder], env=environment, check=True, capture_output=True)
        pids = [int(file.read_text()) for file in (folder / "init.pid", *folder.glob("control-plane/*.pid"))]
        ours, theirs = (stack.enter_context(Path(f"/proc/{pid}/ns/net").open()) for pid in ("self", pids[0]))
        setns(theirs.fileno())
        stack.callback(setns, ours.fileno())
        yield folder / "kubeconfig", pids


async def watch_until(client, path, test):
    """Starts a watch. The future that it returns ends when `test` holds for the list of all the objects."""
    listed = await client.call("GET", path)
    objects, unread = {obj["metadata"]["name"]: obj for obj in listed["items"]}, bytearray()
    connection, done = await client.connect(), asyncio.get_running_loop().create_future()

    def note(chunk):
        unread.extend(chunk)
        *lines, unread[:] = unread.split(b"\n")
        for event in map(json.loads, lines):
            objects[name := event["object"]["metadata"]["name"]] = event["object"]
            if event["type"] == "DELETED":
                del objects[name]
        if not done.done() and test(list(objects.values())):
            done.set_result(None)
            connection.transport.abort()

    connection.on_chunk = note
    connection.send(client.request("GET", f"{path}?watch=true&resourceVersion={listed['metadata']['resourceVersion']}"))
    return done


def count_with(condition, wanted):
    def holds(obj):
        return any(
            (entry["type"], entry["status"]) == (condition, "True") for entry in obj["status"].get("conditions", ())
        )

    return lambda objects: sum(map(holds, objects)) == wanted


async def seconds_until(client, path, test, create_at, body):
    done = await watch_until(client, path, test)
    began = time.perf_counter()
    await client.call("POST", create_at, body)
    await done
    return time.perf_counter() - began


async def measure(subject):
    def start_pod(number):
        pod = {"metadata": {"name": f"pod-{number}"}, "spec": SLEEPER}
        return seconds_until(client, PODS, count_with("Ready", number), PODS, pod)

    def run_job(number):
        job = {"metadata": {"name": f"job-{number}"}, "spec": {"template": {"spec": TRIVIAL}}}
        return seconds_until(client, JOBS, count_with("Complete", number), JOBS, job)

    figures, began = {}, time.perf_counter()
    async with contextlib.AsyncExitStack() as stack, asyncio.timeout(PATIENCE_SECONDS):
        kubeconfig, pids = stack.enter_context(subject())
        client = await stack.enter_async_context(Client(kubeconfig, fills_pool=False))
        await until_status(client, "/api/v1/namespaces/default/serviceaccounts/default", 200)
        await start_pod(1)
        figures["From nothing to a first running pod"] = time.perf_counter() - began
        figures["One pod started"] = statistics.median([await start_pod(2 + turn) for turn in range(REPEATS)])
        figures["A trivial Job done"] = statistics.median([await run_job(1 + turn) for turn in range(REPEATS)])
        all_gone = await watch_until(client, PODS, lambda pods: not pods)
        await client.call("DELETE", PODS)
        await all_gone
        deployments, many = "/apis/apps/v1/namespaces/default/deployments", deployment("many", MANY, SLEEPER)
        figures[f"{MANY} pods started"] = await seconds_until(
            client, PODS, count_with("Ready", MANY), deployments, many
        )
        await asyncio.sleep(1)
        figures[f"Memory with those {MANY} running"] = proportional_megabytes(pids)
    return figures


def report(runs):
    confine_images()
    # Neither side is timed while it is installed, or while the image is built.
    busybox_archive()
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([NODE_SCRIPT, "image", Path(folder, "busybox.tar")], check=True)
    figures = {reference: [], kubeling: []}
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        for _ in range(runs):
            for subject, measured in figures.items():
                measured.append(runner.run(measure(subject)))
    print_ratios(*figures.values(), AIMS)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.containers", description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    report(**vars(parser.parse_args()))


if __name__ == "__main__":
    main()
