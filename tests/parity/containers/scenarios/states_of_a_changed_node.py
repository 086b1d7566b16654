"""Scenarios that taint or fill a node, and so run alone."""

from kubeling._apimachinery.quantity import Quantity
from tests.parity.containers.steps import (
    a_node,
    at,
    container,
    events,
    first,
    is_resize_pending,
    pod,
    portable,
    ready,
    resize,
    status,
    synced,
)


def scenario_no_execute_taint(c):
    name = a_node(c)["metadata"]["name"]
    taints = [{"key": "drain", "effect": "NoExecute"}, {"key": "other", "effect": "NoSchedule"}]
    c.patch(f"/api/v1/nodes/{name}", {"spec": {"taints": taints}})
    try:
        pod(c, container(), name="tolerant", nodeName=name, tolerations=[{"key": "drain", "operator": "Exists"}])
        c.see("with a toleration", ready(c, "tolerant")["phase"])
        # The taint controller deletes the pod too, and which of the two comes first varies.
        metadata = {"name": "p", "finalizers": ["example.com/hold"]}
        c.create(c.path("v1", "pods"), {"metadata": metadata, "spec": {"containers": [container()], "nodeName": name}})
        now = status(c, lambda now: now["phase"] == "Failed")
        c.see("status", {key: now.get(key) for key in ("reason", "message", "containerStatuses")})
        c.patch(at(c), {"metadata": {"finalizers": None}})
    finally:
        c.patch(f"/api/v1/nodes/{name}", {"spec": {"taints": None}})


def scenario_resize_is_deferred(c):
    node = a_node(c)
    most = Quantity.parse(node["status"]["allocatable"]["memory"]).value * 3 // 5
    c.alias(str(most), "$MOST")
    for name, memory in (("p", "16Mi"), ("other", most)):
        pod(c, container(resources={"requests": {"memory": memory}}), name=name, nodeName=node["metadata"]["name"])
        ready(c, name)
    now = synced(c, resize(c, requests={"memory": most}), is_resize_pending)
    c.alias(str(Quantity.parse(node["status"]["allocatable"]["memory"]).value), "$ALL")
    c.see("deferred", [portable(now)["conditions"], first(now)["allocatedResources"]])
    c.see("events", [line for line in events(c, "Started") if "Deferred" in line])
    # The reference node's kubelet would crash if it had room for the resize, so this pod goes first.
    for name in ("p", "other"):
        c.delete(at(c, name))
        c.gone(at(c, name))
