"""An object's whole life, and the writes to its status and scale, for each resource that discovery lists."""

import contextlib
import json
from urllib.parse import urlencode

from tests.parity.scenarios.every_resource import NO_REPLICAS, least_content, resources

LONG_AGO = "2001-02-03T04:05:06Z"
CONDITION = {"type": "Noted", "status": "True", "reason": "ByHand", "message": "Noted.", "lastTransitionTime": LONG_AGO}
# These kinds have no conditions.
OTHER_STATUS = {
    "CronJob": {"lastScheduleTime": LONG_AGO},
    "Ingress": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}},
    "PersistentVolume": {"reason": "ByHand", "message": "Noted."},
    "ResourceClaim": {},
    "ResourceQuota": {"hard": {"cpu": "2"}},
    "VolumeAttachment": {"attached": True},
}
WORKLOADS = {
    "Deployment": ("apps/v1", "deployments"),
    "ReplicaSet": ("apps/v1", "replicasets"),
    "StatefulSet": ("apps/v1", "statefulsets"),
    "ReplicationController": ("v1", "replicationcontrollers"),
}


def objects(c):
    """A valid object of each resource, with its discovery entry and the path of its collection."""
    content = least_content(c)
    for api_version, entry, path in resources(c, "update"):
        # An APIService that nothing serves would break discovery, and the first version of an autoscaler is a view.
        if entry["kind"] != "APIService" and api_version != "autoscaling/v1":
            name = f"{c.ns}-{api_version.replace('/', '-').replace('.', '-')}"
            obj = {"apiVersion": api_version, "kind": entry["kind"], "metadata": {"name": name}}
            obj |= content.get(entry["kind"], {})
            if not entry["namespaced"]:
                c.later_delete(f"{path}/{obj['metadata']['name']}")
            yield obj | {"metadata": obj["metadata"] | {"labels": {c.ns: "new"}}}, entry, path


def update(c, path, edit):
    """Reads, edits and writes, again if a controller wrote in between."""

    def attempt():
        stored = c.get(path).body
        edit(stored)
        return (reply := c.put(path, stored)).code != 409 and reply

    return c.until(attempt)


@contextlib.contextmanager
def watching(c, path, **query):
    """Yields a watch's events as they come."""
    with contextlib.closing(c.server.connect()) as connection:
        connection.request("GET", f"{path}?{urlencode({'watch': 'true', **query})}", headers=c.server.headers)
        yield map(json.loads, connection.getresponse())


def labels_until(c, events, last):
    """The distinct types and labels of the events. A controller may or may not write before the first patch."""
    seen = {}
    for event in events:
        seen[f"{event['type']} {event['object']['metadata']['labels'][c.ns]}"] = None
        if last in seen:
            break
    return [line for line in seen if line != "MODIFIED new"]


def scenario_from_create_to_delete_collection(c):
    for obj, entry, path in objects(c):
        own, everywhere = f"{path}/{obj['metadata']['name']}", path.replace(f"/namespaces/{c.ns}/", "/")
        before = c.get(everywhere, labelSelector=c.ns).body["metadata"]["resourceVersion"]
        created = c.create(path, obj)
        replies = {
            "again": c.post(path, obj),
            "merge": c.patch(own, {"metadata": {"labels": {c.ns: "merge"}}}),
            "strategic": c.patch(own, {"metadata": {"labels": {c.ns: "strategic"}}}, "strategic"),
            "update": update(c, own, lambda stored: stored["metadata"]["labels"].update({c.ns: "update"})),
        }
        seen = {label: reply.code for label, reply in replies.items()}
        with watching(c, everywhere, labelSelector=c.ns, resourceVersion=before) as events:
            seen["events"] = labels_until(c, events, "MODIFIED update")
        listed = c.get(everywhere, labelSelector=f"{c.ns}=update").body["items"]
        seen["listed"] = [item["metadata"]["uid"] == created["metadata"]["uid"] for item in listed]
        if "deletecollection" in entry["verbs"]:
            missed = c.delete(path, labelSelector=f"{c.ns}=new")
            seen["deleted"] = [missed.code, missed.body["kind"], c.get(own).code]
            seen["deleted"].append(c.delete(path, labelSelector=f"{c.ns}=update").code)
            # A finalizer may keep it for a while: a ServiceCIDR stays for ten seconds.
            after = c.get(own)
            seen["deleted"].append(after.code == 404 or "deletionTimestamp" in after.body["metadata"])
        c.see(f"{obj['apiVersion']} {entry['name']}", seen)


def noted(obj):
    """What is left of a write to the status."""
    if obj["kind"] == "Status":
        return obj["message"]
    status, metadata = obj.get("status", {}), obj["metadata"]
    own = [condition for condition in status.get("conditions") or [] if condition["type"] == "Noted"]
    fields = {key: status.get(key) for key in OTHER_STATUS.get(obj["kind"], ())}
    return [own, fields, metadata.get("annotations", {}).get("noted"), "noted" in metadata["labels"]]


def scenario_status_is_patched_and_updated(c):
    for obj, entry, path in objects(c):
        own = f"{path}/{obj['metadata']['name']}/status"
        if c.get(own).body.get("details", {}).get("name") is None:
            continue
        c.create(path, obj)
        status = OTHER_STATUS.get(obj["kind"], {"conditions": [CONDITION]})

        def edit(stored, status=status):
            stored["status"] = stored.get("status", {}) | status
            stored["metadata"].setdefault("annotations", {})["noted"] = "update"

        metadata = {"annotations": {"noted": "patch"}, "labels": {"noted": "patch"}}
        replies = c.patch(own, {"metadata": metadata, "status": status}), update(c, own, edit)
        c.see(entry["name"], [c.get(own).body["kind"], *([reply.code, noted(reply.body)] for reply in replies)])


def scenario_controllers_keep_a_foreign_condition(c):
    content = least_content(c) | {"PodDisruptionBudget": {"spec": {"minAvailable": 0}}}
    kinds = WORKLOADS | {
        "DaemonSet": ("apps/v1", "daemonsets"),
        "PodDisruptionBudget": ("policy/v1", "poddisruptionbudgets"),
    }
    for kind, resource in kinds.items():
        own = c.path(*resource, "a")
        c.create(c.path(*resource), {"metadata": {"name": "a", "labels": {"a": "b"}}, **content[kind]})

        def observed(generation, own=own):
            return c.until(lambda: (now := c.get(own).body)["status"].get("observedGeneration") == generation and now)

        observed(1)
        c.patch(f"{own}/status", {"status": {"conditions": [CONDITION]}})
        changed = c.patch(own, {"spec": {"minAvailable" if kind == "PodDisruptionBudget" else "minReadySeconds": 1}})
        c.see(kind, noted(observed(changed.body["metadata"]["generation"])))


def scenario_scale_of_each_workload(c):
    for kind, resource in WORKLOADS.items():
        labels = {"app": kind}
        template = NO_REPLICAS["spec"]["template"] | {"metadata": {"labels": labels}}
        spec = {
            "replicas": 0,
            "template": template,
            "selector": labels if resource[0] == "v1" else {"matchLabels": labels},
        }
        if kind == "StatefulSet":
            spec["podManagementPolicy"] = "Parallel"
        c.create(c.path(*resource), {"metadata": {"name": kind.lower()}, "spec": spec})
        own = c.path(*resource, kind.lower(), "scale")
        scale = c.get(own).body
        c.see(f"{kind} read", scale)
        unversioned = scale | {"metadata": scale["metadata"] | {"resourceVersion": ""}, "spec": {"replicas": 1}}
        c.see(f"{kind} updated", c.put(own, unversioned).body["spec"])
        # Go's clients marshal a whole Scale as their patch.
        whole = {"metadata": {"creationTimestamp": None}, "spec": {"replicas": 2}, "status": {"replicas": 0}}
        c.see(f"{kind} patched", c.patch(own, whole, "strategic").body["spec"])
        c.see(f"{kind} scaled", c.until(lambda own=own: (now := c.get(own).body)["status"]["replicas"] == 2 and now))
