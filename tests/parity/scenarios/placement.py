"""What the scheduler decides, on a node of the scenario's own that has no kubelet."""

from tests.parity.scenarios.admission import try_pod
from tests.parity.scenarios.crds import refusal
from tests.parity.scenarios.pods import at, pod, report

PRIORITIES = "/apis/scheduling.k8s.io/v1/priorityclasses"
RUNTIMES = "/apis/node.k8s.io/v1/runtimeclasses"


def node(c):
    """A node with one CPU."""
    c.later_delete(f"/api/v1/nodes/{c.ns}")
    status = {"capacity": {"cpu": "1", "pods": "10"}, "conditions": [{"type": "Ready", "status": "True"}]}
    spec = {"taints": [{"key": c.ns, "effect": "NoSchedule"}]}
    c.create("/api/v1/nodes", {"metadata": {"name": c.ns, "labels": {"pool": c.ns}}, "spec": spec, "status": status})


def submit(c, name, cpu="0", ports=(), **spec):
    container = {"name": "main", "image": "app:1", "resources": {"requests": {"cpu": cpu}}, "ports": list(ports)}
    placing = {"nodeSelector": {"pool": c.ns}, "tolerations": [{"operator": "Exists"}]}
    return pod(c, name, schedulerName="default-scheduler", containers=[container], **placing, **spec)


def condition(c, name, kind, **wanted):
    def probe():
        found = c.get(at(c, name)).body["status"].get("conditions", [])
        return next((one for one in found if one["type"] == kind and wanted.items() <= one.items()), None)

    return c.until(probe)


def placed(c, name):
    return condition(c, name, "PodScheduled", status="True")["status"]


def held_back(c, name, cause):
    """The message counts the cluster's other nodes too."""
    return c.until(lambda: cause in (now := condition(c, name, "PodScheduled")).get("message", "") and now["reason"])


def scenario_a_preempted_pod_is_told_why(c):
    node(c)
    c.later_delete(f"{PRIORITIES}/{c.ns}")
    c.create(PRIORITIES, {"metadata": {"name": c.ns}, "value": 1000})
    submit(c, "victim", "1", finalizers=["example.com/hold"])
    placed(c, "victim")
    report(c, "victim")
    c.until(lambda: try_pod(c, priorityClassName=c.ns).code == 201)
    submit(c, "urgent", "1", priorityClassName=c.ns)
    c.until(lambda: "deletionTimestamp" in c.get(at(c, "victim")).body["metadata"])
    c.see("condition", condition(c, "victim", "DisruptionTarget"))
    c.see("nominated", c.until(lambda: c.get(at(c, "urgent")).body["status"].get("nominatedNodeName")))
    c.patch(at(c, "victim"), {"metadata": {"finalizers": None}})
    c.delete(at(c, "victim"), gracePeriodSeconds=0)
    c.see("placed", placed(c, "urgent"))


def scenario_host_ports_differ_by_address_or_protocol(c):
    node(c)
    ports = {
        "first": {"hostIP": "127.0.0.1"},
        "address": {"hostIP": "192.0.2.1"},
        "protocol": {"hostIP": "192.0.2.1", "protocol": "UDP"},
        "same": {"hostIP": "192.0.2.1"},
        "any": {},
    }
    for name, port in ports.items():
        submit(c, name, ports=[{"containerPort": 80, "hostPort": 54323, **port}])
        c.see(name, held_back(c, name, "free ports") if name in ("same", "any") else placed(c, name))


def scenario_overhead_of_a_runtime_class_takes_room(c):
    node(c)
    for name, fields in {"plain": {}, "heavy": {"overhead": {"podFixed": {"cpu": "600m"}}}}.items():
        c.later_delete(f"{RUNTIMES}/{c.ns}-{name}")
        c.create(RUNTIMES, {"metadata": {"name": f"{c.ns}-{name}"}, "handler": "a", **fields})
        c.until(lambda name=name: try_pod(c, runtimeClassName=f"{c.ns}-{name}").code == 201)
        c.see(
            name, [submit(c, name, "100m", runtimeClassName=f"{c.ns}-{name}")["spec"].get("overhead"), placed(c, name)]
        )
    submit(c, "second", runtimeClassName=f"{c.ns}-heavy")
    c.see("no room for a second", held_back(c, "second", "Insufficient cpu"))
    c.delete(f"{RUNTIMES}/{c.ns}-plain")
    c.see("deleted", c.until(lambda: (reply := try_pod(c, runtimeClassName=f"{c.ns}-plain")).code != 201 and reply))


def scenario_inline_volumes_and_names_of_sysctls(c):
    volumes = [{"name": "a", "csi": {"driver": "a.example.com", "fsType": "ext4", "readOnly": True}}]
    c.see("volumes", pod(c, "a", volumes=volumes, automountServiceAccountToken=False)["spec"]["volumes"])
    c.see("patched", c.patch(at(c, "a"), {"metadata": {"annotations": {"a": "b"}}}).body["spec"]["volumes"])
    c.see("deleted", [c.delete(at(c, "a")).code, c.get(at(c, "a")).code])
    sysctls = [{"name": name, "value": "1"} for name in ("a-", "kernel.shmmax", "safe-and-unsafe", "b..", "net/ipv4/a")]
    c.see("sysctls", refusal(try_pod(c, securityContext={"sysctls": sysctls})))
