"""Runs many real pods at once, lets many more come and go, and checks that the node is then as it was before."""

import argparse
import contextlib
import os
import sys
import tempfile
import time
from pathlib import Path

import kubeling
from tests.support.images import confine_images, load_busybox
from tests.support.process_tree import descendants, proportional_megabytes
from tests.support.processes import up

PATIENCE_SECONDS = 600
VOLUMES = [{"name": "settings", "configMap": {"name": "settings"}}, {"name": "work", "emptyDir": {}}]
MOUNTS = [{"name": "settings", "mountPath": "/settings"}, {"name": "work", "mountPath": "/work"}]


def template(app, script, spec=None, **more):
    container = {"name": "main", "image": "busybox:1", "command": ["sh", "-c", script], "volumeMounts": MOUNTS, **more}
    return {
        "metadata": {"labels": {"app": app}},
        "spec": {"containers": [container], "volumes": VOLUMES, **(spec or {})},
    }


def workload(servers, clients):
    """Servers behind a Service, and a Job in which each pod fetches a page from them, by the Service's name."""
    probe = {"httpGet": {"port": 8080, "path": "/page"}, "periodSeconds": 2, "timeoutSeconds": 10}
    serve = "trap 'exit 0' TERM; httpd -f -p 8080 -h /settings & wait"
    selector = {"matchLabels": {"app": "web"}}
    web = {"replicas": servers, "selector": selector, "template": template("web", serve, readinessProbe=probe)}
    fetch = template(
        "client", "wget -O /work/page http://web/page && grep hello /work/page", {"restartPolicy": "Never"}
    )
    job = {"completions": clients, "parallelism": 10, "backoffLimit": 0, "template": fetch}
    service = {"selector": {"app": "web"}, "ports": [{"port": 80, "targetPort": 8080}]}
    return [
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}, "data": {"page": "hello"}},
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": service},
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": web},
        {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "clients"}, "spec": job},
    ]


def run(client, cluster_pid, servers, clients):
    client.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "churn"}})
    client.wait("serviceaccount/default", kubeling.conditions.created, namespace="churn")
    *first, job = workload(servers, clients)
    with timed(f"{servers} running at once"):
        for obj in first:
            client.create(obj, namespace="churn")
        client.wait("deployment/web", namespace="churn", timeout=PATIENCE_SECONDS)
    print(f"  in {proportional_megabytes([cluster_pid]):.0f} MB")
    with timed(f"{clients} came, reached them and went"):
        client.create(job, namespace="churn")
        client.wait("job/clients", namespace="churn", timeout=PATIENCE_SECONDS)
    with timed("all deleted"):
        client.delete("namespace/churn", timeout=PATIENCE_SECONDS)


@contextlib.contextmanager
def timed(what):
    began = time.monotonic()
    yield
    print(f"{what}: {time.monotonic() - began:.1f} s", flush=True)


def census(cluster_pid, folder):
    """All that a pod could leave behind, in the cluster's process, in the node and on disk."""
    processes = descendants(cluster_pid)
    node = Path(f"/proc/{processes[2]}")
    trees = folder, node / "root/run", node / "root/tmp"
    return {
        "processes": processes,
        "threads of the node": len(list(node.glob("task/*"))),
        "mounts": [line.split()[4] for line in (node / "mountinfo").read_text().splitlines()],
        "links": [line.split(":")[0].strip() for line in (node / "net/dev").read_text().splitlines()[2:]],
        "descriptors of the node": len(list(node.glob("fd/*"))),
        "descriptors of the cluster": len(list(Path(f"/proc/{cluster_pid}").glob("fd/*"))),
        "files": sorted(
            f"{at}/{name}" for tree in trees for at, *kinds in os.walk(tree) for names in kinds for name in names
        ),
    }


def quiet_census(cluster_pid, folder):
    """Some things are cleared up in the background, so this waits until the census stops changing."""
    last, deadline = None, time.monotonic() + 30
    while (now := census(cluster_pid, folder)) != last and time.monotonic() < deadline:
        last = now
        time.sleep(1)
    return now


def gained(before, after):
    found = {
        kind: sorted(set(now) - set(before[kind])) if isinstance(now, list) else max(now - before[kind], 0)
        for kind, now in after.items()
    }
    return {kind: more for kind, more in found.items() if more}


def leftovers(at_once, in_all):
    """What is there after the work and was not before it, by kind."""
    load_busybox()
    with tempfile.TemporaryDirectory(prefix="churn-") as name, up(name, "--runtime", "oci", "--nodes", 2) as cluster:
        pid, folder = cluster.process.pid, Path(name)
        # The first round makes what is made once, such as the image's root.
        with kubeling.connect(cluster.kubeconfig) as client:
            run(client, pid, 1, 1)
        before = quiet_census(pid, folder)
        with kubeling.connect(cluster.kubeconfig) as client:
            run(client, pid, at_once, in_all)
        deadline = time.monotonic() + 30
        while (found := gained(before, census(pid, folder))) and time.monotonic() < deadline:
            time.sleep(0.2)
        status, errors = cluster.stop()
    found["processes after the end"] = [pid for pid in before["processes"] if Path(f"/proc/{pid}").exists()]
    found["errors"] = errors if status or "Traceback" in errors else ""
    return {kind: left for kind, left in found.items() if left}


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.stress.pod_churn", description=__doc__)
    parser.add_argument("--at-once", type=int, default=100, metavar="N", help="pods that run together")
    parser.add_argument("--in-all", type=int, default=500, metavar="N", help="pods that come and go")
    confine_images()
    left = leftovers(**vars(parser.parse_args()))
    print("\n".join(f"left behind, {kind}: {what}" for kind, what in left.items()) or "nothing is left behind")
    return 1 if left else 0


if __name__ == "__main__":
    sys.exit(main())
