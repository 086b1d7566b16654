"""JSON patch, JSON merge patch and strategic merge patch."""


def verdict(reply):
    return [reply.code, reply.body.get("reason")]


def config_map(c):
    metadata = {"name": "a", "labels": {"example.com/tier": "web"}}
    c.create(c.path("v1", "configmaps"), {"metadata": metadata, "data": {"one": "1", "two": "2"}})
    return c.path("v1", "configmaps", "a")


def deployment(c):
    """Creates a deployment and returns a function that tries a patch on it, as a dry run."""
    env = [{"name": name, "value": name.lower()} for name in "ABC"]
    pod = {
        "schedulerName": "manual",
        "nodeSelector": {"disk": "ssd", "zone": "a"},
        "tolerations": [{"key": "one", "operator": "Exists"}, {"key": "two", "operator": "Exists"}],
        "volumes": [{"name": "data", "emptyDir": {}}],
        "containers": [
            {"name": "app", "image": "app:1", "args": ["-a", "-b"], "env": env, "ports": [{"containerPort": 80}]},
            {"name": "proxy", "image": "proxy:1"},
        ],
    }
    template = {"metadata": {"labels": {"app": "web"}}, "spec": pod}
    spec = {"replicas": 0, "selector": {"matchLabels": {"app": "web"}}, "template": template}
    c.create(c.path("apps/v1", "deployments"), {"metadata": {"name": "web"}, "spec": spec})
    return lambda patch, kind="strategic": c.patch(c.path("apps/v1", "deployments", "web"), patch, kind, dryRun="All")


def in_pod(spec):
    return {"spec": {"template": {"spec": spec}}}


def in_app(container):
    return in_pod({"containers": [{"name": "app", **container}]})


def pod(reply):
    return reply.body["spec"]["template"]["spec"]


def app(reply):
    return next(container for container in pod(reply)["containers"] if container["name"] == "app")


def images(reply):
    return [container["image"] for container in pod(reply)["containers"]]


def scenario_json_operations(c):
    path = config_map(c)
    for label, operations in {
        "add": [{"op": "add", "path": "/data/three", "value": "3"}],
        "add over a value": [{"op": "add", "path": "/data/one", "value": "uno"}],
        "test and replace": [
            {"op": "test", "path": "/data/two", "value": "2"},
            {"op": "replace", "path": "/data/two", "value": "dos"},
        ],
        "copy": [{"op": "copy", "from": "/data/one", "path": "/data/copy"}],
        "move": [{"op": "move", "from": "/data/copy", "path": "/data/moved"}],
        "remove": [{"op": "remove", "path": "/data/three"}],
        "nothing": [],
    }.items():
        c.see(label, c.patch(path, operations, "json").body["data"])
    c.see(
        "escaped slash",
        c.patch(path, [{"op": "remove", "path": "/metadata/labels/example.com~1tier"}], "json").body["metadata"],
    )

    attempt, args = deployment(c), "/spec/template/spec/containers/0/args"
    c.see("append", app(attempt([{"op": "add", "path": f"{args}/-", "value": "-z"}], "json"))["args"])
    c.see("insert", app(attempt([{"op": "add", "path": f"{args}/1", "value": "-z"}], "json"))["args"])
    c.see("past the end", verdict(attempt([{"op": "add", "path": f"{args}/5", "value": "-z"}], "json")))


def scenario_json_failures_change_nothing(c):
    path = config_map(c)
    first = {"op": "add", "path": "/data/three", "value": "3"}
    for label, operations in {
        "failed test": [first, {"op": "test", "path": "/data/one", "value": "other"}],
        "remove what is missing": [first, {"op": "remove", "path": "/data/none"}],
        "add under a missing parent": [first, {"op": "add", "path": "/metadata/annotations/k", "value": "v"}],
        "unknown operation": [first, {"op": "increment", "path": "/data/one"}],
        "wrong type": [{"op": "add", "path": "/data/three", "value": 3}],
        "not a list": first,
    }.items():
        c.see(label, verdict(c.patch(path, operations, "json")))
    c.see("untouched", c.get(path).body["data"])


def scenario_merge(c):
    path = config_map(c)
    c.see("set, add and remove", c.patch(path, {"data": {"one": "uno", "two": None, "three": "3", "none": None}}))
    c.see("remove a whole map", c.patch(path, {"metadata": {"labels": None}}).body["metadata"])
    attempt = deployment(c)
    c.see("a list is replaced and defaulted", pod(attempt(in_app({"image": "app:2"}), "merge"))["containers"])
    c.see("null brings the default back", attempt({"spec": {"replicas": None}}, "merge").body["spec"]["replicas"])
    c.see("the result is validated", attempt(in_app({"args": []}), "merge"))


def scenario_guards(c):
    path = config_map(c)
    stale = c.get(path).body["metadata"]["resourceVersion"]
    c.see("current version", c.patch(path, {"metadata": {"resourceVersion": stale}, "data": {"one": "uno"}}).code)
    c.see("stale version", c.patch(path, {"metadata": {"resourceVersion": stale}, "data": {"one": "ein"}}))
    c.see("rename", c.patch(path, {"metadata": {"name": "b"}}))
    c.see("another uid", c.patch(path, {"metadata": {"uid": "00000000-0000-0000-0000-000000000000"}}))
    c.see("missing", c.patch(f"{path}-none", {"data": {}}, "strategic"))
    c.see("plain json", verdict(c.call("PATCH", path, {"data": {}})))
    c.see("broken", verdict(c.patch(path, b"{", "merge")))
    c.see("force is for apply", c.patch(path, {}, force="true"))


def scenario_strategic_merges_lists_by_key(c):
    attempt = deployment(c)
    c.see("one field of one container", pod(attempt(in_app({"image": "app:2"})))["containers"])
    c.see("new container", images(attempt(in_pod({"containers": [{"name": "log", "image": "log:1"}]}))))
    c.see("env", app(attempt(in_app({"env": [{"name": "B", "value": "new"}, {"name": "D", "value": "d"}]})))["env"])
    c.see(
        "ports",
        app(attempt(in_app({"ports": [{"containerPort": 80, "name": "http"}, {"containerPort": 443}]})))["ports"],
    )
    c.see("args are replaced", app(attempt(in_app({"args": ["-z"]})))["args"])
    c.see("tolerations are replaced", pod(attempt(in_pod({"tolerations": [{"operator": "Exists"}]})))["tolerations"])
    c.see("an empty list changes nothing", app(attempt(in_app({"env": []})))["env"])
    c.see("null removes the list", app(attempt(in_app({"env": None}))).get("env"))
    c.see("no merge key is refused", attempt(in_pod({"containers": [{"image": "app:2"}]})).code >= 400)


def scenario_strategic_delete_and_replace(c):
    attempt = deployment(c)
    c.see("delete an item", images(attempt(in_pod({"containers": [{"name": "proxy", "$patch": "delete"}]}))))
    c.see("delete a missing item", images(attempt(in_pod({"containers": [{"name": "none", "$patch": "delete"}]}))))
    c.see("replace a list", app(attempt(in_app({"env": [{"$patch": "replace"}, {"name": "Z", "value": "z"}]})))["env"])
    c.see("merge a map", pod(attempt(in_pod({"nodeSelector": {"zone": None, "gpu": "yes"}})))["nodeSelector"])
    c.see("replace a map", pod(attempt(in_pod({"nodeSelector": {"$patch": "replace", "gpu": "yes"}})))["nodeSelector"])
    c.see("delete a map", pod(attempt(in_pod({"nodeSelector": {"$patch": "delete"}}))).get("nodeSelector"))
    c.see("unknown directive is refused", attempt(in_pod({"nodeSelector": {"$patch": "shuffle"}})).code >= 400)


def scenario_strategic_retain_keys(c):
    attempt = deployment(c)
    c.see("strategy without", attempt({"spec": {"strategy": {"type": "Recreate"}}}))
    c.see(
        "strategy with",
        attempt({"spec": {"strategy": {"$retainKeys": ["type"], "type": "Recreate"}}}).body["spec"]["strategy"],
    )
    volume = {"name": "data", "configMap": {"name": "settings"}}
    c.see("volume without", attempt(in_pod({"volumes": [volume]})))
    c.see(
        "volume with", pod(attempt(in_pod({"volumes": [{"$retainKeys": ["name", "configMap"], **volume}]})))["volumes"]
    )
    c.see("a key that is not retained", verdict(attempt(in_pod({"volumes": [{"$retainKeys": ["name"], **volume}]}))))


def scenario_strategic_order_and_sets(c):
    attempt = deployment(c)

    def env(order, *items):
        patch = {"$setElementOrder/env": [{"name": name} for name in order], **({"env": list(items)} if items else {})}
        return [variable["name"] for variable in app(attempt(in_app(patch)))["env"]]

    c.see("reorder", env("CAB"))
    c.see("insert in the middle", env("ADBC", {"name": "D", "value": "d"}))
    c.see("delete and reorder", env("CA", {"name": "B", "$patch": "delete"}))
    c.see("an item that the order leaves out", env("ACD", {"name": "D", "value": "d"}))

    path = config_map(c)
    for label, metadata in {
        "first finalizers": {"finalizers": ["example.com/a", "example.com/b"]},
        "finalizers merge": {"finalizers": ["example.com/b", "example.com/c"]},
        "finalizers reordered": {"$setElementOrder/finalizers": ["example.com/c", "example.com/b", "example.com/a"]},
        "one finalizer deleted": {"$deleteFromPrimitiveList/finalizers": ["example.com/b"]},
        "all finalizers deleted": {"finalizers": None},
    }.items():
        c.see(label, c.patch(path, {"metadata": metadata}, "strategic").body["metadata"].get("finalizers"))
