"""A busy run with a seed and a frozen clock. As a program, it prints all that the cluster holds at the end."""

import json
import sys

import kubeling
from kubeling.testing import Behaviour
from tests.support.objects import deployment, namespace
from tests.testkit.objects import START, container, definition, job, widget

KINDS = "all,configmaps,events,namespaces,nodes,endpoints,endpointslices,controllerrevisions,pvc,pv,widgets"


def run(seed):
    with kubeling.Cluster(seed=seed, frozen_at=START) as cluster:
        client = cluster.client()
        cluster.script(Behaviour(failures=2), selector="job-name=flaky")
        cluster.script(lambda process: process.sleep(5), selector="job-name=wide")
        workload = deployment("each", 3)
        spec = {key: workload["spec"][key] for key in ("selector", "template")}
        schedule = {"schedule": "*/5 * * * *", "jobTemplate": {"spec": job()["spec"]}}
        service = {"type": "LoadBalancer", "selector": {"app": "web"}, "ports": [{"port": 80}]}
        client.apply(
            [
                *(namespace(name) for name in "abc"),
                *(definition(), widget("w"), deployment("web", 6), job("flaky"), job("wide", parallelism=4)),
                {**workload, "kind": "DaemonSet", "spec": spec},
                {**deployment("db", 3), "kind": "StatefulSet"},
                {**job("timer"), "kind": "CronJob", "spec": schedule},
                {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": service},
            ]
        )
        snapshot = cluster.snapshot()
        client.delete(["deploy/web", "ns/a"], wait=False)
        cluster.restore(snapshot)
        client.apply(deployment("web", 5, containers=[container(image="app:2")]))
        cluster.fail_node("node-2")
        client.delete(["ns/a", "ns/b", "sts/db"], cascade="foreground", wait=False)
        cluster.clock.advance(700)
        found = client.list(KINDS, all_namespaces=True)
    # Certificates are secrets, which no seed may repeat.
    authorities = "kube-root-ca.crt", "extension-apiserver-authentication"
    return [obj for obj in found if obj["metadata"]["name"] not in authorities]


if __name__ == "__main__":
    json.dump(run(int(sys.argv[1])), sys.stdout)
