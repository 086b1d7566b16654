"""Server-side apply: who owns which field, and what follows from that."""

MANAGERS = ("alice", "bob", "parity")
LABELS = {"app": "web"}


def applier(c, api_version, kind, plural):
    """The path of an object named web, and a function that applies to it."""
    path = c.path(api_version, plural, "web")

    def apply(manager, fields, subresource="", **query):
        body = {
            "apiVersion": api_version,
            "kind": kind,
            **fields,
            "metadata": {"name": "web", **fields.get("metadata", {})},
        }
        return c.patch(path + subresource, body, "apply", fieldManager=manager, **query)

    return path, apply


def owners(reply):
    """The scenario's own entries, by name: the server orders them by time, and controllers add theirs."""
    entries = [entry for entry in reply.body["metadata"].get("managedFields", []) if entry["manager"] in MANAGERS]
    return sorted(entries, key=lambda entry: (entry["manager"], entry["operation"], entry.get("subresource", "")))


def state(reply, field="data"):
    return {"code": reply.code, field: reply.body.get(field), "owners": owners(reply)}


def conflicts(reply):
    return [
        reply.code,
        reply.body["reason"],
        sorted(reply.body["details"]["causes"], key=lambda cause: (cause["field"], cause["message"])),
    ]


def in_pod(**spec):
    return {"spec": {"template": {"spec": spec}}}


def deployment(pod=None, **spec):
    pod = {"schedulerName": "manual", "containers": [{"name": "app", "image": "app:1"}], **(pod or {})}
    return {
        "spec": {"selector": {"matchLabels": LABELS}, "template": {"metadata": {"labels": LABELS}, "spec": pod}, **spec}
    }


def containers(reply):
    return reply.body["spec"]["template"]["spec"]["containers"]


def scenario_create_repeat_and_change(c):
    path, apply = applier(c, "v1", "ConfigMap", "configmaps")
    c.see("dry run", [apply("alice", {"data": {"a": "1"}}, dryRun="All").code, c.get(path).code])
    first = apply("alice", {"metadata": {"labels": LABELS}, "data": {"a": "1", "b": "2"}})
    c.see("create", first, managed_fields=True)
    again = apply("alice", {"metadata": {"labels": LABELS}, "data": {"a": "1", "b": "2"}})
    c.see("repeating changes nothing", [again.code, again.body == first.body])
    c.see("what is left out goes", apply("alice", {"data": {"a": "3"}}), managed_fields=True)
    text = b"apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: web\ndata:\n  c: |\n    line\n"
    c.see("as yaml", state(c.patch(path, text, "apply", fieldManager="alice")))
    c.see("nothing left", apply("alice", {}), managed_fields=True)


def scenario_bad_requests(c):
    path, apply = applier(c, "v1", "ConfigMap", "configmaps")
    body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "web"}}
    c.see("no manager", c.patch(path, body, "apply"))
    c.see("no kind", c.patch(path, {"metadata": {"name": "web"}}, "apply", fieldManager="alice").code)
    c.see("other name", apply("alice", {"metadata": {"name": "other"}}))
    c.see("a uid, but no object", apply("alice", {"metadata": {"uid": "00000000-0000-0000-0000-000000000000"}}))
    c.see("an unknown field is refused", apply("alice", {"colour": "red"}).code >= 400)
    made = apply("alice", {"data": {"a": "1"}}).body
    c.see("with managedFields", apply("alice", made))
    apply("alice", {"data": {"a": "2"}})
    c.see("stale version", apply("alice", {"metadata": {"resourceVersion": made["metadata"]["resourceVersion"]}}))


def scenario_conflict_and_force(c):
    _, apply = applier(c, "v1", "ConfigMap", "configmaps")
    apply("alice", {"data": {"a": "1", "b": "1", "c": "1"}})
    c.see("one field", apply("bob", {"data": {"a": "2", "new": "2"}}))
    c.see("two fields", apply("bob", {"data": {"a": "2", "b": "2"}}))
    c.see("forced", state(apply("bob", {"data": {"a": "2", "b": "2"}}, force="true")))
    c.see("the loser now conflicts", conflicts(apply("alice", {"data": {"a": "1", "c": "1"}})))
    c.see("a manager with nothing is dropped", state(apply("bob", {"data": {"c": "2"}}, force="true")))


def scenario_shared_ownership(c):
    _, apply = applier(c, "v1", "ConfigMap", "configmaps")
    first = apply("alice", {"data": {"shared": "1", "own": "1"}})
    second = apply("bob", {"data": {"shared": "1"}})
    c.see("the same value is shared", state(second))
    c.see("sharing is a write", first.body["metadata"]["resourceVersion"] != second.body["metadata"]["resourceVersion"])
    c.see("neither may change it", conflicts(apply("alice", {"data": {"shared": "2", "own": "1"}})))
    c.see("one lets go", state(apply("alice", {"data": {"own": "1"}})))
    c.see("both let go", state(apply("bob", {})))


def scenario_updates_take_fields_without_asking(c):
    path, apply = applier(c, "v1", "ConfigMap", "configmaps")
    apply("alice", {"data": {"a": "1", "b": "1", "c": "1"}})
    c.see("patch", state(c.patch(path, {"data": {"a": "2", "b": None, "d": "2"}}, fieldManager="bob")))
    c.see("manager from the user agent", state(c.patch(path, {"metadata": {"labels": LABELS}})))
    c.see("apply against an update", apply("alice", {"data": {"a": "1", "c": "1"}}))
    c.see("even under the same name", conflicts(apply("bob", {"data": {"d": "3"}})))
    c.see("updated fields outlive an apply", state(apply("alice", {})))


def scenario_editing_managed_fields(c):
    path, apply = applier(c, "v1", "ConfigMap", "configmaps")
    entry = owners(apply("alice", {"data": {"a": "1"}}))[0]
    c.see("an update without them keeps them", state(c.put(path, {"metadata": {"name": "web"}, "data": {"a": "1"}})))
    c.see("an empty list clears them", state(c.patch(path, {"metadata": {"managedFields": []}})))
    c.see(
        "handed to another manager",
        state(c.patch(path, {"metadata": {"managedFields": [{**entry, "manager": "bob"}]}})),
    )
    c.see("one empty entry clears them", state(c.patch(path, {"metadata": {"managedFields": [{}]}})))
    c.see("updates are then not tracked", state(c.patch(path, {"data": {"b": "1"}})))
    c.see("until the next apply", conflicts(apply("alice", {"data": {"a": "2"}})))


def scenario_keyed_lists(c):
    _, apply = applier(c, "apps/v1", "Deployment", "deployments")
    app = {"name": "app", "image": "app:1", "env": [{"name": "A", "value": "1"}], "ports": [{"containerPort": 80}]}
    c.see("defaults have no owner", owners(apply("alice", deployment({"containers": [app]}, replicas=0))))
    added = apply(
        "bob",
        in_pod(
            containers=[{"name": "app", "env": [{"name": "B", "value": "2"}]}, {"name": "proxy", "image": "proxy:1"}]
        ),
    )
    c.see("items from two managers", [containers(added), owners(added)[1]])
    c.see("conflict inside an item", apply("bob", in_pod(containers=[{"name": "app", "image": "app:2"}])))
    c.see("one manager's items go", containers(apply("bob", {})))
    c.see(
        "the same key twice is refused",
        apply("bob", in_pod(containers=[{"name": "x", "image": "x:1"}] * 2)).code >= 400,
    )


def scenario_atomic_values_and_sets(c):
    _, apply = applier(c, "apps/v1", "Deployment", "deployments")
    pod = {"nodeSelector": {"disk": "ssd"}, "tolerations": [{"key": "a", "operator": "Exists"}]}
    apply("alice", deployment(pod, replicas=0))
    theirs = in_pod(nodeSelector={"zone": "a"}, tolerations=[{"key": "b", "operator": "Exists"}])
    c.see("atomic values conflict whole", conflicts(apply("bob", theirs)))
    forced = apply("bob", theirs, force="true")
    c.see(
        "and are replaced whole",
        [{key: forced.body["spec"]["template"]["spec"][key] for key in pod}, owners(forced)[1]],
    )

    _, apply = applier(c, "v1", "ConfigMap", "configmaps")
    apply("alice", {"metadata": {"finalizers": ["example.com/a"]}})
    both = apply("bob", {"metadata": {"finalizers": ["example.com/b"]}})
    c.see("a set merges", [both.body["metadata"]["finalizers"], owners(both)])
    c.see("and parts", apply("alice", {}).body["metadata"]["finalizers"])
    apply("bob", {})


def scenario_a_released_field_gets_its_default(c):
    _, apply = applier(c, "apps/v1", "Deployment", "deployments")
    apply("alice", deployment(replicas=0, minReadySeconds=5, revisionHistoryLimit=2))
    apply("bob", {"spec": {"revisionHistoryLimit": 2}})
    spec = apply("alice", deployment()).body["spec"]
    c.see("spec", {key: spec.get(key) for key in ("replicas", "minReadySeconds", "revisionHistoryLimit")})


def scenario_scale_subresource(c):
    path, apply = applier(c, "apps/v1", "Deployment", "deployments")
    apply("alice", deployment(replicas=0))
    scale = {"apiVersion": "autoscaling/v1", "kind": "Scale", "spec": {"replicas": 2}}
    c.see("conflict through scale", conflicts(apply("bob", scale, "/scale")))
    c.see("forced", apply("bob", scale, "/scale", force="true").body["spec"])
    c.see("owners", owners(c.get(path)))
    c.see("conflict with scale", apply("alice", deployment(replicas=0)))
    c.see("leaving replicas out keeps them", apply("alice", deployment()).body["spec"]["replicas"])
    c.patch(f"{path}/scale", {"spec": {"replicas": 1}})
    c.see("after a plain patch of scale", owners(c.get(path))[1:])


def scenario_status_subresource(c):
    _, apply = applier(c, "networking.k8s.io/v1", "Ingress", "ingresses")
    spec = {"ingressClassName": "none", "defaultBackend": {"service": {"name": "web", "port": {"number": 80}}}}

    def status(host):
        return {"loadBalancer": {"ingress": [{"hostname": host}]}}

    c.see("status never creates", apply("bob", {"status": status("a.example.com")}, "/status"))
    c.see(
        "status is not owned through the object",
        state(apply("alice", {"spec": spec, "status": status("a.example.com")}), "status"),
    )
    written = apply("bob", {"spec": {"ingressClassName": "other"}, "status": status("b.example.com")}, "/status")
    c.see("nor spec through status", [written.body["spec"], state(written, "status")])
    c.see("conflict", apply("alice", {"status": status("c.example.com")}, "/status"))
    c.see("released", apply("bob", {}, "/status").body["status"])
