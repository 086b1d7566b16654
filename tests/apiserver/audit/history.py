"""Requests whose audit events are compared with those of Kubernetes. To record them again:

python -m tests.apiserver.audit.history
"""

import json
import os
import tempfile
from pathlib import Path
from unittest import mock

from tests.parity.context import PATCH_TYPES, Context, Server
from tests.support.reference import reference_cluster
from tests.support.webhooks import response_to, webhook

POLICY, RECORDING = (Path(__file__).with_name(name) for name in ("policy.yaml", "recorded.json"))
_ADMISSION = "/apis/admissionregistration.k8s.io/v1"
_WATCH = {"watch": 1, "timeoutSeconds": 1}
_POD = {"spec": {"automountServiceAccountToken": False, "containers": [{"name": "a", "image": "a"}]}}


def named(name, **fields):
    return {"metadata": {"name": name}, **fields}


class History:
    """Labelled requests to a server that audits under `POLICY`. Each label is sent as the request's Audit-ID."""

    def __init__(self, kubeconfig, log):
        self.c, self._log, self._labels = Context(Server(kubeconfig)), log, []
        self.c.ns = "audited"
        self.maps = self.c.path("v1", "configmaps")

    def call(self, label, method, path, body=None, query=None, **headers):
        self._labels.append(label)
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return self.c.call(method, path, body, {"Audit-ID": label, **headers}, **query or {}).body

    def events(self):
        """By label, without what differs between two servers."""
        self.call("last", "GET", "/version")
        self.c.until(lambda: '"last"' in self._log.read_text())
        events = [json.loads(line) for line in self._log.read_text().splitlines()]
        for label in self._labels[:-1]:
            self.c.see(label, [_steady(event) for event in events if event["auditID"] == label], managed_fields=True)
        return self.c.seen


def _steady(event):
    if event["user"].get("username") in ("admin", "kubernetes-admin"):
        event["user"] = "the administrator"
    # Kubernetes notes the time that a slow request took.
    for key in [key for key in event.get("annotations", ()) if key.startswith("apiserver.latency.")]:
        del event["annotations"][key]
    return event


def _objects(h):
    c, maps = h.c, h.maps
    created = h.call("create", "POST", maps, named("a", data={"k": "1"}, unknown=1))
    h.call("create again", "POST", maps, named("a"))
    h.call("invalid", "POST", maps, named("b", data={"..": ""}))
    h.call("undecodable", "POST", maps, named("b", data=1))
    h.call("get", "GET", f"{maps}/a", X_Forwarded_For="192.0.2.1, 192.0.2.2", X_Real_Ip="192.0.2.3")
    h.call("get as YAML", "GET", f"{maps}/a", Accept="application/yaml")
    h.call("get as protobuf", "GET", f"{maps}/a", Accept="application/vnd.kubernetes.protobuf")
    h.call("update", "PUT", f"{maps}/a", {**created, "data": {"k": "2"}})
    h.call("patch", "PATCH", f"{maps}/a", [{"op": "remove", "path": "/data"}], Content_Type=PATCH_TYPES["json"])
    # Kubernetes loses the event of an apply whose body is not JSON.
    applied = {"apiVersion": "v1", "kind": "ConfigMap", **named("managed", data={"k": "v"})}
    h.call("apply", "PATCH", f"{maps}/managed?fieldManager=m", applied, Content_Type=PATCH_TYPES["apply"])
    h.call("list", "GET", f"{maps}?fieldSelector=metadata.name%3Da")
    h.call("watch", "GET", maps, query={**_WATCH, "labelSelector": "none"})
    h.call("delete", "DELETE", f"{maps}/a", {"propagationPolicy": "Background"})
    h.call("delete collection", "DELETE", f"{maps}?labelSelector=none")
    h.call("missing", "GET", f"{maps}/a")
    h.call("level None", "GET", f"{maps}/unlogged")
    h.call("all stages", "GET", f"{maps}/staged")
    h.call("all stages of a watch", "GET", maps, query={**_WATCH, "fieldSelector": "metadata.name=staged"})
    leases = c.path("coordination.k8s.io/v1", "leases")
    h.call("level Request", "POST", leases, named("a"))
    h.call("no rule for the verb", "GET", f"{leases}/a")
    h.call("status of a delete", "DELETE", f"{leases}/a")
    h.call("any resource's subresource", "GET", c.path("apps/v1", "deployments", "a", "scale"))
    h.call("any subresource", "GET", c.path("v1", "pods", "a", "log"))
    h.call("a namespace", "GET", "/api/v1/namespaces/audited")
    h.call("another namespace", "GET", "/api/v1/namespaces/default/configmaps/a")
    h.call("cluster scope", "GET", "/api/v1/nodes/a")
    h.call("a path", "GET", "/apis/batch")
    h.call("another path", "GET", "/apis/apps")


def _identities(h):
    c, maps = h.c, h.maps
    h.call("wrong token", "GET", maps, Authorization="Bearer wrong")
    h.call("anonymous", "GET", "/api/v1/nodes", Authorization="")
    h.call("impersonated", "POST", maps, named("a"), Impersonate_User="ada", Impersonate_Extra_Scope="all")
    h.call("rules are for the real user", "GET", "/api/v1/nodes", Impersonate_User="system:anonymous")
    rbac = "rbac.authorization.k8s.io"
    c.create(
        c.path(f"{rbac}/v1", "roles"), named("r", rules=[{"verbs": ["get"], "apiGroups": [""], "resources": ["*"]}])
    )
    binding = {"roleRef": {"kind": "Role", "name": "r"}, "subjects": [{"kind": "ServiceAccount", "name": "default"}]}
    c.create(c.path(f"{rbac}/v1", "rolebindings"), named("b", **binding))
    token = "Bearer " + c.create(c.path("v1", "serviceaccounts", "default", "token"), {"spec": {}})["status"]["token"]
    c.until(lambda: c.call("GET", c.path("v1", "services", "a"), None, {"Authorization": token}).code == 404)
    h.call("by a role", "GET", c.path("v1", "services", "a"), Authorization=token)
    h.call("may not impersonate", "GET", maps, Authorization=token, Impersonate_User="ada")


def _pod_security(h):
    c = h.c
    h.call("a pod with no standard", "POST", c.path("v1", "pods"), named("a", **_POD))
    labels = {"pod-security.kubernetes.io/audit": "restricted", "pod-security.kubernetes.io/enforce": "baseline"}
    c.patch("/api/v1/namespaces/audited", {"metadata": {"labels": labels}})
    privileged = named("c", spec={**_POD["spec"], "hostPID": True})
    c.until(lambda: c.post(c.path("v1", "pods"), privileged, dryRun="All").code == 403)
    h.call("a pod below the audit level", "POST", c.path("v1", "pods"), named("b", **_POD))
    h.call("a refused pod", "POST", c.path("v1", "pods"), privileged)
    spec = {
        "replicas": 0,
        "selector": {"matchLabels": {"a": "a"}},
        "template": {"metadata": {"labels": {"a": "a"}}, **_POD},
    }
    h.call("a workload below the audit level", "POST", c.path("apps/v1", "deployments"), named("a", spec=spec))


def _answer(path, review):
    if path == "/broken":
        return 500, b"broken"
    patch = [{"op": "add", "path": "/data", "value": {"added": "<1>"}}] if path == "/patch" else None
    annotations = {"note": path, "not a name": "dropped"}
    return response_to(review, patch, auditAnnotations=annotations, allowed=path != "/deny")


def _rule(resource):
    return {"operations": ["CREATE"], "apiGroups": ["*"], "apiVersions": ["v1"], "resources": [resource]}


def _dynamic_admission(h, hooks):
    c = h.c

    def hook(path, resource="configmaps"):
        return {
            "name": f"{path}.example.com",
            "clientConfig": hooks.client_config(f"/{path}"),
            "rules": [_rule(resource)],
            "objectSelector": {"matchLabels": {"deny" if path == "deny" else "hooked": ""}},
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Ignore",
        }

    def labelled(*labels):
        return {"metadata": {"name": "a", "labels": dict.fromkeys(labels, "")}}

    mutating = [
        hook("other", "services"),
        {**hook("plain"), "reinvocationPolicy": "IfNeeded"},
        hook("patch"),
        hook("broken"),
    ]
    validating = [hook("other", "services"), hook("look"), hook("broken"), hook("deny")]
    c.create(f"{_ADMISSION}/mutatingwebhookconfigurations", named("m", webhooks=mutating))
    c.create(f"{_ADMISSION}/validatingwebhookconfigurations", named("v", webhooks=validating))
    policy = {
        "matchConstraints": {
            "resourceRules": [_rule("configmaps")],
            "objectSelector": {"matchLabels": {"checked": ""}},
        },
        "validations": [{"expression": "true"}, {"expression": "1 > 2"}, {"expression": "false", "message": "second"}],
        "auditAnnotations": [
            {"key": "name", "valueExpression": "' named ' + string(object.metadata.name)"},
            {"key": "empty", "valueExpression": "''"},
            {"key": "none", "valueExpression": "null"},
        ],
    }
    c.create(f"{_ADMISSION}/validatingadmissionpolicies", named("p", spec=policy))
    binding = {"policyName": "p", "validationActions": ["Audit", "Warn"]}
    c.create(f"{_ADMISSION}/validatingadmissionpolicybindings", named("b", spec=binding))
    c.until(lambda: c.post(h.maps, labelled("checked"), dryRun="All").warnings)
    h.call("webhooks", "POST", f"{h.maps}?dryRun=All", labelled("hooked"))
    h.call("a webhook's denial", "POST", h.maps, labelled("deny"))
    h.call("a policy", "POST", f"{h.maps}?dryRun=All", labelled("checked"))


def events_of(kubeconfig, log):
    history = History(kubeconfig, log)
    history.c.create("/api/v1/namespaces", named("audited"))
    # A bare API server has no controller to make it.
    history.c.post(history.c.path("v1", "serviceaccounts"), named("default"))
    _objects(history)
    _identities(history)
    _pod_security(history)
    with webhook(_answer) as hooks:
        _dynamic_admission(history, hooks)
    return history.events()


def record():
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "audit.log")
        flags = f"--audit-policy-file {POLICY.resolve()} --audit-log-path {log}"
        with mock.patch.dict(os.environ, APISERVER_FLAGS=flags), reference_cluster("none") as kubeconfig:
            RECORDING.write_text(json.dumps(events_of(kubeconfig, log), indent=1) + "\n")


if __name__ == "__main__":
    record()
