import json
import tarfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubeling._schema import scheme
from kubeling._schema.compiled import builtin_schema
from kubeling._schema.serializer.decoding import Decoder
from kubeling._schema.serializer.protobuf import MAGIC, read_protobuf
from kubeling._schema.serializer.protobuf_encoding import write_protobuf
from kubeling._schema.serializer.protobuf_wire import split
from tests.parity.context import Context, Server
from tests.parity.scenarios.protobuf import PROTOBUF, events, exchange
from tests.support.programs import manifest


@pytest.fixture
def files():
    with tarfile.open(manifest("api-fixtures.tar.gz")) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive if member.isfile()}


def test_every_upstream_fixture_is_written_to_the_byte(files):
    objects = {name: json.loads(files[name.removesuffix("pb") + "json"]) for name in files if name.endswith(".pb")}
    # A WatchEvent has no kind, and is never sent in an envelope.
    typed = {name: obj for name, obj in objects.items() if "kind" in obj}
    assert len(typed) == 88
    assert [name for name, obj in typed.items() if write_protobuf(obj) != files[name]] == []


def test_objects_with_most_fields_unset_are_written_as_kubernetes_writes_them(reference):
    """The fixtures set every field. These are the objects that a cluster starts with, and its discovery."""
    c = Context(Server(reference))
    lists = ["/api/v1/services", "/apis/rbac.authorization.k8s.io/v1/clusterroles"]
    lists += ["/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas", "/apis/apiregistration.k8s.io/v1/apiservices"]
    for path in ("/api/v1", "/apis/apps", *(f"{path}?limit=1" for path in lists)):

        def are_equal(path=path):
            # Other tests move the list's resource version between the two requests.
            return write_protobuf(c.get(path).body) == exchange(c, path)[2]

        c.until(are_equal)


def test_a_client_that_also_accepts_json_gets_that(http):
    for accept in (f"{PROTOBUF}, */*", f"{PROTOBUF},application/json"):
        assert exchange(http, "/api/v1/nodes", accept)[1] == "application/json"
        assert exchange(http, "/api/v1/nodes/missing", accept)[1] == "application/json"
    assert exchange(http, "/api/v1/nodes", f"{PROTOBUF}, application/json;q=0")[1] == PROTOBUF


def test_every_list_that_a_cluster_serves_is_answered(cluster, http):
    http.kubectl("create", "deployment", "web", "--image=web", "--port=80")
    cluster.settle()
    versions = [version["groupVersion"] for group in http.get("/apis").body["groups"] for version in group["versions"]]
    refused = []
    for root in ("/api/v1", *(f"/apis/{version}" for version in versions)):
        for resource in http.get(root).body["resources"]:
            if "list" in resource["verbs"]:
                code, _, body = exchange(http, path := f"{root}/{resource['name']}")
                if code == 200:
                    items = split(split(body.removeprefix(MAGIC))[2][0]).get(2, [])
                    assert len(items) == len(http.get(path).body["items"]), path
                else:
                    refused.append((code, root))
    assert refused == [(406, "/apis/metrics.k8s.io/v1beta1")] * 2


def test_an_expired_watch_is_told_in_a_frame(cluster, http):
    cluster.expire_history()
    code, content_type, [[type_, status]] = events(http, "/api/v1/namespaces?resourceVersion=1&")
    assert (code, content_type, type_, status["status"]["code"]) == (200, f"{PROTOBUF};stream=watch", "ERROR", 410)


def test_every_upstream_fixture_decodes_to_its_json(files):
    pairs = {name: json.loads(files[name.removesuffix("pb") + "json"]) for name in files if name.endswith(".pb")}
    assert len(pairs) == 89
    for name, expected in pairs.items():
        schema = builtin_schema(scheme.schema_name(expected.get("apiVersion", ""), name.split(".")[-2]))
        decoded = Decoder(schema).decode(read_protobuf(files[name], schema))
        assert decoded.object == expected, name
        assert decoded.unknown_fields == [], name


def test_a_body_without_the_prefix_is_refused():
    with pytest.raises(ValueError, match="does not appear to be a protobuf message"):
        read_protobuf(b"{}", builtin_schema("io.k8s.api.core.v1.Pod"))


@settings(derandomize=True, database=None, max_examples=500, deadline=None)
@given(st.binary(max_size=60))
def test_any_bytes_give_an_object_or_a_value_error(content):
    body = MAGIC + b"\x12" + bytes([len(content)]) + content
    try:
        assert isinstance(read_protobuf(body, builtin_schema("io.k8s.api.core.v1.Pod")), dict)
    except ValueError as error:
        assert str(error)  # noqa: PT017
