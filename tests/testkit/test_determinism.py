import gc
import json
import os
import subprocess
import sys
import weakref
from datetime import datetime, timedelta

import kubeling
from kubeling.testing import Fault
from tests.parity.context import Context, Server
from tests.support.objects import definition, deployment
from tests.support.programs import ROOT
from tests.testkit import seeded_run
from tests.testkit.objects import START, job, names


def test_a_seed_and_a_frozen_clock_repeat_a_run_in_another_process():
    command, environment = [sys.executable, "-m", seeded_run.__name__, "7"], {**os.environ, "PYTHONHASHSEED": "random"}
    elsewhere = json.loads(subprocess.run(command, capture_output=True, check=True, cwd=ROOT, env=environment).stdout)
    assert len(elsewhere) > 100
    assert seeded_run.run(7) == elsewhere


def test_another_seed_gives_other_names():
    def pods(seed):
        with kubeling.Cluster(seed=seed, frozen_at=datetime(2030, 1, 1)) as cluster:
            assert cluster.clock.now() == START
            cluster.client().create(deployment("web", 2))
            return names(cluster.client().list("pods"))

    assert pods(0) == pods(0) != pods(1)


def test_advancing_fires_every_deadline_in_order(cluster, client):
    starts = []
    cluster.script(lambda process: starts.append(process.pod["metadata"]["creationTimestamp"][11:16]))
    template = {"spec": job(ttlSecondsAfterFinished=3600)["spec"]}
    client.create({**job(), "kind": "CronJob", "spec": {"schedule": "30 */6 * * *", "jobTemplate": template}})
    cluster.clock.advance(timedelta(hours=19))
    assert (starts, len(client.list("jobs"))) == (["00:30", "06:30", "12:30", "18:30"], 1)
    cluster.clock.advance(timedelta(minutes=30))
    assert client.list("jobs,pods") == []


def test_a_token_expires_by_the_clusters_clock(cluster, http):
    request = {"spec": {"expirationSeconds": 3600}}
    token = http.create(http.path("v1", "serviceaccounts", "default", "token"), request)["status"]["token"]
    codes = []
    for seconds in (3599, 120):
        cluster.clock.advance(seconds)
        codes.append(http.call("GET", "/apis", headers={"Authorization": f"Bearer {token}"}).code)
    assert codes == [200, 401]


def test_nothing_keeps_a_closed_cluster_in_memory():
    with kubeling.Cluster() as cluster:
        cluster.script(lambda process: process.sleep(60))
        cluster.inject(Fault(watch_lag=0.001))
        cluster.client().apply(deployment("web", 1), wait=True)
        cluster.restore(cluster.snapshot())
        cluster.client().apply(definition("example.com", "Thing"), wait=True)
        with Context(Server(cluster.kubeconfig)) as http:
            assert [http.get(f"/openapi/{path}").code for path in ("v2", "v3/apis/example.com/v1")] == [200, 200]
        plane = cluster._host.plane
        parts = [weakref.ref(part) for part in (cluster, plane.registry.store, plane.environment.clock)]
    del cluster, plane
    gc.collect()
    assert [reference() for reference in parts] == [None] * 3
