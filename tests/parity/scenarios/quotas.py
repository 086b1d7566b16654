"""ResourceQuotas and LimitRanges."""

from tests.parity.scenarios.admission import create, pod, try_pod

CLASS = "gold.storageclass.storage.k8s.io"


def quota(c, hard, name="quota", **spec):
    path = create(c, "v1", "resourcequotas", name, spec={"hard": hard, **spec})
    c.until(lambda: c.get(path).body["status"].get("used"))
    return path


def used(c, path, name, amount):
    """The usage, once one name has reached an amount."""
    return c.until(lambda: (current := c.get(path).body["status"]["used"]).get(name) == amount and current)


def refused(c, attempt):
    """The message, once the server knows of what was made before."""
    return c.until(lambda: (reply := attempt()).code == 403 and reply.body["message"])


def verdict(reply):
    return reply.body["message"] if reply.code >= 400 else reply.code


def resources(requests=None, limits=None, **more):
    return {"resources": {"requests": requests, "limits": limits}, **more}


def claim(name, size, **spec):
    return {
        "metadata": {"name": name},
        "spec": {"accessModes": ["ReadWriteOnce"], **resources({"storage": size}), **spec},
    }


def scenario_object_counts(c):
    hard = {"secrets": "1", "count/leases.coordination.k8s.io": "1", "configmaps": "0", "resourcequotas": "5"}
    path = quota(c, hard | {"count/nothing.example.com": "1", "count/events": "1", "count/nodes": "1"})
    c.see("at first", c.get(path).body["status"])
    for api_version, plural, name in (
        ("v1", "secrets", "secrets"),
        ("coordination.k8s.io/v1", "leases", list(hard)[1]),
    ):
        first = create(c, api_version, plural, "first")
        used(c, path, name, "1")
        c.see(
            plural, refused(c, lambda: c.post(c.path(api_version, plural), {"metadata": {"name": "b"}}, dryRun="All"))
        )
        c.see(f"an update of {plural}", c.patch(first, {"metadata": {"labels": {"a": "b"}}}).code)
        c.delete(first)
        used(c, path, name, "0")
    c.see("already over", verdict(c.post(c.path("v1", "configmaps"), {"metadata": {"name": "a"}})))
    c.patch(path, {"spec": {"hard": {"secrets": None, "pods": "2"}}})
    used(c, path, "pods", "0")
    c.see("edited", c.get(path).body["status"])


def scenario_pod_usage(c):
    names = "pods count/pods cpu limits.cpu requests.memory limits.memory ephemeral-storage hugepages-2Mi"
    path = quota(c, dict.fromkeys([*names.split(), "requests.example.com/gpu", "limits.example.com/gpu"], "8Gi"))
    c.see(
        "unstated",
        refused(c, lambda: try_pod(c, resources({"cpu": "1"}), initContainers=[{"name": "a", "image": "a"}])),
    )
    small = resources({"cpu": "100m", "memory": "64Mi"}, {"cpu": "1", "memory": "1G"}, image="a")
    large = resources(
        None, {"cpu": "2", "memory": "1Mi", "ephemeral-storage": "1Gi", "example.com/gpu": "1"}, image="a"
    )
    init = [{"name": "sidecar", "restartPolicy": "Always", **small}, {"name": "setup", **large}]
    c.create(c.path("v1", "pods"), pod(small, initContainers=init))
    c.see("running", used(c, path, "pods", "1"))
    c.see("for the pod as a whole", verdict(try_pod(c, name="whole", resources={"limits": {"cpu": "1"}})))
    c.patch(c.path("v1", "pods", "web", "status"), {"status": {"phase": "Succeeded"}})
    c.see("finished", used(c, path, "pods", "0"))


def scenario_resize(c):
    path = quota(c, {"requests.cpu": "1"})
    c.create(c.path("v1", "pods"), pod(resources({"cpu": "500m"})))
    used(c, path, "requests.cpu", "500m")

    def resize(cpu, **query):
        patch = {"spec": {"containers": [{"name": "app", "resources": {"requests": {"cpu": cpu}}}]}}
        return c.patch(c.path("v1", "pods", "web", "resize"), patch, "strategic", **query)

    c.see("too much", refused(c, lambda: resize("1200m", dryRun="All")))
    c.see("more", [resize("1").code, used(c, path, "requests.cpu", "1")])
    c.see("less", resize("200m").code)


def scenario_scopes(c):
    def selector(operator, *values):
        return {"matchExpressions": [{"scopeName": "PriorityClass", "operator": operator, "values": values}]}

    critical = "system-cluster-critical"
    scopes = ("Terminating", "NotTerminating", "BestEffort", "NotBestEffort", "CrossNamespacePodAffinity")
    paths = {scope: quota(c, {"pods": "9"}, scope.lower(), scopes=[scope]) for scope in scopes}
    for terms in (("In", critical), ("NotIn", critical), ("Exists",), ("DoesNotExist",)):
        paths[terms[0]] = quota(c, {"pods": "9"}, terms[0].lower(), scopeSelector=selector(*terms))
    term = {"topologyKey": "zone", "namespaceSelector": {}}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    pods = c.path("v1", "pods")
    c.create(pods, pod(None, "plain"))
    c.create(pods, pod(None, "critical", priorityClassName=critical, affinity=affinity))
    c.create(pods, pod(resources({"cpu": "1"}), "short", activeDeadlineSeconds=600))
    expected = dict(zip(paths, "122111212", strict=True))
    c.see("used", {scope: used(c, path, "pods", expected[scope]) for scope, path in paths.items()})
    c.patch(paths["Terminating"], {"spec": {"hard": {"pods": "1"}}})
    deadline = {"spec": {"activeDeadlineSeconds": 600}}
    c.see("into a full scope", refused(c, lambda: c.patch(f"{pods}/plain", deadline, dryRun="All")))


def scenario_services(c):
    path = quota(c, {"services": "5", "services.nodeports": "2", "services.loadbalancers": "1"})
    ports = [{"name": name, "port": port} for name, port in (("a", 80), ("b", 81))]
    plain = create(c, "v1", "services", "plain", spec={"ports": ports})
    create(
        c,
        "v1",
        "services",
        "direct",
        spec={"type": "LoadBalancer", "ports": ports, "allocateLoadBalancerNodePorts": False},
    )
    c.see("made", used(c, path, "services", "2"))
    c.see("second balancer", refused(c, lambda: c.patch(plain, {"spec": {"type": "LoadBalancer"}}, dryRun="All")))
    c.patch(plain, {"spec": {"type": "NodePort"}})
    c.see("node ports", used(c, path, "services.nodeports", "2"))


def scenario_claims(c):
    names = (
        "requests.storage",
        "persistentvolumeclaims",
        f"{CLASS}/requests.storage",
        f"{CLASS}/persistentvolumeclaims",
    )
    path, claims = (
        quota(c, dict(zip(names, ("10Gi", "3", "2Gi", "2"), strict=True))),
        c.path("v1", "persistentvolumeclaims"),
    )
    c.create(claims, claim("gold", "1536Mi", storageClassName="gold"))
    c.create(claims, claim("plain", "1Gi", storageClassName=""))
    c.see("used", used(c, path, "persistentvolumeclaims", "2"))
    c.see("over", refused(c, lambda: c.post(claims, claim("more", "9Gi", storageClassName="gold"), dryRun="All")))


def scenario_devices(c):
    name = "gpu.deviceclass.resource.k8s.io/devices"
    path = quota(c, {name: "5"})
    choices = [{"name": request, "deviceClassName": "gpu", "count": count} for request, count in (("a", 3), ("b", 2))]
    requests = [{"name": "one", "exactly": {"deviceClassName": "gpu"}}, {"name": "any", "firstAvailable": choices}]
    create(c, "resource.k8s.io/v1", "resourceclaims", "some", spec={"devices": {"requests": requests}})
    used(c, path, name, "4")
    every = {"requests": [{"name": "all", "exactly": {"deviceClassName": "gpu", "allocationMode": "All"}}]}
    body = {"metadata": {"name": "all"}, "spec": {"devices": every}}
    c.see("all", refused(c, lambda: c.post(c.path("resource.k8s.io/v1", "resourceclaims"), body, dryRun="All")))


def scenario_limits_of_containers(c):
    defaults = {"default": {"cpu": "1", "memory": "1Gi"}, "defaultRequest": {"cpu": "500m"}}
    create(
        c,
        "v1",
        "limitranges",
        "a",
        spec={"limits": [{"type": "Container", "maxLimitRequestRatio": {"cpu": "2"}, **defaults}]},
    )
    c.until(lambda: try_pod(c).body["spec"]["containers"][0]["resources"])
    filled = try_pod(c, resources({"memory": "1Mi"}), initContainers=[{"name": "setup", "image": "a"}]).body
    c.see("note", filled["metadata"]["annotations"])
    c.see(
        "filled",
        [container["resources"] for key in ("initContainers", "containers") for container in filled["spec"][key]],
    )
    for cpu in ("300m", "0", "500m"):
        c.see(f"ratio at {cpu}", verdict(try_pod(c, resources({"cpu": cpu}))))


def scenario_limits_of_pods_and_claims(c):
    limits = [
        {"type": "Pod", "min": {"cpu": "200m"}, "max": {"memory": "1Gi"}},
        {"type": "PersistentVolumeClaim", "min": {"storage": "1Gi"}, "max": {"storage": "2Gi"}},
    ]
    create(c, "v1", "limitranges", "a", spec={"limits": limits})
    c.see("unstated", refused(c, lambda: try_pod(c)))
    half = resources(None, {"cpu": "100m", "memory": "600Mi"}, image="a")
    c.see("one", verdict(try_pod(c, half)))
    c.see("two", verdict(try_pod(c, half, initContainers=[{"name": "b", "restartPolicy": "Always", **half}])))
    for size in ("1Mi", "1Gi", "3Gi"):
        c.see(size, verdict(c.post(c.path("v1", "persistentvolumeclaims"), claim("a", size), dryRun="All")))
