"""What the scenarios of devices share. Messages count nodes, so each runs alone, on a cluster that has none."""

API = "resource.k8s.io/v1"


def add_nodes(c, *names):
    room = {"cpu": "8", "memory": "8Gi", "pods": "110"}
    for name in names:
        metadata = {"name": f"{c.ns}-{name}", "labels": {"scenario": c.ns, "side": name}}
        c.create("/api/v1/nodes", {"metadata": metadata, "status": {"capacity": room, "allocatable": room}})
        c.later_delete(f"/api/v1/nodes/{c.ns}-{name}")


def driver(c, name):
    return f"{name}.{c.ns}.example.com"


def add_class(c, name, **spec):
    """It selects the devices of the driver of its name."""
    spec = {"selectors": [cel(f'device.driver == "{driver(c, name)}"')], **spec}
    _add(c, "deviceclasses", {"metadata": {"name": driver(c, name)}, "spec": spec})


def add_slice(c, name, devices, *, node="a", suffix="0", pool="pool", generation=1, of=1, **where):
    where = where or {"nodeName": f"{c.ns}-{node}"}
    pool = {"name": pool, "generation": generation, "resourceSliceCount": of}
    spec = {"driver": driver(c, name), "pool": pool, "devices": devices, **where}
    _add(c, "resourceslices", {"metadata": {"name": f"{c.ns}-{name}-{suffix}"}, "spec": spec})


def _add(c, plural, obj):
    c.create(f"/apis/{API}/{plural}", obj)
    c.later_delete(f"/apis/{API}/{plural}/{obj['metadata']['name']}")


def cel(expression):
    return {"cel": {"expression": expression}}


def option(c, name, *expressions, **fields):
    return {"deviceClassName": driver(c, name), "selectors": [cel(text) for text in expressions], **fields}


def exactly(c, name, *expressions, request="gpu", **fields):
    return {"name": request, "exactly": option(c, name, *expressions, **fields)}


def add_claim(c, name, *requests, **devices):
    spec = {"devices": {"requests": list(requests), **devices}}
    return c.create(c.path(API, "resourceclaims"), {"metadata": {"name": name}, "spec": spec})


def add_template(c, name, *requests, **metadata):
    spec = {"metadata": metadata, "spec": {"devices": {"requests": list(requests)}}}
    c.create(c.path(API, "resourceclaimtemplates"), {"metadata": {"name": name}, "spec": spec})


def add_pod(c, name, *claims, template=None, side=None, **spec):
    entries = [{"name": claim, "resourceClaimName": claim} for claim in claims]
    entries += [{"name": "own", "resourceClaimTemplateName": template}] if template else []
    spec = {
        "containers": [{"name": "main", "image": "app:1"}],
        "nodeSelector": {"scenario": c.ns, **({"side": side} if side else {})},
        "tolerations": [{"operator": "Exists"}],
        "terminationGracePeriodSeconds": 0,
        "resourceClaims": entries,
        **spec,
    }
    return c.create(c.path("v1", "pods"), {"metadata": {"name": name}, "spec": spec})


def pod(c, name):
    return c.get(c.path("v1", "pods", name)).body


def claim(c, name):
    return c.get(c.path(API, "resourceclaims", name)).body


def verdict(c, name):
    """The pod's node, or the reason and the message of its condition, or None."""
    found = pod(c, name)
    conditions = found["status"].get("conditions")
    return found["spec"].get("nodeName") or (conditions and [conditions[0]["reason"], conditions[0]["message"]])


def await_node(c, name):
    return c.until(lambda: pod(c, name)["spec"].get("nodeName"))


def warning(c, name, reason):
    selector = f"involvedObject.name={name},reason={reason}"
    return c.until(lambda: c.get(c.path("v1", "events"), fieldSelector=selector).body["items"])[0]["message"]
