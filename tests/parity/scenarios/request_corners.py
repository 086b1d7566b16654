"""Requests at the edge of what the server takes: odd versions, strictness, sizes and forms of answer."""

import base64

from tests.parity.scenarios.crds import ANYTHING, STRING, define, group, record_of, version

TABLE = "application/json;as=Table;v=v1;g=meta.k8s.io"
METADATA = "application/json;as=PartialObjectMetadata;v=v1;g=meta.k8s.io"
VERSIONS = ("v1", "abc", "-1", "+1", "0", "00", "1", "1.0", " 1", str(2**63), str(2**64 - 1), str(2**64))


def outcome(reply):
    return [reply.code, reply.body.get("message"), reply.warnings]


def scenario_a_version_on_a_new_object(c):
    maps, leases = c.path("v1", "configmaps"), c.path("coordination.k8s.io/v1", "leases")
    for index, text in enumerate(VERSIONS):
        metadata = {"name": f"a{index}", "resourceVersion": text}
        c.see(f"dry {text}", c.post(maps, {"metadata": metadata}, dryRun="All"))
        c.see(f"create {text}", c.post(maps, {"metadata": metadata}))
        c.see(f"put {text}", outcome(c.put(f"{leases}/a{index}", {"metadata": metadata})))
        body = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata}
        c.see(f"apply {text}", outcome(c.patch(c.path("v1", "secrets", f"a{index}"), body, "apply", fieldManager="m")))


def scenario_a_version_on_an_update(c):
    c.create(c.path("v1", "configmaps"), {"metadata": {"name": "a"}})
    for text in VERSIONS:
        body = {"metadata": {"name": "a", "resourceVersion": text}}
        c.see(f"put {text}", outcome(c.put(c.path("v1", "configmaps", "a"), body)))
        c.see(f"patch {text}", outcome(c.patch(c.path("v1", "configmaps", "a"), body)))


def scenario_strict_errors_in_document_order(c):
    deployments = c.path("apps/v1", "deployments")
    widgets = define(c, version(record_of(a=STRING, items={"type": "array", "items": record_of(a=STRING)})))
    template = '"template":{"metadata":{"labels":{"a":"b"}},"spec":{"containers":[{"name":"a","image":"a"%s}]}}'
    specs = {
        "unknown first": '"z":1,"replicas":2,"replicas":3,' + template % "",
        "duplicate first": '"replicas":2,"replicas":3,"z":1,' + template % "",
        "between": '"replicas":2,"z":1,"replicas":3,"y":1,' + template % "",
        "an unknown field twice": '"z":1,"z":2,' + template % "",
        "within an unknown field": '"z":{"a":1,"a":2},' + template % "",
        "nested": template % ',"z":1,"image":"b"' + ',"y":1,"paused":true,"paused":true',
        "in a repeated field": '"strategy":{"z":1},"strategy":{"y":1},' + template % "",
    }
    for index, (name, spec) in enumerate(specs.items()):
        body = (
            f'{{"metadata":{{"name":"d{index}"}},"spec":{{"selector":{{"matchLabels":{{"a":"b"}}}},{spec}}}}}'.encode()
        )
        for mode in ("Strict", "Warn"):
            c.see(f"{name} {mode}", outcome(c.post(deployments, body, fieldValidation=mode)))
        as_yaml = c.call("POST", deployments, body, {"Content-Type": "application/yaml"}, fieldValidation="Strict")
        c.see(f"{name} as YAML", as_yaml.code)
    for kind in ("merge", "strategic"):
        reply = c.patch(f"{deployments}/d0", b'{"spec":{"z":1,"replicas":2,"replicas":3,"y":1}}', kind)
        c.see(kind, outcome(reply))
    typed = f'"apiVersion":"{group(c)}/v1","kind":"Widget"'
    body = f'{{{typed},"z":1,"spec":{{"y":1,"a":"1","a":"2"}},"metadata":{{"x":1,"name":"a","name":"a"}}}}'
    c.see("custom", outcome(c.post(widgets, body.encode(), fieldValidation="Strict")))


def scenario_apply_under_a_bare_object(c):
    bare, embedded = {"type": "object"}, {"x-kubernetes-embedded-resource": True}
    spec = record_of(
        bare=bare,
        template={**record_of(metadata=bare, spec=bare), **embedded},
        openTemplate={**record_of(metadata=bare, spec=bare), **embedded, **ANYTHING},
        plain=record_of(metadata=bare),
        empty={**bare, "properties": {}},
        partlyOpen={**record_of(bare=bare, closed=record_of(a=STRING)), **ANYTHING},
        items={"type": "array", "items": bare},
    )
    widgets, pod = define(c, version(spec)), {"apiVersion": "v1", "kind": "Pod"}
    specs = {
        "bare": {"bare": {"a": 1, "b": {"c": [2]}}},
        "metadata": {"template": {**pod, "metadata": {"name": "a", "labels": {"a": "b"}}}},
        "unknown metadata": {"template": {**pod, "metadata": {"name": "a", "z": 1}}},
        "empty metadata": {"template": {**pod, "metadata": {"creationTimestamp": None, "labels": {}}}},
        "spec": {"template": {**pod, "spec": {"a": 1}}},
        "open template": {"openTemplate": {**pod, "metadata": {"name": "a"}, "spec": {"a": 1}, "z": 1}},
        "plain": {"plain": {"metadata": {"labels": {"a": "b"}}}},
        "empty": {"empty": {"a": 1}},
        "partly open": {"partlyOpen": {"bare": {"a": 1}, "z": 1}},
        "closed within open": {"partlyOpen": {"closed": {"z": 1}}},
        "items": {"items": [{"a": 1}]},
    }
    for index, (name, spec) in enumerate(specs.items()):
        for mode in ("Strict", "Warn"):
            metadata = {"name": f"{mode.lower()}{index}"}
            body = {"apiVersion": f"{group(c)}/v1", "kind": "Widget", "metadata": metadata, "spec": spec}
            for attempt in ("first", "second"):
                reply = c.patch(f"{widgets}/{metadata['name']}", body, "apply", fieldManager="m", fieldValidation=mode)
                c.see(f"{name} {mode} {attempt}", reply, managed_fields=True)


def scenario_apply_with_malformed_metadata(c):
    widgets = define(c, version(record_of(template={**ANYTHING, "x-kubernetes-embedded-resource": True})))
    template = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": None}}
    for name, metadata, spec in (("a", {"creationTimestamp": ""}, {}), ("b", {}, {"template": template})):
        body = {"apiVersion": f"{group(c)}/v1", "kind": "Widget", "metadata": {"name": name, **metadata}, "spec": spec}
        c.see(name, [c.patch(f"{widgets}/{name}", body, "apply", fieldManager="m") for _ in range(2)])


def scenario_bytes_count_once_decoded(c):
    def encoded(size):
        return base64.b64encode(b"\xff" * size).decode()

    metadata = {"generateName": "a", "annotations": {"a": "x" * 200_000}}
    for plural, field in (("secrets", "data"), ("configmaps", "binaryData")):
        for size in (2**20 - 1, 2**20 + 1):
            reply = c.post(c.path("v1", plural), {"metadata": metadata, field: {"a": encoded(size)}})
            c.see(f"{plural} {size}", [reply.code, "managedFields" in reply.body["metadata"]])


def scenario_tables_of_what_is_not_listed(c):
    c.create(
        c.path("v1", "pods"),
        {"metadata": {"name": "a"}, "spec": {"containers": [{"name": "a", "image": "a"}], "schedulerName": "none"}},
    )
    access = {"spec": {"nonResourceAttributes": {"path": "/", "verb": "get"}}}
    requests = {
        "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews": access,
        "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews": {"spec": {"namespace": "a"}},
        "/apis/authentication.k8s.io/v1/tokenreviews": {"spec": {"token": "a"}},
        "/apis/authentication.k8s.io/v1/selfsubjectreviews": {},
        c.path("v1", "serviceaccounts", "default", "token"): {},
        c.path("v1", "pods", "a", "eviction?dryRun=All"): {"metadata": {"name": "a"}},
        c.path("v1", "pods", "a", "binding?dryRun=All"): {"metadata": {"name": "a"}, "target": {"name": "n"}},
        c.path("v1", "configmaps"): {"metadata": {"generateName": "a"}},
    }
    for path, body in requests.items():
        for accept in (TABLE, f"{TABLE},application/json", METADATA):
            reply = c.call("POST", path, body, {"Accept": accept})
            c.see(f"{path.rpartition('/')[2]} {accept}", [reply.code, reply.body["kind"], reply.body.get("message")])
    for path in (
        c.path("v1", "pods", "a", "status"),
        c.path("v1", "pods", "a", "resize"),
        c.path("v1", "pods", "a", "ephemeralcontainers"),
        f"/api/v1/namespaces/{c.ns}/status",
    ):
        reply = c.call("GET", path, None, {"Accept": f"{TABLE},application/json"})
        c.see(path.replace(c.ns, "own"), [reply.code, reply.body["kind"]])


def scenario_patches_of_null(c):
    c.create(c.path("v1", "configmaps"), {"metadata": {"name": "a"}})
    for kind, body in (("json", b"null"), ("json", b"[null]"), ("strategic", b"null"), ("merge", b"null")):
        c.see(f"{kind} {body.decode()}", c.patch(c.path("v1", "configmaps", "a"), body, kind).code)


def scenario_the_name_in_the_body_of_a_subresource(c):
    paths = ("pods", "a", "eviction"), ("pods", "a", "binding"), ("serviceaccounts", "default", "token")
    for path in paths:
        for name in ("", "other"):
            c.see(f"{path[-1]} {name}", outcome(c.post(c.path("v1", *path), {"metadata": {"name": name}})))


def scenario_integers_in_a_query(c):
    for text in (str(2**63 - 1), str(2**63), str(-(2**63)), "0" * 30 + "1", "+1", "1_0", "٣"):
        c.see(text, outcome(c.get(c.path("v1", "secrets"), limit=text)))
