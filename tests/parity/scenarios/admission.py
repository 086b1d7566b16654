"""Authorization and admission. Policies take a moment to come into force, so each is awaited with dry runs."""

RBAC = "rbac.authorization.k8s.io/v1"
POLICIES = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies"
BINDINGS = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings"


def pod(container=None, name="web", **spec):
    containers = [{"name": "app", "image": "app:1", **(container or {})}]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name},
        "spec": {"schedulerName": "manual", "containers": containers, **spec},
    }


def try_pod(c, container=None, **spec):
    return c.post(c.path("v1", "pods"), pod(container, **spec), dryRun="All")


def create(c, api_version, plural, name, **fields):
    c.create(c.path(api_version, plural), {"metadata": {"name": name}, **fields})
    return c.path(api_version, plural, name)


def grant(c, user, *rules):
    create(c, RBAC, "roles", user, rules=rules)
    create(
        c, RBAC, "rolebindings", user, roleRef={"kind": "Role", "name": user}, subjects=[{"kind": "User", "name": user}]
    )


def review(c, user, **attributes):
    spec = {"user": user, "resourceAttributes": {"namespace": c.ns, **attributes}}
    return c.post("/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})


def enforce(c, policy, actions=("Deny",), **binding):
    """Installs a policy on the config maps of this namespace."""
    match = {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": c.ns}},
        "resourceRules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["configmaps"]}
        ],
    }
    c.later_delete(f"{POLICIES}/{c.ns}")
    c.later_delete(f"{BINDINGS}/{c.ns}")
    made = c.create(POLICIES, {"metadata": {"name": c.ns}, "spec": {"matchConstraints": match, **policy}})
    c.create(
        BINDINGS, {"metadata": {"name": c.ns}, "spec": {"policyName": c.ns, "validationActions": actions, **binding}}
    )
    return made


def try_map(c, name="a", **data):
    return c.post(c.path("v1", "configmaps"), {"metadata": {"name": name}, "data": data}, dryRun="All")


def scenario_service_accounts(c):
    def identity(reply):
        spec = reply.body["spec"]
        mounts = spec["containers"][0].get("volumeMounts")
        return [
            spec["serviceAccountName"],
            spec["serviceAccount"],
            spec.get("imagePullSecrets"),
            mounts,
            len(spec.get("volumes", [])),
        ]

    c.see("default", identity(try_pod(c)))
    c.see("opted out", identity(try_pod(c, automountServiceAccountToken=False)))
    c.see("missing", try_pod(c, serviceAccountName="none"))
    create(
        c, "v1", "serviceaccounts", "robot", automountServiceAccountToken=False, imagePullSecrets=[{"name": "registry"}]
    )
    c.until(lambda: try_pod(c, serviceAccountName="robot").code == 201)
    c.see("from the account", identity(try_pod(c, serviceAccountName="robot")))
    c.see(
        "the pod wins",
        identity(
            try_pod(
                c, serviceAccountName="robot", automountServiceAccountToken=True, imagePullSecrets=[{"name": "own"}]
            )
        ),
    )


def scenario_limit_range(c):
    limits = {
        "type": "Container",
        "default": {"cpu": "500m"},
        "defaultRequest": {"cpu": "200m"},
        "min": {"cpu": "100m"},
        "max": {"cpu": "1"},
    }
    create(c, "v1", "limitranges", "limits", spec={"limits": [limits]})
    c.until(lambda: try_pod(c).body["spec"]["containers"][0]["resources"])
    filled = try_pod(c).body
    c.see(
        "filled in",
        [filled["spec"]["containers"][0]["resources"], filled["metadata"]["annotations"], filled["status"]["qosClass"]],
    )
    c.see(
        "a limit sets the request first",
        try_pod(c, {"resources": {"limits": {"cpu": "800m"}}}).body["spec"]["containers"][0]["resources"],
    )
    c.see("too much", try_pod(c, {"resources": {"limits": {"cpu": "2"}}}))
    c.see("too little", try_pod(c, {"resources": {"requests": {"cpu": "50m"}}}))
    c.see("request over the default limit", try_pod(c, {"resources": {"requests": {"cpu": "700m"}}}))


def scenario_compute_quota(c):
    quota = create(c, "v1", "resourcequotas", "compute", spec={"hard": {"requests.cpu": "1", "pods": "5"}})

    def asking(cpu):
        return {"resources": {"requests": {"cpu": cpu}}}

    c.until(
        lambda: (
            c.get(quota).body["status"].get("used") and "exceeded" in try_pod(c, asking("2")).body.get("message", "")
        )
    )
    c.see("requests become mandatory", try_pod(c))
    c.create(c.path("v1", "pods"), pod(asking("600m"), "first"))
    c.until(lambda: c.get(quota).body["status"]["used"]["pods"] == "1" and try_pod(c, asking("500m")).code == 403)
    c.see("status", c.get(quota).body["status"])
    c.see("over", try_pod(c, asking("500m")))
    c.see("exactly full", try_pod(c, asking("400m")).code)
    c.delete(c.path("v1", "pods", "first"))
    c.see("released", c.until(lambda: try_pod(c, asking("1")).code == 201))


def scenario_priority(c):
    classes = "/apis/scheduling.k8s.io/v1/priorityclasses"
    c.see("missing class", try_pod(c, priorityClassName=c.ns))
    c.later_delete(f"{classes}/{c.ns}")
    c.see("class", c.post(classes, {"metadata": {"name": c.ns}, "value": 1000}))
    c.until(lambda: try_pod(c, priorityClassName=c.ns).code == 201)
    for name in (c.ns, "system-cluster-critical"):
        spec = try_pod(c, priorityClassName=name).body["spec"]
        c.see("own class" if name == c.ns else name, [spec["priority"], spec["preemptionPolicy"]])
    c.see("a number without a class", try_pod(c, priority=5))
    c.see("the value is fixed", c.patch(f"{classes}/{c.ns}", {"value": 2000}))


def scenario_pod_security(c):
    def label(**modes):
        return c.patch(
            f"/api/v1/namespaces/{c.ns}",
            {"metadata": {"labels": {f"pod-security.kubernetes.io/{mode}": level for mode, level in modes.items()}}},
        )

    c.see("unknown level", label(enforce="strict").code)
    label(enforce="baseline", warn="restricted")
    c.until(lambda: try_pod(c, hostNetwork=True).code == 403)
    c.see(
        "baseline refuses",
        try_pod(
            c,
            {"securityContext": {"privileged": True}},
            hostNetwork=True,
            volumes=[{"name": "host", "hostPath": {"path": "/data"}}],
        ),
    )
    plain = try_pod(c)
    c.see("restricted warns", [plain.code, plain.warnings])
    context = {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "runAsNonRoot": True,
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    tidy = try_pod(c, {"securityContext": context})
    c.see("a tidy pod", [tidy.code, tidy.warnings])
    template = {"metadata": {"labels": {"app": "web"}}, "spec": pod({"securityContext": context}, hostPID=True)["spec"]}
    spec = {"selector": {"matchLabels": {"app": "web"}}, "template": template}
    workload = c.post(c.path("apps/v1", "deployments"), {"metadata": {"name": "web"}, "spec": spec}, dryRun="All")
    c.see("a workload only gets a warning", [workload.code, workload.warnings])


def scenario_roles(c):
    maps, ann = c.path("v1", "configmaps"), {"Impersonate-User": "ann"}
    create(c, "v1", "configmaps", "a")
    c.see("before", c.call("GET", f"{maps}/a", headers=ann))
    grant(
        c,
        "ann",
        {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "list"]},
        {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["patch"], "resourceNames": ["a"]},
    )
    c.until(lambda: c.call("GET", f"{maps}/a", headers=ann).code == 200)
    c.see("list", c.call("GET", maps, headers=ann).code)
    c.see("missing", c.call("GET", f"{maps}/b", headers=ann).code)
    c.see("watch", c.call("GET", maps, headers=ann, watch="true", timeoutSeconds=1))
    c.see("all namespaces", c.call("GET", "/api/v1/configmaps", headers=ann))
    c.see("another group", c.call("GET", c.path("apps/v1", "deployments", "web", "scale"), headers=ann))
    for name in "ab":
        c.see(
            f"patch {name}",
            c.call("PATCH", f"{maps}/{name}", {}, {**ann, "Content-Type": "application/merge-patch+json"}).code,
        )
    c.see("discovery is open", c.call("GET", "/apis/apps/v1", headers=ann).code)
    c.delete(c.path(RBAC, "rolebindings", "ann"))
    c.see("revoked", c.until(lambda: c.call("GET", maps, headers=ann).code == 403))


def scenario_nobody_grants_more_than_they_hold(c):
    roles, ann = c.path(RBAC, "roles"), {"Impersonate-User": "ann"}
    read = {"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}
    grant(
        c,
        "ann",
        read,
        {"apiGroups": ["rbac.authorization.k8s.io"], "resources": ["roles"], "verbs": ["create", "list"]},
    )
    c.until(lambda: c.call("GET", roles, headers=ann).code == 200)
    c.see("what she holds", c.call("POST", roles, {"metadata": {"name": "a"}, "rules": [read]}, ann).code)
    c.see(
        "more", c.call("POST", roles, {"metadata": {"name": "b"}, "rules": [{**read, "verbs": ["get", "delete"]}]}, ann)
    )


def scenario_access_reviews(c):
    grant(c, "ann", {"apiGroups": ["apps"], "resources": ["deployments"], "verbs": ["*"]})
    asked = {"group": "apps", "resource": "deployments", "verb": "delete"}
    c.until(lambda: review(c, "ann", **asked).body["status"]["allowed"])
    c.see("allowed", review(c, "ann", **asked))
    c.see("someone else", review(c, "bob", **asked).body["status"])
    c.see("a subresource is apart", review(c, "ann", **asked, subresource="scale").body["status"])
    ann = {"Impersonate-User": "ann", "Impersonate-Group": "staff"}
    own = {"spec": {"resourceAttributes": {"namespace": c.ns, **asked}}}
    c.see(
        "about oneself",
        c.call("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", own, ann).body["status"],
    )
    c.see("who am i", c.call("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {}, ann).body["status"])


def scenario_policy_denies(c):
    policy = {
        "matchConditions": [{"name": "ours", "expression": "!object.metadata.name.startsWith('free-')"}],
        "variables": [{"name": "data", "expression": "has(object.data) ? object.data : {}"}],
        "validations": [
            {"expression": "!('debug' in variables.data)"},
            {
                "expression": "size(variables.data) <= 2",
                "messageExpression": "object.metadata.name + ' has too many keys'",
                "reason": "Forbidden",
            },
            {
                "expression": "oldObject == null || object.data.owner == oldObject.data.owner",
                "message": "the owner is fixed",
            },
        ],
    }
    c.see("defaults", enforce(c, policy)["spec"])
    c.until(lambda: try_map(c, debug="1").code != 201)
    c.see("no message", try_map(c, debug="1"))
    c.see("message and reason", try_map(c, x="1", y="2", z="3"))
    c.see("not matched", try_map(c, "free-a", debug="1").code)
    c.see("old object", c.patch(create(c, "v1", "configmaps", "b", data={"owner": "ann"}), {"data": {"owner": "bob"}}))


def scenario_policy_warns(c):
    enforce(c, {"validations": [{"expression": "has(object.data)", "message": "it is empty"}]}, ["Warn"])
    c.until(lambda: try_map(c).warnings)
    c.see("warned", try_map(c))
    c.see("quiet", try_map(c, a="1").warnings)
