"""Endpoints and EndpointSlices beyond the plain path. The addresses are only data."""

import time

from tests.parity.scenarios.networking import marks, node, pod, published, raw_slices, report, service, slices, subsets
from tests.support.cache_sync import caches_catch_up


def slice_at(c, endpoint_slice):
    return c.path("discovery.k8s.io/v1", "endpointslices", endpoint_slice["metadata"]["name"])


def scenario_several_ports(c):
    node(c)
    pod(c, "a", 1, ports=[{"name": "metrics", "containerPort": 9100}])
    pod(c, "b", 2, ports=[{"name": "metrics", "containerPort": 9100, "protocol": "UDP"}])
    ports = [
        {"name": "http", "port": 80, "appProtocol": "http"},
        {"name": "dns", "port": 53, "protocol": "UDP"},
        {"name": "metrics", "port": 90, "targetPort": "metrics"},
    ]
    service(c, ports=ports)
    c.until(lambda: len(subsets(c)) == len(slices(c)) == 2)
    c.see("a port that one pod lacks", [subsets(c), slices(c)])


def scenario_headless_without_ports(c):
    node(c)
    pod(c, "a", 1)
    service(c, clusterIP="None", ports=None)
    c.see("published", published(c, 1))


def scenario_traffic_distribution(c):
    node(c)
    pod(c, "a", 1)
    pod(c, "b", 2, ready=False)
    service(c, ports=[{"port": 80}], trafficDistribution="PreferClose")
    c.see("zone", published(c, 1, unready=1)["slices"])
    c.patch(c.path("v1", "services", "web"), {"spec": {"trafficDistribution": "PreferSameNode"}})
    c.see("node", c.until(lambda: "forNodes" in str(current := slices(c)) and current))


def scenario_pods_that_leave(c):
    node(c)
    service(c)
    pod(c, "a", 1)
    pod(c, "b", 2)
    published(c, 2)
    report(c, "a", False, phase="Succeeded")
    c.see("finished", published(c, 1))
    c.patch(c.path("v1", "pods", "b"), {"metadata": {"labels": {"app": "other"}}})
    c.see("relabelled", published(c, 0))
    c.patch(c.path("v1", "services", "web"), {"spec": {"selector": {"app": "other"}}})
    c.see("selected again", published(c, 1))


def scenario_deleted_endpoints_come_back(c):
    node(c)
    pod(c, "a", 1)
    service(c)
    published(c, 1)
    c.delete(c.path("v1", "endpoints", "web"))
    c.delete(slice_at(c, raw_slices(c)[0]))
    c.see("back", published(c, 1))
    c.patch(c.path("v1", "services", "web"), {"metadata": {"labels": {"team": None, "tier": "front"}}})
    c.until(lambda: "tier" in raw_slices(c)[0]["metadata"]["labels"])
    c.until(lambda: "tier" in c.get(c.path("v1", "endpoints", "web")).body["metadata"]["labels"])
    c.see("labels", [marks(obj)["labels"] for obj in (c.get(c.path("v1", "endpoints", "web")).body, *raw_slices(c))])


def scenario_empty_slice(c):
    service(c)
    (endpoint_slice,) = c.until(lambda: raw_slices(c))
    c.see("spelling", {key: value for key, value in endpoint_slice.items() if key != "metadata"})


def scenario_external_name(c):
    service(c, type="ExternalName", externalName="example.com")
    time.sleep(0.5)
    c.see("nothing", [c.get(c.path("v1", "endpoints", "web")).code, slices(c)])


def scenario_mirroring(c):
    subset = {"addresses": [{"ip": "192.0.2.1", "hostname": "one"}, {"ip": "2001:db8::1"}], "ports": [{"port": 90}]}
    metadata = {"name": "web", "labels": {"a": "b"}, "annotations": {"c": "d"}}
    c.create(c.path("v1", "endpoints"), {"metadata": metadata, "subsets": [subset]})
    time.sleep(0.3)
    c.see("no Service yet", slices(c))
    service(c, selector=None)
    c.see("both families", [published(c, 2)["slices"], marks(raw_slices(c)[0])])
    skip = {"endpointslice.kubernetes.io/skip-mirror": "true"}
    c.patch(c.path("v1", "endpoints", "web"), {"metadata": {"labels": skip}})
    c.until(lambda: not raw_slices(c))


def scenario_edited_endpoints_are_put_right(c):
    node(c)
    pod(c, "a", 1)
    service(c)
    published(c, 1)
    c.patch(slice_at(c, raw_slices(c)[0]), {"endpoints": []})
    c.see("the slice is", published(c, 1))


def scenario_service_loses_its_selector(c):
    node(c)
    pod(c, "a", 1)
    service(c)
    published(c, 1)
    c.patch(c.path("v1", "services", "web"), {"spec": {"selector": None}})
    c.see("mirrored beside the old slice", c.until(lambda: len(current := slices(c)) == 2 and current))
    c.patch(c.path("v1", "services", "web"), {"spec": {"selector": {"app": "web"}}})
    c.see("selected again", published(c, 1))


def scenario_service_becomes_an_external_name(c):
    node(c)
    pod(c, "a", 1)
    service(c)
    published(c, 1)
    c.patch(c.path("v1", "services", "web"), {"spec": {"type": "ExternalName", "externalName": "example.com"}})
    caches_catch_up(c, "pods")
    c.see("left", c.lasting(lambda: [subsets(c), slices(c)]))


def scenario_pods_that_are_not_ready_are_published(c):
    node(c)
    pod(c, "a", 1, ready=False)
    service(c, publishNotReadyAddresses=True)
    c.see("unready", published(c, 1))
    c.delete(c.path("v1", "pods", "a"))
    c.see(
        "terminating",
        c.until(lambda: (current := slices(c))[0]["endpoints"][0]["conditions"]["terminating"] and current),
    )
    c.delete(c.path("v1", "pods", "a"), gracePeriodSeconds=0)


def scenario_a_selector_takes_over_the_users_endpoints(c):
    node(c)
    pod(c, "a", 1)
    subset = {"addresses": [{"ip": "192.0.2.9"}], "ports": [{"port": 90}]}
    metadata = {"name": "web", "labels": {"a": "b"}, "annotations": {"c": "d"}}
    c.create(c.path("v1", "endpoints"), {"metadata": metadata, "subsets": [subset]})
    service(c)
    c.until(lambda: "192.0.2.1" in str(subsets(c)) and "192.0.2.1" in str(slices(c)))
    c.see("taken over", [published(c, 1), marks(c.get(c.path("v1", "endpoints", "web")).body)])


def scenario_a_mirror_follows_an_update(c):
    service(c, selector=None)
    path, subset = c.path("v1", "endpoints"), {"addresses": [{"ip": "192.0.2.1"}], "ports": [{"port": 80}]}
    c.create(path, {"metadata": {"name": "web"}, "subsets": [subset]})
    before = published(c, 1)["slices"]
    c.put(f"{path}/web", {"metadata": {"name": "web"}, "subsets": [subset | {"addresses": [{"ip": "192.0.2.2"}]}]})
    c.see("updated", c.until(lambda: (now := published(c, 1)["slices"]) != before and now))
