"""Mistakes that people make in manifests, and what the server tells them."""

import re

LABELS = {"app": "web"}
PRINTS_A_STRUCTURE = re.compile(r"value: (\{|\[|null)|\n")


def refusal(reply):
    """The code, the reason and the causes. A message that prints a whole structure is left out."""
    if reply.code < 400:
        return reply.code
    causes = {
        (
            cause.get("field", ""),
            cause["reason"],
            "" if PRINTS_A_STRUCTURE.search(cause["message"]) else cause["message"],
        )
        for cause in reply.body.get("details", {}).get("causes", [])
    }
    return [reply.code, reply.body["reason"], *sorted(causes)]


def attempt(c, api_version, plural, **fields):
    return refusal(c.post(c.path(api_version, plural), {"metadata": {"name": "web"}, **fields}, dryRun="All"))


def pod_spec(container=None, **spec):
    return {"schedulerName": "manual", "containers": [{"name": "app", "image": "app:1", **(container or {})}], **spec}


def workload(pod=None, **spec):
    return {
        "selector": {"matchLabels": LABELS},
        "template": {"metadata": {"labels": LABELS}, "spec": pod or pod_spec()},
        **spec,
    }


def editor(c, api_version, plural, **fields):
    """Creates an object and returns a function that tries a patch on it."""
    c.create(c.path(api_version, plural), {"metadata": {"name": "web"}, **fields})
    return lambda patch, kind="merge": refusal(c.patch(c.path(api_version, plural, "web"), patch, kind, dryRun="All"))


def scenario_shape_of_the_error(c):
    c.see("one cause", c.post(c.path("v1", "pods"), {"metadata": {"name": "web"}, "spec": {}}))
    c.see(
        "several",
        c.post(
            c.path("apps/v1", "deployments"),
            {"metadata": {"name": "web"}, "spec": workload(pod_spec({"image": ""}), replicas=-1)},
        ),
    )


def scenario_names(c):
    for label, name in {
        "capitals": "Web",
        "underscore": "my_app",
        "dots": "a.b",
        "253": "a" * 253,
        "254": "a" * 254,
    }.items():
        c.see(f"config map: {label}", attempt(c, "v1", "configmaps", metadata={"name": name}))
    for name in ("a.b", "1web"):
        c.see(f"service: {name}", attempt(c, "v1", "services", metadata={"name": name}, spec={"clusterIP": "None"}))
    for name in ("team:Reader", "a/b"):
        c.see(f"role: {name}", attempt(c, "rbac.authorization.k8s.io/v1", "roles", metadata={"name": name}))
    c.see("namespace", refusal(c.post("/api/v1/namespaces", {"metadata": {"name": f"{c.ns}.x"}}, dryRun="All")))


def scenario_metadata(c):
    owner = {"apiVersion": "v1", "kind": "Secret", "name": "boss"}
    for label, metadata in {
        "label value with a slash": {"labels": {"branch": "feature/x"}},
        "long label value": {"labels": {"commit": "a" * 64}},
        "label key with a space": {"labels": {"my key": "v"}},
        "label key with an empty prefix": {"labels": {"/key": "v"}},
        "huge annotations": {"annotations": {"a": "x" * 262144}},
        "finalizer without a domain": {"finalizers": ["cleanup"]},
        "owner without a uid": {"ownerReferences": [owner]},
        "two controllers": {"ownerReferences": [{**owner, "uid": uid, "controller": True} for uid in "12"]},
    }.items():
        c.see(label, attempt(c, "v1", "configmaps", metadata={"name": "web", **metadata}))


def scenario_containers(c):
    for label, container in {
        "bad name": {"name": "My_App"},
        "pull policy": {"imagePullPolicy": "always"},
        "port out of range": {"ports": [{"containerPort": 70000}]},
        "long port name": {"ports": [{"containerPort": 80, "name": "prometheus-metrics"}]},
        "protocol": {"ports": [{"containerPort": 80, "protocol": "HTTP"}]},
        "request over limit": {"resources": {"requests": {"cpu": "2"}, "limits": {"cpu": "1"}}},
        "unknown resource": {"resources": {"requests": {"ram": "1Gi"}}},
        "mount without a volume": {"volumeMounts": [{"name": "data", "mountPath": "/data"}]},
        "value and valueFrom": {
            "env": [{"name": "A", "value": "1", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]
        },
        "probe without a handler": {"livenessProbe": {"periodSeconds": 5}},
        "probe with two handlers": {"readinessProbe": {"exec": {"command": ["true"]}, "tcpSocket": {"port": 80}}},
        "liveness threshold": {"livenessProbe": {"tcpSocket": {"port": 80}, "successThreshold": 2}},
    }.items():
        c.see(label, attempt(c, "v1", "pods", spec=pod_spec(container)))


def scenario_pod_specs(c):
    for label, spec in {
        "same container twice": {"containers": [{"name": "app", "image": "app:1"}] * 2},
        "restart policy": {"restartPolicy": "Sometimes"},
        "same volume twice": {"volumes": [{"name": "data", "emptyDir": {}}] * 2},
        "exists with a value": {"tolerations": [{"key": "a", "operator": "Exists", "value": "b"}]},
        "probe on an init container": {
            "initContainers": [{"name": "init", "image": "app:1", "readinessProbe": {"tcpSocket": {"port": 80}}}]
        },
        "affinity without a topology key": {
            "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [{"labelSelector": {}}]}}
        },
        "no dns at all": {"dnsPolicy": "None"},
    }.items():
        c.see(label, attempt(c, "v1", "pods", spec=pod_spec(**spec)))


def scenario_workloads(c):
    for label, spec in {
        "selector misses the template": workload(selector={"matchLabels": {"app": "other"}}),
        "no selector": workload(selector=None),
        "empty selector": workload(selector={}),
        "never restarting": workload(pod_spec(restartPolicy="Never")),
        "no room to roll": workload(strategy={"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 0}}),
        "number in quotes": workload(strategy={"rollingUpdate": {"maxSurge": "1"}}),
        "deadline too short": workload(minReadySeconds=600),
    }.items():
        c.see(label, attempt(c, "apps/v1", "deployments", spec=spec))
    c.see("job that always restarts", attempt(c, "batch/v1", "jobs", spec={"template": {"spec": pod_spec()}}))
    job = {"spec": {"template": {"spec": pod_spec(restartPolicy="Never")}}}
    c.see("four-field schedule", attempt(c, "batch/v1", "cronjobs", spec={"schedule": "* * * *", "jobTemplate": job}))
    c.see(
        "long cron job name",
        attempt(
            c, "batch/v1", "cronjobs", metadata={"name": "a" * 53}, spec={"schedule": "@daily", "jobTemplate": job}
        ),
    )


def scenario_services_and_ingresses(c):
    for label, spec in {
        "no ports": {},
        "two unnamed ports": {"ports": [{"port": 80}, {"port": 443}]},
        "unknown type": {"type": "Nodeport", "ports": [{"port": 80}]},
        "node port on a cluster ip": {"ports": [{"port": 80, "nodePort": 30080}]},
        "external name missing": {"type": "ExternalName"},
    }.items():
        c.see(label, attempt(c, "v1", "services", spec=spec))
    low = {"metadata": {"name": "web"}, "spec": {"type": "NodePort", "ports": [{"port": 80, "nodePort": 80}]}}
    c.see("node port out of range", refusal(c.post(c.path("v1", "services"), low)))
    backend = {"service": {"name": "web", "port": {"number": 80}}}
    for label, path in {
        "no path type": {"path": "/", "backend": backend},
        "relative path": {"path": "api", "pathType": "Prefix", "backend": backend},
        "no port": {"path": "/", "pathType": "Prefix", "backend": {"service": {"name": "web"}}},
    }.items():
        c.see(label, attempt(c, "networking.k8s.io/v1", "ingresses", spec={"rules": [{"http": {"paths": [path]}}]}))


def scenario_configuration(c):
    c.see("key with a slash", attempt(c, "v1", "configmaps", data={"conf/app.yaml": ""}))
    c.see("key in both maps", attempt(c, "v1", "configmaps", data={"a": ""}, binaryData={"a": ""}))
    c.see("over a mebibyte", attempt(c, "v1", "secrets", stringData={"a": "x" * (2**20 + 1)}))
    c.see("tls without a key", attempt(c, "v1", "secrets", type="kubernetes.io/tls", stringData={"tls.crt": "x"}))
    c.see("empty claim", attempt(c, "v1", "persistentvolumeclaims", spec={}))
    c.see(
        "rule without verbs or groups",
        attempt(c, "rbac.authorization.k8s.io/v1", "roles", rules=[{"resources": ["pods"]}]),
    )


def scenario_immutable_fields(c):
    edit = editor(c, "apps/v1", "deployments", spec=workload(replicas=0))
    more = {**LABELS, "tier": "front"}
    c.see(
        "deployment selector",
        edit({"spec": {"selector": {"matchLabels": more}, "template": {"metadata": {"labels": more}}}}),
    )
    edit = editor(c, "apps/v1", "statefulsets", spec=workload(replicas=0, serviceName="web"))
    c.see("stateful set service", edit({"spec": {"serviceName": "other"}}))
    edit = editor(c, "batch/v1", "jobs", spec={"suspend": True, "template": {"spec": pod_spec(restartPolicy="Never")}})
    c.see("job template", edit({"spec": {"template": {"spec": pod_spec({"image": "app:2"})}}}))
    edit = editor(c, "v1", "configmaps", immutable=True, data={"a": "1"})
    c.see("frozen data", edit({"data": {"a": "2"}}))
    c.see("thawing", edit({"immutable": False}))
    c.see("labels stay free", edit({"metadata": {"labels": LABELS}}))
    c.see("secret type", editor(c, "v1", "secrets")({"type": "example.com/other"}))
    c.see("cluster ip", editor(c, "v1", "services", spec={"ports": [{"port": 80}]})({"spec": {"clusterIP": "None"}}))
    edit = editor(c, "rbac.authorization.k8s.io/v1", "rolebindings", roleRef={"kind": "Role", "name": "a"})
    c.see("role reference", edit({"roleRef": {"name": "b"}}))


def scenario_what_may_change_in_a_pod(c):
    edit = editor(c, "v1", "pods", spec=pod_spec(activeDeadlineSeconds=1000))
    for label, spec in {
        "image": {"containers": [{"name": "app", "image": "app:2"}]},
        "env": {"containers": [{"name": "app", "env": [{"name": "A", "value": "1"}]}]},
        "another container": {"containers": [{"name": "log", "image": "log:1"}]},
        "node name": {"nodeName": "somewhere"},
        "shorter deadline": {"activeDeadlineSeconds": 500},
        "longer deadline": {"activeDeadlineSeconds": 2000},
    }.items():
        c.see(label, edit({"spec": spec}, "strategic"))
    c.see(
        "another toleration",
        edit([{"op": "add", "path": "/spec/tolerations/-", "value": {"key": "a", "operator": "Exists"}}], "json"),
    )


def scenario_unknown_and_repeated_fields(c):
    pods, maps = c.path("v1", "pods"), c.path("v1", "configmaps")
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "web"},
        "spec": pod_spec({"imagePullpolicy": "Never"}, replicas=2),
    }
    for mode in ("", "Warn", "Ignore"):
        reply = c.post(pods, pod, dryRun="All", **({"fieldValidation": mode} if mode else {}))
        c.see(
            mode or "unset",
            [
                reply.code,
                reply.warnings,
                "replicas" in reply.body["spec"],
                reply.body["spec"]["containers"][0]["imagePullPolicy"],
            ],
        )
    c.see("Strict", c.post(pods, pod, fieldValidation="Strict"))
    c.see("unknown mode", refusal(c.post(pods, pod, fieldValidation="strict")))
    twice = b'{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "web"}, "data": {"a": "1", "a": "2"}}'
    c.see("repeated, strict", c.post(maps, twice, fieldValidation="Strict"))
    c.see("repeated", c.post(maps, twice))
    c.see("in a patch", c.patch(f"{maps}/web", {"spec": {"a": 1}}).warnings)
    c.see("in a patch, strict", refusal(c.patch(f"{maps}/web", {"spec": {"a": 1}}, fieldValidation="Strict"))[:2])


def scenario_wrong_types(c):
    c.see("number in a config map", attempt(c, "v1", "configmaps", data={"port": 80}))
    c.see("boolean label", attempt(c, "v1", "configmaps", metadata={"name": "web", "labels": {"on": True}}))
    c.see("secret that is not base64", attempt(c, "v1", "secrets", data={"a": "plain text"}))
    for label, replicas in {"quoted": "2", "fractional": 1.5, "over 32 bits": 2**31, "null": None}.items():
        c.see(f"{label} replicas", attempt(c, "apps/v1", "deployments", spec=workload(replicas=replicas)))
    c.see("string for a list", attempt(c, "v1", "pods", spec=pod_spec({"command": "sleep 1"})))
    c.see("map for a list", attempt(c, "v1", "pods", spec=pod_spec({"env": {"A": "1"}})))
    c.see("list for an object", refusal(c.post(c.path("v1", "configmaps"), [])))
