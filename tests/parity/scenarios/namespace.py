"""A namespace's life: creation, termination, finalizers and preconditions."""

import time

ROOT = "/api/v1/namespaces"
OTHER_UID = "00000000-0000-0000-0000-000000000000"


def namespace(c, spec=None, **metadata):
    name = f"{c.ns}-x"
    c.later_delete(f"{ROOT}/{name}")
    c.create(
        ROOT, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, **metadata}, "spec": spec or {}}
    )
    return f"{ROOT}/{name}"


def config_map(name, **metadata):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, **metadata}}


def conditions(c, path):
    entries = c.get(path).body["status"].get("conditions", [])
    return {condition["type"]: condition for condition in entries}


def scenario_new_namespace(c):
    c.see("object", c.get(f"{ROOT}/{c.ns}"), managed_fields=True)
    c.see("service account", c.get(c.path("v1", "serviceaccounts", "default")))


def scenario_delete_removes_content_then_itself(c):
    path = namespace(c)
    c.create(f"{path}/configmaps", config_map("a"))
    c.see("first delete", c.delete(path))
    c.see("create while terminating", c.post(f"{path}/configmaps", config_map("b")).code in (403, 404))
    c.gone(path)
    c.see("content", c.get(f"{path}/configmaps/a"))
    c.see("afterwards", c.delete(path))


def scenario_preconditions(c):
    path = namespace(c)
    c.see("uid", c.delete(path, {"preconditions": {"uid": OTHER_UID}}))
    c.alias("meta: " + c.get(path).body["metadata"]["resourceVersion"], "meta: $RV")
    c.see("resource version", c.delete(path, {"preconditions": {"resourceVersion": "1"}}))
    c.see("untouched", c.get(path).body["status"])


def scenario_dry_run_delete(c):
    path = namespace(c)
    c.see("reply", c.delete(path, {"dryRun": ["All"]}))
    c.see("untouched", c.get(path))


def scenario_propagation_sets_finalizers(c):
    path = namespace(c, finalizers=["orphan"])
    for label, options in {
        "none": {},
        "foreground": {"propagationPolicy": "Foreground"},
        "background": {"propagationPolicy": "Background"},
        "orphan": {"propagationPolicy": "Orphan"},
        "orphanDependents true": {"orphanDependents": True},
        "orphanDependents false": {"orphanDependents": False},
    }.items():
        c.see(label, c.delete(path, {**options, "dryRun": ["All"]}).body["metadata"].get("finalizers"))
    c.see("both", c.delete(path, {"orphanDependents": True, "propagationPolicy": "Orphan"}))


def scenario_content_finalizer_holds_it(c):
    path = namespace(c)
    c.create(f"{path}/configmaps", config_map("held", finalizers=["example.com/hold"]))
    c.delete(path)
    c.until(lambda: conditions(c, path).get("NamespaceFinalizersRemaining", {}).get("status") == "True")
    c.see("conditions", conditions(c, path))
    c.see("second delete", c.delete(path).code)
    c.see("create while terminating", c.post(f"{path}/configmaps", config_map("late")))
    c.patch(f"{path}/configmaps/held", {"metadata": {"finalizers": None}})
    c.gone(path, 60)


def scenario_pods_go_first(c):
    path = namespace(c)
    c.until(lambda: c.get(f"{path}/serviceaccounts/default").code == 200)
    c.create(f"{path}/configmaps", config_map("settings"))
    spec = {"schedulerName": "manual", "containers": [{"name": "main", "image": "web:1"}]}
    c.create(f"{path}/pods", {"metadata": {"name": "held", "finalizers": ["example.com/hold"]}, "spec": spec})
    c.delete(path)
    c.until(lambda: c.get(f"{path}/pods/held").body["metadata"].get("deletionTimestamp"))
    time.sleep(1)
    c.see("other content waits", c.get(f"{path}/configmaps/settings"))
    c.patch(f"{path}/pods/held", {"metadata": {"finalizers": None}})
    c.gone(path, 60)


def scenario_foreign_spec_finalizer(c):
    path = namespace(c, spec={"finalizers": ["example.com/backup"]})
    c.see("created", c.get(path).body["spec"])
    c.see("plain patch ignores spec", c.patch(path, {"spec": {"finalizers": []}}).body["spec"])
    c.delete(path)
    c.until(lambda: c.get(path).body["spec"]["finalizers"] == ["example.com/backup"])
    current = c.get(path).body
    c.see("waiting", current["status"]["phase"])
    c.see("finalize", c.put(f"{path}/finalize", {**current, "spec": {"finalizers": []}}).code)
    c.gone(path)


def scenario_subresources_never_create(c):
    missing = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": f"{c.ns}-none"}}
    c.see("status", c.put(f"{ROOT}/{c.ns}-none/status", missing))
    c.see("finalize", c.put(f"{ROOT}/{c.ns}-none/finalize", missing))


def scenario_phase_follows_deletion_timestamp(c):
    c.see("reply", c.patch(f"{ROOT}/{c.ns}/status", {"status": {"phase": "Terminating"}}))


def scenario_system_namespaces_stay(c):
    for name in ("default", "kube-system", "kube-public"):
        c.see(name, c.delete(f"{ROOT}/{name}", {"dryRun": ["All"]}))


def scenario_missing_namespace(c):
    c.see("create", c.post(f"{ROOT}/{c.ns}-none/configmaps", config_map("a")))
    c.see("list", c.get(f"{ROOT}/{c.ns}-none/configmaps"))
