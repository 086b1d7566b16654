"""One round of churn: objects of many kinds are made, used and deleted. No name is ever used again."""

import contextlib
import socket

from tests.parity.context import Server
from tests.support.objects import config_map, definition, deployment, namespace
from tests.support.sessions import Session, has_rolled_out
from tests.support.waiting import until

_DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
_RBAC, _ADMISSION = "rbac.authorization.k8s.io/v1", "/apis/admissionregistration.k8s.io/v1"


class Round:
    """A namespace, and the objects outside it that go with it."""

    def __init__(self, kubeconfig, call, number):
        self.kubeconfig, self.call, self.name = kubeconfig, call, f"round-{number}"
        self._to_delete = []

    def run(self):
        self.create_outside("/api/v1/namespaces", namespace(self.name))
        for step in (workloads, storage, custom_objects, access, policy, node, careless_clients):
            step(self)
        for path in reversed(self._to_delete):
            self.call("DELETE", path)
        for path in self._to_delete:
            until(lambda path=path: self.call.code(path) == 404)
        # A node's Events are in another namespace, and would last an hour.
        self.call("DELETE", "/api/v1/namespaces/default/events")

    def path(self, api_version, plural):
        return f"/{'api' if api_version == 'v1' else 'apis'}/{api_version}/namespaces/{self.name}/{plural}"

    def create(self, api_version, plural, **fields):
        self.call("POST", self.path(api_version, plural), {"metadata": {"name": self.name}, **fields})
        return f"{self.path(api_version, plural)}/{self.name}"

    def create_outside(self, collection, obj):
        created = self.call("POST", collection, {"metadata": {"name": self.name}, **obj})
        self._to_delete.append(f"{collection}/{created['metadata']['name']}")

    def template(self, app, **pod_spec):
        container = {"name": "main", "image": f"app:{self.name}", "resources": {"requests": {"cpu": "10m"}}}
        return {"metadata": {"labels": {"app": app}}, "spec": {"containers": [container], **pod_spec}}

    def workload(self, app, **spec):
        return {"selector": {"matchLabels": {"app": app}}, "template": self.template(app), **spec}


def workloads(r):
    r.create("v1", "resourcequotas", spec={"hard": {"secrets": "9"}})
    web = r.create("apps/v1", "deployments", spec=deployment("web", 3)["spec"])
    r.create("v1", "services", spec={"type": "LoadBalancer", "selector": {"app": "web"}, "ports": [{"port": 80}]})
    r.create("policy/v1", "poddisruptionbudgets", spec={"minAvailable": 1, "selector": {"matchLabels": {"app": "web"}}})
    r.create("apps/v1", "daemonsets", spec=r.workload("agent"))
    job = {"template": r.template("job", restartPolicy="Never"), "ttlSecondsAfterFinished": 3600}
    r.create("batch/v1", "jobs", spec={**job, "completions": 2, "activeDeadlineSeconds": 3600})
    r.create("batch/v1", "cronjobs", spec={"schedule": "* * * * *", "jobTemplate": {"spec": job}})
    r.create(
        "apps/v1", "replicasets", spec=r.workload("stuck", template=r.template("stuck", nodeSelector={r.name: ""}))
    )
    r.call("PATCH", web, {"spec": {"template": r.template("web")}})
    until(lambda: has_rolled_out(r.call("GET", web)))
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": r.name}
    r.create("autoscaling/v2", "horizontalpodautoscalers", spec={"scaleTargetRef": target, "maxReplicas": 3})
    pods = r.path("v1", "pods")
    pod = r.call("GET", pods, labelSelector="app=agent", limit=1)["items"][0]["metadata"]["name"]
    r.call.attempt("GET", f"{pods}/{pod}/log")
    r.call("POST", f"{pods}/{pod}/eviction", {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}})


def storage(r):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    spec = r.workload("db", volumeClaimTemplates=[{"metadata": {"name": "data"}, "spec": claim}])
    database = r.create("apps/v1", "statefulsets", spec=spec)
    until(lambda: r.call("GET", database)["status"].get("readyReplicas"))


def custom_objects(r):
    crd = definition(f"{r.name}.example.com", "Widget")
    size = {"type": "string", "pattern": f"^{r.name}$", "x-kubernetes-validations": [{"rule": f"self == '{r.name}'"}]}
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] = {"size": size}
    r.create_outside(_DEFINITIONS, crd)
    version = f"{r.name}.example.com/v1"
    until(lambda: r.call.code(f"/apis/{version}/widgets") == 200)
    widget = {"apiVersion": version, "kind": "Widget", "metadata": {"name": "a"}, "size": r.name}
    r.call("POST", f"/apis/{version}/widgets", widget)
    next(r.call.watch(f"/apis/{version}/widgets", "0"))
    for path in ("/apis", "/openapi/v3", f"/openapi/v3/apis/{version}"):
        r.call("GET", path)


def access(r):
    account = r.create("v1", "serviceaccounts")
    r.create("v1", "secrets", stringData={"key": r.name})
    r.create(_RBAC, "roles", rules=[{"apiGroups": [""], "resources": ["pods"], "verbs": ["list"]}])
    subject = {"kind": "ServiceAccount", "name": r.name, "namespace": r.name}
    r.create(_RBAC, "rolebindings", subjects=[subject], roleRef={"kind": "Role", "name": r.name})
    token = r.call("POST", f"{account}/token", {"spec": {}})["status"]["token"]
    with Session(r.kubeconfig, token=token) as limited:
        assert [limited.code(r.path("v1", plural)) for plural in ("pods", "secrets")] == [200, 403]


def policy(r):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}
    validation = {"expression": f"object.metadata.name != '{r.name}'"}
    spec = {"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]}
    r.create_outside(f"{_ADMISSION}/validatingadmissionpolicies", {"spec": spec})
    binding = {"policyName": r.name, "validationActions": ["Deny"]}
    r.create_outside(f"{_ADMISSION}/validatingadmissionpolicybindings", {"spec": binding})
    assert r.call.attempt("POST", r.path("v1", "configmaps"), config_map(r.name)).code == 422


def node(r):
    r.create_outside("/api/v1/nodes", {"spec": {"unschedulable": True}})


def careless_clients(r):
    """They ask for what is not there, and hang up in a handshake and in a request."""
    assert r.call.code(f"/apis/{r.name}/v1/{r.name}") == 404
    server = Server(r.kubeconfig)
    with server.scratch:
        with socket.create_connection((server.url.hostname, server.url.port)) as plain:
            plain.sendall(b"\x16\x03")
        with contextlib.closing(server.connect()) as connection:
            connection.request("POST", r.path("v1", "configmaps"), b"{", {**server.headers, "Content-Length": "99999"})
