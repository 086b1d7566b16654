"""Requests at the edge of what is allowed: odd bodies, odd parameters and odd paths."""

import json

OTHER_UID = "00000000-0000-0000-0000-000000000000"
YAML = {"Content-Type": "application/yaml"}


def verdict(reply):
    return [reply.code, reply.body.get("reason") if isinstance(reply.body, dict) else None]


def fill(c, *names):
    for name in names:
        c.create(c.path("v1", "configmaps"), {"metadata": {"name": name, "labels": {"mine": "yes"}}})
    return c.path("v1", "configmaps")


def scenario_malformed_bodies(c):
    maps = c.path("v1", "configmaps")
    for label, body in {
        "empty": b"",
        "null": b"null",
        "a string": b'"text"',
        "trailing text": b'{"metadata": {"name": "a"}} x',
        "null metadata": b'{"metadata": null}',
        "numeric kind": b'{"kind": 1, "metadata": {"name": "a"}}',
        "wrong case": b'{"Metadata": {"name": "a"}}',
        "broken surrogate": b'{"metadata": {"name": "a"}, "data": {"k": "\\ud800"}}',
        "not utf-8": b'{"metadata": {"name": "a"}, "data": {"k": "\xff"}}',
        "byte order mark": b'\xef\xbb\xbf{"metadata": {"name": "a"}}',
        "yaml as json": b"metadata:\n  name: a\n",
    }.items():
        reply = c.post(maps, body, dryRun="All")
        c.see(label, [*verdict(reply), reply.body.get("data")])


def scenario_type_errors(c):
    maps, sets = c.path("v1", "configmaps"), c.path("apps/v1", "replicasets")
    for label, (path, fields) in {
        "number in a map": (maps, {"data": {"a": 1}}),
        "list for a map": (maps, {"data": []}),
        "string for a boolean": (maps, {"immutable": "true"}),
        "bad base64": (maps, {"binaryData": {"a": "a b"}}),
        "number in a list": (maps, {"metadata": {"name": "a", "finalizers": [1]}}),
        "string for a struct": (maps, {"metadata": "a"}),
        "fraction": (sets, {"spec": {"replicas": 1.5}}),
        "too large": (sets, {"spec": {"replicas": 2**31}}),
        "deep": (sets, {"spec": {"template": {"spec": {"containers": [{"ports": [{"containerPort": "80"}]}]}}}}),
    }.items():
        c.see(label, c.post(path, {"metadata": {"name": "a"}, **fields}, dryRun="All"))


def scenario_nulls_become_zeros(c):
    body = {"metadata": {"name": "a", "labels": {"a": None}, "annotations": None}, "data": {"k": None}}
    c.see("create", c.post(c.path("v1", "configmaps"), body))


def scenario_yaml_bodies(c):
    maps = c.path("v1", "configmaps")
    for label, text in {
        "anchors": "metadata: {name: a, labels: &l {k: v}}\ndata: *l\n",
        "merge": "metadata: {name: a, labels: &l {k: v}}\ndata: {<<: *l, j: w}\n",
        "boolean key": "metadata: {name: a}\ndata: {on: x, 1: z}\n",
        "boolean value": "metadata: {name: a}\ndata: {k: yes}\n",
        "date": "metadata: {name: a}\ndata: {k: 2001-02-03}\n",
        "two documents": "metadata: {name: a}\n---\nmetadata: {name: b}\n",
        "broken": "metadata: [\n",
    }.items():
        reply = c.call("POST", maps, text.encode(), YAML, dryRun="All")
        c.see(label, [*verdict(reply), reply.body.get("data")])
    twice = b"metadata: {name: a}\ndata: {k: a, k: b}\n"
    c.see("repeated, strict", verdict(c.call("POST", maps, twice, YAML, fieldValidation="Strict")))
    c.see("repeated", len(c.call("POST", maps, twice, YAML).warnings))


def scenario_bad_parameters(c):
    maps = fill(c, "a")
    for label, query in {
        "limit": {"limit": "x"},
        "negative limit": {"limit": "-1"},
        "version": {"resourceVersion": "x"},
        "timeout": {"timeoutSeconds": "x"},
        "watch off": {"watch": "false"},
    }.items():
        c.see(label, verdict(c.get(maps, labelSelector="mine", **query)))
    c.see("get with a bad version", verdict(c.get(f"{maps}/a", resourceVersion="x")))
    c.see("long manager", c.patch(f"{maps}/a", {}, fieldManager="m" * 129))
    c.see("dry run", c.patch(f"{maps}/a", {}, dryRun="yes"))
    c.see("grace", verdict(c.delete(f"{maps}/a", gracePeriodSeconds="x")))
    c.see("options of another kind", verdict(c.delete(f"{maps}/a", {"kind": "Pod", "apiVersion": "v1"})))
    c.see("update with a bad version", verdict(c.put(f"{maps}/a", {"metadata": {"name": "a", "resourceVersion": "x"}})))


def scenario_selector_errors(c):
    maps = c.path("v1", "configmaps")
    for selector in (
        "a in b",
        "a in (b",
        "=b",
        "a=b,",
        "a=b c",
        "a=b/c",
        "a>b",
        "a b",
        "!a=b",
        "-a",
        "a in ()",
        "in in (in)",
    ):
        c.see(f"labels: {selector}", c.get(maps, labelSelector=selector).body.get("message"))
    for selector in (
        "a",
        "metadata.name=a=b",
        "metadata.name=a\\b",
        "metadata.name=a\\,b",
        ",",
        "metadata.name in (a)",
    ):
        c.see(f"fields: {selector}", c.get(maps, fieldSelector=selector).body.get("message"))


def scenario_odd_paths(c):
    maps = fill(c, "a")
    for label, (method, path) in {
        "trailing slash": ("GET", f"{maps}/a/"),
        "object without its namespace": ("GET", "/api/v1/configmaps/a"),
        "create without a namespace": ("POST", "/api/v1/configmaps"),
        "delete across namespaces": ("DELETE", "/api/v1/configmaps"),
        "cluster kind in a namespace": ("GET", c.path("v1", "nodes")),
        "all namespaces at once": ("DELETE", "/api/v1/namespaces"),
        "read finalize": ("GET", f"/api/v1/namespaces/{c.ns}/finalize"),
        "patch a collection": ("PATCH", maps),
        "too deep": ("GET", f"{maps}/a/b/c"),
        "percent in a name": ("GET", f"{maps}/a%25b"),
        "post to discovery": ("POST", "/apis/apps/v1"),
        "nowhere": ("GET", "/nowhere"),
    }.items():
        c.see(label, c.call(method, path, dryRun="All").code)
    old_style = c.call("GET", f"/api/v1/watch/namespaces/{c.ns}/configmaps/a", watch="true", timeoutSeconds=1)
    c.see("the old watch path", [[event["type"], event["object"]["metadata"]["name"]] for event in old_style.body])


def scenario_credentials(c):
    for label, header in {"none": "", "wrong": "Bearer wrong", "basic": "Basic YTpi"}.items():
        for path in ("/version", "/readyz", "/api", "/openapi/v3", c.path("v1", "secrets")):
            reply = c.call("GET", path, headers={"Authorization": header})
            c.see(f"{label}: {path.rpartition('/')[2]}", reply if reply.code >= 400 else reply.code)


def scenario_object_sizes(c):
    maps = c.path("v1", "configmaps")
    c.see("over the body limit", c.post(maps, {"metadata": {"name": "a"}, "data": {"k": "x" * 3_200_000}}))
    fill(c, "a")
    c.see(
        "too many operations",
        c.patch(f"{maps}/a", [{"op": "test", "path": "/kind", "value": "ConfigMap"}] * 10_001, "json"),
    )
    revision = {"metadata": {"name": "big"}, "revision": 1, "data": {"text": "x" * 1_800_000}}
    c.see("over what etcd takes", verdict(c.post(c.path("apps/v1", "controllerrevisions"), revision)))


def scenario_owner_references(c):
    owner = c.create(c.path("v1", "configmaps"), {"metadata": {"name": "owner"}})["metadata"]
    reference = {"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": owner["uid"]}
    for label, references in {
        "twice": [reference, reference],
        "no version": [{**reference, "apiVersion": "apps/"}],
        "no kind or name": [{"apiVersion": "v1", "uid": OTHER_UID}],
    }.items():
        c.see(
            label,
            c.post(
                c.path("v1", "configmaps"), {"metadata": {"name": "a", "ownerReferences": references}}, dryRun="All"
            ),
        )


def scenario_generated_names(c):
    for prefix in ("Bad-", "a.", "-", "a" * 260):
        reply = c.post(c.path("v1", "configmaps"), {"metadata": {"generateName": prefix}}, dryRun="All")
        c.see(prefix[:9], [reply.code, [cause["field"] for cause in reply.body.get("details", {}).get("causes", [])]])
    c.see("by put", c.put(c.path("v1", "configmaps", "a"), {"metadata": {"generateName": "a-"}}))


def scenario_patch_corners(c):
    path = f"{fill(c, 'a')}/a"
    for label, (kind, patch) in {
        "merge: a list": ("merge", []),
        "merge: null": ("merge", b"null"),
        "merge: no metadata": ("merge", {"metadata": None}),
        "merge: another kind": ("merge", {"kind": "Secret"}),
        "merge: another version": ("merge", {"apiVersion": "v2"}),
        "merge: no kind": ("merge", {"kind": None}),
        "merge: another namespace": ("merge", {"metadata": {"namespace": "other"}}),
        "merge: no version": ("merge", {"metadata": {"resourceVersion": None}}),
        "merge: wrong type": ("merge", {"data": {"a": 1}}),
        "strategic: wrong type": ("strategic", {"data": {"a": 1}}),
        "strategic: a list": ("strategic", []),
        "strategic: replace all": ("strategic", {"$patch": "replace", "metadata": {"name": "a"}}),
        "strategic: list for a map": ("strategic", {"metadata": {"labels": []}}),
        "json: replace a missing key": ("json", [{"op": "replace", "path": "/metadata/labels/x", "value": "y"}]),
        "json: test a missing key": ("json", [{"op": "test", "path": "/data", "value": None}]),
        "json: no value": ("json", [{"op": "add", "path": "/data"}]),
        "json: no path": ("json", [{"op": "add", "value": 1}]),
        "json: the root": ("json", [{"op": "replace", "path": "", "value": {"metadata": {"name": "a"}}}]),
        "json: move a missing key": ("json", [{"op": "move", "from": "/data", "path": "/binaryData"}]),
        "json: copy a missing key": ("json", [{"op": "copy", "from": "/data", "path": "/binaryData"}]),
    }.items():
        reply = c.patch(path, patch, kind, dryRun="All")
        c.see(label, [*verdict(reply), reply.body["metadata"].get("labels")])


def scenario_apply_corners(c):
    path = c.path("v1", "configmaps", "a")

    def apply(manager="alice", query=None, **fields):
        body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, **fields}
        return c.patch(path, body, "apply", fieldManager=manager, **(query or {}))

    c.see("unknown field", apply(colour="red"))
    c.see("unknown field, ignored", verdict(apply(colour="red", query={"fieldValidation": "Ignore"})))
    c.see("wrong type", verdict(apply(data={"a": 1})))
    c.see("another version", apply(apiVersion="v2"))
    c.see("another kind", apply(kind="Secret"))
    c.see("no name", apply(metadata={}))
    c.see(
        "a version, but no object",
        verdict(apply(metadata={"name": "a", "resourceVersion": "5"}, query={"dryRun": "All"})),
    )
    c.see("empty maps", apply(metadata={"name": "a", "labels": {}, "finalizers": []}, data={}), managed_fields=True)
    c.see(
        "nulls",
        apply(metadata={"name": "a", "labels": None, "creationTimestamp": None}, data={"a": None}),
        managed_fields=True,
    )
    apply("bob", data={"b": "1"})
    c.see("null leaves another's entries", apply(data=None).body.get("data"))
    c.see("no name, on an existing object", verdict(apply(metadata={})))
    c.see("another uid", verdict(apply(metadata={"name": "a", "uid": OTHER_UID})))
    apply("carol", data={"c": "1"})
    c.see("conflicts with two", apply(data={"b": "2", "c": "2"}).body["message"])


def scenario_many_updaters(c):
    path = f"{fill(c, 'a')}/a"
    for number in range(12):
        reply = c.patch(path, {"data": {f"k{number}": "v"}}, fieldManager=f"writer-{number:02}")
    entries = reply.body["metadata"]["managedFields"]
    c.see("managers", sorted([entry["manager"], json.dumps(entry["fieldsV1"], sort_keys=True)] for entry in entries))


def scenario_deletion_corners(c):
    maps, hold = c.path("v1", "configmaps"), ["example.com/hold"]

    def metadata(reply):
        return [
            reply.code,
            reply.body["kind"],
            {k: v for k, v in reply.body["metadata"].items() if "eletion" in k or k == "finalizers"},
        ]

    c.create(maps, {"metadata": {"name": "a", "finalizers": hold}})
    c.see("not orphaning", metadata(c.delete(f"{maps}/a", {"orphanDependents": False, "gracePeriodSeconds": 30})))
    c.see("a later policy", metadata(c.delete(f"{maps}/a", {"propagationPolicy": "Foreground", "dryRun": ["All"]})))
    c.see(
        "a dry run keeps it",
        [c.patch(f"{maps}/a", {"metadata": {"finalizers": None}}, dryRun="All").code, c.get(f"{maps}/a").code],
    )
    c.see("an update lets it go", c.put(f"{maps}/a", {"metadata": {"name": "a"}, "data": {"last": "word"}}))
    c.create(maps, {"metadata": {"name": "b", "finalizers": ["orphan"]}})
    c.see("background lifts orphan", metadata(c.delete(f"{maps}/b", {"propagationPolicy": "Background"})))
    fill(c, "c", "d", "e")
    c.see("a body replaces the query", [c.delete(f"{maps}/c", {}, dryRun="All").code, c.get(f"{maps}/c").code])
    c.see(
        "a collection with a limit",
        [c.delete(maps, labelSelector="mine", limit=1).code, len(c.get(maps, labelSelector="mine").body["items"])],
    )
