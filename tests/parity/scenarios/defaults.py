"""What the server fills in: the least a client may send, and the object that comes back."""

LABELS = {"app": "web"}
SELECTOR = {"matchLabels": LABELS}


def pod_spec(container=None, **spec):
    return {"schedulerName": "manual", "containers": [{"name": "app", "image": "app:1", **(container or {})}], **spec}


def template(**spec):
    return {"metadata": {"labels": LABELS}, "spec": pod_spec(**spec)}


def create(c, api_version, plural, name="web", **fields):
    return c.post(c.path(api_version, plural), {"metadata": {"name": name}, **fields})


def try_pod(c, spec):
    return c.post(c.path("v1", "pods"), {"metadata": {"name": "web"}, "spec": spec}, dryRun="All")


def service(c, name, **spec):
    reply = create(c, "v1", "services", name, spec=spec)
    if reply.body["spec"].get("clusterIP", "None") != "None":
        c.alias(reply.body["spec"]["clusterIP"], "$IP")
    for holder, key in [
        (reply.body["spec"], "healthCheckNodePort"),
        *((port, "nodePort") for port in reply.body["spec"].get("ports", [])),
    ]:
        if 30000 <= holder.get(key, 0) <= 32767:
            holder[key] = "$PORT"
    return reply


def scenario_pod(c):
    c.see("minimal", try_pod(c, {"containers": [{"name": "app", "image": "app:1"}]}))
    for image in ("app", "app:latest", "app:1", "registry.example.com:5000/app", "app@sha256:" + "a" * 64):
        c.see(image, try_pod(c, pod_spec({"image": image})).body["spec"]["containers"][0]["imagePullPolicy"])


def scenario_pod_details(c):
    container = {
        "ports": [{"containerPort": 80}],
        "env": [{"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}],
        "readinessProbe": {"httpGet": {"port": 80}},
        "livenessProbe": {"tcpSocket": {"port": "http"}, "periodSeconds": 3},
        "lifecycle": {"preStop": {"httpGet": {"port": 80}}},
    }
    volumes = [
        {"name": "bare"},
        {"name": "settings", "configMap": {"name": "settings"}},
        {"name": "keys", "secret": {"secretName": "keys"}},
        {"name": "host", "hostPath": {"path": "/data"}},
        {"name": "about", "downwardAPI": {"items": [{"path": "name", "fieldRef": {"fieldPath": "metadata.name"}}]}},
        {"name": "token", "projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}},
    ]
    spec = pod_spec(container, volumes=volumes, hostNetwork=True, automountServiceAccountToken=False)
    c.see("spec", try_pod(c, spec).body["spec"])


def scenario_requests_and_quality_of_service(c):
    for label, resources in {
        "nothing": {},
        "limits only": {"limits": {"cpu": "1", "memory": "1Gi"}},
        "requests only": {"requests": {"cpu": "1", "memory": "1Gi"}},
        "one limit": {"limits": {"memory": "1Gi"}},
        "lower request": {"limits": {"cpu": "1", "memory": "1Gi"}, "requests": {"cpu": "500m"}},
        "equal in other units": {
            "limits": {"cpu": "1", "memory": "1Gi"},
            "requests": {"cpu": "1000m", "memory": "1024Mi"},
        },
    }.items():
        pod = try_pod(c, pod_spec({"resources": resources})).body
        c.see(label, [pod["spec"]["containers"][0]["resources"], pod["status"]["qosClass"]])
    made = create(c, "v1", "podtemplates", template=template(container={"resources": {"limits": {"cpu": "1"}}}))
    c.see("a template gets no requests", made.body["template"]["spec"]["containers"][0]["resources"])


def scenario_quantities(c):
    for name, values in {
        "cpu": ["0.5", "1000m", "1500m", "2.0", "0.0001", ".25", "0", 2, 0.1],
        "memory": [
            "1024Mi",
            "1.5Gi",
            "0.5Ki",
            "1000Ki",
            "1000M",
            "1500k",
            "1024",
            "1000",
            "1e3",
            "12e6",
            "1.1Gi",
            1048576,
        ],
    }.items():
        for value in values:
            pod = try_pod(c, pod_spec({"resources": {"requests": {name: value}}})).body
            c.see(f"{name} {value!r}", pod["spec"]["containers"][0]["resources"]["requests"][name])
    for value in ("1GB", "1K", "1 Gi", "lots"):
        c.see(value, try_pod(c, pod_spec({"resources": {"requests": {"memory": value}}})).code)


def scenario_apps(c):
    spec = {"selector": SELECTOR, "template": template()}
    c.see("deployment", create(c, "apps/v1", "deployments", spec=spec))
    c.see("replica set", create(c, "apps/v1", "replicasets", spec=spec))
    c.see("daemon set", create(c, "apps/v1", "daemonsets", spec=spec))
    claim = {
        "metadata": {"name": "data"},
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": "",
            "resources": {"requests": {"storage": "1Gi"}},
        },
    }
    c.see("stateful set", create(c, "apps/v1", "statefulsets", spec={**spec, "volumeClaimTemplates": [claim]}))


def scenario_batch(c):
    once = {"spec": pod_spec(restartPolicy="Never")}
    c.see("job", create(c, "batch/v1", "jobs", spec={"template": once}))
    queue = create(c, "batch/v1", "jobs", "queue", spec={"template": once, "parallelism": 2, "suspend": True}).body[
        "spec"
    ]
    c.see("parallelism alone", [queue["parallelism"], queue.get("completions")])
    c.see(
        "cron job",
        create(c, "batch/v1", "cronjobs", spec={"schedule": "0 0 29 2 *", "jobTemplate": {"spec": {"template": once}}}),
    )


def scenario_services(c):
    ports = [{"port": 80}]
    c.see("cluster ip", service(c, "plain", ports=ports, selector=LABELS))
    c.see("headless", service(c, "headless", clusterIP="None", selector=LABELS).body["spec"])
    c.see("node port", service(c, "node", type="NodePort", ports=ports, sessionAffinity="ClientIP").body["spec"])
    c.see(
        "load balancer",
        service(c, "balanced", type="LoadBalancer", ports=ports, externalTrafficPolicy="Local").body["spec"],
    )
    c.see("external name", service(c, "outside", type="ExternalName", externalName="db.example.com").body["spec"])
    before = c.get(c.path("v1", "services", "plain")).body["spec"]
    after = c.put(
        c.path("v1", "services", "plain"), {"metadata": {"name": "plain"}, "spec": {"ports": ports, "selector": LABELS}}
    )
    c.see("an update without the address keeps it", after.body["spec"] == before)


def scenario_configuration_and_storage(c):
    c.see("secret", create(c, "v1", "secrets", data={"a": "b2xk", "b": "a2VwdA=="}, stringData={"a": "new"}))
    c.see("service account", create(c, "v1", "serviceaccounts"))
    claim = {"accessModes": ["ReadWriteOnce"], "storageClassName": "", "resources": {"requests": {"storage": "1024Mi"}}}
    c.see("claim", create(c, "v1", "persistentvolumeclaims", spec=claim))
    c.see(
        "limit range",
        create(
            c,
            "v1",
            "limitranges",
            spec={"limits": [{"type": "Container", "max": {"cpu": "2"}, "min": {"memory": "1Mi"}}]},
        ),
    )
    c.see(
        "lease", create(c, "coordination.k8s.io/v1", "leases", spec={"renewTime": "2001-02-03T06:05:06.000007+02:00"})
    )
    c.see(
        "storage class",
        c.post(
            "/apis/storage.k8s.io/v1/storageclasses",
            {"metadata": {"name": c.ns}, "provisioner": "example.com/disk"},
            dryRun="All",
        ),
    )


def scenario_policy_and_access(c):
    c.see(
        "network policy",
        create(c, "networking.k8s.io/v1", "networkpolicies", spec={"egress": [{"ports": [{"port": 53}]}]}),
    )
    c.see(
        "disruption budget",
        create(c, "policy/v1", "poddisruptionbudgets", spec={"minAvailable": 1, "selector": SELECTOR}),
    )
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    c.see(
        "autoscaler",
        create(c, "autoscaling/v2", "horizontalpodautoscalers", spec={"scaleTargetRef": target, "maxReplicas": 3}),
    )
    subjects = [
        {"kind": "User", "name": "ann"},
        {"kind": "Group", "name": "staff"},
        {"kind": "ServiceAccount", "name": "robot"},
    ]
    c.see(
        "role binding",
        create(
            c,
            "rbac.authorization.k8s.io/v1",
            "rolebindings",
            roleRef={"kind": "Role", "name": "reader"},
            subjects=subjects,
        ),
    )
