"""The tables that kubectl get prints from: columns and cells, ages aside."""

ACCEPT = {"Accept": "application/json;as=Table;v=v1;g=meta.k8s.io,application/json"}
LABELS = {"app": "web"}
CONTAINERS = [{"name": "app", "image": "app:1"}, {"name": "proxy", "image": "proxy:2"}]
TEMPLATE = {"metadata": {"labels": LABELS}, "spec": {"schedulerName": "manual", "containers": CONTAINERS}}


def fetch(c, path, **query):
    return c.call("GET", path, headers=ACCEPT, **query)


def cells(c, path):
    body = fetch(c, path).body
    names = [column["name"] for column in body["columnDefinitions"]]
    return [
        {name: cell for name, cell in zip(names, row["cells"], strict=True) if name != "Age"} for row in body["rows"]
    ]


def table(c, path):
    columns = fetch(c, path).body["columnDefinitions"]
    return {
        "columns": ["{name}|{type}|{format}|{priority}".format(**column) for column in columns],
        "rows": cells(c, path),
    }


def create(c, api_version, plural, name="web", **fields):
    c.create(c.path(api_version, plural), {"metadata": {"name": name}, **fields})
    return c.path(api_version, plural, name)


def scenario_envelope(c):
    path = create(c, "v1", "secrets", "a", stringData={"k": "v"})
    create(c, "v1", "secrets", "b")
    secrets = c.path("v1", "secrets")
    one = fetch(c, path).body
    c.see("one object", [one["apiVersion"], one["kind"], one["metadata"], one["rows"][0]["object"]])
    c.see("whole objects", fetch(c, path, includeObject="Object").body["rows"][0]["object"])
    c.see("no objects", fetch(c, path, includeObject="None").body["rows"][0].get("object"))
    page = fetch(c, secrets, limit=1).body
    c.see("a page", [page["metadata"], len(page["rows"])])
    empty = fetch(c, secrets, labelSelector="none").body
    c.see("nothing", [empty["rows"], len(empty["columnDefinitions"])])
    events = fetch(c, secrets, watch="true", timeoutSeconds=1).body
    c.see(
        "a watch sends columns once",
        [[event["type"], event["object"]["kind"], bool(event["object"]["columnDefinitions"])] for event in events],
    )
    c.see("missing", fetch(c, f"{secrets}/none"))


def scenario_pods(c):
    path = create(c, "v1", "pods", spec=TEMPLATE["spec"])
    c.see("pending", table(c, path))

    def container(name, state, ready=False, restarts=0):
        return {"name": name, "image": "app:1", "imageID": "", "state": state, "ready": ready, "restartCount": restarts}

    running = {"running": {}}
    for label, status in {
        "creating": {
            "containerStatuses": [
                container(name, {"waiting": {"reason": "ContainerCreating"}}) for name in ("app", "proxy")
            ]
        },
        "running": {
            "phase": "Running",
            "podIP": "192.0.2.7",
            "containerStatuses": [container("app", running, True), container("proxy", running, True, 1)],
        },
        "crashing": {
            "containerStatuses": [
                container("app", running, True),
                container("proxy", {"waiting": {"reason": "CrashLoopBackOff"}}, False, 4),
            ]
        },
        "exited": {
            "containerStatuses": [
                container("app", {"terminated": {"exitCode": 3}}),
                container("proxy", running, True, 4),
            ]
        },
    }.items():
        c.see(label, [c.patch(f"{path}/status", {"status": status}).code, cells(c, path)])


def scenario_workloads(c):
    spec = {"selector": {"matchLabels": LABELS}, "template": TEMPLATE}
    c.see("deployment", table(c, create(c, "apps/v1", "deployments", spec={**spec, "replicas": 0})))
    c.see("replica set", table(c, create(c, "apps/v1", "replicasets", spec={**spec, "replicas": 0})))
    c.see("stateful set", table(c, create(c, "apps/v1", "statefulsets", spec={**spec, "replicas": 0})))
    nowhere = {**TEMPLATE, "spec": {**TEMPLATE["spec"], "nodeSelector": {"example.com/pool": "none"}}}
    c.see("daemon set", table(c, create(c, "apps/v1", "daemonsets", spec={**spec, "template": nowhere})))
    job = {"template": {"spec": {**TEMPLATE["spec"], "restartPolicy": "Never"}}}
    c.see(
        "cron job",
        table(
            c,
            create(
                c, "batch/v1", "cronjobs", spec={"schedule": "@daily", "suspend": True, "jobTemplate": {"spec": job}}
            ),
        ),
    )
    path = create(c, "batch/v1", "jobs", spec={**job, "suspend": True, "completions": 3})
    c.until(lambda: c.get(path).body["status"].get("conditions"))
    c.see("job", table(c, path))


def scenario_networking(c):
    ports = [{"name": "http", "port": 80}, {"name": "dns", "port": 53, "protocol": "UDP"}]
    c.alias(
        c.get(create(c, "v1", "services", spec={"ports": ports, "selector": LABELS})).body["spec"]["clusterIP"], "$IP"
    )
    create(c, "v1", "services", "headless", spec={"clusterIP": "None"})
    create(c, "v1", "services", "outside", spec={"type": "ExternalName", "externalName": "db.example.com"})
    c.see("services", table(c, c.path("v1", "services")))
    spec = {
        "ingressClassName": "edge",
        "rules": [{"host": "a.example.com"}, {"host": "b.example.com"}],
        "tls": [{"secretName": "keys"}],
    }
    c.see("ingress", table(c, create(c, "networking.k8s.io/v1", "ingresses", spec=spec)))


def scenario_configuration(c):
    c.see("config map", table(c, create(c, "v1", "configmaps", data={"a": "1"}, binaryData={"b": "AA=="})))
    c.see("secret", table(c, create(c, "v1", "secrets", stringData={"a": "1"})))
    c.see("service account", table(c, create(c, "v1", "serviceaccounts")))
    claim = {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": "none",
        "resources": {"requests": {"storage": "1Gi"}},
    }
    c.see("claim", table(c, create(c, "v1", "persistentvolumeclaims", spec=claim)))
    c.see("role", table(c, create(c, "rbac.authorization.k8s.io/v1", "roles")))
    c.see("namespace", table(c, f"/api/v1/namespaces/{c.ns}"))
