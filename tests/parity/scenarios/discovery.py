"""How clients learn what the server offers."""

import json

AGGREGATED = {"Accept": "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json"}


def parsed(reply):
    """The OpenAPI index is JSON, but is not labelled as such."""
    return json.loads(reply.body) if isinstance(reply.body, str) else reply.body


def entries(c, path, *names):
    by_name = {resource["name"]: resource for resource in c.get(path).body["resources"]}
    return [{key: value for key, value in by_name[name].items() if key != "storageVersionHash"} for name in names]


def scenario_version_and_health(c):
    version = c.get("/version").body
    c.see("version", [version["major"], version["minor"], version["gitVersion"].startswith("v1.34.")])
    for path in ("/healthz", "/livez", "/readyz"):
        c.see(path, c.get(path))


def scenario_groups_and_resources(c):
    c.see("core versions", c.get("/api").body["versions"])
    c.see("apps", c.get("/apis/apps"))
    c.see(
        "autoscaling in the list", [group for group in c.get("/apis").body["groups"] if group["name"] == "autoscaling"]
    )
    c.see(
        "core",
        entries(
            c, "/api/v1", "pods", "pods/status", "pods/eviction", "pods/binding", "namespaces", "configmaps", "services"
        ),
    )
    c.see("apps/v1", entries(c, "/apis/apps/v1", "deployments", "deployments/scale", "deployments/status"))
    c.see("a review is only created", entries(c, "/apis/authorization.k8s.io/v1", "subjectaccessreviews"))
    c.see("a removed version", c.get("/apis/batch/v1beta1").code)


def scenario_aggregated(c):
    document = c.call("GET", "/apis", headers=AGGREGATED).body
    c.see("envelope", [document["apiVersion"], document["kind"]])
    apps = next(group for group in document["items"] if group["metadata"]["name"] == "apps")["versions"][0]
    c.see(
        "deployments",
        [
            apps["version"],
            apps["freshness"],
            next(resource for resource in apps["resources"] if resource["resource"] == "deployments"),
        ],
    )
    core = c.call("GET", "/api", headers=AGGREGATED).body["items"][0]["versions"][0]
    c.see("config maps", next(resource for resource in core["resources"] if resource["resource"] == "configmaps"))


def scenario_openapi(c):
    document = parsed(c.get(parsed(c.get("/openapi/v3"))["paths"]["apis/apps/v1"]["serverRelativeURL"]))
    schemas = document["components"]["schemas"]
    c.see("kind", schemas["io.k8s.api.apps.v1.Deployment"]["x-kubernetes-group-version-kind"])
    c.see("required", schemas["io.k8s.api.apps.v1.DeploymentSpec"]["required"])
    containers = schemas["io.k8s.api.core.v1.PodSpec"]["properties"]["containers"]
    c.see("merge hints", {key: value for key, value in containers.items() if key.startswith("x-")})
    patch = document["paths"]["/apis/apps/v1/namespaces/{namespace}/deployments/{name}"]["patch"]
    c.see(
        "patch",
        [patch["x-kubernetes-group-version-kind"], sorted(parameter["name"] for parameter in patch["parameters"])],
    )
