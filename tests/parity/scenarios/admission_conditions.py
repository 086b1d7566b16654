"""Conditions in CEL on webhooks and policies, and reviews of a service account's access."""

from tests.parity.pod_trials import verdict
from tests.parity.scenarios.admission import BINDINGS, POLICIES, RBAC, create, try_map
from tests.parity.scenarios.crds import refusal
from tests.parity.scenarios.every_resource import NO_MATCH, NO_REPLICAS
from tests.parity.scenarios.lifecycles import update
from tests.parity.scenarios.webhooks import REGISTRATION, adding, in_namespace, mutating, rule, serving


def scenario_match_conditions_are_compiled_and_stored(c):
    def hooks(*expressions):
        conditions = [{"name": f"n{index}", "expression": expression} for index, expression in enumerate(expressions)]
        hook = {"name": "a.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "rules": [NO_MATCH]}
        return [hook | {"clientConfig": {"service": {"namespace": c.ns, "name": "a"}}, "matchConditions": conditions}]

    for kind in ("mutating", "validating"):
        path = f"{REGISTRATION}/{kind}webhookconfigurations"
        c.later_delete(f"{path}/{c.ns}")
        for expression in ("... [] nonsense", "nothing == 1", "'text'"):
            reply = c.post(path, {"metadata": {"name": c.ns}, "webhooks": hooks(expression)})
            c.see(f"{kind} {expression}", [refusal(reply, False), "compilation failed" in reply.body["message"]])
        created = c.create(path, {"metadata": {"name": c.ns}, "webhooks": hooks("object.metadata.name == 'a'")})
        c.see(f"{kind} created", created["webhooks"])
        changed = hooks("object.metadata.name == 'b'", "object.metadata.namespace != 'c'")
        update(c, f"{path}/{c.ns}", lambda stored, changed=changed: stored.update(webhooks=changed))
        c.see(f"{kind} updated", c.get(f"{path}/{c.ns}").body["webhooks"][0]["matchConditions"])


def scenario_a_condition_exempts_one_object_from_mutation(c):
    conditions = [{"name": "exempt", "expression": "object.metadata.name != 'exempt'"}]
    with serving(c, marker=mutating(adding("/data/marked", "yes"), matchConditions=conditions)):
        c.see("data", {name: try_map(c, name, a="1").body["data"] for name in ("exempt", "other")})


def scenario_policy_on_workloads(c):
    spec = {
        "matchConstraints": {
            "namespaceSelector": in_namespace(c),
            "resourceRules": [rule("deployments", groups=["apps"], operations=["CREATE"])],
        },
        "variables": [
            {"name": "replicas", "expression": "object.spec.replicas"},
            {"name": "isOdd", "expression": "variables.replicas % 2 == 1"},
        ],
        "validations": [
            {"expression": "variables.replicas > 1", "messageExpression": "'only ' + string(object.spec.replicas)"},
            {"expression": "variables.isOdd"},
            {"expression": f"namespaceObject.metadata.name == '{c.ns}'"},
        ],
    }
    for path, content in ((POLICIES, spec), (BINDINGS, {"policyName": c.ns, "validationActions": ["Deny"]})):
        c.later_delete(f"{path}/{c.ns}")
        c.create(path, {"metadata": {"name": c.ns}, "spec": content})

    def attempt(plural, replicas):
        workload = {"metadata": {"name": "a"}, "spec": NO_REPLICAS["spec"] | {"replicas": replicas}}
        return verdict(c.post(c.path("apps/v1", plural), workload, dryRun="All"))

    c.until(lambda: attempt("deployments", 1) != [201])
    c.see("deployments", [attempt("deployments", replicas) for replicas in (1, 2, 3)])
    c.see("another resource", attempt("replicasets", 1))


def scenario_reviews_agree_with_a_service_accounts_requests(c):
    create(c, "v1", "serviceaccounts", "robot")
    create(c, RBAC, "roles", "reader", rules=[{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list"]}])
    subjects = [{"kind": "ServiceAccount", "name": "robot", "namespace": c.ns}]
    create(c, RBAC, "rolebindings", "reader", roleRef={"kind": "Role", "name": "reader"}, subjects=subjects)
    user = f"system:serviceaccount:{c.ns}:robot"
    headers = {"Impersonate-User": user, "Impersonate-Group": "system:authenticated", "Impersonate-Uid": "1"}
    c.until(lambda: c.call("GET", c.path("v1", "configmaps"), headers=headers).code == 200)
    paths = {
        "cluster": "/apis/authorization.k8s.io/v1/subjectaccessreviews",
        "local": c.path("authorization.k8s.io/v1", "localsubjectaccessreviews"),
    }
    for resource in ("configmaps", "secrets"):
        attributes = {"namespace": c.ns, "verb": "list", "resource": resource, "version": "v1"}
        spec = {"user": user, "uid": "1", "groups": ["system:authenticated"], "resourceAttributes": attributes}
        c.see(resource, c.call("GET", c.path("v1", resource), headers=headers).code)
        c.see(f"{resource} reviews", {label: c.post(path, {"spec": spec}) for label, path in paths.items()})
