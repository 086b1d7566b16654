"""What a node itself refuses: pods that name it, and resizes.

No resize may be carried out here: the reference node has no cgroups, and its kubelet would crash.
"""

import random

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


def rejected(c, name="p"):
    return portable(status(c, lambda now: now["phase"] == "Failed", name))


def bound(c, *containers, **more):
    pod(c, *containers, nodeName=a_node(c)["metadata"]["name"], **more)


def node_of(c):
    return c.get(at(c)).body["spec"]["nodeName"]


def requesting(**requests):
    return {"resources": {"requests": requests}}


def without_figures(c, message):
    """What is in use, and the capacity, differ from node to node."""
    for figures in (message[message.index(word) :] for word in (", used: ", ", capacity: ") if word in message):
        c.alias(figures, ", $FIGURES")


def scenario_too_much_memory(c):
    bound(c, container(**requesting(memory="900Ti")))
    now = rejected(c)
    without_figures(c, now["message"])
    c.see("status", now)
    c.see("events", events(c, "OutOf"))
    c.see("log", c.get(at(c, "p", "log")))


def scenario_bound_past_its_capacity_by_a_scheduler(c):
    pod(c, container(**requesting(cpu="9000")), schedulerName="manual")
    c.post(at(c, "p", "binding"), {"metadata": {"name": "p"}, "target": {"name": a_node(c)["metadata"]["name"]}})
    now = rejected(c)
    without_figures(c, now["message"])
    c.see("status", now)


def scenario_missing_extended_resource(c):
    bound(c, container(resources={"limits": {"example.com/gpu": 1}}))
    c.see("status", portable(status(c, lambda now: now["phase"] != "Pending")))


def scenario_taken_host_port(c):
    port = random.randrange(20000, 30000)
    # With hostNetwork the node needs no plugin to map the port.
    ports = {protocol: [{"containerPort": port, "protocol": protocol}] for protocol in ("TCP", "UDP")}
    bound(c, container(ports=ports["TCP"]), name="holder", hostNetwork=True)
    ready(c, "holder")
    bound(c, container(ports=ports["TCP"]), hostNetwork=True)
    bound(c, container(ports=ports["UDP"]), name="udp", hostNetwork=True)
    c.see("status", rejected(c))
    c.see("events", events(c, "NodePorts"))
    c.see("another protocol", ready(c, "udp")["phase"])


def scenario_wrong_node(c):
    bound(c, container(), nodeSelector={"disk": "none"})
    c.see("status", rejected(c))


def scenario_wrong_operating_system(c):
    pod(c, container(), os={"name": "windows"})
    pod(c, container(), name="labelled", labels={"kubernetes.io/os": "windows"})
    c.see("status", rejected(c))
    c.see("events", events(c, "PodOS"))
    c.see("by its label", rejected(c, "labelled"))


def scenario_forbidden_sysctl(c):
    def setting(name, sysctl, value="1", **more):
        pod(c, container(), name=name, securityContext={"sysctls": [{"name": sysctl, "value": value}]}, **more)

    setting("p", "net.core.somaxconn", "1024")
    setting("slashes", "kernel/msgmax", "1024")
    setting("safe", "net.ipv4.tcp_syncookies")
    c.see("status", rejected(c))
    c.see("events", events(c, "Sysctl"))
    c.see("with slashes", rejected(c, "slashes")["message"])
    c.see("safe", ready(c, "safe")["phase"])


def scenario_resize_is_infeasible(c):
    pod(c, container(**requesting(memory="16Mi")))
    ready(c)
    now = synced(c, resize(c, requests={"memory": "900Ti"}), is_resize_pending)
    without_figures(c, now["conditions"][0].get("message", ""))
    c.see("status", [portable(now), first(now)["allocatedResources"]])
    pod(c, container(**requesting(memory="16Mi")), name="next", nodeSelector={"kubernetes.io/hostname": node_of(c)})
    c.see("its node still has room", ready(c, "next")["phase"])
    now = synced(c, resize(c, requests={"memory": "16Mi"}), lambda now: not is_resize_pending(now))
    c.see("taken back", portable(now)["conditions"])
    c.see("events", events(c, "Started"))
