"""Runs the churn, the writers and the watchers against one server, and measures that server between rounds."""

import itertools
import json
import random
import re
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.stress.soak.churn import Round
from tests.stress.sqlite_kills import Writer
from tests.support.processes import up
from tests.support.programs import ROOT
from tests.support.sessions import MAPS, Session, version_of

_WATCHED = ("/api/v1/pods", "/api/v1/events", "/api/v1/namespaces", "/apis/apps/v1/deployments", MAPS)
_WRITES_IN_A_ROUND = 30
_AUDIT_POLICY = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [{"level": "Metadata"}]}


def follow(kubeconfig, path, choose, stop):
    """Watches, hangs up and resumes. What the events add up to must be what a list then gives."""
    with Session(kubeconfig) as call:
        listed = call("GET", path)
        known, version = _versions(listed), version_of(listed)
        while not stop.is_set():
            for event in itertools.islice(call.watch(path, version, seconds=2), choose.randrange(1, 200)):
                assert event["type"] != "ERROR", event
                assert version_of(event["object"]) > version, f"the watch of {path} went back"
                uid, version = event["object"]["metadata"]["uid"], version_of(event["object"])
                known.pop(uid) if event["type"] == "DELETED" else known.update({uid: version})
            if choose.random() < 0.1 or stop.is_set():
                # The first connection may have been dropped as idle by now.
                with Session(kubeconfig) as fresh:
                    listed = fresh("GET", path, resourceVersion=version, resourceVersionMatch="Exact")
                assert known == _versions(listed), f"the watch of {path} missed a change"


def _versions(listed):
    return {item["metadata"]["uid"]: version_of(item) for item in listed["items"]}


def measure(server, folder):
    server.process.send_signal(signal.SIGUSR1)
    census, process = json.loads(server.process.stdout.readline()), Path(f"/proc/{server.process.pid}")
    files = [path for path in folder.rglob("*") if path.is_file()]
    census["counts"] |= {
        "memory, kB": int(re.search(r"RssAnon:\s+(\d+)", (process / "status").read_text())[1]),
        "descriptors": len(list((process / "fd").iterdir())),
        "data folder, kB": sum(path.stat().st_size for path in files) // 1024,
        "files": len(files),
    }
    return census


def soak(folder, is_enough, round_seconds, seed=0):
    """Yields a measurement after each round. At the end it kills the server, and looks for each acknowledged write."""
    choose, stop, data = random.Random(seed), threading.Event(), folder / "data"
    writer = Writer(0, choose)
    (folder / "policy.json").write_text(json.dumps(_AUDIT_POLICY))
    audit = "--audit-policy-file", folder / "policy.json", "--audit-log-path", folder / "audit.log"
    command = [sys.executable, "-m", "tests.stress.soak.census"]
    with ThreadPoolExecutor(len(_WATCHED) + 1) as pool, up(data, *audit, command=command, cwd=ROOT) as server:
        log = pool.submit(server.process.stderr.read)
        watches = [pool.submit(follow, server.kubeconfig, path, random.Random(seed), stop) for path in _WATCHED]
        try:
            for number in itertools.takewhile(lambda number: not is_enough(number), itertools.count()):
                ends = time.monotonic() + round_seconds
                with Session(server.kubeconfig) as call:
                    Round(server.kubeconfig, call, number).run()
                    assert all(writer.write(call) for _ in range(_WRITES_IN_A_ROUND))
                time.sleep(max(0, ends - time.monotonic()))
                yield measure(server, data)
                if any(watch.done() for watch in watches):
                    break
        finally:
            stop.set()
        for watch in watches:
            watch.result()
        server.process.kill()
        assert not re.search("ERROR|Traceback", log.result()), log.result()
    with up(data) as server, Session(server.kubeconfig) as call:
        writer.check({item["metadata"]["name"]: item for item in call("GET", MAPS)["items"]})
