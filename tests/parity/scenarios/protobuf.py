"""Answers to clients that accept only protobuf."""

import json

from kubeling._schema.compiled import builtin_schema
from kubeling._schema.serializer.protobuf import MAGIC, read_protobuf
from kubeling._schema.serializer.protobuf_wire import split

PROTOBUF = "application/vnd.kubernetes.protobuf"
METADATA = f"{PROTOBUF};as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
METADATA_LIST = f"{PROTOBUF};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"


def exchange(c, path, accept=PROTOBUF, method="GET", body=None, **headers):
    connection = c.server.connect()
    try:
        headers = {**c.server.headers, "Accept": accept, "Content-Type": "application/json", **headers}
        connection.request(method, path, body and json.dumps(body), headers)
        response = connection.getresponse()
        return response.status, response.headers["Content-Type"], response.read()
    finally:
        connection.close()


def names_in(body):
    """The envelope's type, and the names of the objects inside, read without their schemas."""
    envelope = split(body.removeprefix(MAGIC))
    type_meta, content = split(envelope[1][0]), split(envelope[2][0])
    seen = {"type": [type_meta[1][0].decode(), type_meta[2][0].decode()], "rest": [len(envelope[n][0]) for n in (3, 4)]}
    if seen["type"][1] == "Status":
        return {**seen, "status": read_protobuf(body, builtin_schema("io.k8s.apimachinery.pkg.apis.meta.v1.Status"))}
    if seen["type"][1].startswith("API"):
        return seen
    objects = map(split, content.get(2, ())) if seen["type"][1].endswith("List") else [content]
    return {**seen, "names": [split(obj[1][0])[1][0].decode() for obj in objects]}


def answer(c, path, *arguments, **headers):
    code, content_type, body = exchange(c, path, *arguments, **headers)
    return [code, content_type, names_in(body) if body.startswith(MAGIC) else json.loads(body).get("kind")]


def events(c, path, accept=PROTOBUF):
    code, content_type, rest = exchange(c, f"{path}watch=1&timeoutSeconds=1", accept)
    seen = []
    while rest:
        end = 4 + int.from_bytes(rest[:4])
        event, rest = split(rest[4:end]), rest[end:]
        seen.append([event[1][0].decode(), names_in(split(event[2][0])[1][0])])
    return [code, content_type, seen]


def scenario_built_in_kinds(c):
    secrets = c.path("v1", "secrets")
    c.see("create", answer(c, secrets, PROTOBUF, "POST", {"metadata": {"name": "a"}, "data": {"k": "dg=="}}))
    c.see("get", answer(c, f"{secrets}/a"))
    c.see("pretty", answer(c, f"{secrets}/a?pretty=true"))
    c.see("list", answer(c, secrets))
    c.see("metadata", answer(c, f"{secrets}/a", METADATA))
    c.see("metadata list", answer(c, secrets, METADATA_LIST))
    c.see("metadata before whole JSON", answer(c, f"{secrets}/a", f"{METADATA}, application/json"))
    c.see("table", answer(c, secrets, f"{PROTOBUF};as=Table;g=meta.k8s.io;v=v1"))
    c.see("table or whole", answer(c, secrets, f"{PROTOBUF};as=Table;g=meta.k8s.io;v=v1, {PROTOBUF}"))
    c.see("watch", events(c, f"{secrets}?"))
    c.see("watch of metadata", events(c, f"{secrets}?", METADATA))
    c.see("delete", answer(c, f"{secrets}/a", PROTOBUF, "DELETE"))


def scenario_errors(c):
    secrets = c.path("v1", "secrets")
    c.see("missing", answer(c, f"{secrets}/a"))
    c.see("missing metadata", answer(c, f"{secrets}/a", METADATA))
    c.see("invalid", answer(c, secrets, PROTOBUF, "POST", {"metadata": {"name": "a"}, "data": {"..": ""}}))
    c.see("forbidden", answer(c, secrets, **{"Impersonate-User": "nobody"}))
    c.see("unauthorized", answer(c, secrets, Authorization="Bearer wrong"))


def scenario_discovery(c):
    for path in ("/api", "/api/v1", "/apis", "/apis/apps", "/apis/apps/v1"):
        c.see(path, answer(c, path))
    c.see("/version", exchange(c, "/version")[:2])
    c.see("aggregated", answer(c, "/apis", f"{PROTOBUF};as=APIGroupDiscoveryList;g=apidiscovery.k8s.io;v=v2"))


def scenario_custom_kinds(c):
    group, definitions = f"{c.ns}.example.com", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
        "subresources": {"scale": {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}},
    }
    spec = {"group": group, "scope": "Namespaced", "names": {"plural": "things", "kind": "Thing"}}
    c.create(definitions, {"metadata": {"name": f"things.{group}"}, "spec": {**spec, "versions": [version]}})
    c.later_delete(f"{definitions}/things.{group}")
    things = c.path(f"{group}/v1", "things")
    thing = {"apiVersion": f"{group}/v1", "kind": "Thing", "metadata": {"name": "a"}, "spec": {"replicas": 1}}
    c.until(lambda: c.get(things).code == 200)
    c.see("create", answer(c, things, PROTOBUF, "POST", thing))
    c.create(things, thing)
    c.see("get", answer(c, f"{things}/a"))
    c.see("get or JSON", answer(c, f"{things}/a", f"{PROTOBUF}, application/json"))
    c.see("scale", answer(c, f"{things}/a/scale"))
    c.see("metadata", answer(c, f"{things}/a", METADATA))
    c.see("metadata list", answer(c, things, METADATA_LIST))
    c.see("watch of metadata", events(c, f"{things}?", METADATA))
