"""How the objects of a custom kind are checked, converted and published."""

from tests.parity.scenarios.crds import (
    ANYTHING,
    INTEGER,
    STRING,
    define,
    definition_path,
    group,
    record_of,
    refusal,
    version,
    widget,
)
from tests.parity.scenarios.definitions import EMBEDDED, list_of
from tests.support.webhooks import webhook

FORMATS = {
    "bsonobjectid": ["507f1f77bcf86cd799439011", "507f"],
    "byte": ["dGV4dA==", "dGV4dA", ""],
    "cidr": ["192.0.2.1/24", "192.0.2.1", "::/129", "192.000.2.0/024"],
    "creditcard": ["4111 1111 1111 1111", "4111 1111 1111 1112"],
    "date": ["2001-02-28", "2001-02-29", "2001-2-3"],
    "date-time": ["2001-02-03t04:05:06.7z", "2001-02-03T24:00:00Z", "2001-02-03T04:05:06", "2001-02-03T04:05:06+25:00"],
    "duration": ["1h30m", "3 days", "1", "soon", "1y"],
    "email": ["a@example.com", "A <a@example.com>", "a", "a@b@c", "a..b@c"],
    "hexcolor": ["#FFF", "ffff"],
    "hostname": ["example.com", "a-b", "ab-c", "a_b", "-a.com", "example.com.", "a.b1", "é.com"],
    "ipv4": ["192.0.2.1", "192.000.2.1", "192.0.2", "::ffff:192.0.2.1", "::1"],
    "ipv6": ["2001:db8::1", "192.0.2.1", "fe80::1%eth0", ":::"],
    "isbn": ["0321751043", "978-0321751041", "0321751044"],
    "mac": ["00:00:5e:00:53:01", "0000.5e00.5301", "00:00:5e"],
    "password": [""],
    "rgbcolor": ["rgb(0, 10,255)", "rgb(0,0,256)"],
    "ssn": ["000-00-0000", "000000000"],
    "uri": ["https://example.com/a", "/a", "a", "https://exa mple.com"],
    "uuid": ["0123456789ABCDEF0123456789abcdef", "0123"],
    "uuid4": ["0123456789ab4def8123456789abcdef", "0123456789ab5def8123456789abcdef"],
    "colour": ["anything"],
}


def ruled(schema, *rules):
    return {**schema, "x-kubernetes-validations": [{"rule": rule} if type(rule) is str else rule for rule in rules]}


def redefine(c, widgets, new, probe):
    """Returns once the server refuses the spec `probe`, as only the new version does."""
    c.patch(definition_path(c), {"spec": {"versions": [new]}})
    c.until(lambda: c.post(widgets, widget(c, probe, "probe"), dryRun="All").code == 422)


def scenario_formats(c):
    fields = {name: {"type": "array", "items": {**STRING, "format": name}} for name in FORMATS}
    c.see("refused", refusal(c.post(define(c, version(record_of(**fields))), widget(c, FORMATS))))


def scenario_keywords(c):
    cases = {
        "wide": ({**INTEGER, "format": "int32"}, [2**40, 1.5, 1e30, None]),
        "open": ({"type": "number", "minimum": 0.5, "maximum": 1e6, "exclusiveMaximum": True}, [0, 0.25, 1e6 + 0.5]),
        "steps": ({"type": "number", "multipleOf": 0.1}, [0.3, 0.35, 2]),
        "short": ({**STRING, "minLength": 2, "maxLength": 2}, ["éé", "é", "ééé"]),
        "dated": ({**STRING, "format": "date"}, [1, True, [], {}]),
        "choice": ({**INTEGER, "enum": [1, 2], "nullable": True}, [3, None]),
        "either": ({"x-kubernetes-int-or-string": True, "anyOf": [INTEGER, STRING]}, [1, "a", True]),
        "sized": ({"type": "object", "minProperties": 1, "maxProperties": 1, **ANYTHING}, [{}, {"a": 1, "b": 2}]),
        "one": ({**INTEGER, "oneOf": [{"minimum": 5}, {"multipleOf": 2}]}, [1, 6, 7]),
        "all": ({**INTEGER, "allOf": [{"minimum": 5}, {"multipleOf": 2}], "not": {"enum": [8]}}, [1, 7, 8]),
        "set": (list_of(INTEGER, "set"), [[1, 1, 1, 2]]),
        "map": (
            list_of(record_of(required=["b", "a"], a=STRING, b=INTEGER), "map", "b", "a"),
            [[{"a": "", "b": 1}] * 2],
        ),
        "inner": ({**ANYTHING, **EMBEDDED}, [{}, {"apiVersion": "a/b/c", "kind": "A B", "metadata": {"name": "a/b"}}]),
    }
    fields = {name: {"type": "array", "items": schema} for name, (schema, _) in cases.items()}
    widgets = define(c, version(record_of(**fields)))
    for name, (_, values) in cases.items():
        c.see(name, refusal(c.post(widgets, widget(c, {name: values}), dryRun="All")))


def scenario_ratcheting(c):
    def spec(text, **more):
        part = record_of(required=["name"], name=STRING, text=text)
        lists = {"keyed": list_of(part, "map", "name"), "plain": {"type": "array", "items": part}}
        return record_of(text=text, other=INTEGER, **lists, **more)

    status = {"subresources": {"status": {}}}
    widgets = define(c, version(spec(STRING, tags=list_of(STRING, "atomic"), n=INTEGER, free=ANYTHING), **status))
    old, fine = {"name": "a", "text": "long"}, {"name": "b", "text": "ok"}
    start = {"text": "long", "keyed": [old], "plain": [old], "tags": ["a", "a"], "n": 1}
    c.create(widgets, widget(c, start))
    c.create(widgets, widget(c, {"free": {"a": 1}}, "b"))
    more = {"tags": list_of(STRING, "set"), "n": ruled(INTEGER, "self > 5"), "free": {**ANYTHING, "minProperties": 2}}
    redefine(c, widgets, version(spec({**STRING, "maxLength": 2}, **more), **status), {"text": "long"})
    for label, change in {
        "something else": {"other": 1},
        "the bad text": {"text": "longer"},
        "beside a keyed item": {"keyed": [fine, old]},
        "beside a plain item": {"plain": [old, fine]},
        "more repeats": {"tags": ["a", "a", "b", "b"]},
        "the bad number": {"n": 2},
    }.items():
        reply = c.patch(f"{widgets}/a", {"spec": change}, dryRun="All")
        c.see(label, [refusal(reply), reply.warnings])
    c.see("status", c.patch(f"{widgets}/a/status", {"status": {"a": 1}}).warnings)
    c.see("unknown fields have no past", refusal(c.patch(f"{widgets}/b", {"spec": {"other": 1}})))


def scenario_messages_and_transitions(c):
    def failing(**rule):
        return ruled(INTEGER, {"rule": "self > 0", **rule})

    labels = {"type": "object", "additionalProperties": STRING}
    fields = {
        "broken": failing(messageExpression="1 / self == 0 ? 'a' : 'b'", message="plain"),
        "blank": failing(messageExpression="' '"),
        "lines": failing(messageExpression="'a\\nb'"),
        "duplicate": failing(reason="FieldValueDuplicate"),
        "needed": failing(reason="FieldValueRequired", message=" needed "),
        "pointing": ruled(record_of(labels=labels), {"rule": "false", "fieldPath": ".labels['a.b']"}),
        "absent": ruled(record_of(a=STRING), "self.a == ''"),
        "either": ruled({"x-kubernetes-int-or-string": True}, "self > 1"),
        "map": {"type": "object", "additionalProperties": failing()},
        "once": ruled(INTEGER, {"rule": "oldSelf.hasValue() || self == 1", "optionalOldSelf": True}),
        "parts": list_of(record_of(required=["id"], id=INTEGER, n=ruled(INTEGER, "self >= oldSelf")), "map", "id"),
    }
    widgets = define(c, version(record_of(**fields)))
    bad = dict.fromkeys(fields, 0) | {"pointing": {}, "absent": {}, "either": "a", "map": {"k": 0}, "parts": []}
    c.see("all", refusal(c.post(widgets, widget(c, bad))))
    c.see("after a wrong type", refusal(c.post(widgets, widget(c, {"blank": 0, "lines": "a"}))))
    c.create(widgets, widget(c, {"once": 1, "parts": [{"id": 1, "n": 5}]}))
    c.see(
        "moved",
        refusal(c.patch(f"{widgets}/a", {"spec": {"once": 2, "parts": [{"id": 2, "n": 0}, {"id": 1, "n": 4}]}})),
    )


def scenario_status_is_checked_alone(c):
    root = record_of(
        [{"rule": "!has(self.status) || self.status.n <= self.spec.n"}],
        spec=record_of(n=INTEGER),
        status=record_of(required=["n"], n={**INTEGER, "minimum": 0}),
    )
    widgets = define(c, version(schema={"openAPIV3Schema": root}, subresources={"status": {}}))
    c.create(widgets, widget(c, {"n": 1}))
    for status in ({}, {"n": -1}, {"n": 2}, {"n": 1}):
        c.see(str(status), refusal(c.patch(f"{widgets}/a/status", {"status": status})))


def scenario_scale_paths_must_be_readable(c):
    untyped = {"x-kubernetes-preserve-unknown-fields": True, "nullable": True}
    scale = {
        "specReplicasPath": ".spec.a.size",
        "statusReplicasPath": ".status.size",
        "labelSelectorPath": ".status.a.selector",
    }
    root = record_of(spec=untyped, status=untyped)
    widgets = define(c, version(schema={"openAPIV3Schema": root}, subresources={"scale": scale}))
    sizes = (None, "1", 1e21, {"b": [1, True], "a": None})
    for spec in ("x", [1, "a"], 1.5, None, {"a": 3}, {"a": None}, *({"a": {"size": size}} for size in sizes)):
        c.see(f"spec {spec}", refusal(c.post(widgets, widget(c, spec), dryRun="All")))
    for status in (True, {"a": "x"}, {"a": {"selector": None}}, {"a": {"selector": 1}}):
        c.see(f"status {status}", refusal(c.post(widgets, widget(c, {}, status=status), dryRun="All")))


def scenario_managers_in_a_version_that_lacks_a_field(c):
    """Without a conversion webhook, an object must fit the schema of every version that its managers used."""
    newer = record_of(size=INTEGER, colour=STRING, shape=STRING)
    widgets = define(
        c,
        version(record_of(size=INTEGER, colour=STRING), storage=False),
        version(newer, "v2"),
        version(record_of(**{**newer["properties"], "shape": {**STRING, "default": "round"}}), "v3", storage=False),
    )

    def write(label, name, version_name, manager, spec, kind="apply", **query):
        path = f"{widgets.replace('/v1/', f'/{version_name}/')}/{name}"
        body = widget(c, spec, name, apiVersion=f"{group(c)}/{version_name}")
        reply = c.patch(path, body, kind, fieldManager=manager, **query)
        managers = sorted(entry["manager"] for entry in reply.body["metadata"].get("managedFields", ()))
        c.see(label, [reply.code, reply.body.get("message") or reply.body["spec"], managers])

    write("create in v1", "a", "v1", "alice", {"size": 1})
    write("a new manager sets the field", "a", "v2", "bob", {"shape": "flat"})
    write("with force", "a", "v2", "bob", {"shape": "flat"}, force="true")
    write("with a conflict too", "a", "v2", "bob", {"shape": "flat", "size": 2})
    write("a field that both versions have", "a", "v2", "bob", {"colour": "red"})
    write("a known manager sets the field", "a", "v2", "bob", {"shape": "flat"})
    write("the manager in v1 sets the field", "a", "v2", "alice", {"size": 1, "shape": "flat"})
    write("no change, so no default", "a", "v3", "bob", {"colour": "red"})
    write("a default sets the field", "a", "v3", "bob", {"colour": "blue"})
    write("the field is already there", "a", "v2", "carol", {"size": 1})
    write("a known manager finds it there", "a", "v2", "bob", {"colour": "blue"})
    write("an update finds it there", "a", "v2", "carol", {"size": 2}, "merge")

    write("create another", "b", "v1", "alice", {"size": 1})
    write("an update sets the field", "b", "v2", "carol", {"shape": "flat"}, "merge")

    write("create a third", "c", "v1", "alice", {"size": 1})
    write("the only manager moves to v2", "c", "v2", "alice", {"size": 1})
    write("and then sets the field", "c", "v2", "alice", {"size": 1, "shape": "flat"})


def scenario_conversion_by_webhook(c):
    def convert(_path, review):
        request = review["request"]
        key = "size" if request["desiredAPIVersion"].endswith("/v1") else "count"
        objects = [
            {
                **obj,
                "apiVersion": request["desiredAPIVersion"],
                "spec": {key: next(iter(obj["spec"].values()))},
            }
            for obj in request["objects"]
        ]
        result = {"status": "Failed", "message": "unlucky"} if objects[0]["spec"][key] == 13 else {"status": "Success"}
        response = {"uid": request["uid"], "result": result, "convertedObjects": objects}
        return {"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response}

    def counting(count, name):
        return {**widget(c, {"count": count}, name), "apiVersion": f"{group(c)}/v2"}

    with webhook(convert) as hook:
        config = {"conversionReviewVersions": ["v1"], "clientConfig": hook.client_config("/convert")}
        versions = version(record_of(size=INTEGER)), version(record_of(count=INTEGER), "v2", storage=False)
        first = define(c, *versions, conversion={"strategy": "Webhook", "webhook": config})
        second = first.replace("/v1/", "/v2/")
        c.create(first, widget(c, {"size": 1}))
        c.see("written in the other version", c.post(second, counting(2, "b")))
        for label, path in (("v1", first), ("v2", second)):
            c.see(f"list {label}", [[item["apiVersion"], item["spec"]] for item in c.get(path).body["items"]])
        c.see("patched", c.patch(f"{second}/a", {"spec": {"count": 3}}).body["spec"])
        c.see("stored", c.get(f"{first}/a").body["spec"])
        c.see(
            "a conflict across versions", c.patch(f"{first}/b", widget(c, {"size": 9}, "b"), "apply", fieldManager="x")
        )
        forced = c.patch(f"{first}/b", widget(c, {"size": 9}, "b"), "apply", fieldManager="x", force="true")
        c.see("forced", forced, managed_fields=True)
        c.see("applied", c.patch(f"{second}/c", counting(4, "c"), "apply", fieldManager="x"), managed_fields=True)
        c.see("refused", c.post(second, counting(13, "d")).code)
        c.delete(definition_path(c))
        c.gone(definition_path(c))


def scenario_explain(c):
    size = {**INTEGER, "description": "How large it is.", "default": 1}
    spec = record_of(
        required=["size"], size=size, port={"x-kubernetes-int-or-string": True}, tags=list_of(STRING, "set")
    )
    define(c, version({**spec, "description": "What is wanted."}))
    arguments = ("explain", "widgets.spec", f"--api-version={group(c)}/v1")
    c.see("spec", c.until(lambda: c.kubectl(*arguments).out))
    schemas = c.get(f"/openapi/v3/apis/{group(c)}/v1").body["components"]["schemas"]
    c.see("published", schemas[f"com.example.{c.ns}.v1.Widget"]["properties"]["spec"])


def scenario_a_namespace_takes_a_new_kind_with_it(c):
    define(c, version())
    doomed = f"{c.ns}-doomed"
    c.create("/api/v1/namespaces", {"metadata": {"name": doomed}})
    c.create(f"/apis/{group(c)}/v1/namespaces/{doomed}/widgets", widget(c, {}))
    c.delete(f"/api/v1/namespaces/{doomed}")
    c.gone(f"/api/v1/namespaces/{doomed}", 90)
    c.see("left", c.get(f"/apis/{group(c)}/v1/widgets").body["items"])
