"""Strict field validation and field selectors on custom objects, and their kinds in aggregated discovery."""

import contextlib

from tests.parity.scenarios.crds import ANYTHING, STRING, define, definition_path, group, record_of, version, widget
from tests.parity.scenarios.discovery import AGGREGATED
from tests.parity.scenarios.every_resource import resources
from tests.parity.scenarios.lifecycles import watching
from tests.support.webhooks import webhook


def apply_yaml(c, path, text, mode="Strict", metadata=""):
    head = f"apiVersion: {group(c)}/v1\nkind: Widget\nmetadata:\n  name: a\n{metadata}"
    return c.patch(f"{path}/a", (head + text).encode(), "apply", fieldManager="m", fieldValidation=mode, dryRun="All")


def scenario_strict_apply(c):
    template = record_of(metadata=record_of(name=STRING), spec={"type": "object"})
    template["x-kubernetes-embedded-resource"] = True
    widgets = define(c, version(record_of(colour=STRING, template=template, closed=record_of(a=STRING)) | ANYTHING))
    embedded = "spec:\n  template:\n    {}: example.com/v1\n    kind: Part\n    metadata:\n      name: a\n"
    documents = {
        "valid": "spec:\n  colour: red\n",
        "unknown where any is kept": "spec:\n  other: 1\n",
        "unknown at the root": "other: 1\nspec:\n  colour: red\n",
        "unknown in a closed object": "spec:\n  closed:\n    other: 1\n",
        "known twice": "spec:\n  colour: red\n  colour: blue\n",
        "unknown twice": "spec:\n  other: 1\n  colour: red\n  other: 2\n",
        "embedded": embedded.format("apiVersion"),
        "unknown in embedded metadata": embedded.format("apiVersion") + "      other: 1\n",
    }
    for label, text in documents.items():
        for mode in ("Strict", "Warn"):
            c.see(f"{label}, {mode}", apply_yaml(c, widgets, text, mode))
    c.see("unknown in metadata", apply_yaml(c, widgets, documents["valid"], metadata="  other: 1\n"))
    everywhere = apply_yaml(c, widgets, embedded.format("apiversion") + "      other: 1\n", metadata="  other: 1\n")
    # Kubernetes names whichever it meets first.
    c.see("unknown in both", [everywhere.code, "metadata.other: field not declared in" in everywhere.body["message"]])


def scenario_strict_without_a_schema(c):
    widgets = define(c, version(schema={"openAPIV3Schema": ANYTHING}))
    c.see("unknown", apply_yaml(c, widgets, "other: 1\nspec:\n  parts:\n  - name: a\n"))
    c.see("unknown in metadata", apply_yaml(c, widgets, "spec: {}\n", metadata="  other: 1\n"))
    built_in = {"metadata": {"name": "a", "other": 1}}
    c.see("in a built-in kind's metadata", c.post(c.path("v1", "configmaps"), built_in, fieldValidation="Strict"))


def convert_address(_path, review):
    """v1 has an address where v2 has a host and a port."""
    request = review["request"]

    def converted(obj):
        if request["desiredAPIVersion"].endswith("/v1"):
            spec = {"address": ":".join(obj["spec"].values())}
        else:
            spec = dict(zip(("host", "port"), obj["spec"]["address"].split(":"), strict=False))
        return obj | {"apiVersion": request["desiredAPIVersion"], "spec": spec}

    objects = [converted(obj) for obj in request["objects"]]
    response = {"uid": request["uid"], "result": {"status": "Success"}, "convertedObjects": objects}
    return {"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response}


def scenario_each_version_has_its_own_selectable_fields(c):
    def selecting(name, *fields, **more):
        selectable = [{"jsonPath": f".spec.{field}"} for field in fields]
        return version(record_of(**dict.fromkeys(fields, STRING)), name, selectableFields=selectable, **more)

    with webhook(convert_address) as hook, contextlib.ExitStack() as stack:
        config = {"conversionReviewVersions": ["v1"], "clientConfig": hook.client_config("/convert")}
        versions = selecting("v1", "address"), selecting("v2", "host", "port", storage=False)
        old = define(c, *versions, conversion={"strategy": "Webhook", "webhook": config})
        new = old.replace("/v1/", "/v2/")
        selectors = {"spec.host=a": new, "spec.host=a,spec.port=80": new, "spec.address=a:80": old}
        watches = {
            selector: stack.enter_context(watching(c, path, fieldSelector=selector, resourceVersion="0"))
            for selector, path in selectors.items()
            if c.until(lambda path=path: c.get(path, resourceVersion="0").code == 200)
        }

        def create(name, **spec):
            c.create(new, widget(c, spec, name) | {"apiVersion": f"{group(c)}/v2"})

        def listed(path, selector):
            return [item["metadata"]["name"] for item in c.get(path, fieldSelector=selector).body["items"]]

        create("one", host="a", port="80"), create("two", host="a", port="81"), create("three", host="b")
        c.see("lists", {selector: listed(path, selector) for selector, path in selectors.items()})
        c.see("a field that is absent", listed(new, "spec.port="))
        c.see("the other version's field", c.get(old, fieldSelector="spec.host=a"))
        c.delete(new, fieldSelector="spec.host=a,spec.port=80")
        c.patch(f"{new}/two", {"spec": {"host": "b"}})
        c.see("left", [listed(new, "spec.host=a"), listed(new, "spec.host=b")])
        create("last", host="a", port="80")
        for selector, events in watches.items():
            seen = []
            while not seen or seen[-1][1] != "last":
                event = next(events)
                seen.append([event["type"], event["object"]["metadata"]["name"], event["object"]["spec"]])
            c.see(f"watch {selector}", seen)
        c.delete(definition_path(c))
        c.gone(definition_path(c))


def aggregated(c):
    """The entries of aggregated discovery, by API version and resource."""
    groups = [item for root in ("/api", "/apis") for item in c.call("GET", root, headers=AGGREGATED).body["items"]]
    return {
        (f"{item['metadata'].get('name', '')}/{served['version']}".lstrip("/"), resource["resource"]): resource
        for item in groups
        for served in item["versions"]
        for resource in served.get("resources", [])
    }


def scenario_aggregated_discovery_has_every_kind(c):
    entries = aggregated(c)
    for api_version, entry, _ in resources(c, "create"):
        c.see(f"{api_version} {entry['name']}", " ".join(entries[api_version, entry["name"]]["verbs"]))
    scale = {"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size"}
    names = {"plural": "widgets", "kind": "Widget", "shortNames": [c.ns], "categories": [f"all{c.ns}"]}
    define(c, version(subresources={"status": {}, "scale": scale}), names=names)
    key = f"{group(c)}/v1", "widgets"
    c.see("custom", c.until(lambda: aggregated(c).get(key)))
    c.delete(definition_path(c))
    c.until(lambda: key not in aggregated(c))
