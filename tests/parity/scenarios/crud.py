"""Create, read, update and delete: the rules that every kind shares, and the errors they give."""

import re

OTHER_UID = "00000000-0000-0000-0000-000000000000"
LONG_AGO = "2001-02-03T04:05:06Z"
POD_SPEC = {"schedulerName": "manual", "containers": [{"name": "app", "image": "app:1"}]}


def config_map(name, data=None, **metadata):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, **metadata}, "data": data or {}}


def ingress(name, port=80):
    spec = {"ingressClassName": "none", "defaultBackend": {"service": {"name": "web", "port": {"number": port}}}}
    return {"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": {"name": name}, "spec": spec}


def with_metadata(obj, **metadata):
    return {**obj, "metadata": {**obj["metadata"], **metadata}}


def version(obj):
    return obj["metadata"]["resourceVersion"]


def verdict(reply):
    return [reply.code, reply.body.get("reason")]


def scenario_create_read_delete(c):
    maps = c.path("v1", "configmaps")
    c.see("missing", c.get(f"{maps}/a"))
    c.see("create", c.post(maps, config_map("a", {"k": "v"}, labels={"tier": "web"})), managed_fields=True)
    c.see("read", c.get(f"{maps}/a"))
    c.see("create again", c.post(maps, config_map("a")))
    c.see("delete", c.delete(f"{maps}/a"))
    c.see("delete again", c.delete(f"{maps}/a"))
    c.see("missing in a named group", c.get(c.path("apps/v1", "deployments", "a")))


def scenario_server_owns_some_metadata(c):
    maps = c.path("v1", "configmaps")
    sent = config_map("a", uid=OTHER_UID, creationTimestamp=LONG_AGO, deletionTimestamp=LONG_AGO, selfLink="/x")
    made = c.create(maps, sent)
    c.see("created", made)
    c.see("uid is the server's", made["metadata"]["uid"] != OTHER_UID)
    c.see("creationTimestamp is kept", c.put(f"{maps}/a", with_metadata(made, creationTimestamp=LONG_AGO)))
    c.see("another uid", verdict(c.put(f"{maps}/a", with_metadata(made, uid=OTHER_UID))))
    c.see("deletionTimestamp by update", c.put(f"{maps}/a", with_metadata(made, deletionTimestamp=LONG_AGO)))
    c.see("create with a resourceVersion", c.post(maps, config_map("b", resourceVersion="7")))
    c.delete(f"{maps}/a")
    c.see("a new life has a new uid", c.create(maps, config_map("a"))["metadata"]["uid"] != made["metadata"]["uid"])


def scenario_body_must_agree_with_url(c):
    maps = c.path("v1", "configmaps")
    c.see("no apiVersion or kind", c.post(maps, {"metadata": {"name": "a"}}))
    c.see("other namespace", c.post(maps, config_map("b", namespace=f"{c.ns}-other")))
    c.see("other name", c.put(f"{maps}/a", config_map("b")))
    c.see("other kind", verdict(c.post(maps, {**config_map("b"), "kind": "Secret"})))
    c.see("other apiVersion", verdict(c.post(maps, {**config_map("b"), "apiVersion": "apps/v1"})))
    roles = "/apis/rbac.authorization.k8s.io/v1/clusterroles"
    c.later_delete(f"{roles}/{c.ns}")
    c.see("a cluster-scoped kind drops the namespace", c.post(roles, {"metadata": {"name": c.ns, "namespace": c.ns}}))


def scenario_generate_name(c):
    maps = c.path("v1", "configmaps")
    made = [c.create(maps, {"metadata": {"generateName": "job-"}})["metadata"] for _ in range(2)]
    c.see("shape", [bool(re.fullmatch("job-[b-df-hj-np-tv-xz24-9]{5}", metadata["name"])) for metadata in made])
    c.see("distinct", made[0]["name"] != made[1]["name"])
    c.see("prefix is stored", made[0]["generateName"])
    c.see("a name wins", c.post(maps, config_map("given", generateName="job-")))
    c.see("a long prefix is cut", len(c.create(maps, {"metadata": {"generateName": "x" * 100}})["metadata"]["name"]))
    c.see("neither", c.post(maps, {"metadata": {}}))


def scenario_update_and_conflict(c):
    maps = c.path("v1", "configmaps")
    first = c.create(maps, config_map("a", {"k": "1", "old": "x"}, labels={"tier": "web"}))
    second = c.put(f"{maps}/a", {**first, "data": {"k": "2"}})
    c.see("update", second)
    c.see("new version", version(second.body) != version(first))
    c.see("stale", c.put(f"{maps}/a", {**first, "data": {"k": "3"}}))
    c.see("without a version it replaces", c.put(f"{maps}/a", config_map("a", {"k": "4"})))
    c.see("missing", c.put(f"{maps}/b", config_map("b")))


def scenario_some_kinds_are_created_by_put(c):
    for api_version, plural in [
        ("coordination.k8s.io/v1", "leases"),
        ("v1", "endpoints"),
        ("rbac.authorization.k8s.io/v1", "roles"),
        ("v1", "secrets"),
        ("v1", "serviceaccounts"),
    ]:
        c.see(plural, c.put(c.path(api_version, plural, "a"), {"metadata": {"name": "a"}}).code)
    lease = c.path("coordination.k8s.io/v1", "leases", "a")
    refused = c.put(lease, {"metadata": {"name": "a"}, "spec": {"holderIdentity": "me"}})
    c.see("a lease update needs a version", [*verdict(refused), refused.body["details"]["causes"][0]["field"]])


def scenario_no_op_write_keeps_the_version(c):
    path = c.path("v1", "configmaps", "a")
    made = c.create(c.path("v1", "configmaps"), config_map("a", {"k": "v"}))
    for label, reply in {
        "same object": c.put(path, made),
        "same content, no version": c.put(path, config_map("a", {"k": "v"})),
        "empty maps and lists": c.put(path, config_map("a", {"k": "v"}, labels={}, finalizers=[])),
        "empty patch": c.patch(path, {}),
        "same value from another manager": c.patch(path, {"data": {"k": "v"}}, fieldManager="other"),
    }.items():
        c.see(label, [reply.code, version(reply.body) == version(made)])
    c.see("events", c.watch(c.path("v1", "configmaps"), resourceVersion=version(made)).body)


def scenario_generation(c):
    path = c.path("networking.k8s.io/v1", "ingresses", "web")
    made = c.create(c.path("networking.k8s.io/v1", "ingresses"), with_metadata(ingress("web"), generation=9))
    c.see("created", made["metadata"]["generation"])
    for label, suffix, patch in [
        ("label", "", {"metadata": {"labels": {"a": "b"}}}),
        ("annotation", "", {"metadata": {"annotations": {"a": "b"}}}),
        ("spec", "", {"spec": ingress("web", 81)["spec"]}),
        ("status", "/status", {"status": {"loadBalancer": {"ingress": [{"hostname": "lb.example.com"}]}}}),
        ("set by the client", "", {"metadata": {"generation": 40}}),
        ("finalizer", "", {"metadata": {"finalizers": ["example.com/hold"]}}),
    ]:
        c.see(label, c.patch(path + suffix, patch).body["metadata"]["generation"])
    c.see("deletion", c.delete(path).body["metadata"]["generation"])
    c.patch(path, {"metadata": {"finalizers": None}})

    template = {"metadata": {"labels": {"app": "web"}}, "spec": POD_SPEC}
    spec = {"replicas": 0, "selector": {"matchLabels": {"app": "web"}}, "template": template}
    c.create(c.path("apps/v1", "deployments"), {"metadata": {"name": "web"}, "spec": spec})
    annotated = c.patch(c.path("apps/v1", "deployments", "web"), {"metadata": {"annotations": {"a": "b"}}})
    c.see("a deployment's annotation", annotated.body["metadata"]["generation"])
    c.see("a config map has none", "generation" in c.create(c.path("v1", "configmaps"), config_map("a"))["metadata"])


def scenario_finalizers_hold_deletion(c):
    path = c.path("v1", "configmaps", "a")
    c.create(c.path("v1", "configmaps"), config_map("a", finalizers=["example.com/one", "example.com/two"]))
    first = c.delete(path)
    c.see("delete", first)
    c.see("a second delete changes nothing", c.delete(path).body == first.body)
    c.see("the name stays taken", verdict(c.post(c.path("v1", "configmaps"), config_map("a"))))
    c.see("still writable", c.patch(path, {"data": {"k": "v"}}))
    c.see("no way back", c.patch(path, {"metadata": {"deletionTimestamp": None}}).body["metadata"])
    late = c.patch(path, {"metadata": {"finalizers": ["example.com/one", "example.com/late"]}})
    c.see("no new finalizers", [*verdict(late), late.body["details"]["causes"][0]["field"]])
    c.see("one left", c.patch(path, {"metadata": {"finalizers": ["example.com/two"]}}).body["metadata"]["finalizers"])
    c.see("none left", c.patch(path, {"metadata": {"finalizers": None}}).code)
    c.see("gone at once", c.get(path).code)


def scenario_delete_options(c):
    path = c.path("v1", "configmaps", "a")
    made = c.create(c.path("v1", "configmaps"), config_map("a"))
    c.see("wrong uid", c.delete(path, {"preconditions": {"uid": OTHER_UID}}))
    c.see("wrong version", verdict(c.delete(path, {"preconditions": {"resourceVersion": "1"}})))
    c.see("unknown policy", verdict(c.delete(path, {"propagationPolicy": "Sideways"})))
    c.see(
        "both right",
        c.delete(path, {"preconditions": {"uid": made["metadata"]["uid"], "resourceVersion": version(made)}}),
    )
    c.create(c.path("v1", "pods"), {"metadata": {"name": "idle"}, "spec": POD_SPEC})
    deleted = c.delete(c.path("v1", "pods", "idle"), gracePeriodSeconds=60).body
    c.see("a pod on no node gets no grace", [deleted["kind"], deleted["metadata"]["deletionGracePeriodSeconds"]])
    c.see("and is gone at once", c.get(c.path("v1", "pods", "idle")).code)


def scenario_delete_collection(c):
    maps = c.path("v1", "configmaps")
    for name, tier in {"a": "web", "b": "web", "c": "db", "d": "db"}.items():
        c.create(maps, config_map(name, labels={"tier": tier}))

    def left():
        return [item["metadata"]["name"] for item in c.get(maps, labelSelector="tier").body["items"]]

    c.see("dry run", [c.delete(maps, labelSelector="tier", dryRun="All").code, left()])
    c.see("by label", c.delete(maps, labelSelector="tier=web"))
    c.see("by field", [c.delete(maps, fieldSelector="metadata.name=c").code, left()])
    c.see("no match", c.delete(maps, labelSelector="tier=none"))


def scenario_dry_run(c):
    maps = c.path("v1", "configmaps")
    c.see("create", c.post(maps, config_map("a", {"k": "1"}), dryRun="All"))
    c.see("not stored", c.get(f"{maps}/a").code)
    made = c.create(maps, config_map("a", {"k": "1"}))
    c.see("name taken", verdict(c.post(maps, config_map("a"), dryRun="All")))
    updated = c.put(f"{maps}/a", {**made, "data": {"k": "2"}}, dryRun="All")
    c.see("update", [updated.body["data"], version(updated.body) == version(made)])
    c.see("patch", c.patch(f"{maps}/a", {"data": {"j": "3"}}, dryRun="All").body["data"])
    c.see("delete", c.delete(f"{maps}/a", dryRun="All"))
    c.see("untouched", c.get(f"{maps}/a").body == made)
    c.see("unknown mode", verdict(c.post(maps, config_map("b"), dryRun="true")))


def scenario_status_is_written_apart(c):
    path = c.path("networking.k8s.io/v1", "ingresses", "web")
    status = {"loadBalancer": {"ingress": [{"hostname": "lb.example.com"}]}}
    made = c.create(c.path("networking.k8s.io/v1", "ingresses"), {**ingress("web"), "status": status})
    c.see("create drops status", made["status"])
    c.see("update drops status", c.put(path, {**made, "status": status}).body["status"])
    c.see("status drops spec", c.put(f"{path}/status", {**made, "spec": ingress("web", 81)["spec"], "status": status}))
    c.see("stale status", verdict(c.put(f"{path}/status", made)))
    c.see("update keeps status", c.put(path, ingress("web", 82)).body["status"])
    c.see("reading status gives the object", c.get(f"{path}/status").body == c.get(path).body)
    c.see("delete", c.delete(f"{path}/status"))


def scenario_scale_subresource(c):
    template = {"metadata": {"labels": {"app": "web"}}, "spec": POD_SPEC}
    spec = {"replicas": 0, "selector": {"matchLabels": {"app": "web"}}, "template": template}
    c.create(c.path("apps/v1", "replicasets"), {"metadata": {"name": "web"}, "spec": spec})
    path = c.path("apps/v1", "replicasets", "web", "scale")
    scale = {"apiVersion": "autoscaling/v1", "kind": "Scale", "metadata": {"name": "web"}}
    c.see("read", c.get(path))
    c.see("negative", c.put(path, {**scale, "spec": {"replicas": -1}}))
    c.see("stale", verdict(c.put(path, {**with_metadata(scale, resourceVersion="1"), "spec": {"replicas": 1}})))
    c.see("write", c.put(path, {**scale, "spec": {"replicas": 2}}))
    parent = c.get(path.removesuffix("/scale")).body
    c.see("parent", [parent["spec"]["replicas"], parent["metadata"]["generation"]])


def scenario_paths_methods_and_media_types(c):
    maps = c.path("v1", "configmaps")
    c.create(maps, config_map("a"))
    c.see("unknown resource", c.get(c.path("v1", "gadgets")))
    c.see("unknown version", c.get(c.path("apps/v9", "deployments")).code)
    c.see("unknown group", c.get(c.path("none.example.com/v1", "gadgets")).code)
    c.see("unknown subresource", c.get(f"{maps}/a/status").code)
    c.see("post to an object", c.post(f"{maps}/a", config_map("a")))
    c.see("put to a collection", verdict(c.put(maps, config_map("a"))))
    c.see("unacceptable", verdict(c.call("GET", f"{maps}/a", headers={"Accept": "text/html"})))
    c.see("second choice", c.call("GET", f"{maps}/a", headers={"Accept": "text/html, application/json"}).body["kind"])
    c.see("unsupported body", verdict(c.call("POST", maps, b"name=b", {"Content-Type": "text/plain"})))
    c.see("broken body", verdict(c.post(maps, b'{"metadata": ')))
    c.see(
        "yaml body",
        c.call("POST", maps, b"metadata:\n  name: b\ndata:\n  k: 'yes'\n", {"Content-Type": "application/yaml"}),
    )
