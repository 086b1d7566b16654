"""Admission webhooks, served by the scenario itself, and scoped to its namespace."""

import base64
import contextlib
import json
import re
import threading

from tests.parity.scenarios.admission import create, pod, try_map
from tests.support.webhooks import response_to, self_signed, webhook

REGISTRATION = "/apis/admissionregistration.k8s.io/v1"
ANN = {"Impersonate-User": "ann", "Impersonate-Group": "system:masters"}


def rule(*resources, groups=("",), versions=("v1",), operations=("*",), **more):
    return {"apiGroups": groups, "apiVersions": versions, "operations": operations, "resources": resources, **more}


def in_namespace(c):
    return {"matchLabels": {"kubernetes.io/metadata.name": c.ns}}


def mutating(answer, **fields):
    return "mutating", answer, fields


def validating(answer, **fields):
    return "validating", answer, fields


@contextlib.contextmanager
def serving(c, **hooks):
    """Yields a list that gets each webhook's name with its request, once they are all in force.

    An answer takes the review.
    """
    calls = []

    def answer(path, review):
        name = path.strip("/")
        if name == "probe":
            return response_to(review, warnings=[review["request"]["name"]])
        calls.append((name, review["request"]))
        return hooks[name][1](review)

    with webhook(answer) as server, contextlib.ExitStack() as stack:

        def declared(name, **fields):
            return {
                "name": f"{name}.example.com",
                "clientConfig": server.client_config(f"/{name}"),
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "namespaceSelector": in_namespace(c),
                "rules": [rule("configmaps")],
                **fields,
            }

        for kind in dict.fromkeys(hook[0] for hook in hooks.values()):
            probe = declared("probe", rules=[rule("podtemplates")], objectSelector={"matchLabels": {"probe": kind}})
            own = [declared(name, **fields) for name, (hook_kind, _, fields) in hooks.items() if hook_kind == kind]
            path = f"{REGISTRATION}/{kind}webhookconfigurations"
            c.create(path, {"metadata": {"name": c.ns}, "webhooks": [probe, *own]})
            stack.callback(c.delete, f"{path}/{c.ns}")
            sample = {"metadata": {"name": kind, "labels": {"probe": kind}}, "template": {"spec": pod()["spec"]}}
            c.until(lambda: c.post(c.path("v1", "podtemplates"), sample, dryRun="All").warnings)
        calls.clear()
        yield calls


def taken(calls):
    """The calls since the last time. How the administrator is known differs between clusters."""
    received, calls[:] = list(calls), []
    return [
        [name, request if request["userInfo"]["username"] == "ann" else request | {"userInfo": None}]
        for name, request in received
    ]


def names(calls):
    return [name for name, _ in taken(calls)]


def adding(path, value):
    return lambda review: response_to(review, [{"op": "add", "path": path, "value": value}])


def as_told(review):
    """Answers with what the object's `answer` entry says."""
    told = json.loads(review["request"]["object"]["data"]["answer"])
    if "raw" in told:
        return told["code"], told["raw"].encode()
    envelope = told.pop("envelope", {})
    return response_to(review, **told) | envelope


def telling(c, **answer):
    reply = try_map(c, answer=json.dumps(answer))
    if reply.code == 201:
        del reply.body["data"]["answer"]
    return reply


def scenario_what_is_sent(c):
    maps = c.path("v1", "configmaps")
    with serving(c, first=mutating(response_to), last=validating(response_to)) as calls:
        c.call("POST", maps, {"metadata": {"name": "a"}}, ANN, fieldManager="ann", fieldValidation="Strict")
        c.see("create", taken(calls), managed_fields=True)
        made = c.post(maps, {"metadata": {"generateName": "g-"}}, dryRun="All").body
        c.alias(made["metadata"]["name"], "g-$RANDOM")
        c.see("generated, as a dry run", taken(calls))
        c.put(f"{maps}/a", {"metadata": {"name": "a"}, "data": {"a": "1"}})
        c.see("put", taken(calls))
        c.patch(f"{maps}/a", {"data": {"a": "2"}}, fieldManager="patcher")
        c.see("patch", taken(calls))
        c.patch(f"{maps}/a", {"data": {"a": "2"}})
        c.see("no change", names(calls))
        applied = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "b", "labels": {"b": "b"}}}
        c.patch(f"{maps}/b", applied, "apply", fieldManager="applier", force="true")
        c.see("apply", taken(calls))
        c.see("exists", [c.post(maps, {"metadata": {"name": "a"}}).code, names(calls)])
        c.see("invalid", [c.post(maps, {"metadata": {"name": "A"}}).code, names(calls)])
        c.delete(f"{maps}/a", {"propagationPolicy": "Background", "gracePeriodSeconds": 0})
        c.see("delete", taken(calls))
        c.delete(maps, labelSelector="b")
        c.see("collection", taken(calls))


def scenario_the_path_that_is_called(c):
    """envtest's URLs have two slashes, which a Go server would answer with a redirect."""
    paths = ("", "/", "//a", "/a/", "/a//b/./c/../d", "/a%2Fb%20c", "/%41:@$&+,;=!'*()~é", "/%25%3F%ff")
    with webhook(lambda path, review: response_to(review, warnings=[path])) as server:
        for number, path in enumerate(paths):
            probe = {
                "objectSelector": {"matchLabels": {"path": str(number)}},
                "clientConfig": server.client_config(path),
            }
            labelled = {"metadata": {"name": "a", "labels": {"path": str(number)}}}
            with serving(c, echo=validating(None, **probe)):
                c.see(path, c.until(lambda: c.post(c.path("v1", "configmaps"), labelled, dryRun="All").warnings))
    service = {"service": {"namespace": "default", "name": "absent", "path": "/a/b/"}}
    with serving(c, absent=validating(None, clientConfig=service)):
        c.see("a Service's", re.search('Post "(.*?)"', try_map(c).body["message"])[1])


def scenario_subresources(c):
    def outline():
        keys = ("kind", "resource", "subResource", "operation", "name")
        return [
            [name, *map(request.get, keys), (request["object"] or {}).get("kind")] for name, request in taken(calls)
        ]

    template = {"metadata": {"labels": {"a": "a"}}, "spec": pod()["spec"]}
    spec = {"replicas": 0, "selector": {"matchLabels": {"a": "a"}}, "template": template}
    scale = create(c, "apps/v1", "replicasets", "web", spec=spec) + "/scale"
    c.create(c.path("v1", "pods"), pod())
    hooks = {
        "scale": mutating(adding("/spec/replicas", 2), rules=[rule("*/scale", groups=["apps"])]),
        "pods": validating(response_to, rules=[rule("pods")]),
        "parts": mutating(response_to, rules=[rule("pods/*", "serviceaccounts/token")]),
    }
    with serving(c, **hooks) as calls:
        c.see("scaled", c.patch(scale, {"spec": {"replicas": 1}}, dryRun="All").body["spec"])
        c.see("scale", outline())
        c.patch(c.path("v1", "pods", "web", "status"), {"status": {"message": "a"}})
        c.see("status", outline())
        c.patch(c.path("v1", "pods", "web"), {"metadata": {"labels": {"b": "b"}}})
        c.see("the pod itself", outline())
        c.post(c.path("v1", "serviceaccounts", "default", "token"), {})
        c.see("token", outline())


def scenario_denials_and_warnings(c):
    with serving(c, judge=validating(as_told)):
        c.see("bare", telling(c, allowed=False))
        c.see("message", telling(c, allowed=False, status={"message": "no", "code": 403, "reason": "Forbidden"}))
        c.see("reason", telling(c, allowed=False, status={"reason": "not today", "code": 200, "status": "Success"}))
        details = {"name": "a", "causes": [{"reason": "FieldValueInvalid", "message": "bad", "field": "data"}]}
        c.see("details", telling(c, allowed=False, status={"message": "no", "code": 422, "details": details}))
        c.see("an odd code", telling(c, allowed=False, status={"code": 599}))
        c.see("warnings", telling(c, warnings=["one", 'a "quote"', "one", "", "two\nlines", "é"]).warnings)
        c.see("warned and denied", telling(c, allowed=False, warnings=["one"]).warnings)
        c.see("a status is no denial", telling(c, status={"code": 500, "message": "no"}).code)
        c.see("a patch", telling(c, operations=[]))
        c.see("a patch type", telling(c, patchType="JSONPatch"))


def scenario_bad_answers(c):
    with serving(c, judge=mutating(as_told)):
        for code in (400, 403, 404, 500, 503):
            c.see(f"status {code}", telling(c, code=code, raw="trouble"))
        c.see("no response", telling(c, envelope={"response": None}))
        c.see("another uid", telling(c, uid="1"))
        c.see("no kind", telling(c, envelope={"apiVersion": "", "kind": ""}))
        c.see("no patch type", telling(c, operations=[], patchType=None))
        c.see("no patch", telling(c, patchType="JSONPatch"))
        c.see("another patch type", telling(c, operations=[{"op": "remove", "path": "/data"}], patchType="Merge"))
        nonsense = {
            "not JSON": {"code": 200, "raw": "<html>"},
            "not a boolean": {"allowed": "yes"},
            "not base64": {"patch": "!", "patchType": "JSONPatch"},
            "not a list": {"operations": {}},
            "no such path": {"operations": [{"op": "remove", "path": "/spec/a"}]},
            "no such operation": {"operations": [{"op": "double", "path": "/data"}]},
            "a number for a string": {"operations": [{"op": "add", "path": "/data/a", "value": 1}]},
        }
        for label, answer in nonsense.items():
            reply = telling(c, **answer)
            c.see(label, [reply.code, reply.body["reason"], "judge.example.com" in reply.body["message"]])


def scenario_failure_policy(c):
    def only(name, **fields):
        return {"objectSelector": {"matchLabels": {name: "yes"}}, **fields}

    def labelled(name):
        body = {"metadata": {"name": "a", "labels": {name: "yes"}}}
        return c.post(c.path("v1", "configmaps"), body, dryRun="All")

    def late(review):
        released.wait(20)
        return response_to(review)

    released, stranger = threading.Event(), base64.b64encode(self_signed("127.0.0.1")[0]).decode()
    with webhook(None) as other:
        hooks = {
            "open": validating(lambda _: (500, b""), **only("open", failurePolicy="Ignore")),
            "denies": validating(lambda r: response_to(r, allowed=False), **only("denies", failurePolicy="Ignore")),
            "misfit": mutating(adding("/a/b/c", 1), **only("misfit", failurePolicy="Ignore")),
            "late": mutating(late, **only("late", timeoutSeconds=1)),
            "stranger": mutating(None, **only("stranger", clientConfig={"url": other.url, "caBundle": stranger})),
            "garbled": mutating(None, **only("garbled", clientConfig={"url": other.url, "caBundle": "YQ=="})),
            "service": mutating(None, **only("service", clientConfig={"service": {"namespace": c.ns, "name": "a"}})),
        }
        with serving(c, **hooks):
            c.see("ignored", [labelled(name).code for name in ("open", "denies", "misfit")])
            c.see("late", labelled("late").body["message"].partition(" (")[0])
            released.set()
            for name in ("stranger", "garbled", "service"):
                c.see(name, labelled(name).body["message"].partition(" (")[0])


def scenario_patches(c):
    def patching(*changes):
        return telling(c, operations=[{"op": "add", "path": path, "value": value} for path, value in changes])

    with serving(c, editor=mutating(as_told, rules=[rule("configmaps", operations=["CREATE", "UPDATE"])])):
        c.see("nobody owns it", patching(("/data/b", "1"), ("/unknown", 1)), managed_fields=True)
        c.see("validated afterwards", patching(("/data/a b", "1")).code)
        c.see("renamed", patching(("/metadata/name", "b")))
        c.see("moved", patching(("/metadata/namespace", "default")))
        c.see("uid", patching(("/metadata/uid", "1")))
        c.see("no managers", patching(("/metadata/managedFields", None)), managed_fields=True)
        c.see("odd managers", patching(("/metadata/managedFields", [{"manager": "a"}])).body, managed_fields=True)
        path = create(c, "v1", "configmaps", "kept", data={"answer": "{}"})
        rename = {"operations": [{"op": "add", "path": "/metadata/name", "value": "b"}]}
        c.see("renamed in an update", c.patch(path, {"data": {"answer": json.dumps(rename)}}))


def scenario_patching_a_delete(c):
    path = create(c, "v1", "configmaps", "a")
    with serving(c, editor=mutating(adding("/data", {}))):
        c.see("refused", c.delete(path))


def scenario_the_older_review(c):
    def answer(review):
        versions.append(review["apiVersion"])
        patch = adding("/data/b", "1")(review)["response"]["patch"]
        return {"response": {"allowed": True, "patch": patch}}

    versions, older = [], {"admissionReviewVersions": ["v2", "v1beta1", "v1"]}
    with serving(c, editor=mutating(answer, **older), judge=validating(answer, **older)):
        c.see("patched", [try_map(c, a="1").body["data"], versions])


def scenario_reinvocation(c):
    def sidecar(review):
        containers = review["request"]["object"]["spec"]["containers"]
        added = {"name": "sidecar", "image": "sidecar:1"}
        return adding("/spec/containers/-", added)(review) if len(containers) == 1 else response_to(review)

    pods, again = {"rules": [rule("pods")]}, {"rules": [rule("pods")], "reinvocationPolicy": "IfNeeded"}
    hooks = {
        "early": mutating(response_to, **again),
        "once": mutating(response_to, **pods),
        "sidecar": mutating(sidecar, **again),
        "late": mutating(response_to, **again),
    }
    with serving(c, **hooks) as calls:
        made = c.post(c.path("v1", "pods"), pod(), dryRun="All").body["spec"]
        c.see("with a token", [names(calls), made["containers"], len(made["volumes"]), made["tolerations"]])
        c.post(c.path("v1", "pods"), pod(automountServiceAccountToken=False), dryRun="All")
        c.see("without", names(calls))
        c.post(c.path("v1", "pods"), pod(containers=made["containers"], volumes=made["volumes"]), dryRun="All")
        c.see("nothing to add", names(calls))


def scenario_validators_run_side_by_side(c):
    def meet(review):
        barrier.wait(8)
        return response_to(review)

    barrier = threading.Barrier(3)
    with serving(c, a=validating(meet), b=validating(meet), d=validating(meet)) as calls:
        c.see("all met", [try_map(c).code, sorted(names(calls))])


def scenario_selectors_and_scopes(c):
    own, everything = f"/api/v1/namespaces/{c.ns}", {"groups": ["*"], "versions": ["*"], "operations": ["UPDATE"]}
    mine = {"objectSelector": {"matchLabels": {"of": c.ns}}}
    hooks = {
        "chosen": mutating(response_to, objectSelector={"matchLabels": {"a": "1"}}),
        "cluster": mutating(response_to, rules=[rule("*", scope="Cluster", **everything)], **mine),
        "namespaced": mutating(response_to, rules=[rule("*", scope="Namespaced", **everything)], **mine),
        "marked": mutating(response_to, namespaceSelector={"matchLabels": {"of": c.ns}}, rules=[rule("namespaces")]),
        "none": mutating(response_to, rules=[]),
    }
    with serving(c, **hooks) as calls:
        path = create(c, "v1", "configmaps", "a")
        for label, labels in (("gains", {"a": "1"}), ("loses", {"a": None}), ("lacks", {"of": c.ns})):
            c.patch(path, {"metadata": {"labels": labels}})
            c.see(label, names(calls))
        c.patch(own, {"metadata": {"labels": {"of": c.ns}}})
        c.see("a namespace", [[name, request["name"], request["namespace"]] for name, request in taken(calls)])
        c.patch(own, {"metadata": {"labels": {"of": None}}})
        c.see("by its new labels", names(calls))
        c.patch(f"{REGISTRATION}/mutatingwebhookconfigurations/{c.ns}", {"metadata": {"labels": {"of": c.ns}}})
        c.see("never a webhook's configuration", names(calls))
        c.post("/api/v1/namespaces", {"metadata": {"name": f"{c.ns}-2", "labels": {"of": c.ns}}}, dryRun="All")
        c.see("a new namespace", taken(calls))


def scenario_match_conditions(c):
    def when(*expressions, **fields):
        conditions = [{"name": f"n{index}", "expression": expression} for index, expression in enumerate(expressions)]
        return mutating(response_to, matchConditions=conditions, **fields)

    hooks = {
        "named": when("object.metadata.name == 'a'", "request.operation == 'CREATE' && oldObject == null"),
        "lenient": when("object.data.absent == 'a'", failurePolicy="Ignore"),
        "strict": when("object.data.a == '1'", "object.data.b == '1'", "request.name.startsWith('strict')"),
        "mighty": when("authorizer.requestResource.check('bless').allowed()", "request.name == 'mighty'"),
    }
    with serving(c, **hooks) as calls:
        for name in ("a", "b", "mighty"):
            c.see(name, [try_map(c, name).code, names(calls)])
        c.see("errors", try_map(c, "strict", other="1"))
        c.see("no errors", [try_map(c, "strict", a="1", b="1").code, names(calls)])


def scenario_equivalent_versions(c):
    scalers = [rule("horizontalpodautoscalers", groups=["autoscaling"], versions=["v2"])]
    hooks = {
        "exact": mutating(response_to, rules=scalers, matchPolicy="Exact"),
        "equivalent": mutating(adding("/spec/metrics/0/resource/target/averageUtilization", 60), rules=scalers),
        "events": validating(response_to, rules=[rule("events", groups=["events.k8s.io"])]),
    }
    with serving(c, **hooks) as calls:
        target = {"kind": "Deployment", "name": "web", "apiVersion": "apps/v1"}
        spec = {"scaleTargetRef": target, "maxReplicas": 3, "targetCPUUtilizationPercentage": 50}
        path = c.path("autoscaling/v1", "horizontalpodautoscalers")
        c.see("converted back", c.post(path, {"metadata": {"name": "a"}, "spec": spec}, dryRun="All").body["spec"])
        c.see("converted", taken(calls))
        event = {"metadata": {"name": "a"}, "involvedObject": {"namespace": c.ns}, "message": "a"}
        c.post(c.path("v1", "events"), event, dryRun="All")
        c.see("another group", [[request["kind"], request["object"].get("note")] for _, request in taken(calls)])


def define_widgets(c):
    """In versions v1 and v2. Returns the group."""
    group, definitions = f"{c.ns}.example.com", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    fields = {"size": {"type": "integer"}, "colour": {"type": "string", "default": "red"}}
    schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}}}
    versions = [{"name": name, "served": True, "storage": name == "v1", "schema": schema} for name in ("v1", "v2")]
    spec = {"group": group, "scope": "Namespaced", "names": {"plural": "widgets", "kind": "Widget"}}
    c.later_delete(f"{definitions}/widgets.{group}")
    c.create(definitions, {"metadata": {"name": f"widgets.{group}"}, "spec": {**spec, "versions": versions}})
    c.until(lambda: c.get(c.path(f"{group}/v1", "widgets")).code == 200)
    return group


def scenario_custom_resources(c):
    group = define_widgets(c)
    hooks = {
        "editor": mutating(adding("/spec", {"size": 2, "unknown": 1}), rules=[rule("widgets", groups=[group])]),
        "judge": validating(response_to, rules=[rule("widgets", groups=[group], versions=["v2"])]),
    }
    with serving(c, **hooks) as calls:
        widget = {"apiVersion": f"{group}/v2", "kind": "Widget", "metadata": {"name": "a"}, "spec": {"size": 1}}
        c.see("defaulted and pruned", c.post(c.path(f"{group}/v2", "widgets"), widget).body)
        c.see(
            "seen as",
            [
                [request["kind"], request["requestKind"], request["object"]["spec"]["colour"]]
                for _, request in taken(calls)
            ],
        )


def scenario_exec(c):
    c.create(c.path("v1", "pods"), pod())
    guard = validating(lambda review: response_to(review, allowed=False), rules=[rule("pods/exec")])
    with serving(c, guard=guard) as calls:
        c.see("denied", c.call("POST", c.path("v1", "pods", "web", "exec"), command="ls", stdout="true"))
        c.see("sent", taken(calls))


def scenario_eviction(c):
    c.create(c.path("v1", "pods"), pod())
    with serving(c, parts=mutating(response_to, rules=[rule("pods/*")])) as calls:
        c.post(c.path("v1", "pods", "web", "eviction"), {"apiVersion": "policy/v1", "metadata": {"name": "web"}})
        c.see(
            "no delete follows",
            [[request["operation"], request["kind"], request["object"]] for _, request in taken(calls)],
        )
