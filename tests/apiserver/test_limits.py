"""Each stated limit, on a real process whose memory is capped."""

import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.parity.context import Context, Server
from tests.support.processes import up
from tests.support.wire import Wire, request

MEMORY_CAP = 1 << 30
YAML = {"Content-Type": "application/yaml"}


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    with up(tmp_path_factory.mktemp("capped"), "--store", "memory") as running:
        if sys.platform == "linux":
            import resource

            resource.prlimit(running.process.pid, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
        with Context(Server(running.kubeconfig)) as context:
            context.create(context.path("v1", "configmaps"), {"metadata": {"name": "target"}})
            yield context
        status, errors = running.stop()
    assert (status, "Traceback" in errors) == (0, False)


def compact(value):
    return json.dumps(value, separators=(",", ":")).encode()


def refusal(reply):
    return reply.code, reply.body["message"]


def wire_to(context, **options):
    return Wire(context.server.url.port, **options)


def authorized(context, method, target, body=b""):
    return request(method, target, body, Authorization=context.server.headers["Authorization"])


def test_body_size(capped):
    reply = capped.post(capped.path("v1", "configmaps"), {"metadata": {"name": "a"}, "data": {"a": "x" * (3 << 20)}})
    assert refusal(reply) == (413, "Request entity too large: limit is 3145728")


def test_header_size(capped):
    with wire_to(capped) as wire:
        assert wire.send(request("GET", "/livez", X="x" * (1 << 20))).answer().code == 431


@pytest.mark.parametrize("depth", [201, 100_000])
@pytest.mark.parametrize("headers", [{}, YAML], ids=["json", "yaml"])
def test_nesting_depth(capped, depth, headers):
    body = b'{"metadata": {"name": "deep"}, "revision": 1, "data": %b}' % (b"[" * depth + b"]" * depth)
    reply = capped.call("POST", capped.path("apps/v1", "controllerrevisions"), b"#\n" * bool(headers) + body, headers)
    assert reply.code == 400
    assert re.search("exceeded max(imum nesting)? depth", reply.body["message"])


def test_objects_in_a_body(capped):
    reply = capped.post(capped.path("v1", "pods"), compact({"spec": {"containers": [{}] * 1_000_000}}))
    assert refusal(reply) == (413, "Request entity too large: the body nests more than 100000 objects")


def test_yaml_aliases(capped):
    levels = "".join(f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 30))
    reply = capped.call("POST", capped.path("v1", "configmaps"), f"a0: &a0 x\n{levels}".encode(), YAML)
    assert reply.code == 400
    assert "document contains excessive aliasing" in reply.body["message"]


def test_patch_operations(capped):
    reply = capped.patch(capped.path("v1", "configmaps", "target"), [{"op": "test", "path": ""}] * 10_001, "json")
    limit = "The allowed maximum operations in a JSON patch is 10000, got 10001"
    assert refusal(reply) == (413, f"Request entity too large: {limit}")


def test_a_patch_that_doubles_the_object_again_and_again(capped):
    copies = [{"op": "copy", "from": "/metadata", "path": f"/metadata/{number}"} for number in range(60)]
    assert capped.patch(capped.path("v1", "configmaps", "target"), copies, "json").code == 422


@pytest.mark.parametrize("parameter", ["labelSelector", "fieldSelector"])
def test_selector_length(capped, parameter):
    reply = capped.get(capped.path("v1", "configmaps"), **{parameter: "a=b," * 8192 + "a"})
    assert refusal(reply) == (400, "the selectors have 32769 characters, and the limit is 32768")


def test_an_answer_does_not_grow_with_the_number_of_mistakes(capped):
    labels, strays = ({f"-{number}": "" for number in range(count)} for count in (5000, 500))
    invalid = capped.post(capped.path("v1", "configmaps"), {"metadata": {"name": "a", "labels": labels}})
    assert len(invalid.body["details"]["causes"]) == 1000
    unknown = capped.post(capped.path("v1", "configmaps"), strays, fieldValidation="Strict")
    assert unknown.body["message"].count("unknown field") == 100


def test_a_costly_write_does_not_hold_up_other_requests(capped):
    variables = [{"name": f"V{number}"} for number in range(30_000)]
    pod = {"metadata": {"name": "big"}, "spec": {"containers": [{"name": "a", "image": "a", "env": variables}]}}
    with wire_to(capped) as costly, wire_to(capped) as other, ThreadPoolExecutor() as pool:
        answer = pool.submit(
            costly.send(authorized(capped, "POST", capped.path("v1", "pods") + "?dryRun=All", compact(pod))).answer
        )
        # Only a server that answers while the write is under way can show it in flight.
        in_flight = b'apiserver_current_inflight_requests{request_kind="mutating"} 1'
        while in_flight not in other.send(authorized(capped, "GET", "/metrics")).answer().body:
            assert not answer.done()
        assert answer.result().code == 201


def test_a_watcher_that_does_not_read_slows_no_one_and_a_long_list_comes_in_pieces(capped):
    maps = capped.path("v1", "configmaps")
    with wire_to(capped, small_window=True) as stuck, wire_to(capped) as reader:
        for wire in (stuck, reader):
            wire.send(authorized(capped, "GET", f"{maps}?watch=1&labelSelector=large")).head()
        for number in range(40):
            metadata = {"name": f"large-{number:02}", "labels": {"large": ""}}
            capped.create(maps, {"metadata": metadata, "data": {"a": "x" * 300_000}})
            assert json.loads(reader.chunk())["object"]["metadata"]["name"] == metadata["name"]
    with wire_to(capped) as wire:
        wire.send(authorized(capped, "GET", f"{maps}?labelSelector=large")).head()
        pieces = list(iter(wire.chunk, b""))
    assert max(map(len, pieces)) < 600_000
    assert len(json.loads(b"".join(pieces))["items"]) == 40
