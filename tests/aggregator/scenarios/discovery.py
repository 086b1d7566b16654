import json

from tests.aggregator.steps import AGGREGATED, aggregated_groups, discovered, extension, register


def scenario_from_a_legacy_document(c):
    with extension(c) as server:
        entry = {"singularName": "", "namespaced": False, "verbs": ["get"]}
        resources = [
            {**entry, "name": "things", "kind": "Thing", "categories": ["all"]},
            {**entry, "name": "things/scale", "kind": "Scale", "group": "autoscaling", "version": "v1"},
            {**entry, "name": "pods/load", "kind": "MetricValueList", "namespaced": True},
        ]
        listed = {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": f"{server.group}/v2"}
        server.answers[f"/apis/{server.group}/v2"] = {**listed, "resources": resources}
        for version in ("v1", "v2"):
            register(c, server, version)
            c.see(version, discovered(c, server.group, version))
        c.see("legacy", c.get(f"/apis/{server.group}/v1"))
        c.see("paths", [path for path in c.get("/").body["paths"] if c.ns in path])


def scenario_from_an_aggregated_document(c):
    with extension(c) as server:
        kind = {"group": server.group, "version": "v1", "kind": "Gadget"}
        gadgets = {"resource": "gadgets", "responseKind": kind, "scope": "Cluster", "singularResource": "gadget"}
        versions = [{"version": name, "resources": [{**gadgets, "verbs": ["get"]}]} for name in ("v1", "v2")]
        items = [{"metadata": {"name": name}, "versions": versions} for name in (server.group, f"other.{server.group}")]
        document = {"kind": "APIGroupDiscoveryList", "apiVersion": "apidiscovery.k8s.io/v2", "items": items}
        server.answers["/apis"] = 200, {"Content-Type": AGGREGATED}, json.dumps(document).encode()
        register(c, server)
        c.see("only what is registered", [item["versions"] for item in aggregated_groups(c) if c.ns in str(item)])


def scenario_priorities(c):
    with extension(c) as server:
        for version, priority in (("v1", 10), ("v1beta1", 20), ("v2", 10), ("v1alpha1", 10)):
            register(c, server, version, versionPriority=priority)
        for name, priority in (("high", 17850), ("middle", 2000), ("low", 50), ("a", 100)):
            register(c, server, group=f"{name}.{server.group}", groupPriorityMinimum=priority, wait=False)
        register(c, server, "v2", group=f"low.{server.group}", groupPriorityMinimum=3000, wait=False)

        def order(names):
            return [name for name in names if c.ns in name or name in ("apps", "apiregistration.k8s.io", "batch")]

        c.until(lambda: discovered(c, f"low.{server.group}", "v2"))
        c.see("legacy", order(group["name"] for group in c.get("/apis").body["groups"]))
        c.see("aggregated", order(group["metadata"]["name"] for group in aggregated_groups(c)))
        c.see("group", c.get(f"/apis/{server.group}"))
        (own,) = (group for group in aggregated_groups(c) if group["metadata"]["name"] == server.group)
        c.see("versions", [version["version"] for version in own["versions"]])


def _documents(c, server, prefix):
    """The paths and the schemas of an OpenAPI document, in which references have this prefix."""
    kind = {"group": server.group, "version": "v1", "kind": "Widget"}
    size = {"type": "integer", "description": "How large it is."}
    properties = {"size": size, "metadata": {"$ref": f"{prefix}io.k8s.apimachinery.pkg.apis.meta.v1.ObjectMeta"}}
    schemas = {
        f"{c.ns}.Widget": {"type": "object", "properties": properties, "x-kubernetes-group-version-kind": [kind]},
        f"{c.ns}.Unused": {"type": "object"},
        "io.k8s.apimachinery.pkg.apis.meta.v1.ObjectMeta": {"type": "object"},
    }
    answer = {"schema": {"$ref": f"{prefix}{c.ns}.Widget"}}
    answer = answer if "definitions" in prefix else {"content": {"application/json": answer}}
    read = {"responses": {"200": {"description": "OK", **answer}}, "x-kubernetes-group-version-kind": kind}
    paths = {f"/apis/{server.group}/v1/namespaces/{{namespace}}/widgets/{{name}}": {"get": read}}
    return {**paths, f"/apis/{server.group}/v9/widgets": {"get": {"responses": {}}}}, schemas


def _serve_v2(c, server):
    paths, schemas = _documents(c, server, "#/definitions/")
    info = {"title": "extension", "version": "1"}
    server.answers["/openapi/v2"] = {"swagger": "2.0", "info": info, "paths": paths, "definitions": schemas}


def _index(c):
    """Kubernetes sends it as plain text."""
    body = c.get("/openapi/v3").body
    return (json.loads(body) if isinstance(body, str) else body)["paths"]


def _explain(c, server, *flags):
    return c.kubectl("explain", "widgets.size", "--api-version", f"{server.group}/v1", *flags)


def scenario_openapi(c):
    with extension(c) as server:
        _serve_v2(c, server)
        paths, schemas = _documents(c, server, "#/components/schemas/")
        own = f"apis/{server.group}/v1"
        server.answers["/openapi/v3"] = {"paths": {own: {"serverRelativeURL": f"/openapi/v3/{own}?hash=ABC"}}}
        v3 = {"openapi": "3.0.0", "info": {"title": "extension", "version": "1"}, "paths": paths}
        server.answers[f"/openapi/v3/{own}"] = {**v3, "components": {"schemas": schemas}}
        register(c, server)
        c.see("index", c.until(lambda: _index(c).get(own), 90))
        c.see("v3", c.get(f"/openapi/v3/{own}"))
        c.until(lambda: f"{c.ns}.Widget" in c.get("/openapi/v2").body["definitions"], 90)
        v2 = c.get("/openapi/v2").body
        c.see("v2 paths", [path for path in v2["paths"] if c.ns in path])
        c.see("v2 definitions", [name for name in v2["definitions"] if c.ns in name])
        c.see("built-in definitions stay", "properties" in v2["definitions"][list(schemas)[-1]])
        c.see("explain", _explain(c, server))
        c.see("explain by v2", _explain(c, server, "--output", "plaintext-openapiv2"))


def scenario_openapi_of_a_server_with_only_v2(c):
    with extension(c) as server:
        _serve_v2(c, server)
        register(c, server)
        c.until(lambda: _index(c).get(f"apis/{server.group}/v1"), 90)
        c.see("explain", _explain(c, server))
