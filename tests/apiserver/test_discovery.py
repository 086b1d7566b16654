import json

from tests.parity.context import Context, Server
from tests.support.objects import config_map

AGGREGATED = {"Accept": "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"}


def test_every_built_in_resource_is_offered_as_the_reference_offers_it(http, reference):
    theirs = Context(Server(reference))
    versions = [version["groupVersion"] for group in http.get("/apis").body["groups"] for version in group["versions"]]
    # The reference has no metrics-server.
    assert versions.pop() == "metrics.k8s.io/v1beta1"
    assert len(versions) == 21
    for path in ("/api/v1", *(f"/apis/{version}" for version in versions)):
        ours, real = (
            {entry["name"]: entry for entry in server.get(path).body["resources"]} for server in (http, theirs)
        )
        assert ours == real, path
    for root in ("/api", "/apis"):
        ours, real = (server.call("GET", root, headers=AGGREGATED).body["items"] for server in (http, theirs))
        ours = [group for group in ours if group["metadata"].get("name") != "metrics.k8s.io"]
        assert ours == real[: len(ours)]


def test_every_listed_resource_can_be_read(kubectl):
    resources = kubectl("api-resources", "--verbs=list", "-o", "name").split()
    assert "namespace/default" in kubectl("get", ",".join(resources), "--all-namespaces")


def test_kubectl_validates_a_list_against_openapi_v2(kubectl):
    def listing(item):
        return json.dumps({"apiVersion": "v1", "kind": "List", "items": [item]})

    assert kubectl("apply", "-f", "-", stdin=listing(config_map("a"))) == "configmap/a created\n"
    assert (
        'unknown field "dta"'
        in kubectl.attempt("apply", "-f", "-", stdin=listing({**config_map("b"), "dta": {}})).stderr
    )


def test_answers_come_as_yaml_when_asked(http):
    http.create(http.path("v1", "configmaps"), config_map("a", {"answer": "y"}))
    text = http.call("GET", http.path("v1", "configmaps", "a"), headers={"Accept": "application/yaml"}).body
    assert text.startswith('apiVersion: v1\ndata:\n  answer: "y"\nkind: ConfigMap\n')
