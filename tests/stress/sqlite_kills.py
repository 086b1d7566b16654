"""Kills a server on SQLite under load, again and again, and checks after each restart that nothing is lost."""

import argparse
import itertools
import random
import shutil
import signal
import subprocess
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support.etcd import spare_port
from tests.support.objects import config_map, deployment, namespace
from tests.support.processes import up
from tests.support.programs import KUBELING
from tests.support.sessions import DEPLOYMENTS, MAPS, NOT_SENT, UNANSWERED, Session, has_rolled_out, version_of
from tests.support.waiting import until

_WRITERS, _KEYS_EACH = 6, 8


class Writer:
    """A client that alone writes its ConfigMaps, and so knows what each must hold."""

    def __init__(self, number, choose):
        self.names, self._choose = [f"w{number}-{index}" for index in range(_KEYS_EACH)], choose
        self.known, self.in_doubt = dict.fromkeys(self.names), None
        self.acknowledged = self.newest = 0

    def write_until_killed(self, kubeconfig):
        with Session(kubeconfig) as call:
            while self.write(call):
                pass

    def write(self, call):
        """Returns whether the server answered."""
        name = self._choose.choice(self.names)
        data = {"n": str(self.acknowledged), "filler": "x" * self._choose.choice((10, 1000, 30_000))}
        if not self.known[name]:
            reply = call.attempt("POST", MAPS, config_map(name, data))
        elif self._choose.random() < 0.8:
            reply = call.attempt("PATCH", f"{MAPS}/{name}", {"data": data})
        else:
            reply, data = call.attempt("DELETE", f"{MAPS}/{name}"), None
        if reply.code in (NOT_SENT, UNANSWERED):
            self.in_doubt = name, data
            return False
        assert reply.code in (200, 201), reply
        self.known[name], self.acknowledged = data and reply.body, self.acknowledged + 1
        if data:
            assert version_of(reply.body) > self.newest, "a revision went back"
            self.newest = version_of(reply.body)
        return True

    def check(self, found):
        for name in self.names:
            obj = found.get(name) and {"kind": "ConfigMap", "apiVersion": "v1", **found[name]}
            assert obj == self.known[name] or (name, obj and obj["data"]) == self.in_doubt, f"{name} lost a write"
            self.known[name] = obj
        self.in_doubt = None


def await_writes(writers, count):
    before = sum(writer.acknowledged for writer in writers)
    until(lambda: sum(writer.acknowledged for writer in writers) >= before + count)


def start_long_work(call, number):
    doomed = f"/api/v1/namespaces/doomed-{number}"
    call("POST", "/api/v1/namespaces", namespace(f"doomed-{number}"))
    call("POST", f"/apis/apps/v1/namespaces/doomed-{number}/deployments", deployment("inside", 30))
    containers = [{"name": "main", "image": f"app:2.{number}"}]
    call("PATCH", f"{DEPLOYMENTS}/web", {"spec": {"template": {"spec": {"containers": containers}}}})
    call("DELETE", doomed)


def await_long_work(call, number):
    until(lambda: call.code(f"/api/v1/namespaces/doomed-{number}") == 404)
    until(lambda: has_rolled_out(call("GET", f"{DEPLOYMENTS}/web")))
    pods = lambda: call("GET", "/api/v1/pods", fieldSelector="metadata.namespace!=kube-system")["items"]  # noqa: E731
    running = lambda: Counter(pod["spec"]["containers"][0]["image"] for pod in pods())  # noqa: E731
    until(lambda: running() == {f"app:2.{number}": 20})


def kill_while_starting(folder, seconds):
    command = [*KUBELING, "up", "--data-dir", folder]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        time.sleep(seconds)
        process.kill()


def survive_kills(folder, is_enough, seed=0):
    """Returns the counts. `is_enough` is asked with them after each restart."""
    choose, counts, port = random.Random(seed), Counter(), spare_port()
    writers = [Writer(number, random.Random(choose.random())) for number in range(_WRITERS)]
    first_kubeconfig = folder / "first-kubeconfig"
    for number in itertools.count():
        began = time.monotonic()
        with up(folder / "data", "--port", port) as server:
            start_seconds = time.monotonic() - began
            if not number:
                shutil.copy(server.kubeconfig, first_kubeconfig)
            with Session(first_kubeconfig) as call:
                listed = call("GET", MAPS)
                assert version_of(listed) >= max(writer.newest for writer in writers), "the revision went back"
                for writer in writers:
                    writer.check({item["metadata"]["name"]: item for item in listed["items"]})
                counts["acknowledged writes"] = sum(writer.acknowledged for writer in writers)
                if number:
                    await_long_work(call, number - 1)
                else:
                    call("POST", DEPLOYMENTS, deployment("web", 20))
                if is_enough(counts):
                    return counts
                with ThreadPoolExecutor(_WRITERS) as pool:
                    writing = [pool.submit(writer.write_until_killed, first_kubeconfig) for writer in writers]
                    try:
                        await_writes(writers, choose.randrange(50, 500))
                        start_long_work(call, number)
                        time.sleep(choose.expovariate(20))
                    finally:
                        server.stop(signal.SIGKILL)
                    for future in writing:
                        future.result()
        counts["kills under load"] += 1
        if choose.random() < 0.3:
            kill_while_starting(folder / "data", start_seconds * choose.uniform(0.4, 1))
            counts["kills during a start"] += 1
    return counts


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.stress.sqlite_kills", description=__doc__)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    args = parser.parse_args()
    print(f"seed {args.seed}", flush=True)
    deadline = time.monotonic() + 60 * args.minutes
    with tempfile.TemporaryDirectory(prefix="kills-") as folder:
        counts = survive_kills(Path(folder), lambda _: time.monotonic() > deadline, args.seed)
    print("Nothing was lost:", ", ".join(f"{count} {name}" for name, count in counts.items()))


if __name__ == "__main__":
    main()
