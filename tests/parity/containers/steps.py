"""What the scenarios with running containers share. Their only image is busybox:1, Debian's static busybox."""

import contextlib
import re
from datetime import datetime

FOREVER = "trap 'exit 0' TERM; while :; do sleep 0.1; done"
# The reference node has no cluster DNS, and its volume manager can race with its cache of ConfigMaps.
OF_THE_REFERENCE = ('Falling back to "Default" policy.', "not registered", "waiting for the condition")


def container(script=FOREVER, name="main", **more):
    return {"name": name, "image": "busybox:1", "command": ["sh", "-c", script], **more}


def web(name="main", **more):
    script = "hostname >/tmp/index.html; httpd -p 8080 -h /tmp; " + FOREVER
    return container(script, name, readinessProbe={"tcpSocket": {"port": 8080}, "periodSeconds": 1}, **more)


def pod(c, *containers, name="p", labels=None, simulated=None, **spec):
    """`simulated` tells a simulated node what the containers would do. A real one ignores it."""
    metadata = {"name": name, "labels": labels or {"app": name}}
    if simulated:
        metadata["annotations"] = {"kubeling.dev/behaviour": simulated}
    c.create(c.path("v1", "pods"), {"metadata": metadata, "spec": {"containers": list(containers), **spec}})


def status(c, test, name="p"):
    """Waits until `test` holds for the pod's status, and returns that status."""

    def probe():
        now = c.get(c.path("v1", "pods", name)).body["status"]
        try:
            return test(now) and now
        except LookupError:
            return None

    return c.until(probe, 60)


def conditions(now):
    return {condition["type"]: condition["status"] for condition in now["conditions"]}


def ready(c, name="p"):
    return status(c, lambda now: conditions(now)["Ready"] == "True", name)


def ended(c, name="p"):
    return status(c, lambda now: now["phase"] in ("Succeeded", "Failed"), name)


def settled(now):
    """The sandbox is gone too, after which a finished pod's status no longer changes."""
    return conditions(now)["PodReadyToStartContainers"] == "False" and now["phase"] in ("Succeeded", "Failed")


def waiting(c, reason, name="p", among="containerStatuses"):
    return status(c, lambda now: now[among][0]["state"]["waiting"]["reason"] == reason, name)


def portable(value):
    """Without what depends on the machine or the runtime: addresses, ids, and what cgroups would report."""
    if isinstance(value, list):
        return [portable(item) for item in value]
    if isinstance(value, dict):
        local = ("hostIP", "hostIPs", "podIP", "podIPs", "containerID", "imageID")
        return {
            key: bool(item) if key in local else portable(item)
            for key, item in value.items()
            if key not in ("user", "resources", "allocatedResources")
        }
    return value


def logs(c, name="p", **query):
    return c.get(c.path("v1", "pods", name, "log"), **query).body


def output(c, script, name="p", container_fields=None, **spec):
    """Runs the script to its end in a pod, and returns the phase and what it printed."""
    pod(c, container(script, **(container_fields or {})), name=name, restartPolicy="Never", **spec)
    return [ended(c, name)["phase"], logs(c, name)]


def event(c, reason, name="p"):
    """The type and message of the pod's first event with that reason, durations aside."""
    selector = f"involvedObject.name={name},reason={reason}"
    first = c.until(lambda: c.get(c.path("v1", "events"), fieldSelector=selector).body["items"], 60)[0]
    return [first["type"], re.sub(r"\d+(\.\d+)?m?s\b", "$DURATION", first["message"])]


def service(c, name, app, **spec):
    spec = {"selector": {"app": app}, "ports": [{"port": 80, "targetPort": 8080}], **spec}
    return c.create(c.path("v1", "services"), {"metadata": {"name": name}, "spec": spec})["spec"]


def at(c, name="p", *rest):
    return c.path("v1", "pods", name, *rest)


def first(now, among="containerStatuses"):
    return now[among][0]


def kubelet_events(c, name="p"):
    selector = f"involvedObject.name={name},source=kubelet"
    found = c.get(c.path("v1", "events"), fieldSelector=selector).body["items"]
    return [one for one in found if not one["message"].endswith(OF_THE_REFERENCE)]


def events(c, *awaited, name="p"):
    """The distinct events of the pod's kubelet, once there is one whose "REASON: MESSAGE" has each awaited text."""

    def probe():
        seen = {
            (found["type"], f"{found['reason']}: {found['message']}", found["involvedObject"].get("fieldPath", ""))
            for found in kubelet_events(c, name)
        }
        return all(any(text in line for _, line, _ in seen) for text in awaited) and (seen or [None])

    lines = (" | ".join(filter(None, found)) for found in c.until(probe, 90) if found)
    return sorted({re.sub(r"\b(\d+(\.\d+)?[mµ]?s|\d+ bytes)\b", "$AMOUNT", line) for line in lines})


def repeated(c, reason, count, name="p"):
    """Waits until an event of that reason has been counted so often, and says whether its times moved with it."""

    def probe():
        return [found for found in kubelet_events(c, name) if found["reason"] == reason and found["count"] >= count]

    found = c.until(probe, 120)[0]
    return found["lastTimestamp"] > found["firstTimestamp"]


@contextlib.contextmanager
def deleted(c, name="p", **query):
    """Deletes the pod, and yields it. A finalizer keeps it until the block ends."""
    c.patch(at(c, name), {"metadata": {"finalizers": ["example.com/hold"]}})
    try:
        yield c.delete(at(c, name), **query).body
    finally:
        c.patch(at(c, name), {"metadata": {"finalizers": None}})


def seconds_between(earlier, later):
    return (datetime.fromisoformat(later) - datetime.fromisoformat(earlier)).total_seconds()


def since(now, condition):
    return next(found["lastTransitionTime"] for found in now["conditions"] if found["type"] == condition)


def a_node(c):
    """One of the cluster's nodes, whose name is seen as $NODE."""
    node = c.get("/api/v1/nodes").body["items"][0]
    c.alias(node["metadata"]["name"], "$NODE")
    return node


def resize(c, **resources):
    patch = {"spec": {"containers": [{"name": "main", "resources": resources}]}}
    return c.patch(at(c, "p", "resize"), patch, "strategic").body["metadata"]["generation"]


def synced(c, generation, test):
    """Waits for a status of that generation. A change of labels has a real kubelet write one without delay."""
    status(c, test)
    c.patch(at(c), {"metadata": {"labels": {"generation": str(generation)}}})
    return status(c, lambda now: now["observedGeneration"] == generation and test(now))


def is_resize_pending(now):
    return "PodResizePending" in conditions(now)


def crash_loop(c, among="containerStatuses"):
    """A status in backoff. A real kubelet may not show the first, so this sees only that the delay fits the count."""
    now = waiting(c, "CrashLoopBackOff", among=among)
    count = first(now, among).pop("restartCount")
    c.alias(f"back-off {5 * 2**count}s", "back-off $DELAY")
    return portable(now)


def stopping(c):
    """The first status that the kubelet writes for a deleted pod."""
    return status(c, lambda now: now["observedGeneration"] == 2)
