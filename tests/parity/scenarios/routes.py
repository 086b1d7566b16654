"""What a write may change and own, by the route that it takes."""

import json

from tests.parity.scenarios.crds import define, record_of, refusal, version, widget
from tests.parity.scenarios.every_resource import NO_REPLICAS, POD, TEMPLATE, least_content, resources

SCALE = {"apiVersion": "autoscaling/v1", "kind": "Scale", "metadata": {"name": "a"}}
INTEGER = {"type": "integer"}


def owned(reply, manager="alice"):
    """The top-level fields that the manager owns some of."""
    if reply.code >= 300:
        return reply.code
    entries = reply.body["metadata"].get("managedFields", ())
    return sorted(field for entry in entries if entry["manager"] == manager for field in entry["fieldsV1"])


def labelled_through(c, path, obj):
    obj = {**obj, "metadata": {"name": obj["metadata"]["name"], "labels": {"through": "part"}}}
    patched = c.patch(path, {"metadata": obj["metadata"]}, fieldManager="alice", dryRun="All")
    applied = c.patch(path, obj, "apply", fieldManager="alice", dryRun="All", force="true")
    is_kept = "through" in patched.body["metadata"].get("labels", ())
    return {"label is kept": is_kept, "a patch owns": owned(patched), "an apply owns": owned(applied)}


def scenario_owners_of_built_in_parts(c):
    content, parts = least_content(c), {}
    for api_version, entry, path in resources(c, "update"):
        if api_version not in parts:
            parts[api_version] = c.get("/api/v1" if api_version == "v1" else f"/apis/{api_version}").body["resources"]
        own_parts = [
            part["name"].partition("/")[2]
            for part in parts[api_version]
            if part["name"].startswith(f"{entry['name']}/")
            and part["kind"] == entry["kind"]
            and "patch" in part["verbs"]
        ]
        # An APIService that nothing serves would break discovery for everyone.
        if not own_parts or entry["kind"] == "APIService":
            continue
        obj = {"apiVersion": api_version, "kind": entry["kind"], "metadata": {"name": f"{c.ns}-{api_version[-2:]}"}}
        obj |= content.get(entry["kind"], {})
        own = f"{path}/{obj['metadata']['name']}"
        c.see(f"{api_version} {entry['name']}", owned(c.post(path, obj, fieldManager="bob"), "bob"))
        if not entry["namespaced"]:
            c.later_delete(own)
        for part in own_parts:
            c.see(f"{api_version} {entry['name']}/{part}", labelled_through(c, f"{own}/{part}", obj))


def scenario_owners_of_a_custom_status(c):
    widgets = define(c, version(record_of(size=INTEGER), subresources={"status": {}}))
    c.create(widgets, widget(c, {"size": 1}))
    c.see("status", labelled_through(c, f"{widgets}/a/status", widget(c, {"size": 2})))


def scenario_status_of_an_address_range(c):
    ranges, condition = "/apis/networking.k8s.io/v1/servicecidrs", {"type": "Seen", "status": "True"}
    c.later_delete(f"{ranges}/{c.ns}")
    c.create(ranges, {"metadata": {"name": c.ns}, **least_content(c)["ServiceCIDR"]})
    reply = c.patch(f"{ranges}/{c.ns}", {"status": {"conditions": [condition]}}, dryRun="All", fieldManager="alice")
    c.see("through the object", [reply.body["status"], owned(reply)])


def scenario_scale_of_a_built_in_kind(c):
    c.create(c.path("apps/v1", "replicasets"), {"metadata": {"name": "a"}, **NO_REPLICAS})
    scale = c.path("apps/v1", "replicasets", "a", "scale")
    c.see("another's UID", c.patch(scale, {"metadata": {"uid": "other"}}))
    c.see("bad label", c.patch(scale, {"metadata": {"labels": {"a": "!"}}}))


def scenario_scale_of_a_custom_object_without_a_count(c):
    paths = {"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"}
    widgets = define(c, version(record_of(size=INTEGER), subresources={"scale": paths}))
    c.create(widgets, widget(c, {}))
    scale = f"{widgets}/a/scale"
    c.see("get", c.get(scale))
    c.see("patch that gives none", c.patch(scale, {"metadata": {"labels": {"a": "b"}}}))
    c.see("negative", c.patch(scale, {"spec": {"replicas": -1}}))
    c.see("put that gives none", c.put(scale, SCALE, dryRun="All"))
    c.see("zero", c.patch(scale, {"spec": {"replicas": 0}}))
    c.see("object", c.get(f"{widgets}/a"))


def scenario_custom_object_of_another_kind(c):
    widgets = define(c, version(record_of(size=INTEGER)))
    c.see("create", c.post(widgets, {**widget(c, {}), "kind": "Gadget"}))
    c.create(widgets, widget(c, {}))
    c.see("patch", c.patch(f"{widgets}/a", {"kind": "Gadget"}))


def scenario_terminating_definition(c):
    widgets = define(c, version(record_of(size=INTEGER)))
    c.create(widgets, {**widget(c, {}), "metadata": {"name": "a", "finalizers": ["example.com/hold"]}})
    root = widgets.partition("/namespaces")[0]
    c.delete(f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.{root.split('/')[2]}")
    c.until(lambda: "create" not in c.get(root).body["resources"][0]["verbs"])
    c.see("verbs", c.get(root).body["resources"][0]["verbs"])
    c.until(lambda: "deletionTimestamp" in c.get(f"{widgets}/a").body["metadata"])
    c.see("release", c.patch(f"{widgets}/a", {"metadata": {"finalizers": None}}).code)
    c.gone(root)


def scenario_preconditions_outside_a_body(c):
    maps = c.path("v1", "configmaps")
    uid = c.create(maps, {"metadata": {"name": "a"}})["metadata"]["uid"]
    c.see("wrong UID", c.delete(f"{maps}/a", uid="other"))
    c.see("wrong version", c.delete(f"{maps}/a", resourceVersion="1").code)
    c.see("collection", c.delete(maps, uid="other", fieldSelector="metadata.name=a"))
    c.see("right UID", c.delete(f"{maps}/a", uid=uid))
    limits = c.path("v1", "limitranges", "a")
    c.see("an update that would create", c.put(limits, {"metadata": {"name": "a", "uid": uid}}).code)


def scenario_self_link(c):
    c.create(c.path("v1", "configmaps"), {"metadata": {"name": "a"}})
    path, patch = c.path("v1", "configmaps", "a"), {"metadata": {"selfLink": "/a"}}
    c.see("dry run", c.patch(path, patch, dryRun="All"))
    c.see("stored", c.patch(path, patch))


def scenario_explicitly_empty(c):
    pods, spec = c.path("v1", "pods"), {**POD, "overhead": {}}
    c.see("new pod", c.post(pods, {"metadata": {"name": "a"}, "spec": spec}))
    c.create(pods, {"metadata": {"name": "a"}, "spec": POD})
    patched = c.patch(f"{pods}/a", {"spec": {"overhead": {}}}).body
    c.see("old pod", ["overhead" in patched["spec"], patched["metadata"]["generation"]])
    template = {"metadata": {"name": "a"}, "template": {**TEMPLATE, "spec": spec}}
    c.see("template", c.post(c.path("v1", "podtemplates"), template))
    autoscaler = {**least_content(c)["HorizontalPodAutoscaler"]["spec"], "behavior": {"scaleUp": {"policies": []}}}
    autoscalers = c.path("autoscaling/v2", "horizontalpodautoscalers")
    c.see("policies", refusal(c.post(autoscalers, {"metadata": {"name": "a"}, "spec": autoscaler})))


def scenario_token_tracking(c):
    path = "/api/v1/namespaces/kube-system/configmaps/kube-apiserver-legacy-service-account-token-tracking"
    c.see("lengths", {key: len(value) for key, value in c.get(path).body["data"].items()})


def scenario_nulls_inside_a_merged_list(c):
    widgets = define(c, version({"type": "object", "x-kubernetes-preserve-unknown-fields": True}))
    c.create(widgets, widget(c, {"old": [1]}))
    items = [None, {"a": None, "b": {"c": None}}, [{"d": None}]]
    c.see("patched", c.patch(f"{widgets}/a", {"spec": {"old": items, "new": items}}).body["spec"])


def scenario_pods_that_a_node_avoids(c):
    def owned_by(controller):
        return [{"podSignature": {"podController": {"kind": "ReplicaSet", "uid": "a", "controller": controller}}}]

    for label, entries in {"number": 1, "empty": [{}], "owner": owned_by(False), "controller": owned_by(True)}.items():
        annotations = {"scheduler.alpha.kubernetes.io/preferAvoidPods": json.dumps({"preferAvoidPods": entries})}
        reply = c.post("/api/v1/nodes", {"metadata": {"name": c.ns, "annotations": annotations}}, dryRun="All")
        c.see(label, refusal(reply, messages=label != "number"))


def scenario_owner_of_a_template_generation(c):
    daemon_set = {"metadata": {"name": "a"}, **least_content(c)["DaemonSet"]}
    metadata = c.post(c.path("apps/v1", "daemonsets"), daemon_set, dryRun="All").body["metadata"]
    c.see("created", [metadata["annotations"], metadata["managedFields"][0]["fieldsV1"]["f:metadata"]])


def scenario_new_item_in_a_strategic_patch(c):
    c.create(c.path("v1", "podtemplates"), {"metadata": {"name": "a"}, "template": TEMPLATE})
    added = {
        "name": "added",
        "image": "a",
        "env": [{"name": "A", "$patch": "delete"}, {"name": "B"}],
        "$setElementOrder/env": [{"name": "C"}],
        "resources": {"limits": {"cpu": None}},
    }
    patch = {"template": {"spec": {"containers": [added]}}}
    c.see("patched", c.patch(c.path("v1", "podtemplates", "a"), patch, "strategic"))
