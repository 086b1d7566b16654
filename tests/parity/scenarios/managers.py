"""`managedFields` across the versions of a kind, and in the corners of built-in kinds."""

from tests.parity.scenarios.crds import INTEGER, STRING, define, definition_path, group, record_of, version
from tests.support.webhooks import webhook


def writer(c, kind, plural):
    """Gives a function that writes the object `a`, and notes the outcome with its managers in a steady order."""

    def write(label, api_version, manager, fields, type_="apply", subresource=(), **query):
        body = {"apiVersion": api_version, "kind": kind, "metadata": {"name": "a"}, **fields}
        reply = c.patch(c.path(api_version, plural, "a", *subresource), body, type_, fieldManager=manager, **query)
        entries = [
            entry for entry in reply.body["metadata"].get("managedFields", ()) if "kube-" not in entry["manager"]
        ]
        owners = {"{manager} {operation} {apiVersion}".format(**entry): entry["fieldsV1"] for entry in entries}
        spec = {key: value for key, value in reply.body.get("spec", {}).items() if not key.startswith("clusterIP")}
        c.see(label, {"code": reply.code, "message": reply.body.get("message"), "spec": spec, "owners": owners})

    return write


def scenario_an_autoscaler_in_both_versions(c):
    def spec(**fields):
        return {"spec": {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "a"}, **fields}}

    def metric(name, percent):
        target = {"type": "Utilization", "averageUtilization": percent}
        return [{"type": "Resource", "resource": {"name": name, "target": target}}]

    write, v1, v2 = writer(c, "HorizontalPodAutoscaler", "horizontalpodautoscalers"), "autoscaling/v1", "autoscaling/v2"
    write("create", v1, "alice", spec(maxReplicas=3, targetCPUUtilizationPercentage=50))
    write("a renamed field conflicts", v2, "bob", {"spec": {"metrics": metric("cpu", 60)}})
    write("it can be shared", v2, "bob", {"spec": {"metrics": metric("cpu", 50)}})
    write("it stays when one lets go", v1, "alice", spec(maxReplicas=3))
    write("it conflicts the other way", v1, "alice", spec(maxReplicas=3, targetCPUUtilizationPercentage=70))
    write("it is taken", v1, "alice", spec(maxReplicas=3, targetCPUUtilizationPercentage=70), force="true")
    write("its applier moves on without it", v2, "alice", spec(maxReplicas=4))
    write("an update in v2", v2, "carol", {"spec": {"metrics": metric("memory", 10)}}, "merge")
    write("an update in v1", v1, "dave", {"spec": {"targetCPUUtilizationPercentage": 20}}, "merge")


def scenario_an_event_through_both_apis(c):
    write, about = writer(c, "Event", "events"), {"kind": "Pod", "namespace": c.ns, "name": "a"}
    common = {"reason": "R", "type": "Normal", "action": "A", "eventTime": "2001-02-03T04:05:06.000007Z"}
    event = {**common, "regarding": about, "reportingController": "a.b/c", "reportingInstance": "i", "note": "n"}
    write("create", "events.k8s.io/v1", "alice", event)
    write("update", "v1", "bob", {"metadata": {"labels": {"a": "1"}}}, "merge")
    write("apply", "events.k8s.io/v1", "carol", {"metadata": {"name": "a", "labels": {"a": "2"}}})


def scenario_a_service(c):
    write = writer(c, "Service", "services")
    write("create", "v1", "alice", {"spec": {"type": "ExternalName", "externalName": "example.com"}})
    ports = [{"name": "a", "port": 80}]
    write(
        "leaves ExternalName",
        "v1",
        "bob",
        {"spec": {"type": "ClusterIP", "externalName": None, "ports": ports}},
        "merge",
    )
    write("a null protocol", "v1", "carol", {"spec": {"ports": [{"name": "b", "port": 81, "protocol": None}]}})
    write("again", "v1", "carol", {"spec": {"ports": [{"name": "b", "port": 81, "protocol": None}]}})
    write("returns to it", "v1", "dave", {"spec": {"type": "ExternalName", "externalName": "example.com"}}, "merge")
    write("leaves it by apply", "v1", "erin", {"spec": {"type": "ClusterIP"}}, force="true")


def scenario_renamed_fields_of_a_custom_kind(c):
    def convert(_path, review):
        request = review["request"]
        names = {"count": "size"} if request["desiredAPIVersion"].endswith("/v1") else {"size": "count"}
        objects = [{**obj, "apiVersion": request["desiredAPIVersion"]} for obj in request["objects"]]
        for obj in filter(lambda obj: obj.get("spec"), objects):
            obj["spec"] = {names.get(key, key): value for key, value in obj["spec"].items()}
        response = {"uid": request["uid"], "result": {"status": "Success"}, "convertedObjects": objects}
        return {"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response}

    write, v1, v2 = writer(c, "Widget", "widgets"), f"{group(c)}/v1", f"{group(c)}/v2"
    with webhook(convert) as hook:
        config = {"conversionReviewVersions": ["v1"], "clientConfig": hook.client_config("/convert")}
        first, second = (record_of(**{key: INTEGER}, colour=STRING) for key in ("size", "count"))
        define(
            c,
            version(first),
            version(second, "v2", storage=False),
            conversion={"strategy": "Webhook", "webhook": config},
        )
        write("create", v1, "alice", {"spec": {"size": 1, "colour": "red"}})
        write("the applier moves on without it", v2, "alice", {"spec": {"colour": "red"}})
        write("and sets it again", v2, "alice", {"spec": {"count": 2, "colour": "red"}})
        write("moves back with it", v1, "alice", {"spec": {"size": 2}})
        write("shared across versions", v2, "bob", {"spec": {"count": 2}})
        write("one lets go", v1, "alice", {"spec": {"colour": "blue"}})
        write("the other lets go", v1, "bob", {})
        write("nothing is left", v2, "alice", {})
        c.delete(definition_path(c))
        c.gone(definition_path(c))


def scenario_a_version_is_removed(c):
    spec = record_of(size=INTEGER, colour=STRING)
    widgets = define(c, version(spec), version(spec, "v2", storage=False))
    write, v1, v2 = writer(c, "Widget", "widgets"), f"{group(c)}/v1", f"{group(c)}/v2"
    write("create", v2, "alice", {"spec": {"size": 1}})
    write("share", v1, "bob", {"spec": {"colour": "red"}})
    c.patch(definition_path(c), {"spec": {"versions": [version(spec)]}})
    c.gone(widgets.replace("/v1/", "/v2/"))
    write("apply", v1, "bob", {"spec": {"colour": "blue"}}, dryRun="All")
    write("its applier", v1, "alice", {"spec": {"colour": "red"}}, dryRun="All")
    write("update", v1, "carol", {"spec": {"colour": "green"}}, "merge")


def scenario_empty_values(c):
    pod = {"containers": [{"name": "a", "image": "a", "args": [], "resources": {"limits": {}}}], "volumes": []}
    bodies = {
        ("v1", "configmaps"): {"metadata": {"name": "a", "labels": {}, "finalizers": []}, "data": {}},
        ("v1", "podtemplates"): {"template": {"spec": pod}},
        ("rbac.authorization.k8s.io/v1", "roles"): {"rules": []},
        ("discovery.k8s.io/v1", "endpointslices"): {"addressType": "IPv4", "endpoints": [], "ports": []},
    }
    for (api_version, plural), content in bodies.items():
        body, path = {"metadata": {"name": "a"}, **content}, c.path(api_version, plural)
        for label, reply in (("create", c.post(path, body)), ("update", c.put(f"{path}/a", body, fieldManager="b"))):
            c.see(f"{label} {plural}", reply.body["metadata"].get("managedFields"))


def scenario_a_wrong_uid(c):
    uid = "0b6f4d1e-0000-4000-8000-000000000009"
    for plural, spec in (("configmaps", {}), ("services", {"spec": {"ports": [{"port": 80}]}})):
        c.create(c.path("v1", plural), {"metadata": {"name": "a"}, **spec})
        for name in "ab":
            c.see(
                f"{plural} {name}", c.put(c.path("v1", plural, name), {"metadata": {"name": name, "uid": uid}, **spec})
            )
