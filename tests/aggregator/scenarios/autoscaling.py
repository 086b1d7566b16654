from tests.aggregator.steps import extension, register

CUSTOM, EXTERNAL = "custom.metrics.k8s.io", "external.metrics.k8s.io"
SELECTED = {"selector": {"matchLabels": {"verb": "GET"}}}
INGRESS = {"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "name": "main"}
NAMESPACE = {"apiVersion": "v1", "kind": "Namespace", "name": "kube-system"}
WHOLE, PER_POD = {"type": "Value", "value": "10"}, {"type": "AverageValue", "averageValue": "10"}

# For each autoscaler: its metric's type, name and target, and what else it has.
CASES = {
    "pods": ("Pods", {"name": "load", **SELECTED}, PER_POD, {}),
    "pods-empty": ("Pods", {"name": "empty"}, PER_POD, {}),
    "pods-unknown": ("Pods", {"name": "unknown"}, PER_POD, {}),
    "object": ("Object", {"name": "hits", **SELECTED}, WHOLE, {"describedObject": INGRESS}),
    "object-per-pod": ("Object", {"name": "hits"}, PER_POD, {"describedObject": INGRESS}),
    "object-empty": ("Object", {"name": "empty"}, WHOLE, {"describedObject": INGRESS}),
    "object-of-no-kind": ("Object", {"name": "hits"}, WHOLE, {"describedObject": {**INGRESS, "kind": "Egress"}}),
    "namespace": ("Object", {"name": "hits"}, WHOLE, {"describedObject": NAMESPACE}),
    "external": ("External", {"name": "queue", **SELECTED}, WHOLE, {}),
    "external-per-pod": ("External", {"name": "queue"}, PER_POD, {}),
    "external-tolerated": ("External", {"name": "queue"}, {**PER_POD, "averageValue": "17"}, {}),
    "external-empty": ("External", {"name": "empty"}, WHOLE, {}),
    "external-broken": ("External", {"name": "broken"}, WHOLE, {}),
}


def _workload(c, name):
    """A ReplicationController of two ready pods, on a node that does not exist. Returns the pods' names."""
    labels, pods = {"app": name}, c.path("v1", "pods")
    spec = {"containers": [{"name": "main", "image": "app:1"}], "schedulerName": "none"}
    template = {"metadata": {"labels": labels}, "spec": spec}
    controller = {"metadata": {"name": name}, "spec": {"replicas": 2, "selector": labels, "template": template}}
    c.create(c.path("v1", "replicationcontrollers"), controller)
    path = c.path("v1", "replicationcontrollers", name)
    c.until(lambda: c.get(path).body["status"]["replicas"] == 2)
    names = [pod["metadata"]["name"] for pod in c.get(pods, labelSelector=f"app={name}").body["items"]]
    for pod in names:
        c.patch(
            f"{pods}/{pod}/status",
            {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}},
        )
    return names


def _values(group, version, *items):
    kind = "MetricValueList" if group == CUSTOM else "ExternalMetricValueList"
    stamped = [{"timestamp": "2025-01-01T00:00:00Z", **item} for item in items]
    return {"kind": kind, "apiVersion": f"{group}/{version}", "metadata": {}, "items": stamped}


def _of(name, value):
    return {"describedObject": {"name": name}, "metric": {"name": "any"}, "value": value}


def scenario_metrics_of_an_adapter(c):
    pods = {name: _workload(c, name) for name in CASES}
    with extension(c) as server:
        custom, external = f"/apis/{CUSTOM}/v1beta2", f"/apis/{EXTERNAL}/v1beta1"
        entry = {"singularName": "", "namespaced": True, "kind": "MetricValueList", "verbs": ["get"]}
        within, ingress = f"namespaces/{c.ns}", "ingresses.networking.k8s.io/main"
        server.answers = {
            root: {"kind": "APIResourceList", "groupVersion": root[6:], "resources": [{**entry, "name": name}]}
            for root, name in ((custom, "pods/load"), (external, "queue"))
        } | {
            f"{custom}/{within}/pods/*/load": _values(CUSTOM, "v1beta2", *map(_of, pods["pods"], ("12", "16500m"))),
            f"{custom}/{within}/pods/*/empty": _values(CUSTOM, "v1beta2"),
            f"{custom}/{within}/{ingress}/hits": _values(CUSTOM, "v1beta2", _of("main", "25")),
            f"{custom}/{within}/{ingress}/empty": _values(CUSTOM, "v1beta2"),
            f"{custom}/{within}/metrics/hits": _values(CUSTOM, "v1beta2", _of(c.ns, "14")),
            f"{external}/{within}/queue": _values(EXTERNAL, "v1beta1", {"value": "30"}, {"value": "5001m"}),
            f"{external}/{within}/empty": _values(EXTERNAL, "v1beta1"),
            f"{external}/{within}/broken": (500, {"Content-Type": "text/plain"}, b"broken"),
        }
        register(c, server, "v1beta2", group=CUSTOM)
        register(c, server, "v1beta1", group=EXTERNAL)
        autoscalers = c.path("autoscaling/v2", "horizontalpodautoscalers")
        for name, (type_, metric, target, more) in CASES.items():
            spec = {"scaleTargetRef": {"apiVersion": "v1", "kind": "ReplicationController", "name": name}}
            metrics = [{"type": type_, type_.lower(): {"metric": metric, "target": target, **more}}]
            c.create(autoscalers, {"metadata": {"name": name}, "spec": {**spec, "maxReplicas": 9, "metrics": metrics}})
        first = {}

        def all_have_synced():
            for item in c.get(autoscalers).body["items"]:
                if item["status"].get("conditions"):
                    first.setdefault(item["metadata"]["name"], item["status"])
            return len(first) == len(CASES)

        c.until(all_have_synced, 90)
        for name in CASES:
            c.see(name, first[name])
        asked = {f"{path} {sorted(query.items())}" for _, path, query, _ in server.requests if within in path}
        c.see("asked", sorted(asked))
