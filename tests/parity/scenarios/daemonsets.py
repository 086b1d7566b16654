"""DaemonSets, on nodes of the scenario's own that have no kubelet."""

from tests.support.cache_sync import caches_catch_up

NODES = "/api/v1/nodes"


def at(c):
    return c.path("apps/v1", "daemonsets", "agent")


def taint(c, name, *more):
    """Leaves the node with the scenario's own taint, and `more`."""
    c.patch(f"{NODES}/{c.ns}-{name}", {"spec": {"taints": [{"key": c.ns, "effect": "NoSchedule"}, *more]}})


def node(c, name, *taints):
    c.later_delete(f"{NODES}/{c.ns}-{name}")
    c.create(
        NODES, {"metadata": {"name": f"{c.ns}-{name}"}, "spec": {"taints": [{"key": c.ns, "effect": "NoSchedule"}]}}
    )
    taint(c, name, *taints)
    c.patch(f"{NODES}/{c.ns}-{name}", {"metadata": {"labels": {"pool": c.ns}}})


def daemon_set(c, **spec):
    pod_spec = {
        "schedulerName": "manual",
        "nodeSelector": {"pool": c.ns},
        "tolerations": [{"key": c.ns, "operator": "Exists"}],
        "terminationGracePeriodSeconds": 0,
        "containers": [{"name": "main", "image": "v1"}],
    }
    spec = {
        "selector": {"matchLabels": {"app": "agent"}},
        "template": {"metadata": {"labels": {"app": "agent"}}, "spec": pod_spec},
        **spec,
    }
    c.create(c.path("apps/v1", "daemonsets"), {"metadata": {"name": "agent"}, "spec": spec})


def pods(c):
    return c.get(c.path("v1", "pods")).body["items"]


def node_of(pod):
    terms = pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"][
        "nodeSelectorTerms"
    ]
    return terms[0]["matchFields"][0]["values"][0]


def nodes_with_pods(c):
    return sorted(map(node_of, pods(c)))


def images(c):
    return sorted([pod["spec"]["containers"][0]["image"], pod["status"]["phase"]] for pod in pods(c))


def bind(c):
    for pod in pods(c):
        name = pod["metadata"]["name"]
        c.create(c.path("v1", "pods", name, "binding"), {"metadata": {"name": name}, "target": {"name": node_of(pod)}})


def make_ready(c):
    for pod in [pod for pod in pods(c) if pod["status"]["phase"] == "Pending"]:
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        c.patch(c.path("v1", "pods", pod["metadata"]["name"], "status"), {"status": status})


def settled(c, pod_count, **counts):
    def probe():
        stored = c.get(at(c)).body
        now = stored["status"]
        current = now.get("observedGeneration") == stored["metadata"]["generation"]
        placed = now["currentNumberScheduled"] + now["numberMisscheduled"] == len(pods(c)) == pod_count
        return current and placed and all(now.get(key, 0) == value for key, value in counts.items()) and now

    return c.lasting(probe)


def scenario_one_pod_per_node(c):
    node(c, "a")
    node(c, "b")
    daemon_set(c)
    c.see("created", [settled(c, 2), nodes_with_pods(c)])
    pod = min(pods(c), key=node_of)
    c.alias(pod["metadata"]["name"], "$POD")
    c.alias(pod["metadata"]["labels"]["controller-revision-hash"], "$HASH")
    c.see("pod", pod)
    c.see("revisions", c.get(c.path("apps/v1", "controllerrevisions")).body["items"])
    make_ready(c)
    c.see("ready", settled(c, 2, numberReady=2))
    c.delete(c.path("v1", "pods", pod["metadata"]["name"]))
    c.see("replaced", [settled(c, 2, numberReady=1), nodes_with_pods(c)])


def scenario_follows_nodes(c):
    daemon_set(c)
    c.see("no nodes", settled(c, 0))
    for name in "abc":
        node(c, name)
    c.see("nodes join", [settled(c, 3), nodes_with_pods(c)])
    bind(c)
    make_ready(c)
    settled(c, 3, numberReady=3)
    c.patch(f"{NODES}/{c.ns}-a", {"metadata": {"labels": {"pool": None}}})
    c.see("label removed", [settled(c, 2, desiredNumberScheduled=2), nodes_with_pods(c)])
    c.patch(f"{NODES}/{c.ns}-b", {"spec": {"unschedulable": True}})
    c.see("a cordon changes nothing", [settled(c, 2), nodes_with_pods(c)])


def scenario_taints(c):
    node(c, "a")
    node(c, "b", {"key": "example.com/busy", "effect": "NoSchedule"})
    daemon_set(c)
    c.see("tainted node is skipped", [settled(c, 1), nodes_with_pods(c)])
    bind(c)
    taint(c, "a", {"key": "example.com/busy", "effect": "NoSchedule"})
    caches_catch_up(c, "nodes")
    make_ready(c)  # Kubernetes counts again only when a pod changes.
    c.see("NoSchedule leaves the pod", [settled(c, 1, numberMisscheduled=1), nodes_with_pods(c)])
    taint(c, "a", {"key": "example.com/busy", "effect": "NoExecute"})
    c.see("NoExecute removes it", [settled(c, 0), nodes_with_pods(c)])


def scenario_rolling_update(c):
    for name in "abc":
        node(c, name)
    daemon_set(c)
    settled(c, 3)
    make_ready(c)
    settled(c, 3, numberReady=3)
    c.patch(at(c), {"spec": {"template": {"spec": {"containers": [{"name": "main", "image": "v2"}]}}}}, "strategic")
    for step in (1, 2, 3):
        c.see(f"step {step}", [settled(c, 3, updatedNumberScheduled=step, numberReady=2), images(c)])
        make_ready(c)
    c.see("complete", settled(c, 3, numberReady=3))
    c.see("annotations", c.get(at(c)).body["metadata"]["annotations"])
    c.see(
        "revisions",
        sorted(revision["revision"] for revision in c.get(c.path("apps/v1", "controllerrevisions")).body["items"]),
    )
