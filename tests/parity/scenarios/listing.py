"""Lists: selectors, pages, resource versions and metadata-only answers."""

LABELS = {
    "a": {"tier": "web", "env": "prod"},
    "b": {"tier": "web", "env": "test"},
    "c": {"tier": "db", "example.com/rank": "7"},
    "d": {"tier": ""},
    "e": {},
}


def secret(name, labels=None, **fields):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "labels": labels or {}}, **fields}


def fill(c):
    """Five secrets, made out of order. A new namespace has none of its own."""
    for name in "dbeac":
        c.create(c.path("v1", "secrets"), secret(name, LABELS[name]))
    return c.path("v1", "secrets")


def names(reply):
    if reply.code != 200:
        return [reply.code, reply.body["reason"]]
    return [item["metadata"]["name"] for item in reply.body["items"]]


def scenario_shape_and_order(c):
    c.see("empty", c.get(c.path("v1", "secrets")))
    c.see("empty in a named group", c.get(c.path("apps/v1", "statefulsets")))
    secrets = fill(c)
    c.see("by name", names(c.get(secrets)))
    c.see("items carry no kind", c.get(secrets, labelSelector="env=prod"))
    c.see("all namespaces", names(c.get("/api/v1/secrets", fieldSelector=f"metadata.namespace={c.ns}")))


def scenario_label_selectors(c):
    secrets = fill(c)
    for selector in [
        "",
        "tier=web",
        "tier==web",
        "tier!=web",
        "tier=",
        "tier",
        "!tier",
        "tier in (web, db)",
        "tier notin (web)",
        "tier=web,env!=prod",
        " tier = web , env ",
        "tier=web,tier=db",
        "example.com/rank>5",
        "example.com/rank<5",
    ]:
        c.see(f"[{selector}]", names(c.get(secrets, labelSelector=selector)))
    for selector in ["tier in web", "tier in (web", "=web", "tier=web,", "tier=a b", "tier=a/b", "tier>web"]:
        c.see(f"bad [{selector}]", names(c.get(secrets, labelSelector=selector)))


def scenario_field_selectors(c):
    secrets = fill(c)
    c.create(secrets, secret("f", {"tier": "web"}, type="example.com/token"))
    for selector in [
        "metadata.name=b",
        "metadata.name==z",
        "metadata.name!=a,metadata.name!=b",
        "type!=Opaque",
        "type",
    ]:
        c.see(selector, names(c.get(secrets, fieldSelector=selector)))
    c.see("with labels", names(c.get(secrets, fieldSelector="type=Opaque", labelSelector="tier=web")))
    c.see("unsupported", c.get(secrets, fieldSelector="data.k=v"))
    c.see("unsupported on a plain kind", c.get(c.path("v1", "configmaps"), fieldSelector="type=Opaque"))


def scenario_pod_and_event_fields(c):
    pods, events = c.path("v1", "pods"), c.path("v1", "events")
    for name, policy in {"a": "Always", "b": "Never"}.items():
        spec = {"schedulerName": "manual", "restartPolicy": policy, "containers": [{"name": "app", "image": "app:1"}]}
        c.create(pods, {"metadata": {"name": name}, "spec": spec})
        about = {"kind": "Gadget", "name": name, "namespace": c.ns}
        c.create(
            events, {"metadata": {"name": f"{name}.1"}, "involvedObject": about, "reason": policy, "type": "Normal"}
        )
    c.patch(f"{pods}/b/status", {"status": {"phase": "Succeeded"}})
    for selector in [
        "status.phase=Pending",
        "status.phase!=Pending",
        "spec.nodeName=",
        "spec.nodeName!=",
        "spec.restartPolicy=Never",
        "spec.schedulerName=manual,spec.serviceAccountName=default",
        "spec.priority=0",
    ]:
        c.see(selector, names(c.get(pods, fieldSelector=selector)))
    for selector in ["involvedObject.kind=Gadget,involvedObject.name=b", "reason=Always,type=Normal"]:
        c.see(selector, names(c.get(events, fieldSelector=selector)))


def scenario_pages(c):
    secrets = fill(c)
    token = ""
    for number in (1, 2, 3):
        page = c.get(secrets, limit=2, **{"continue": token})
        c.see(f"page {number}", [names(page), page.body["metadata"]])
        token = page.body["metadata"].get("continue", "")
    c.see("exactly one page", c.get(secrets, limit=5).body["metadata"])
    selected = c.get(secrets, limit=1, labelSelector="tier=web")
    c.see("a selector hides the count", [names(selected), selected.body["metadata"]])
    c.see("broken token", names(c.get(secrets, limit=2, **{"continue": "nonsense"})))


def scenario_pages_share_one_snapshot(c):
    secrets = fill(c)
    first = c.get(secrets, limit=2).body["metadata"]
    c.delete(f"{secrets}/c")
    c.create(secrets, secret("cc"))
    c.patch(f"{secrets}/e", {"metadata": {"labels": {"late": "yes"}}})
    rest = c.get(secrets, **{"continue": first["continue"]})
    c.see(
        "the rest, as it was", {item["metadata"]["name"]: item["metadata"].get("labels") for item in rest.body["items"]}
    )
    c.see("same version", rest.body["metadata"]["resourceVersion"] == first["resourceVersion"])
    c.see(
        "token with a version",
        names(c.get(secrets, resourceVersion=first["resourceVersion"], **{"continue": first["continue"]})),
    )
    c.see("afresh", names(c.get(secrets)))


def scenario_resource_versions(c):
    secrets = c.path("v1", "secrets")
    old = c.create(secrets, secret("a"))["metadata"]["resourceVersion"]
    new = c.create(secrets, secret("b"))["metadata"]["resourceVersion"]
    c.see("versions grow", int(old) < int(new) <= int(c.get(secrets).body["metadata"]["resourceVersion"]))
    exact = c.get(secrets, resourceVersion=old, resourceVersionMatch="Exact")
    c.see("exact", [names(exact), exact.body["metadata"]["resourceVersion"] == old])
    c.see("a limit makes it exact", names(c.get(secrets, resourceVersion=old, limit=10)))
    c.see("not older than", names(c.get(secrets, resourceVersion=new, resourceVersionMatch="NotOlderThan")))
    c.see("any", c.until(lambda: names(c.get(secrets, resourceVersion="0")) == ["a", "b"]))
    c.see("match without a version", c.get(secrets, resourceVersionMatch="Exact"))
    c.see("exactly zero", c.get(secrets, resourceVersion="0", resourceVersionMatch="Exact"))
    c.see("unknown match", c.get(secrets, resourceVersion=new, resourceVersionMatch="Newest"))


def scenario_metadata_only(c):
    secrets = c.path("v1", "secrets")
    c.create(secrets, secret("a", {"tier": "web"}, stringData={"k": "v"}))
    one, many = (
        {"Accept": f"application/json;as={kind};g=meta.k8s.io;v=v1"}
        for kind in ("PartialObjectMetadata", "PartialObjectMetadataList")
    )
    c.see("object", c.call("GET", f"{secrets}/a", headers=one))
    c.see("list", c.call("GET", secrets, headers=many))
    c.see("watch", c.call("GET", secrets, headers=one, watch="true", timeoutSeconds=1))
    c.see("an object as a list", c.call("GET", f"{secrets}/a", headers=many).code)
    c.see("errors stay a Status", c.call("GET", f"{secrets}/b", headers=one))
