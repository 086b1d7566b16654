"""A client that has an OpenAPI document is sent it again only when it has changed."""

import contextlib

import pytest

PROTOBUF = "application/com.github.proto-openapi.spec.v2@v1.0+protobuf"
VERSION = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
DEFINITION = {
    "metadata": {"name": "gadgets.example.com"},
    "spec": {
        "group": "example.com",
        "scope": "Cluster",
        "names": {"plural": "gadgets", "kind": "Gadget"},
        "versions": [VERSION],
    },
}


@pytest.mark.parametrize("accept", ["application/json", PROTOBUF])
def test_the_etag_of_version_2_follows_the_custom_kinds(cluster, http, accept):
    def fetch(tag):
        with contextlib.closing(http.server.connect()) as connection:
            headers = {**http.server.headers, "Accept": accept, "If-None-Match": tag}
            connection.request("GET", "/openapi/v2", headers=headers)
            response = connection.getresponse()
            return response.status, response.headers["Etag"], response.read()

    code, tag, before = fetch('"other"')
    assert (code, fetch(tag)) == (200, (304, tag, b""))
    http.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", DEFINITION)
    cluster.settle()
    code, new_tag, after = fetch(tag)
    assert (code, fetch(new_tag)[0]) == (200, 304)
    assert b"com.example.v1.Gadget" in after
    # Built-in schemas that the new kind refers to are not repeated.
    field = b"deletionGracePeriodSeconds"
    assert after.count(field) == before.count(field) > 0
