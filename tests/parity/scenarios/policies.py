"""ValidatingAdmissionPolicies, beyond the first steps in admission.py."""

import itertools

from tests.parity.scenarios.admission import BINDINGS, POLICIES, create, enforce, grant, try_map
from tests.parity.scenarios.rbac import grant_everywhere
from tests.parity.scenarios.webhooks import REGISTRATION, define_widgets, in_namespace, rule

MAPS = {"apiVersion": "v1", "kind": "ConfigMap"}


def when_named(**expressions):
    """Each validation applies to the object of its name. An object named `probe` is always refused."""
    validations = {"probe": "false", **expressions}.items()
    return [
        entry | {"expression": f"object.metadata.name != '{name}' || ({entry['expression']})"}
        for name, value in validations
        for entry in [value if isinstance(value, dict) else {"expression": value}]
    ]


def said(reply):
    return [reply.code, reply.body.get("message"), reply.warnings]


def in_force(c, text="denied"):
    c.until(lambda: text in str(said(try_map(c, "probe"))), 60)


def scenario_inputs(c):
    def showing(expression):
        return {"expression": "false", "messageExpression": expression}

    shown = {
        "request": showing("[request.operation, request.name, request.namespace, request.kind.kind].join(' ')"),
        "options": showing("request.options.kind + string(request.dryRun) + request.resource.resource"),
        "namespace": showing("namespaceObject.metadata.name + ' ' + namespaceObject.status.phase"),
        "typed": showing("object.apiVersion + ' ' + object.kind + string(oldObject == null)"),
        "absent": "request.subResource == ''",
        "faulty": {**showing("object.data.none + ''"), "message": " the fallback "},
        "blank": showing("' '"),
        "lines": showing("'a\\nb'"),
        "large": {"expression": "false", "reason": "RequestEntityTooLarge"},
    }
    enforce(c, {"validations": when_named(**shown)})
    in_force(c)
    for name in shown:
        c.see(name, try_map(c, name))


def scenario_variables(c):
    variables = [
        {"name": "count", "expression": "int(object.data.count)"},
        {"name": "twice", "expression": "variables.count * 2"},
        {"name": "names", "expression": "object.data.map(key, key + '!')"},
    ]
    small = {"expression": "variables.twice < 10", "messageExpression": "variables.names.join(',')"}
    enforce(c, {"variables": variables, "validations": when_named(a=small)})
    in_force(c)
    c.see("lazy", said(try_map(c, "b")))
    c.see("met", said(try_map(c, count="4")))
    c.see("unmet", said(try_map(c, count="5")))
    c.see("faulty", said(try_map(c, other="1")))


def scenario_nulls(c):
    variables = [{"name": "old", "expression": "oldObject"}, {"name": "nothing", "expression": "null"}]
    expressions = {
        "old": "variables.old == null",
        "nothing": "variables.nothing == null",
        "has": "has(variables.old)",
        "optional": "variables.?old.hasValue()",
        "inside": "variables.old.metadata.name == ''",
        "null": "oldObject.metadata.name == ''",
        "has-in-null": "has(oldObject.metadata)",
        "optional-in-null": "oldObject.?metadata.hasValue()",
        "request": "dyn(request).oldObject == null",
    }
    enforce(c, {"variables": variables, "validations": when_named(**expressions)})
    in_force(c)
    for name in expressions:
        c.see(name, said(try_map(c, name)))


def scenario_corners(c):
    expressions = {
        "created": "type(namespaceObject.metadata.creationTimestamp) == string",
        "huge": "double('1e999' + request.name.substring(0, 0)) > 0.0",
        "infinite": "double('Inf' + request.name.substring(0, 0)) > 0.0",
        "empty": "''.indexOf('a') == -1 && ''.lastIndexOf('a') == -1",
        "zero": "optional.ofNonZeroValue(timestamp(0)).hasValue()",
        "year-one": "optional.ofNonZeroValue(timestamp('0001-01-01T00:00:00Z')).hasValue()",
        "millis": "duration('1500ms').getMilliseconds() == 1500",
        "host": "url('https://[::1]:80/').getHostname() == '::1'",
    }
    searches = itertools.product(("indexOf", "lastIndexOf"), ("", "c"), (-1, 2, 3, 9))
    for function, part, start in searches:
        expression = f"'abc'.{function}('{part}', {start})"
        shown = {"expression": f"{expression} == 99", "messageExpression": f"string({expression})"}
        expressions[f"{function.lower()}-{part}-from{start}"] = shown
    enforce(c, {"validations": when_named(**expressions)})
    in_force(c)
    for name in expressions:
        c.see(name, said(try_map(c, name)))


def scenario_errors(c):
    policy = {
        "matchConditions": [{"name": "a", "expression": "object.metadata.name != 'match' || object.data.a == ''"}],
        "validations": when_named(a="object.data.a == '1'"),
        "auditAnnotations": [{"key": "a", "valueExpression": "request.name == 'audit' ? string(object.data.a) : ''"}],
    }
    enforce(c, policy, ["Warn", "Audit"])
    in_force(c, "Validation failed")
    for name in ("a", "match", "audit"):
        c.see(name, said(try_map(c, name)))
    c.patch(f"{POLICIES}/{c.ns}", {"spec": {"failurePolicy": "Ignore"}})
    c.until(lambda: not try_map(c).warnings)
    c.see("ignored", [said(try_map(c, name)) for name in ("a", "match", "audit", "probe")])


def scenario_parameters(c):
    def rebind(text, **reference):
        c.patch(f"{BINDINGS}/{c.ns}", [{"op": "add", "path": "/spec/paramRef", "value": reference or None}], "json")
        in_force(c, text)

    kind = {"apiVersion": f"{define_widgets(c)}/v2", "kind": "Widget"}
    for name in ("one", "two"):
        widget = {**kind, "metadata": {"name": name, "labels": {"of": c.ns}}, "spec": {}}
        c.create(c.path(kind["apiVersion"], "widgets"), widget)
    source = "params == null ? 'nothing' : [params.apiVersion, params.spec.colour, params.metadata.name].join(' ')"
    validations = [{"expression": "false", "messageExpression": source}]
    deny, allow = ({"parameterNotFoundAction": action} for action in ("Deny", "Allow"))
    enforce(c, {"paramKind": kind, "validations": validations}, ["Warn"], paramRef={"name": "one", **deny})
    in_force(c, "red one")
    c.see("by name", said(try_map(c)))
    rebind("red two", selector={"matchLabels": {"of": c.ns}}, **deny)
    c.see("by selector", sorted(try_map(c).warnings))
    rebind("no params", name="one", namespace="default", **deny)
    c.see("none found", try_map(c))
    rebind("[201, None, []]", name="none", **allow)
    rebind("nothing")
    c.see("no reference", said(try_map(c)))


def scenario_misconfigured_parameters(c):
    reference = {"name": "default", "namespace": c.ns, "parameterNotFoundAction": "Deny"}
    kind = {"apiVersion": "v1", "kind": "Namespace"}
    enforce(c, {"paramKind": kind, "validations": [{"expression": "true"}]}, paramRef=reference)
    in_force(c, "cluster-scoped")
    c.see("a namespace for what has none", said(try_map(c)))
    c.patch(f"{POLICIES}/{c.ns}", {"spec": {"paramKind": {"apiVersion": "example.com/v1", "kind": "Unknown"}}})
    in_force(c, "Unknown")
    c.see("no such kind", try_map(c))


def scenario_match_resources(c):
    match = {
        "namespaceSelector": in_namespace(c),
        "resourceRules": [rule("configmaps", "secrets", operations=["CREATE", "DELETE"])],
        "excludeResourceRules": [rule("configmaps", resourceNames=["spared", "kube-root-ca.crt"])],
    }
    narrower = {
        "objectSelector": {"matchExpressions": [{"key": "exempt", "operator": "DoesNotExist"}]},
        "resourceRules": [rule("configmaps")],
    }
    path = create(c, "v1", "configmaps", "old")
    enforce(c, {"matchConstraints": match, "validations": [{"expression": "false"}]}, matchResources=narrower)
    in_force(c)
    c.see("excluded", try_map(c, "spared").code)
    c.see("not bound", c.post(c.path("v1", "secrets"), {"metadata": {"name": "a"}}).code)
    c.see("exempt", c.post(c.path("v1", "configmaps"), {"metadata": {"name": "a", "labels": {"exempt": ""}}}).code)
    c.see("update", c.patch(path, {"data": {"a": "1"}}).code)
    c.see("delete", c.delete(path))
    c.delete(f"{BINDINGS}/{c.ns}")
    c.see("unbound", c.until(lambda: try_map(c, "b").code == 201))


def scenario_authorizer(c):
    check = "authorizer.group('').resource('secrets').namespace(request.namespace).name('a').check('get')"
    questions = {
        "own": "authorizer.requestResource.check('create').allowed()",
        "more": "authorizer.requestResource.check('delete').allowed()",
        "other": f"{check}.allowed() || {check}.errored()",
        "path": "authorizer.path('/healthz').check('get').allowed()",
        "account": "authorizer.serviceAccount(request.namespace, 'default').path('/metrics').check('get').allowed()",
        "costly": "['a', 'b', 'c'].all(verb, !authorizer.requestResource.check(verb).allowed())",
        "reason": "authorizer.requestResource.check('create').reason().startsWith('RBAC: allowed by RoleBinding')",
    }

    def as_ann(name):
        body = {"metadata": {"name": name}}
        return c.call("POST", c.path("v1", "configmaps"), body, {"Impersonate-User": "ann"}, dryRun="All")

    grant(c, "ann", {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create"]})
    enforce(c, {"validations": when_named(**questions)})
    c.until(lambda: as_ann("probe").code == 422)
    for name in questions:
        c.see(name, said(as_ann(name)))


def scenario_type_checking(c):
    def checked(generation):
        return c.until(
            lambda: (status := c.get(path).body["status"]).get("observedGeneration") == generation and status
        )

    path = f"{POLICIES}/{c.ns}"
    spec = {
        "paramKind": MAPS,
        "matchConstraints": {"resourceRules": [rule("deployments", "daemonsets", groups=["apps"]), rule("*")]},
        "variables": [{"name": "name", "expression": "object.metadata.name"}],
        "validations": [
            {"expression": "object.spec.replicas > 1", "messageExpression": "params.datum + ''"},
            {"expression": "object.spec.minReadySeconds == 'a'"},
            {"expression": "object.metadata.labels.a == params.data.a && variables.name > 1"},
        ],
    }
    c.later_delete(path)
    c.create(POLICIES, {"metadata": {"name": c.ns}, "spec": spec})
    c.see("faults", checked(1))
    c.patch(path, {"spec": {"validations": [{"expression": "has(object.spec.template.spec.hostNetwork)"}]}})
    c.see("none", checked(2).get("typeChecking", {}))
    c.patch(path, {"spec": {"failurePolicy": "Ignore"}})
    c.see("still none", checked(3))


def scenario_custom_resources(c):
    def widget(version, name, size):
        body = {
            "apiVersion": f"{group}/{version}",
            "kind": "Widget",
            "metadata": {"name": name},
            "spec": {"size": size},
        }
        return c.post(c.path(f"{group}/{version}", "widgets"), body, dryRun="All")

    group = define_widgets(c)
    message = "object.apiVersion + ' ' + request.resource.version + ' ' + request.requestResource.version"
    policy = {
        "matchConstraints": {"resourceRules": [rule("widgets", groups=[group], operations=["CREATE"])]},
        "validations": [{"expression": "object.spec.size <= 3", "messageExpression": message}],
    }
    enforce(c, policy)
    c.until(lambda: widget("v1", "a", 4).code == 422)
    c.see("another version", said(widget("v2", "a", 4)))
    c.see("met", widget("v2", "a", 3).code)


def scenario_parameters_need_permission(c):
    def as_user(path, **spec):
        return c.call("POST", path, {"metadata": {"name": "a"}, "spec": spec}, {"Impersonate-User": c.ns}, dryRun="All")

    def policy(**spec):
        match = {"resourceRules": [rule("configmaps")]}
        return as_user(POLICIES, matchConstraints=match, validations=[{"expression": "true"}], **spec)

    def binding(policy_name, name):
        reference = {"name": name, "namespace": c.ns, "parameterNotFoundAction": "Deny"}
        return as_user(BINDINGS, policyName=policy_name, validationActions=["Deny"], paramRef=reference)

    enforce(c, {"paramKind": MAPS, "validations": [{"expression": "true"}]})
    grant(c, c.ns, {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"], "resourceNames": ["open"]})
    grant_everywhere(c, {"apiGroups": ["admissionregistration.k8s.io"], "resources": ["*"], "verbs": ["create"]})
    c.until(lambda: policy().code == 201 and binding(c.ns, "open").code == 201)
    c.see("policy", policy(paramKind=MAPS))
    c.see("binding", said(binding(c.ns, "closed")))
    c.see("no policy", said(binding("none", "open")))


def scenario_updates(c):
    def outcome(reply):
        return [reply.code, reply.body.get("message"), reply.body["metadata"].get("generation")]

    hook = {"name": "a.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None"}
    hook |= {"clientConfig": {"service": {"namespace": c.ns, "name": "a"}}}
    for path, first, second in (
        (f"{REGISTRATION}/mutatingwebhookconfigurations", {}, {"webhooks": [hook]}),
        (f"{REGISTRATION}/validatingwebhookconfigurations", {}, {"webhooks": [hook]}),
        (BINDINGS, *({"spec": {"policyName": c.ns, "validationActions": [action]}} for action in ("Warn", "Deny"))),
    ):
        label, own, metadata = path.rpartition("/")[2], f"{path}/{c.ns}", {"metadata": {"name": c.ns}}
        c.later_delete(own)
        replies = [c.put(own, metadata | first), c.post(path, metadata | first), c.put(own, metadata | second)]
        replies += [c.patch(own, second), c.patch(own, {"metadata": {"labels": {"a": "a"}}})]
        c.see(label, [*map(outcome, replies), c.delete(own).body["kind"]])
