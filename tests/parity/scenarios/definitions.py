"""What makes a CustomResourceDefinition acceptable, and what may change in one."""

import base64
import ssl
from datetime import datetime

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ed25519
from cryptography.hazmat.primitives.serialization import Encoding

from tests.parity.scenarios.crds import (
    ANYTHING,
    DEFINITIONS,
    INTEGER,
    STRING,
    conditions,
    define,
    definition,
    definition_path,
    group,
    record_of,
    refusal,
    version,
    widget,
)

EMBEDDED = {"x-kubernetes-embedded-resource": True}


def attempt(c, *versions, messages=True, **spec):
    return refusal(c.post(DEFINITIONS, definition(c, *versions, **spec), dryRun="All"), messages)


def list_of(items, list_type, *keys):
    return {"type": "array", "items": items, "x-kubernetes-list-type": list_type, "x-kubernetes-list-map-keys": keys}


def scenario_names(c):
    for label, names in {
        "capitals": {"plural": "widgets", "singular": "Widget", "kind": "Widget", "shortNames": ["W"]},
        "no kind": {"plural": "widgets"},
        "odd kind": {"plural": "widgets", "kind": "Wid_get", "categories": ["a.b"]},
        "same list kind": {"plural": "widgets", "kind": "Widget", "listKind": "Widget"},
    }.items():
        c.see(label, attempt(c, version(), names=names))
    c.see("no dot", attempt(c, version(), group="widgets"))
    c.see("scope", attempt(c, version(), scope="Global"))
    c.see("no versions", attempt(c))
    c.see("odd version", attempt(c, version(name="V1")))
    c.see("twice", attempt(c, version(), version(storage=False)))
    c.see("warning", attempt(c, version(deprecationWarning="old")))
    c.see("unprintable warning", attempt(c, version(deprecated=True, deprecationWarning="é\n")))
    c.see(
        "keeps unknown fields", attempt(c, version(record_of(a={**STRING, "default": ""})), preserveUnknownFields=True)
    )


def scenario_protected_groups(c):
    for note in (None, "", "soon", "unapproved, experimental", "https://example.com/review/1"):
        metadata = {"name": f"widgets.{c.ns}.k8s.io", "annotations": {"api-approved.kubernetes.io": note}}
        body = {**definition(c, version(), group=f"{c.ns}.k8s.io"), "metadata": metadata}
        c.see(repr(note), refusal(c.post(DEFINITIONS, body, dryRun="All")))


def scenario_structure(c):
    for label, spec in {
        "untyped items": {"type": "array", "items": {"minimum": 1}},
        "no items": {"type": "array"},
        "tuple": {"type": "array", "items": [STRING]},
        "null": {"type": "null"},
        "reference": {"$ref": "#/a"},
        "dialect": {**STRING, "$schema": "a"},
        "dependencies": {**STRING, "dependencies": {}},
        "unique": {"type": "array", "items": STRING, "uniqueItems": True},
        "closed": {**record_of(a=STRING), "additionalProperties": False},
        "says it prunes": {"type": "object", "x-kubernetes-preserve-unknown-fields": False},
        "typed choice": {**STRING, "anyOf": [{**STRING, "default": "a", "nullable": True}], "not": {"title": "a"}},
        "either": {"x-kubernetes-int-or-string": True, "allOf": [{"anyOf": [INTEGER, STRING]}, {"minimum": 1}]},
        "either the wrong way round": {"x-kubernetes-int-or-string": True, "anyOf": [STRING, INTEGER]},
        "empty resource": {"type": "object", **EMBEDDED},
        "resource with an odd kind": {**record_of(kind=INTEGER), **EMBEDDED},
        "lookahead": {**STRING, "pattern": "a(?=b)"},
        "open bracket": {**STRING, "pattern": "[a"},
        "set of records": list_of(record_of(a=STRING), "set"),
        "map without keys": list_of(record_of(a=STRING), "map"),
        "optional key": list_of(record_of(a={**STRING, "nullable": True}), "map", "a", "b"),
        "keys of an atomic list": list_of(STRING, "atomic", "a"),
        "map type of a string": {**STRING, "x-kubernetes-map-type": "whole"},
    }.items():
        c.see(label, attempt(c, version(spec)))
    for label, root in {
        "array at the root": {"type": "array", "items": STRING},
        "nullable root": {"type": "object", "nullable": True, "additionalProperties": STRING},
        "labels": record_of(metadata=record_of(labels=ANYTHING)),
        "default name": record_of(metadata={"type": "object", "properties": {"name": {**STRING, "default": "a"}}}),
        "only in a choice": {"type": "object", "oneOf": [{"properties": {"a": {"minimum": 1}}}]},
    }.items():
        c.see(label, attempt(c, version(schema={"openAPIV3Schema": root})))
    choosy = version(schema={"openAPIV3Schema": {"type": "object", "not": {}}}, subresources={"status": {}})
    c.see("choices beside a status", attempt(c, choosy, messages=False))
    c.see("one of two versions", attempt(c, version(), version({}, "v2", storage=False)))
    odd = record_of(
        a={**STRING, "format": "colour"}, b={**STRING, "format": "k8s-short-name"}, c={**INTEGER, "format": "x"}
    )
    c.see("unknown formats", sorted(c.post(DEFINITIONS, definition(c, version(odd)), dryRun="All").warnings))


def scenario_defaults(c):
    for label, spec in {
        "wrong type": {**INTEGER, "default": "a"},
        "too small": {**INTEGER, "minimum": 2, "default": 1},
        "unknown field": {**record_of(a=STRING), "default": {"b": 1}},
        "incomplete": {**record_of(required=["a"], a={**STRING, "default": "a"}), "default": {}},
        "breaks a rule": {**INTEGER, "default": 1, "x-kubernetes-validations": [{"rule": "self > 1"}]},
        "resource without a kind": {**ANYTHING, **EMBEDDED, "default": {"apiVersion": "v1"}},
        "bad name inside": {**record_of(metadata=record_of(name={**STRING, "default": "a/b"})), **EMBEDDED},
        "in a map": {"type": "object", "additionalProperties": {**INTEGER, "default": "unchecked"}},
    }.items():
        c.see(label, attempt(c, version(spec)))


def scenario_columns_scale_and_selection(c):
    columns = [{"name": "", "type": "text", "format": "hex", "jsonPath": "spec"}, {"name": "A"}]
    c.see("columns", attempt(c, version(additionalPrinterColumns=columns)))
    scale = {"specReplicasPath": ".status.a", "statusReplicasPath": "a", "labelSelectorPath": ".metadata.a"}
    c.see("scale", attempt(c, version(subresources={"scale": scale})))
    c.see("empty scale", attempt(c, version(subresources={"scale": {}})))
    spec = record_of(
        **dict.fromkeys("abcdefghi", STRING), n={"type": "number"}, m={"type": "object", "additionalProperties": STRING}
    )
    for label, paths in {
        "fine": [".spec.a", ".spec.m.key"],
        "bad": ["", "spec.a", ".spec.z", ".spec['a']", ".spec.n", ".spec.", ".spec.a", ".spec.a"],
        "many": [f".spec.{field}" for field in "abcdefghi"],
    }.items():
        c.see(
            f"select {label}",
            attempt(c, version(spec, selectableFields=[{"jsonPath": json_path} for json_path in paths])),
        )
    selecting = {"selectableFields": [{"jsonPath": ".spec.a"}]}
    c.see("only one version selects", attempt(c, version(spec, **selecting), version(spec, "v2", storage=False)))
    other = version(record_of(a=STRING), "v2", storage=False, **selecting)
    c.see("both select, with different schemas", attempt(c, version(spec, **selecting), other))


def scenario_conversion(c):
    def webhook(versions=("v1",), **config):
        return {"strategy": "Webhook", "webhook": {"conversionReviewVersions": versions, "clientConfig": config}}

    for label, conversion in {
        "strategy": {"strategy": "Magic"},
        "no webhook": {"strategy": "Webhook"},
        "unwanted": {**webhook(url="https://127.0.0.1"), "strategy": "None"},
        "nowhere": webhook(),
        "plain": webhook(url="http://127.0.0.1/?a"),
        "service": webhook(service={"name": "a", "port": 0, "path": "a"}),
        "versions": webhook(["v2", "v2", "V3"], url="https://127.0.0.1"),
    }.items():
        c.see(label, attempt(c, version(), conversion=conversion))
    define(c, version())
    placeholder = {"spec": {"conversion": webhook(url="https://127.0.0.1", caBundle="Cg==")}}
    c.see("a placeholder, once established", refusal(c.patch(definition_path(c), placeholder, dryRun="All")))


def scenario_bundle_of_an_unknown_version(c):
    key, name = ed25519.Ed25519PrivateKey.generate(), x509.Name.from_rfc4514_string("CN=a")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, datetime(2001, 1, 1), datetime(2002, 1, 1))
    version_3, version_8 = b"\xa0\x03\x02\x01\x02", b"\xa0\x03\x02\x01\x07"
    certificate = builder.sign(key, None).public_bytes(Encoding.DER).replace(version_3, version_8, 1)
    bundle = base64.b64encode(ssl.DER_cert_to_PEM_cert(certificate).encode()).decode()
    c.alias(bundle, "$BUNDLE")
    define(c, version())
    webhook = {"conversionReviewVersions": ["v1"], "clientConfig": {"url": "https://127.0.0.1", "caBundle": bundle}}
    change = {"spec": {"conversion": {"strategy": "Webhook", "webhook": webhook}}}
    c.see("refused", refusal(c.patch(definition_path(c), change, dryRun="All")))


def scenario_default_of_a_list_without_keys(c):
    items = record_of(rules=[{"rule": "self.a == 'a'"}], a=STRING)
    keyless = {**list_of(items, "map"), "default": [{"a": "a"}]}
    c.see("rule on its items", attempt(c, version(keyless)))
    rules = [{"rule": "self == oldSelf"}, {"rule": "(self + self).size() > 0"}]
    c.see("rules on itself", attempt(c, version({**keyless, "x-kubernetes-validations": rules})))


def scenario_updates(c):
    define(c, version())

    def change(**spec):
        return refusal(c.patch(definition_path(c), {"spec": spec}))

    c.see("scope and kind", change(scope="Cluster", names={"kind": "Gadget"}))
    c.see("group and plural", change(group="example.org", names={"plural": "gadgets"}))
    c.see("a broken schema", change(versions=[version({})]))
    c.see("a new storage version", change(versions=[version(storage=False), version(name="v2")]))
    c.see("dropping the old one", change(versions=[version(name="v2")]))
    migrated = c.patch(f"{definition_path(c)}/status", {"status": {"storedVersions": ["v2"]}})
    c.see("migrated", migrated.body["status"]["storedVersions"])
    c.see("dropping it now", change(versions=[version(name="v2")]))
    c.see("odd names", refusal(c.patch(f"{definition_path(c)}/status", {"status": {"acceptedNames": {"plural": "A"}}})))


def scenario_name_conflicts(c):
    widgets = define(c, version(), names={"plural": "widgets", "kind": "Widget", "shortNames": ["w"]})
    c.create(widgets, widget(c, {}))
    rival, gadgets = f"{DEFINITIONS}/gadgets.{group(c)}", c.path(f"{group(c)}/v1", "gadgets")
    c.later_delete(rival)
    body = definition(c, version(), names={"plural": "gadgets", "kind": "Gadget", "shortNames": ["w", "widget"]})
    c.create(DEFINITIONS, {**body, "metadata": {"name": f"gadgets.{group(c)}"}})
    c.see("refused", c.until(lambda: conditions(c, rival)))
    c.see("holds", c.get(rival).body["status"]["acceptedNames"])
    c.see("not served", c.get(gadgets).code)
    c.delete(definition_path(c))
    c.until(lambda: c.get(gadgets).code == 200)
    c.see("once the names are free", c.get(rival).body["status"]["acceptedNames"])
