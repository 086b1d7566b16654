"""Roles, bindings, escalation, impersonation and the access reviews."""

from tests.parity.scenarios.admission import RBAC, create, grant, review

ROOT = f"/apis/{RBAC}"
GROUP = "rbac.authorization.k8s.io"
REVIEWS = "/apis/authorization.k8s.io/v1"
WHO_AM_I = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
MERGE = {"Content-Type": "application/merge-patch+json"}


def rule(verbs, resources, group="", **more):
    return {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split(), **more}


def create_global(c, plural, name, labels=None, **fields):
    c.later_delete(f"{ROOT}/{plural}/{name}")
    c.create(f"{ROOT}/{plural}", {"metadata": {"name": name, "labels": labels}, **fields})
    return f"{ROOT}/{plural}/{name}"


def grant_everywhere(c, *rules):
    """To the user whose name is that of the namespace. Returns the headers with which to be that user."""
    create_global(c, "clusterroles", c.ns, rules=rules)
    role, subjects = {"kind": "ClusterRole", "name": c.ns}, [{"kind": "User", "name": c.ns}]
    create_global(c, "clusterrolebindings", c.ns, roleRef=role, subjects=subjects)
    c.until(lambda: rules[0] in own_rules(c, c.ns)["resourceRules"])
    return {"Impersonate-User": c.ns}


def own_rules(c, user):
    body = {"spec": {"namespace": c.ns}}
    return c.call("POST", f"{REVIEWS}/selfsubjectrulesreviews", body, {"Impersonate-User": user}).body["status"]


def scenario_what_a_rule_matches(c):
    grant(
        c,
        "ann",
        rule("get", "pods/log */scale", "*"),
        rule("*", "secrets", resourceNames=["a"]),
        rule("list", "*", "batch"),
        rule("update", "pods/*"),
    )
    c.until(lambda: review(c, "ann", verb="list", group="batch", resource="jobs").body["status"]["allowed"])
    for question in (
        "get//pods//",
        "get//pods/log/",
        "get/apps/deployments/scale/web",
        "get/apps/deployments/status/web",
        "delete//secrets//a",
        "delete//secrets//b",
        "list//secrets//",
        "list/batch/jobs/status/",
        "list/*/jobs//",
        "*/batch/jobs//",
        "update//pods/status/",
        "GET//pods/log/",
    ):
        asked = dict(zip(("verb", "group", "resource", "subresource", "name"), question.split("/"), strict=True))
        c.see(question, review(c, "ann", **asked).body["status"])
    c.see(
        "elsewhere", review(c, "ann", verb="list", group="batch", resource="jobs", namespace="default").body["status"]
    )
    ann, secrets = {"Impersonate-User": "ann"}, c.path("v1", "secrets")
    c.see("list of one name", c.call("GET", secrets, headers=ann, fieldSelector="metadata.name=a").code)
    c.see("create has no name", c.call("POST", secrets, {"metadata": {"name": "a"}}, ann))
    c.see("markup", c.call("GET", secrets, headers={"Impersonate-User": "<b>&"}))


def scenario_paths(c):
    user = grant_everywhere(c, rule("get", "nodes"), {"verbs": ["get"], "nonResourceURLs": ["/a/*", "/b"]})
    for path in ("/a", "/a/", "/a/b/c", "/b", "/b/c", ""):
        spec = {"user": c.ns, "nonResourceAttributes": {"verb": "get", "path": path}}
        c.see(f"path {path}", c.post(f"{REVIEWS}/subjectaccessreviews", {"spec": spec}).body["status"])
    c.see("refused", c.call("GET", "/metrics", headers=user))
    for path in ("/version", "/healthz", "/apis", "/api/v1/namespaces", "/openid/v1/jwks"):
        reply = c.call("GET", path, headers={"Authorization": ""})
        c.see(f"anonymous {path}", reply.code == 200 or reply)


def scenario_subjects_and_missing_roles(c):
    subjects = [{"kind": "Group", "name": "staff"}, {"kind": "ServiceAccount", "name": "default"}]
    create(c, RBAC, "rolebindings", "viewers", roleRef={"kind": "ClusterRole", "name": "view"}, subjects=subjects)
    bob = [{"kind": "User", "name": "bob"}]
    create(c, RBAC, "rolebindings", "lost", roleRef={"kind": "Role", "name": "none"}, subjects=bob)
    account = f"system:serviceaccount:{c.ns}:default"
    c.until(lambda: review(c, "bob", verb="get", resource="pods").body["status"].get("reason"))
    c.see("account", review(c, account, verb="get", resource="pods").body["status"])
    c.see("view hides secrets", review(c, account, verb="get", resource="secrets").body["status"])
    c.see("its own namespace", c.call("GET", f"/api/v1/namespaces/{c.ns}", headers={"Impersonate-User": account}).code)
    c.see("a user is no group", review(c, "staff", verb="get", resource="pods").body["status"])
    for group in ("staff", "system:masters"):
        spec = {"groups": [group], "resourceAttributes": {"namespace": c.ns, "verb": "get", "resource": "pods"}}
        c.see(group, c.post(c.path("authorization.k8s.io/v1", "localsubjectaccessreviews"), {"spec": spec}))
    c.see("missing role", review(c, "bob", verb="get", resource="pods").body["status"])
    c.see("refusal", c.call("GET", c.path("v1", "pods"), headers={"Impersonate-User": "bob"}))
    rules = own_rules(c, "bob")
    c.see("rules", {key: sorted(value, key=str) if type(value) is list else value for key, value in rules.items()})
    c.see("rules need a namespace", c.post(f"{REVIEWS}/selfsubjectrulesreviews", {"spec": {}}))
    c.see("fixed role", c.patch(c.path(RBAC, "rolebindings", "lost"), {"roleRef": {"name": "other"}}))


def scenario_escalation(c):
    ann, roles, bindings = {"Impersonate-User": "ann"}, c.path(RBAC, "roles"), c.path(RBAC, "rolebindings")
    for name in ("strong", "bindable", "editable"):
        create(c, RBAC, "roles", name, rules=[rule("get delete", "secrets")])
    grant(
        c,
        "ann",
        rule("create patch list", "roles rolebindings", GROUP),
        rule("bind", "roles", GROUP, resourceNames=["bindable"]),
        rule("escalate", "roles", GROUP, resourceNames=["editable"]),
        rule("get", "configmaps", resourceNames=["a"]),
    )
    c.until(lambda: c.call("GET", roles, headers=ann).code == 200)
    for label, rules in {
        "the name she holds": [rule("get", "configmaps", resourceNames=["a"])],
        "every name": [rule("get", "configmaps")],
        "several": [rule("get list", "configmaps pods", resourceNames=["a", "b"]), rule("*", "*", "apps")],
        "invalid too": [{"verbs": ["get", "put"], "nonResourceURLs": ["/secret"]}],
    }.items():
        reply = c.call("POST", roles, {"metadata": {"name": "new"}, "rules": rules}, ann, dryRun="All")
        c.see(label, reply.code == 201 or reply)
    for role in ("Role/ann", "Role/strong", "Role/bindable", "Role/none", "ClusterRole/none", "Other/ann"):
        body = {"metadata": {"name": "new"}, "roleRef": dict(zip(("kind", "name"), role.split("/"), strict=True))}
        reply = c.call("POST", bindings, body, ann, dryRun="All")
        c.see(f"bind {role}", reply.code == 201 or reply)
    for name in ("strong", "editable"):
        for field, value in (("labels", {"a": "b"}), ("finalizers", ["example.com/a"])):
            reply = c.call("PATCH", f"{roles}/{name}", {"metadata": {field: value}}, ann | MERGE, dryRun="All")
            c.see(f"{field} of {name}", reply.code == 200 or reply)


def scenario_aggregation(c):
    selectors = [{"matchLabels": {c.ns: value}} for value in ("second", "first")]
    whole = create_global(c, "clusterroles", f"{c.ns}-all", aggregationRule={"clusterRoleSelectors": selectors})
    create_global(c, "clusterroles", f"{c.ns}-a", {c.ns: "first"}, rules=[rule("get", "pods"), rule("get", "nodes")])
    part = create_global(c, "clusterroles", f"{c.ns}-b", {c.ns: "second"}, rules=[rule("get", "nodes")])
    c.until(lambda: (c.get(whole).body["rules"] or [{}])[0].get("resources") == ["nodes"])
    c.see("gathered", c.get(whole).body, managed_fields=False)
    c.see("managers", sorted(entry["manager"] for entry in c.get(whole).body["metadata"]["managedFields"]))
    c.delete(part)
    c.delete(f"{ROOT}/clusterroles/{c.ns}-a")
    c.until(lambda: not c.get(whole).body["rules"])
    c.see("emptied", c.get(whole).body["rules"])
    user = grant_everywhere(c, rule("create", "clusterroles", GROUP))
    body = {"metadata": {"name": f"{c.ns}-own"}, "aggregationRule": {"clusterRoleSelectors": selectors}}
    c.see("only for administrators", c.call("POST", f"{ROOT}/clusterroles", body, user, dryRun="All"))


def scenario_default_roles(c):
    for path in (
        "clusterroles/cluster-admin",
        "clusterrolebindings/system:basic-user",
        "clusterroles/system:discovery",
    ):
        c.see(path, c.get(f"{ROOT}/{path}").body)
    c.see("namespaced", c.get(f"{ROOT}/namespaces/kube-system/roles/extension-apiserver-authentication-reader").body)


def scenario_impersonation(c):
    def seen_as(**parts):
        headers = {f"Impersonate-{key}": value for key, value in parts.items()}
        reply = c.call("POST", WHO_AM_I, {}, headers)
        return reply.body["status"] if reply.code == 201 else reply

    account = f"system:serviceaccount:{c.ns}:robot"
    c.see("account", seen_as(User=account))
    c.see("account with a group", seen_as(User=account, Group="staff"))
    c.see("not an account", seen_as(User="system:serviceaccount:a:b:c"))
    c.see("everything", seen_as(User="ann", Uid="7", **{"Extra-Example.com%2fScope": "read"}))
    c.see("anonymous", seen_as(User="system:anonymous"))
    c.see("unauthenticated", seen_as(User="ann", Group="system:unauthenticated"))
    c.see("no user", seen_as(Group="staff").code)

    own = f"system:serviceaccount:{c.ns}:default"
    rules = [rule("impersonate", "serviceaccounts", resourceNames=["robot"])]
    create(c, RBAC, "roles", "actor", rules=rules)
    subjects = [{"kind": "ServiceAccount", "name": "default"}]
    create(c, RBAC, "rolebindings", "actor", roleRef={"kind": "Role", "name": "actor"}, subjects=subjects)
    c.until(
        lambda: review(c, own, verb="impersonate", resource="serviceaccounts", name="robot").body["status"]["allowed"]
    )
    token = c.create(c.path("v1", "serviceaccounts", "default", "token"), {"spec": {}})["status"]["token"]
    for label, more in {
        "allowed": {},
        "another account": {"Impersonate-User": f"{account}2"},
        "a user": {"Impersonate-User": "robot"},
        "a group": {"Impersonate-Group": "system:masters"},
        "a UID": {"Impersonate-Uid": "7"},
        "an extra": {"Impersonate-Extra-Scope": "all"},
    }.items():
        c.see(
            label,
            c.call("POST", WHO_AM_I, {}, {"Authorization": f"Bearer {token}", "Impersonate-User": account} | more),
        )


def scenario_bad_reviews(c):
    resource, path = {"resourceAttributes": {"verb": "get"}}, {"nonResourceAttributes": {"verb": "get", "path": "/"}}
    local = c.path("authorization.k8s.io/v1", "localsubjectaccessreviews")
    for label, spec in {"nothing": {}, "both": {"user": "ann", **resource, **path}, "nobody": resource}.items():
        c.see(label, c.post(f"{REVIEWS}/subjectaccessreviews", {"spec": spec}))
    c.see("own", c.post(f"{REVIEWS}/selfsubjectaccessreviews", {"spec": {}}))
    c.see("local path", c.post(local, {"spec": {"user": "ann", **path}}))
    c.see("local elsewhere", c.post(local, {"spec": {"user": "ann", **resource}}))


def scenario_selectors_that_cannot_be_read(c):
    one, several = ({"key": "a", "operator": "In", "values": values} for values in (["a"], ["a", "b"]))
    for label, selectors in {
        "both": {"fieldSelector": {"rawSelector": "a"}, "labelSelector": {"rawSelector": "a b"}},
        "fields in part": {"fieldSelector": {"requirements": [one, several]}},
        "labels in part": {"labelSelector": {"requirements": [several, {"key": "a", "operator": "Near"}]}},
    }.items():
        spec = {"user": "ann", "resourceAttributes": {"verb": "list", "resource": "pods", **selectors}}
        c.see(label, c.post("/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec}).body["status"])
