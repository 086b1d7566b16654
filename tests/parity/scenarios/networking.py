"""Endpoints and EndpointSlices that follow Services and pods. The addresses are only data."""

import json

TRIGGER_TIME = "endpoints.kubernetes.io/last-change-trigger-time"


def node(c):
    c.later_delete(f"/api/v1/nodes/{c.ns}")
    metadata = {"name": c.ns, "labels": {"topology.kubernetes.io/zone": "north"}}
    c.create("/api/v1/nodes", {"metadata": metadata, "spec": {"taints": [{"key": c.ns, "effect": "NoSchedule"}]}})


def service(c, **spec):
    spec = {"selector": {"app": "web"}, "ports": [{"name": "http", "port": 80, "targetPort": 8080}], **spec}
    c.create(c.path("v1", "services"), {"metadata": {"name": "web", "labels": {"team": "blue"}}, "spec": spec})


def report(c, name, ready, **more):
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": str(ready)}], **more}
    c.patch(c.path("v1", "pods", name, "status"), {"status": status})


def pod(c, name, host, ready=True, ports=(), **spec):
    spec = {
        "schedulerName": "manual",
        "nodeName": c.ns,
        "containers": [{"name": "main", "image": "app:1", "ports": list(ports)}],
        **spec,
    }
    c.create(c.path("v1", "pods"), {"metadata": {"name": name, "labels": {"app": "web"}}, "spec": spec})
    report(c, name, ready, podIP=f"192.0.2.{host}", podIPs=[{"ip": f"192.0.2.{host}"}])


def in_order(items):
    return sorted(items or [], key=lambda item: json.dumps(item, sort_keys=True))


def subsets(c):
    entries = c.get(c.path("v1", "endpoints", "web")).body.get("subsets", [])
    return in_order([{key: in_order(value) for key, value in subset.items()} for subset in entries])


def raw_slices(c):
    return c.get(c.path("discovery.k8s.io/v1", "endpointslices"), labelSelector="kubernetes.io/service-name=web").body[
        "items"
    ]


def slices(c):
    return in_order(
        [
            {
                "addressType": endpoint_slice["addressType"],
                "ports": in_order(endpoint_slice["ports"]),
                "endpoints": in_order(endpoint_slice["endpoints"]),
            }
            for endpoint_slice in raw_slices(c)
        ]
    )


def published(c, ready, unready=0, terminating=0):
    """Waits until both kinds list that many addresses; returns what they say."""

    def probe():
        old, new = subsets(c), slices(c)
        in_old = [sum(len(subset.get(key, [])) for subset in old) for key in ("addresses", "notReadyAddresses")]
        states = [endpoint["conditions"] for endpoint_slice in new for endpoint in endpoint_slice["endpoints"]]
        in_new = [sum(bool(state.get(key)) for state in states) for key in ("ready", "terminating")]
        agreed = (
            in_old == [ready, unready]
            and in_new == [ready, terminating]
            and len(states) == ready + unready + terminating
        )
        return new and agreed and {"endpoints": old, "slices": new}

    return c.until(probe)


def marks(obj):
    meta = obj["metadata"]
    annotations = {key: value for key, value in meta.get("annotations", {}).items() if key != TRIGGER_TIME}
    return {"annotations": annotations, **{key: meta.get(key) for key in ("generateName", "labels", "ownerReferences")}}


def scenario_service_life(c):
    service(c)
    c.until(lambda: c.get(c.path("v1", "endpoints", "web")).code == 200)
    c.see("no pods", published(c, 0))
    c.see("endpoints", marks(c.get(c.path("v1", "endpoints", "web")).body))
    c.see("slice", marks(raw_slices(c)[0]))
    c.delete(c.path("v1", "services", "web"))
    c.gone(c.path("v1", "endpoints", "web"))
    c.until(lambda: not raw_slices(c))


def scenario_readiness_and_termination(c):
    node(c)
    service(c)
    pod(c, "a", 1)
    pod(c, "b", 2, ready=False)
    c.see("one of two", published(c, 1, unready=1))
    report(c, "b", True)
    c.see("both", published(c, 2))
    c.delete(c.path("v1", "pods", "a"))
    c.see("terminating", published(c, 1, terminating=1))
    c.delete(c.path("v1", "pods", "a"), gracePeriodSeconds=0)
    c.see("gone", published(c, 1))


def scenario_named_target_port(c):
    node(c)
    pod(c, "a", 1, ports=[{"name": "web", "containerPort": 8001}])
    pod(c, "b", 2, ports=[{"name": "web", "containerPort": 8002}])
    pod(c, "c", 3, ports=[{"name": "web", "containerPort": 8001}])
    service(c, ports=[{"name": "http", "port": 80, "targetPort": "web"}])
    c.see("grouped by port", published(c, 3))


def scenario_headless(c):
    node(c)
    pod(c, "a", 1, hostname="first", subdomain="web")
    pod(c, "b", 2, ready=False, hostname="second", subdomain="elsewhere")
    service(c, clusterIP="None", publishNotReadyAddresses=True)
    c.see("published", published(c, 2))
    c.see("labels", [marks(c.get(c.path("v1", "endpoints", "web")).body)["labels"], marks(raw_slices(c)[0])["labels"]])


def scenario_own_endpoints_are_mirrored(c):
    service(c, selector=None)
    subset = {
        "addresses": [{"ip": "192.0.2.1"}],
        "notReadyAddresses": [{"ip": "192.0.2.2"}],
        "ports": [{"name": "http", "port": 9000}],
    }
    c.create(c.path("v1", "endpoints"), {"metadata": {"name": "web"}, "subsets": [subset]})
    c.see("mirrored", published(c, 1, unready=1))
    c.see("slice", marks(raw_slices(c)[0]))
    c.delete(c.path("v1", "endpoints", "web"))
    c.until(lambda: not raw_slices(c))
