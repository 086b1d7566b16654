"""API Priority and Fairness, as clients see it."""

FLOWS = "/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas"
LEVELS = "/apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations"


def classified(c, path, user=None, *, method="GET", **headers):
    """The status, and the names of the schema and the level whose UIDs the answer has."""
    connection = c.server.connect()
    try:
        as_user = {"Impersonate-User": user} if user else {}
        connection.request(method, path, None, {**c.server.headers, **as_user, **headers})
        response = connection.getresponse()
    finally:
        connection.close()
    names = {o["metadata"]["uid"]: o["metadata"]["name"] for kind in (FLOWS, LEVELS) for o in c.get(kind).body["items"]}
    uids = (response.headers[f"X-Kubernetes-PF-{kind}-UID"] for kind in ("FlowSchema", "PriorityLevel"))
    return [response.status, *(names.get(uid, uid) for uid in uids)]


def add_schema(c, suffix, level, precedence, **rule):
    name = f"{c.ns}-{suffix}"
    rule = {"subjects": [{"kind": "User", "user": {"name": c.ns}}], **rule}
    spec = {"priorityLevelConfiguration": {"name": level}, "matchingPrecedence": precedence, "rules": [rule]}
    c.create(FLOWS, {"metadata": {"name": name}, "spec": spec})
    c.later_delete(f"{FLOWS}/{name}")
    return f"{FLOWS}/{name}"


def dangling(c, schema, status):
    def found():
        conditions = c.get(schema).body.get("status", {}).get("conditions", [])
        return conditions if [condition["status"] for condition in conditions] == [status] else None

    return c.until(found)


def scenario_default_schemas(c):
    maps, leases = c.path("v1", "configmaps"), c.path("coordination.k8s.io/v1", "leases", "a")
    c.see("admin", classified(c, maps))
    c.see("watch", classified(c, f"{maps}?watch=1"))
    c.see("log", classified(c, c.path("v1", "pods", "a", "log")))
    c.see("wrong token", classified(c, maps, Authorization="Bearer wrong"))
    c.see("user", classified(c, maps, "someone"))
    c.see("discovery", classified(c, "/apis", "someone"))
    c.see("probe", classified(c, "/livez", "system:anonymous"))
    c.see("anonymous", classified(c, maps, "system:anonymous"))
    c.see("account", classified(c, maps, f"system:serviceaccount:{c.ns}:default"))
    c.see("system account", classified(c, maps, "system:serviceaccount:kube-system:other"))
    c.see("leader", classified(c, leases, "system:serviceaccount:kube-system:other"))
    c.see("node", classified(c, "/api/v1/nodes/a", "someone", **{"Impersonate-Group": "system:nodes"}))


def scenario_precedence_and_rules(c):
    reads = {"verbs": ["get", "list"], "apiGroups": [""]}
    everything = {"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"]}
    here = {**reads, "resources": ["pods", "services/status", "namespaces"], "namespaces": [c.ns]}
    urls = {"verbs": ["get"], "nonResourceURLs": ["/apis/apps/*", "/api"]}
    schemas = [
        add_schema(c, "z-here", "workload-high", 300, resourceRules=[here], nonResourceRules=[urls]),
        add_schema(c, "b-namespaced", "system", 310, resourceRules=[{**everything, "namespaces": ["*"]}]),
        add_schema(
            c, "a-tied", "exempt", 310, resourceRules=[{**reads, "resources": ["*"], "namespaces": ["default"]}]
        ),
        add_schema(
            c, "cluster", "catch-all", 320, resourceRules=[{**reads, "resources": ["nodes"], "clusterScope": True}]
        ),
    ]
    for schema in schemas:
        dangling(c, schema, "False")
    c.until(lambda: classified(c, "/api/v1/nodes", c.ns)[2] == "catch-all")
    for path in (
        *(c.path("v1", *rest) for rest in (["pods"], ["pods", "a", "status"], ["services", "a", "status"])),
        *("/api/v1/pods", "/api/v1/nodes", f"/api/v1/namespaces/{c.ns}", "/api/v1/namespaces/default/pods"),
        *("/apis/apps/v1", "/apis/apps", "/api", "/api/v1", "/apis"),
    ):
        c.see(path.replace(c.ns, "NS"), classified(c, path, c.ns))
    c.see("another verb", classified(c, c.path("v1", "pods", "a"), c.ns, method="DELETE"))
    c.see("another user", classified(c, c.path("v1", "pods"), "someone"))


def scenario_a_schema_without_its_level(c):
    schema = add_schema(c, "flow", c.ns, 300, nonResourceRules=[{"verbs": ["*"], "nonResourceURLs": ["*"]}])
    c.see("at first", [dangling(c, schema, "True"), classified(c, "/apis", c.ns)])
    limited = {"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}}
    c.create(LEVELS, {"metadata": {"name": c.ns}, "spec": {"type": "Limited", "limited": limited}})
    c.see("found", dangling(c, schema, "False"))
    c.see("with no shares", c.until(lambda: (seen := classified(c, "/apis", c.ns))[2] == c.ns and seen))
    c.delete(f"{LEVELS}/{c.ns}")
    c.see("lost", dangling(c, schema, "True"))
    c.see("managers", sorted(entry["manager"] for entry in c.get(schema).body["metadata"]["managedFields"]))
