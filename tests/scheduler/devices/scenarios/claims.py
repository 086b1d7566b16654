"""A claim's life: made from a template, reserved, shared, and given back."""

from tests.scheduler.devices import steps as s


def one_gpu(c):
    s.add_nodes(c, "a", "b")
    s.add_class(c, "gpu")
    s.add_slice(c, "gpu", [{"name": "only"}])


def own_claim(c, name):
    [entry] = c.until(lambda: s.pod(c, name)["status"].get("resourceClaimStatuses"))
    c.alias(entry["resourceClaimName"], f"$CLAIM_OF_{name}")
    return entry["resourceClaimName"]


def end(c, name):
    c.patch(c.path("v1", "pods", name, "status"), {"status": {"phase": "Succeeded"}})


def scenario_from_a_template(c):
    one_gpu(c)
    s.add_pod(c, "first", template="gpu")
    c.see("no template", [s.warning(c, "first", "FailedResourceClaimCreation"), s.verdict(c, "first")])
    s.add_template(c, "gpu", s.exactly(c, "gpu"), labels={"a": "b"}, annotations={"c": "d"})
    s.await_node(c, "first")
    first = own_claim(c, "first")
    c.see("claim", s.claim(c, first))
    c.see("statuses", s.pod(c, "first")["status"]["resourceClaimStatuses"])
    s.add_pod(c, "second", template="gpu")
    c.see("taken", c.until(lambda: s.verdict(c, "second")))
    end(c, "first")
    c.gone(c.path(s.API, "resourceclaims", first))
    c.see("freed", s.await_node(c, "second"))
    second = own_claim(c, "second")
    c.delete(c.path("v1", "pods", "second"))
    c.gone(c.path(s.API, "resourceclaims", second))


def scenario_shared(c):
    one_gpu(c)
    s.add_pod(c, "one", "shared")
    s.add_claim(c, "shared", s.exactly(c, "gpu"))
    s.await_node(c, "one")
    s.add_pod(c, "two", "shared")
    s.await_node(c, "two")
    s.add_pod(c, "far", "shared", side="b")
    c.see("far", c.until(lambda: s.verdict(c, "far")))
    c.delete(c.path("v1", "pods", "far"))
    s.add_pod(c, "placed", "shared", nodeName=f"{c.ns}-a")
    c.until(lambda: len(s.claim(c, "shared")["status"]["reservedFor"]) == 3)
    c.see("three", s.claim(c, "shared"))
    end(c, "one")
    c.delete(c.path("v1", "pods", "placed"))
    c.until(lambda: len(s.claim(c, "shared")["status"]["reservedFor"]) == 1)
    c.see("one left", s.claim(c, "shared")["status"])
    c.delete(c.path("v1", "pods", "two"))
    c.until(lambda: "finalizers" not in s.claim(c, "shared")["metadata"])
    c.see("given back", s.claim(c, "shared")["status"])


def scenario_deleted_in_use(c):
    one_gpu(c)
    s.add_claim(c, "held", s.exactly(c, "gpu"))
    s.add_pod(c, "user", "held")
    s.await_node(c, "user")
    c.see("delete", c.delete(c.path(s.API, "resourceclaims", "held")).body["metadata"])
    s.add_pod(c, "late", "held")
    s.add_pod(c, "lost", "absent")
    s.add_pod(c, "plain")
    s.await_node(c, "plain")
    c.see("not tried", [s.verdict(c, "late"), s.verdict(c, "lost")])
    c.delete(c.path("v1", "pods", "user"))
    c.gone(c.path(s.API, "resourceclaims", "held"))


def scenario_admin_access(c):
    one_gpu(c)
    c.patch(f"/api/v1/namespaces/{c.ns}", {"metadata": {"labels": {"resource.kubernetes.io/admin-access": "true"}}})
    for name, fields in (("before", {"adminAccess": True}), ("user", {}), ("after", {"adminAccess": True})):
        s.add_claim(c, name, s.exactly(c, "gpu", **fields))
        s.add_pod(c, name, name)
        c.see(name, [s.await_node(c, name), s.claim(c, name)["status"]["allocation"]])


def scenario_an_unused_allocation_is_moved(c):
    one_gpu(c)
    s.add_claim(c, "stale", s.exactly(c, "gpu"))
    selector = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "side", "operator": "In", "values": ["z"]}]}]}
    c.patch(c.path(s.API, "resourceclaims", "stale", "status"), {"status": {"allocation": {"nodeSelector": selector}}})
    s.add_pod(c, "user", "stale")
    c.see("moved", [s.await_node(c, "user"), s.claim(c, "stale")["status"]])
    c.see("event", s.warning(c, "user", "FailedScheduling"))


def scenario_classes_and_slices_that_come_late(c):
    s.add_nodes(c, "a")
    s.add_claim(c, "early", s.exactly(c, "gpu"))
    s.add_pod(c, "user", "early")
    c.see("no class", first := c.until(lambda: s.verdict(c, "user")))
    s.add_class(c, "gpu")
    c.until(lambda: s.verdict(c, "user") != first)
    c.see("no slice", s.verdict(c, "user"))
    s.add_slice(c, "gpu", [{"name": "only"}])
    c.see("placed", s.await_node(c, "user"))
