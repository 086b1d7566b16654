"""The scheduler, on nodes with no kubelet.

Its messages count every node, so these cannot be parity scenarios, which share a cluster. To put the same questions
to kube-scheduler, set KUBELING_EMPTY_REFERENCE to the kubeconfig of a reference cluster that has no nodes.
"""

import contextlib
import os

import pytest

import kubeling
from tests.parity.context import Context, Server

NODES, CLASSES, VOLUMES = "/api/v1/nodes", "/apis/storage.k8s.io/v1/storageclasses", "/api/v1/persistentvolumes"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
NO_VICTIMS, NO_HELP = "No preemption victims found for incoming pod", "Preemption is not helpful for scheduling"
UNSELECTED = "node(s) didn't match Pod's node affinity/selector"


@pytest.fixture
def c():
    with contextlib.ExitStack() as stack:
        kubeconfig = os.environ.get("KUBELING_EMPTY_REFERENCE")
        kubeconfig = kubeconfig or stack.enter_context(kubeling.Cluster(nodes=0)).kubeconfig
        context = stack.enter_context(Context(Server(kubeconfig)))
        yield context
        context.delete(context.path("v1", "pods"), {"gracePeriodSeconds": 0})


def shared(c, path, name, metadata=(), **body):
    c.later_delete(f"{path}/{name}")
    c.create(path, {"metadata": {"name": name, **dict(metadata)}, **body})
    return name


def node(c, name, zone=None, allocatable=(), **spec):
    labels = {"host": name, **({"zone": zone} if zone else {})}
    shared(
        c,
        NODES,
        name,
        {"labels": labels},
        status={"capacity": {"cpu": 2, "memory": "4Gi", "pods": 9, **dict(allocatable)}},
    )
    c.patch(f"{NODES}/{name}", {"spec": {"taints": None, **spec}})


def pod(c, name, app="web", requests=(), container=(), **spec):
    main = {"name": "main", "image": "app:1", "resources": {"limits": dict(requests)}, **dict(container)}
    body = {"metadata": {"name": name, "labels": {"app": app}}, "spec": {"containers": [main], **spec}}
    c.create(c.path("v1", "pods"), body)
    return name


def read(c, name):
    return c.get(c.path("v1", "pods", name)).body


def remove(c, name):
    c.delete(c.path("v1", "pods", name), {"gracePeriodSeconds": 0})


def assigned_node(c, name):
    return c.until(lambda: read(c, name)["spec"].get("nodeName"))


def condition(c, name, type_="PodScheduled"):
    return next((entry for entry in read(c, name)["status"].get("conditions", []) if entry["type"] == type_), {})


def event(c, name, reason):
    selector = f"involvedObject.name={name},reason={reason}"
    return c.until(lambda: c.get(c.path("v1", "events"), fieldSelector=selector).body["items"])[0]


def assert_says(c, name, message):
    with contextlib.suppress(TimeoutError):
        c.until(lambda: condition(c, name).get("message") == message, 10)
    assert condition(c, name).get("message") == message


def assert_unschedulable(c, name, nodes, causes, preemption):
    none = f"0/{nodes} nodes are available:"
    assert_says(c, name, f"{none} {causes}. no new claims to deallocate, preemption: {none} {preemption}.")


def near(app, key, kind="podAffinity", **more):
    return {kind: {REQUIRED: [{"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}, **more}]}}


def on_nodes(**term):
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}


def spread(when="DoNotSchedule", **more):
    selector = {"matchLabels": {"app": "web"}}
    return [{"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": when, "labelSelector": selector, **more}]


def priority(c, value, **more):
    return shared(c, "/apis/scheduling.k8s.io/v1/priorityclasses", f"{c.ns}-{value}", value=value, **more)


def claim(c, name, storage_class="", mode="ReadWriteOnce"):
    spec = {"accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}, "storageClassName": storage_class}
    c.create(c.path("v1", "persistentvolumeclaims"), {"metadata": {"name": name}, "spec": spec})


def volume(c, cache_node, storage_class="", mode="ReadWriteOnce"):
    terms = [{"matchExpressions": [{"key": "host", "operator": "In", "values": [cache_node]}]}]
    spec = {"accessModes": [mode], "capacity": {"storage": "1Gi"}, "storageClassName": storage_class}
    spec |= {"local": {"path": "/data"}, "nodeAffinity": {"required": {"nodeSelectorTerms": terms}}}
    shared(c, VOLUMES, f"{c.ns}-{cache_node}", spec=spec)


def using(name):
    return [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]


def test_a_pod_waits_for_the_first_node(c):
    assert_says(c, pod(c, "web"), "no nodes available to schedule pods")
    stamped = condition(c, "web")
    assert (stamped["status"], stamped["reason"], stamped["observedGeneration"]) == ("False", "Unschedulable", 1)
    failed = event(c, "web", "FailedScheduling")
    assert (failed["type"], failed["reportingComponent"]) == ("Warning", "default-scheduler")
    node(c, "a")
    assert assigned_node(c, "web") == "a"
    assert event(c, "web", "Scheduled")["message"] == f"Successfully assigned {c.ns}/web to a"


def test_each_node_is_counted_under_its_first_failed_filter(c):
    node(c, "a", unschedulable=True)
    node(c, "b", taints=[{"key": "gpu", "value": "yes", "effect": "NoSchedule"}])
    node(c, "c")
    node(c, "d", "east")
    pod(c, "web", requests={"cpu": 3, "example.com/gpu": 1}, nodeSelector={"zone": "east"})
    causes = (
        f"1 Insufficient cpu, 1 Insufficient example.com/gpu, 1 {UNSELECTED}, "
        "1 node(s) had untolerated taint(s), 1 node(s) were unschedulable"
    )
    assert_unschedulable(c, "web", 4, causes, f"4 {NO_HELP}")


def test_capacity_is_taken_and_given_back(c):
    node(c, "a", allocatable={"example.com/gpu": 2, "pods": 2})
    assigned_node(c, pod(c, "first", requests={"example.com/gpu": 2}))
    assert_unschedulable(
        c, pod(c, "second", requests={"example.com/gpu": 1}), 1, "1 Insufficient example.com/gpu", f"1 {NO_VICTIMS}"
    )
    c.patch(c.path("v1", "pods", "first", "status"), {"status": {"phase": "Succeeded"}})
    assert assigned_node(c, "second") == assigned_node(c, pod(c, "third"))
    assert_unschedulable(c, pod(c, "fourth"), 1, "1 Too many pods", f"1 {NO_VICTIMS}")
    remove(c, "third")
    assert assigned_node(c, "fourth") == "a"


def test_a_sidecar_counts_beside_the_containers_and_an_init_container_does_not(c):
    node(c, "a")
    init = {"name": "init", "image": "app:1", "resources": {"requests": {"cpu": "1500m"}}}
    pod(c, "sidecar", requests={"cpu": 1}, initContainers=[{**init, "restartPolicy": "Always"}])
    assert_unschedulable(c, "sidecar", 1, "1 Insufficient cpu", f"1 {NO_HELP}")
    assert assigned_node(c, pod(c, "init", requests={"cpu": 1}, initContainers=[init])) == "a"


def test_a_toleration_or_an_uncordon_lets_a_pod_in(c):
    node(c, "a", taints=[{"key": "gpu", "effect": "NoSchedule"}])
    node(c, "b", unschedulable=True)
    for name in ("tolerant", "patient"):
        assert_unschedulable(
            c, pod(c, name), 2, "1 node(s) had untolerated taint(s), 1 node(s) were unschedulable", f"2 {NO_HELP}"
        )
    added = {"op": "add", "path": "/spec/tolerations/-", "value": {"key": "gpu", "operator": "Exists"}}
    c.patch(c.path("v1", "pods", "tolerant"), [added], "json")
    assert assigned_node(c, "tolerant") == "a"
    c.patch(f"{NODES}/b", {"spec": {"unschedulable": None}})
    assert assigned_node(c, "patient") == "b"


def test_node_affinity(c):
    node(c, "a", "1")
    node(c, "b", "5", allocatable={"cpu": 1})
    above = on_nodes(matchExpressions=[{"key": "zone", "operator": "Gt", "values": ["3"]}])
    assert assigned_node(c, pod(c, "above", affinity=above)) == "b"
    named = on_nodes(matchFields=[{"key": "metadata.name", "operator": "In", "values": ["b"]}])
    pod(c, "named", requests={"cpu": 2}, affinity=named)
    causes = "1 Insufficient cpu, 1 node(s) didn't satisfy plugin(s) [NodeAffinity]"
    assert_unschedulable(c, "named", 2, causes, f"2 {NO_HELP}")
    assert_unschedulable(c, pod(c, "empty", affinity=on_nodes()), 2, f"2 {UNSELECTED}", f"2 {NO_HELP}")


def test_preferences(c):
    node(c, "a", "east", taints=[{"key": "spot", "effect": "PreferNoSchedule"}])
    node(c, "b", "west")
    node(c, "c", "north")
    west = {"weight": 1, "preference": {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["west"]}]}}
    assert {assigned_node(c, pod(c, name, affinity={"nodeAffinity": {PREFERRED: [west]}})) for name in "xyz"} == {"b"}
    term = {"weight": 1, "podAffinityTerm": near("web", "zone")["podAffinity"][REQUIRED][0]}
    assert assigned_node(c, pod(c, "friend", "other", affinity={"podAffinity": {PREFERRED: [term]}})) == "b"
    assert assigned_node(c, pod(c, "hermit", "other", affinity={"podAntiAffinity": {PREFERRED: [term]}})) == "c"
    assert assigned_node(c, pod(c, "spreader", topologySpreadConstraints=spread("ScheduleAnyway"))) == "c"


def test_an_assigned_pods_preferred_affinity_attracts_new_pods(c):
    for name in "abc":
        node(c, name)
    term = {"weight": 100, "podAffinityTerm": near("web", "host")["podAffinity"][REQUIRED][0]}
    cache_node = assigned_node(
        c, pod(c, "cache", "cache", requests={"cpu": 1}, affinity={"podAffinity": {PREFERRED: [term]}})
    )
    assert {assigned_node(c, pod(c, name)) for name in "xyz"} == {cache_node}


def test_host_ports(c):
    node(c, "a")

    def listener(name, **port):
        return pod(c, name, container={"ports": [{"containerPort": 80, "hostPort": 80, **port}]})

    assigned_node(c, listener("one", hostIP="192.0.2.1"))
    assigned_node(c, listener("two", hostIP="192.0.2.2"))
    assigned_node(c, listener("udp", protocol="UDP"))
    causes = "1 node(s) didn't have free ports for the requested pod ports"
    assert_unschedulable(c, listener("all"), 1, causes, f"1 {NO_VICTIMS}")


def test_pod_affinity(c):
    node(c, "a", "east")
    node(c, "b", "west")
    pod(c, "web", affinity=near("db", "zone"))
    assert_unschedulable(c, "web", 2, "2 node(s) didn't match pod affinity rules", f"2 {NO_HELP}")
    assert assigned_node(c, pod(c, "db", "db", affinity=near("db", "zone"))) == assigned_node(c, "web")
    pod(c, "stranger", affinity=near("db", "zone", namespaces=["default"]))
    assert_unschedulable(c, "stranger", 2, "2 node(s) didn't match pod affinity rules", f"2 {NO_HELP}")
    anywhere = near("db", "zone", namespaceSelector={"matchLabels": {"kubernetes.io/metadata.name": c.ns}})
    assert assigned_node(c, pod(c, "selective", affinity=anywhere)) == assigned_node(c, "db")


def test_pod_anti_affinity_binds_both_sides(c):
    node(c, "a")
    node(c, "b")
    apart = near("web", "host", "podAntiAffinity")
    assert {assigned_node(c, pod(c, name, affinity=apart)) for name in "xy"} == {"a", "b"}
    pod(c, "third", affinity=apart)
    assert_unschedulable(c, "third", 2, "2 node(s) didn't match pod anti-affinity rules", f"2 {NO_VICTIMS}")
    remove(c, "third")
    causes = "2 node(s) didn't satisfy existing pods anti-affinity rules"
    assert_unschedulable(c, pod(c, "plain"), 2, causes, f"2 {NO_VICTIMS}")
    freed = assigned_node(c, "x")
    remove(c, "x")
    assert assigned_node(c, "plain") == freed


def test_topology_spread(c):
    node(c, "a", "east")
    node(c, "b", "west", allocatable={"pods": 1})
    node(c, "c")
    assert sorted(assigned_node(c, pod(c, name, topologySpreadConstraints=spread())) for name in "xyz") == [
        "a",
        "a",
        "b",
    ]
    skewed = "1 node(s) didn't match pod topology spread constraints"
    causes = f"1 Too many pods, {skewed}, {skewed} (missing required label)"
    assert_unschedulable(
        c, pod(c, "over", topologySpreadConstraints=spread()), 3, causes, f"1 {NO_HELP}, 2 {NO_VICTIMS}"
    )
    assert assigned_node(c, pod(c, "eastern", topologySpreadConstraints=spread(), nodeSelector={"zone": "east"})) == "a"
    c.patch(f"{NODES}/c", {"metadata": {"labels": {"zone": "north"}}})
    assert assigned_node(c, "over") == "c"


def test_gates_and_other_schedulers(c):
    node(c, "a")
    pod(c, "foreign", schedulerName="mine")
    pod(c, "gated", schedulingGates=[{"name": "example.com/wait"}])
    assigned_node(c, pod(c, "plain"))
    assert (condition(c, "foreign"), condition(c, "gated")["reason"]) == ({}, "SchedulingGated")
    c.patch(c.path("v1", "pods", "gated"), {"spec": {"schedulingGates": None}})
    assert assigned_node(c, "gated") == "a"


def test_preemption_takes_the_fewest_and_the_least(c):
    node(c, "a")
    node(c, "b")
    low, middle, high = (priority(c, value) for value in (1, 5, 9))
    for name, cache_node, rank in (
        ("low", "a", low),
        ("kept", "a", middle),
        ("other", "b", middle),
        ("peer", "b", high),
    ):
        assigned_node(c, pod(c, name, requests={"cpu": 1}, nodeSelector={"host": cache_node}, priorityClassName=rank))
    pod(c, "urgent", requests={"cpu": 1}, priorityClassName=high)
    c.until(lambda: "deletionTimestamp" in read(c, "low")["metadata"])
    c.until(lambda: read(c, "urgent")["status"].get("nominatedNodeName") == "a")
    target = condition(c, "low", "DisruptionTarget")
    assert target["reason"] == "PreemptionByScheduler"
    assert target["message"] == "default-scheduler: preempting to accommodate a higher priority pod"
    uid = read(c, "urgent")["metadata"]["uid"]
    assert event(c, "low", "Preempted")["message"] == f"Preempted by pod {uid} on node a"
    first = "0/2 nodes are available: 2 Insufficient cpu."
    assert event(c, "urgent", "FailedScheduling")["message"] == first
    node(c, "tiny", allocatable={"cpu": 0})
    waiting = "no new claims to deallocate, preemption: not eligible due to a terminating pod on the nominated node."
    c.patch(f"{NODES}/tiny", {"status": {"allocatable": {"cpu": "1m"}}})
    c.patch(c.path("v1", "pods", "urgent"), {"metadata": {"labels": {"try": "again"}}})
    assert_says(c, "urgent", f"0/3 nodes are available: 3 Insufficient cpu. {waiting}")
    pod(c, "squatter", requests={"cpu": 1})
    remove(c, "low")
    assert assigned_node(c, "urgent") == "a"
    assert [name for name in ("kept", "other", "peer") if "deletionTimestamp" in read(c, name)["metadata"]] == []


def test_preemption_spares_a_budget_if_it_can(c):
    node(c, "a")
    node(c, "b")
    assigned_node(c, pod(c, "guarded", "guarded", requests={"cpu": 2}))
    assigned_node(c, pod(c, "free", requests={"cpu": 2}, priorityClassName=priority(c, 1)))
    budgets = c.path("policy/v1", "poddisruptionbudgets")
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}}
    c.create(budgets, {"metadata": {"name": "guard"}, "spec": spec})
    c.until(lambda: c.get(f"{budgets}/guard").body["status"].get("observedGeneration"))
    pod(c, "urgent", requests={"cpu": 2}, priorityClassName=priority(c, 9))
    assert c.until(lambda: read(c, "urgent")["status"].get("nominatedNodeName")) == assigned_node(c, "free")


def test_a_pod_that_may_not_preempt(c):
    node(c, "a")
    assigned_node(c, pod(c, "low", requests={"cpu": 2}))
    pod(c, "polite", requests={"cpu": 1}, priorityClassName=priority(c, 9, preemptionPolicy="Never"))
    never = "no new claims to deallocate, preemption: not eligible due to preemptionPolicy=Never."
    assert_says(c, "polite", f"0/1 nodes are available: 1 Insufficient cpu. {never}")


def test_a_pod_follows_its_claim_to_its_volume(c):
    node(c, "a")
    node(c, "b")
    none = "0/2 nodes are available:"
    pod(c, "web", volumes=using("data"))
    assert_says(c, "web", f'{none} persistentvolumeclaim "data" not found. not found')
    claim(c, "data")
    assert_says(c, "web", f"{none} pod has unbound immediate PersistentVolumeClaims. not found")
    volume(c, "b")
    assert assigned_node(c, "web") == "b"
    pod(c, "far", volumes=using("data"), nodeSelector={"host": "a"})
    assert_unschedulable(
        c, "far", 2, f"1 node(s) didn't match PersistentVolume's node affinity, 1 {UNSELECTED}", f"2 {NO_HELP}"
    )


def test_a_claim_for_one_pod_only(c):
    node(c, "a")
    volume(c, "a", mode="ReadWriteOncePod")
    claim(c, "data", mode="ReadWriteOncePod")
    assigned_node(c, pod(c, "first", volumes=using("data")))
    causes = "1 node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode"
    causes += " already in-use by another pod"
    assert_unschedulable(c, pod(c, "second", volumes=using("data")), 1, causes, f"1 {NO_VICTIMS}")


def test_a_claim_that_waits_for_its_consumer_gets_a_local_volume(c):
    node(c, "a")
    node(c, "b")
    shared(c, CLASSES, c.ns, provisioner="kubernetes.io/no-provisioner", volumeBindingMode="WaitForFirstConsumer")
    claim(c, "data", c.ns)
    pod(c, "web", volumes=using("data"))
    assert_unschedulable(c, "web", 2, "2 node(s) didn't find available persistent volumes to bind", f"2 {NO_HELP}")
    volume(c, "b", c.ns)
    assert assigned_node(c, "web") == "b"


def test_a_provisioner_is_told_the_node(c):
    node(c, "a", "east")
    node(c, "b", "west")
    west = [{"matchLabelExpressions": [{"key": "zone", "values": ["west"]}]}]
    shared(
        c, CLASSES, c.ns, provisioner="example.com/x", volumeBindingMode="WaitForFirstConsumer", allowedTopologies=west
    )
    claim(c, "data", c.ns)
    pod(c, "web", volumes=using("data"))
    path, key = c.path("v1", "persistentvolumeclaims", "data"), "volume.kubernetes.io/selected-node"
    assert c.until(lambda: c.get(path).body["metadata"].get("annotations", {}).get(key)) == "b"
