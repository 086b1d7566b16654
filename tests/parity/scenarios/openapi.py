"""The OpenAPI documents, as far as clients read them. Descriptions are not compared."""

import hashlib
import json

METHODS = ("get", "put", "post", "patch", "delete")


def fetched(c, path):
    body = c.get(path).body
    return json.loads(body) if isinstance(body, str) else body


def digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def without_descriptions(value):
    if isinstance(value, dict):
        kept = (key for key in value if key != "description" or isinstance(value[key], dict))
        return {key: without_descriptions(value[key]) for key in kept}
    return [without_descriptions(item) for item in value] if isinstance(value, list) else value


def scenario_operations(c):
    for name in ("api/v1", "apis/apps/v1", "apis/rbac.authorization.k8s.io/v1", "apis/apiextensions.k8s.io/v1"):
        for path, item in fetched(c, f"/openapi/v3/{name}")["paths"].items():
            if "/watch/" in path or not any(word in path for word in ("configmaps", "/deployments", "roles", "custom")):
                continue
            for method in filter(item.__contains__, METHODS):
                operation = item[method]
                parameters = [parameter["name"] for parameter in item["parameters"] + operation.get("parameters", [])]
                facts = (
                    operation["operationId"],
                    *operation["tags"],
                    operation["x-kubernetes-action"],
                    "{group}/{version}/{kind}".format(**operation["x-kubernetes-group-version-kind"]),
                    *sorted(operation["responses"]),
                    *sorted(parameters),
                    *sorted(operation.get("requestBody", {}).get("content", ())),
                )
                c.see(f"{method} {path}", " ".join(facts))


def scenario_schemas(c):
    for name in ("api/v1", "apis/apps/v1", "apis/batch/v1", "apis/resource.k8s.io/v1"):
        schemas = fetched(c, f"/openapi/v3/{name}")["components"]["schemas"]
        own = {key: schema for key, schema in schemas.items() if key.startswith("io.k8s.api.")}
        c.see(name, [len(own), digest(without_descriptions(own))])


def scenario_explain_lists_every_field(c):
    for resource in ("pods", "cronjobs", "customresourcedefinitions", "horizontalpodautoscalers"):
        for output in ("plaintext", "plaintext-openapiv2"):
            done = c.kubectl("explain", resource, "--recursive", f"--output={output}")
            fields = done.out.partition("FIELDS:")[2].splitlines()
            c.see(f"{resource} {output}", [done.exit, done.err, len(fields), digest(fields)])


def scenario_operations_in_v2(c):
    document = fetched(c, "/openapi/v2")

    def summary(parameter):
        parameter = document["parameters"][parameter["$ref"].rpartition("/")[2]] if "$ref" in parameter else parameter
        return without_descriptions(parameter)

    for path in (
        "/api/v1/namespaces/{namespace}/configmaps",
        "/apis/apps/v1/namespaces/{namespace}/deployments/{name}",
    ):
        item = document["paths"][path]
        for method in filter(item.__contains__, METHODS):
            operation = item[method]
            parameters = map(summary, item["parameters"] + operation.get("parameters", []))
            facts = {key: operation[key] for key in operation.keys() - {"description", "parameters", "produces"}}
            c.see(
                f"{method} {path}",
                {**dict(sorted(facts.items())), "parameters": sorted(parameters, key=lambda it: it["name"])},
            )
