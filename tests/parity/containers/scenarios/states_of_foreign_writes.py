"""What a node does when a user writes to a running pod's subresources, or to the node's attachments."""

from tests.parity.containers.steps import a_node, at, container, pod, ready, status
from tests.parity.scenarios.lifecycles import update
from tests.support.cache_sync import caches_catch_up


def scenario_status_is_patched(c):
    pod(c, container(), simulated="exit-after=never")
    ready(c)
    patch = {"metadata": {"annotations": {"a": "b"}}, "status": {"reason": "ByHand", "message": "Noted."}}
    patched = c.patch(at(c, "p", "status"), patch).body
    c.see("annotation", patched["metadata"]["annotations"]["a"])
    c.see("status", {key: patched["status"][key] for key in ("phase", "reason", "message")})


def scenario_a_second_ephemeral_container_is_added_by_an_update(c):
    def running(count):
        now = status(
            c, lambda now: sum("running" in one["state"] for one in now["ephemeralContainerStatuses"]) == count
        )
        return [[one["name"], one["restartCount"]] for one in now["ephemeralContainerStatuses"]]

    pod(c, container(), simulated="container=main exit-after=never")
    ready(c)
    path = at(c, "p", "ephemeralcontainers")
    c.patch(path, {"spec": {"ephemeralContainers": [container(name="one", stdin=True, tty=True)]}}, "strategic")
    c.see("one", running(1))
    updated = update(c, path, lambda stored: stored["spec"]["ephemeralContainers"].append(container(name="two")))
    c.see("updated", [updated.code, updated.body["spec"]["ephemeralContainers"]])
    c.see("two", running(2))


def scenario_a_foreign_attachment_is_left_alone(c):
    path = "/apis/storage.k8s.io/v1/volumeattachments"
    spec = {"attacher": "a.example.com", "nodeName": a_node(c)["metadata"]["name"]}
    c.later_delete(f"{path}/{c.ns}")
    c.create(path, {"metadata": {"name": c.ns}, "spec": spec | {"source": {"persistentVolumeName": c.ns}}})
    for label, attached in {"new": False, "attached": True, "detached": False}.items():
        c.patch(f"{path}/{c.ns}/status", {"status": {"attached": attached}})
        caches_catch_up(c, "configmaps")
        c.see(label, c.lasting(lambda: c.get(f"{path}/{c.ns}/status").body)["status"])
    c.see("deleted", [c.delete(f"{path}/{c.ns}").code, c.get(f"{path}/{c.ns}").code])


def scenario_the_api_server_has_endpoints_of_both_kinds(c):
    (subset,) = c.get("/api/v1/namespaces/default/endpoints/kubernetes").body["subsets"]
    selector = "kubernetes.io/service-name=kubernetes"
    (own,) = c.get("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices", labelSelector=selector).body["items"]
    c.see("slice", [own["metadata"]["name"], [endpoint["conditions"] for endpoint in own["endpoints"]]])
    c.see("same ports", own["ports"] == subset["ports"])
    addresses = [address for endpoint in own["endpoints"] for address in endpoint["addresses"]]
    c.see("same addresses", addresses == [address["ip"] for address in subset["addresses"]])
