"""Custom resources: their definitions, schemas, rules, versions and subresources."""

DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
STRING, INTEGER = {"type": "string"}, {"type": "integer"}
ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}


def record_of(rules=(), required=(), **properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(required),
        "x-kubernetes-validations": list(rules),
    }


def version(spec=ANYTHING, name="v1", **fields):
    return {
        "name": name,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": record_of(spec=spec, status=ANYTHING)},
        **fields,
    }


def group(c):
    return f"{c.ns}.example.com"


def definition(c, *versions, **spec):
    spec = {
        "group": group(c),
        "scope": "Namespaced",
        "names": {"plural": "widgets", "kind": "Widget"},
        "versions": versions,
        **spec,
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"widgets.{group(c)}"},
        "spec": spec,
    }


def definition_path(c):
    return f"{DEFINITIONS}/widgets.{group(c)}"


def conditions(c, path):
    return {condition["type"]: condition for condition in c.get(path).body["status"].get("conditions") or []}


def define(c, *versions, **spec):
    """Installs the Widget kind and returns the path of its v1 collection."""
    c.later_delete(definition_path(c))
    c.create(DEFINITIONS, definition(c, *versions, **spec))
    c.until(lambda: conditions(c, definition_path(c)).get("Established", {}).get("status") == "True")
    widgets = c.path(f"{group(c)}/v1", "widgets")
    c.until(lambda: c.get(widgets).code == 200)
    return widgets


def widget(c, spec, name="a", **fields):
    return {"apiVersion": f"{group(c)}/v1", "kind": "Widget", "metadata": {"name": name}, "spec": spec, **fields}


def refusal(reply, messages=True):
    if reply.code < 400:
        return reply.code
    causes = reply.body.get("details", {}).get("causes", [])
    return [
        reply.code,
        reply.body["reason"],
        *sorted([cause.get("field", ""), cause["reason"], cause["message"] if messages else ""] for cause in causes),
    ]


def scenario_establishing(c):
    c.later_delete(definition_path(c))
    names = {"plural": "widgets", "kind": "Widget", "shortNames": [c.ns], "categories": [f"{c.ns}-all"]}
    c.see("created", c.post(DEFINITIONS, definition(c, version(subresources={"status": {}}), names=names)))
    c.until(lambda: conditions(c, definition_path(c)).get("Established", {}).get("status") == "True")
    c.see("status", c.get(definition_path(c)).body["status"])
    c.until(lambda: c.get(f"/apis/{group(c)}/v1").code == 200)
    resources = c.get(f"/apis/{group(c)}/v1").body["resources"]
    for resource in resources:
        resource.pop("storageVersionHash", None)
    c.see("resources", {resource["name"]: {**resource, "verbs": sorted(resource["verbs"])} for resource in resources})
    c.see("group", c.until(lambda: [entry for entry in c.get("/apis").body["groups"] if entry["name"] == group(c)]))


def scenario_bad_definitions(c):
    def attempt(body):
        return refusal(c.post(DEFINITIONS, body, dryRun="All"), messages=False)

    c.see("wrong name", attempt({**definition(c, version()), "metadata": {"name": f"widget.{group(c)}"}}))
    c.see("no schema", attempt(definition(c, version(schema=None))))
    c.see("two storage versions", attempt(definition(c, version(), version(name="v2"))))
    for label, spec in {
        "field without a type": record_of(size={}),
        "array without items": record_of(parts={"type": "array"}),
        "default of the wrong type": record_of(size={**INTEGER, "default": "big"}),
        "map list without keys": record_of(
            parts={"type": "array", "items": record_of(name=STRING), "x-kubernetes-list-type": "map"}
        ),
        "rule that does not parse": record_of([{"rule": "self.size >"}], size=INTEGER),
        "rule on an unknown field": record_of([{"rule": "self.weight > 0"}], size=INTEGER),
    }.items():
        c.see(label, attempt(definition(c, version(spec))))


def scenario_life_of_an_object(c):
    widgets = define(c, version(record_of(size=INTEGER)))
    made = c.post(widgets, widget(c, {"size": 1}))
    c.see("create", made, managed_fields=True)
    c.see("list", c.get(widgets))
    c.see("no kind", c.post(widgets, {"metadata": {"name": "b"}}).code)
    c.see("an update needs a version", refusal(c.put(f"{widgets}/a", widget(c, {"size": 2})), messages=False))
    c.see("update", c.put(f"{widgets}/a", {**made.body, "spec": {"size": 2}}).body["metadata"]["generation"])
    c.see("label", c.patch(f"{widgets}/a", {"metadata": {"labels": {"a": "b"}}}).body["metadata"]["generation"])
    c.see(
        "status without the subresource",
        c.patch(f"{widgets}/a", {"status": {"ok": True}}).body["metadata"]["generation"],
    )
    c.see("no status subresource", c.get(f"{widgets}/a/status").code)
    c.see("no strategic patch", c.patch(f"{widgets}/a", {}, "strategic"))
    c.see("delete", c.delete(f"{widgets}/a"))
    c.see("missing", c.get(f"{widgets}/a"))
    c.see(
        "events",
        [event["type"] for event in c.watch(widgets, resourceVersion=made.body["metadata"]["resourceVersion"]).body],
    )


def scenario_pruning(c):
    schema = record_of(
        size=INTEGER,
        parts={"type": "array", "items": record_of(name=STRING)},
        free={**ANYTHING, "properties": {"known": record_of(name=STRING)}},
        note={**STRING, "nullable": True},
    )
    widgets = define(c, version(schema))
    spec = {
        "size": None,
        "note": None,
        "colour": "red",
        "parts": [{"name": "a", "weight": 1}],
        "free": {"any": [{"x": None}], "known": {"name": "a", "other": 1}},
    }
    sent = widget(c, spec, metadata={"name": "a", "owner": "me"}, extra=1)
    c.see("strict", c.post(widgets, widget(c, {"colour": "red"}), fieldValidation="Strict"))
    made = c.post(widgets, sent)
    c.see("stored", made.body)
    c.see("warnings", sorted(made.warnings))


def scenario_defaulting(c):
    fields = {
        "size": {**INTEGER, "default": 1},
        "note": {**STRING, "nullable": True, "default": "none"},
        "always": {**record_of(mode={**STRING, "default": "auto"}), "default": {}},
        "optional": record_of(mode={**STRING, "default": "auto"}),
        "parts": {"type": "array", "items": record_of(count={**INTEGER, "default": 2})},
    }
    widgets = define(c, version(record_of(**fields)))
    c.see("empty", c.create(widgets, widget(c, {}))["spec"])
    c.see("nulls", c.create(widgets, widget(c, {"size": None, "note": None}, "b"))["spec"])
    c.see(
        "given",
        c.create(widgets, widget(c, {"size": 0, "note": "", "optional": {}, "parts": [{}, {"count": 5}]}, "c"))["spec"],
    )
    c.see("no spec", "spec" in c.create(widgets, widget(c, None, "d")))
    c.see("removed by a patch", c.patch(f"{widgets}/c", {"spec": {"size": None}}).body["spec"]["size"])
    c.patch(
        definition_path(c), {"spec": {"versions": [version(record_of(**fields, late={**STRING, "default": "new"}))]}}
    )
    c.see("a new default shows on reading", c.until(lambda: c.get(f"{widgets}/a").body["spec"].get("late")))


def scenario_schema_errors(c):
    schema = record_of(
        required=["size"],
        size={**INTEGER, "minimum": 1, "maximum": 9},
        mode={**STRING, "enum": ["Fast", "Slow"]},
        code={**STRING, "pattern": "^[a-z]+$", "minLength": 2, "maxLength": 4},
        since={**STRING, "format": "date-time"},
        tags={"type": "array", "items": STRING, "maxItems": 2, "x-kubernetes-list-type": "set"},
        weights={"type": "object", "additionalProperties": INTEGER},
    )
    widgets = define(c, version(schema))
    c.see("required", c.post(widgets, widget(c, {})))
    for label, spec in {
        "too small": {"size": 0},
        "too large": {"size": 10},
        "wrong type": {"size": "1"},
        "enum": {"mode": "fast"},
        "pattern": {"code": "AB"},
        "too short": {"code": "a"},
        "too long": {"code": "abcde"},
        "format": {"since": "today"},
        "too many": {"tags": ["a", "b", "c"]},
        "repeated": {"tags": ["a", "a"]},
        "item type": {"tags": [1]},
        "map value": {"weights": {"a": "heavy"}},
        "two at once": {"size": 0, "mode": "x"},
    }.items():
        c.see(label, refusal(c.post(widgets, widget(c, {"size": 1, **spec}))))


def scenario_rules(c):
    rules = [
        {"rule": "self.low <= self.high"},
        {"rule": "!(has(self.file) && has(self.url))", "message": "set file or url, not both"},
        {
            "rule": "self.high < 100",
            "messageExpression": "'too high for ' + self.owner",
            "reason": "FieldValueForbidden",
            "fieldPath": ".high",
        },
    ]
    short = {**STRING, "maxLength": 20}
    schema = record_of(
        rules,
        low={**INTEGER, "default": 0},
        high={**INTEGER, "default": 10},
        owner={**short, "default": "ann"},
        file=STRING,
        url={
            **STRING,
            "x-kubernetes-validations": [{"rule": "self.startsWith('https://')", "message": "must be https"}],
        },
        tags={
            "type": "array",
            "maxItems": 5,
            "items": short,
            "x-kubernetes-validations": [{"rule": "self.all(t, t.matches('^[a-z]+$'))", "message": "lower case only"}],
        },
    )
    widgets = define(c, version(schema))
    for label, spec in {
        "fine": {"low": 10, "tags": ["a"]},
        "no message": {"low": 11},
        "message": {"file": "a", "url": "https://example.com"},
        "expression, reason and path": {"high": 100},
        "on a string": {"url": "ftp://example.com"},
        "on a list": {"tags": ["a", "B"]},
        "two rules": {"low": 200, "high": 100},
    }.items():
        c.see(label, refusal(c.post(widgets, widget(c, spec), dryRun="All")))


def scenario_transition_rules(c):
    schema = record_of(
        [{"rule": "!has(oldSelf.zone) || has(self.zone)", "message": "zone cannot be removed"}],
        zone={**STRING, "x-kubernetes-validations": [{"rule": "self == oldSelf", "message": "zone is immutable"}]},
        size={**INTEGER, "x-kubernetes-validations": [{"rule": "self >= oldSelf", "message": "size only grows"}]},
    )
    widgets = define(c, version(schema))
    c.create(widgets, widget(c, {"size": 5}))
    for label, spec in {
        "first value": {"zone": "a"},
        "changed": {"zone": "b"},
        "removed": {"zone": None},
        "grown": {"size": 6},
        "shrunk": {"size": 1},
        "size removed": {"size": None},
        "size set again": {"size": 1},
    }.items():
        c.see(label, refusal(c.patch(f"{widgets}/a", {"spec": spec})))


def scenario_status_and_scale(c):
    scale = {
        "specReplicasPath": ".spec.size",
        "statusReplicasPath": ".status.size",
        "labelSelectorPath": ".status.selector",
    }
    widgets = define(c, version(subresources={"status": {}, "scale": scale}))
    c.see("create drops status", c.post(widgets, widget(c, {"size": 1}, status={"size": 9})))
    change = {"metadata": {"labels": {"a": "b"}}, "spec": {"size": 2}, "status": {"size": 1, "selector": "app=a"}}
    c.see("through status", c.patch(f"{widgets}/a/status", change))
    c.see("through the object", c.patch(f"{widgets}/a", {**change, "status": {"size": 7}}))
    c.see("read scale", c.get(f"{widgets}/a/scale"))
    c.see("write scale", c.patch(f"{widgets}/a/scale", {"spec": {"replicas": 4}}))
    c.see("afterwards", c.get(f"{widgets}/a"))


def scenario_several_versions(c):
    old = version(record_of(size=INTEGER), "v1beta1", storage=False, deprecated=True)
    widgets = define(
        c, old, version(record_of(size=INTEGER, colour=STRING)), version(name="v2", served=False, storage=False)
    )
    beta = widgets.replace("/v1/", "/v1beta1/")
    made = c.create(widgets, widget(c, {"size": 1, "colour": "red"}))
    c.see("read in the old version", c.get(f"{beta}/a"))
    c.see("one object", c.get(f"{beta}/a").body["metadata"]["uid"] == made["metadata"]["uid"])
    c.see("body of another version", c.post(beta, widget(c, {}, "b")).code)
    c.create(beta, widget(c, {"size": 2}, "b", apiVersion=f"{group(c)}/v1beta1"))
    c.see("listed in the new version", [[item["apiVersion"], item["spec"]] for item in c.get(widgets).body["items"]])
    c.see("not served", c.get(widgets.replace("/v1/", "/v2/")).code)
    c.until(lambda: c.get(f"/apis/{group(c)}").code == 200)
    c.see("discovery", c.get(f"/apis/{group(c)}"))
    c.see("stored versions", c.get(definition_path(c)).body["status"]["storedVersions"])


def scenario_columns_and_selectable_fields(c):
    columns = [
        {"name": "Colour", "type": "string", "jsonPath": ".spec.colour"},
        {"name": "Size", "type": "integer", "jsonPath": ".spec.size", "priority": 1},
        {"name": "Ready", "type": "string", "jsonPath": '.status.conditions[?(@.type=="Ready")].status'},
    ]
    selectable = [{"jsonPath": ".spec.colour"}, {"jsonPath": ".spec.size"}]
    widgets = define(
        c,
        version(
            record_of(colour=STRING, size=INTEGER, shape=STRING),
            additionalPrinterColumns=columns,
            selectableFields=selectable,
        ),
    )
    status = {"conditions": [{"type": "Synced", "status": "False"}, {"type": "Ready", "status": "True"}]}
    c.create(widgets, widget(c, {"colour": "red", "size": 3}, status=status))
    c.create(widgets, widget(c, {"size": 4}, "b"))
    table = c.call("GET", widgets, headers={"Accept": "application/json;as=Table;v=v1;g=meta.k8s.io"}).body
    c.see("columns", ["{name}|{type}|{format}|{priority}".format(**column) for column in table["columnDefinitions"]])
    c.see("cells", [row["cells"] for row in table["rows"]])
    for selector in ("spec.colour=red", "spec.colour=", "spec.size!=3", "spec.size=3,metadata.name=a"):
        c.see(selector, [item["metadata"]["name"] for item in c.get(widgets, fieldSelector=selector).body["items"]])
    c.see("not selectable", c.get(widgets, fieldSelector="spec.shape=round"))


def scenario_apply_follows_the_schema(c):
    keyed = {
        "type": "array",
        "items": record_of(required=["name"], name=STRING, size=INTEGER),
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["name"],
    }
    widgets = define(
        c, version(record_of(parts=keyed, plain={"type": "array", "items": STRING}, mode={**STRING, "default": "auto"}))
    )

    def apply(manager, **spec):
        return c.patch(f"{widgets}/a", widget(c, spec), "apply", fieldManager=manager)

    c.see("create", apply("alice", parts=[{"name": "x", "size": 1}], plain=["a"]), managed_fields=True)
    c.see("a keyed list merges", apply("bob", parts=[{"name": "y", "size": 2}]).body["spec"])
    c.see("a plain list is atomic", apply("bob", plain=["b"]))
    c.see("alice leaves", apply("alice").body["spec"])


def scenario_deleting_a_definition(c):
    widgets = define(c, version())
    c.create(widgets, widget(c, {}))
    c.create(widgets, widget(c, {}, metadata={"name": "held", "finalizers": ["example.com/hold"]}))
    c.see("finalizer", c.delete(definition_path(c)).body["metadata"]["finalizers"])
    c.gone(f"{widgets}/a")
    c.see("terminating", conditions(c, definition_path(c))["Terminating"]["status"])
    c.until(lambda: c.post(widgets, widget(c, {}, "late"), dryRun="All").code != 201)
    c.see("no new objects", c.post(widgets, widget(c, {}, "late")))
    c.patch(f"{widgets}/held", {"metadata": {"finalizers": None}})
    c.gone(definition_path(c))
    c.gone(widgets)
    c.gone(f"/apis/{group(c)}/v1")
    c.see("defined again, it is empty", c.get(define(c, version())).body["items"])
