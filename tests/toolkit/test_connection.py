"""kubeconfig, credentials and HTTP, against servers that say exactly what each test needs."""

import asyncio
import base64
import contextlib
import json
import os
import socket
import ssl
import sys
import threading

import pytest

import kubeling
from kubeling._apimachinery.resources import PODS
from kubeling._client.kubeconfig import load_access
from kubeling._client.remote import RemoteApi
from tests.toolkit import scripted_server
from tests.toolkit.relay import DROP, Handler, Server, status, write_kubeconfig
from tests.toolkit.scripted_server import NAME, page

identity, server = scripted_server.identity, scripted_server.server


def pod(name, version="1", uid=None):
    return {"metadata": {"name": name, "uid": uid or name, "resourceVersion": version}}


def events(*pairs):
    return (
        200,
        "".join(json.dumps({"type": type_, "object": obj}, ensure_ascii=False) + "\n" for type_, obj in pairs).encode(),
        {},
    )


@pytest.fixture
def connect(server, tmp_path):
    with contextlib.ExitStack() as stack:

        def connect(user=None, cluster=None, **options):
            path = write_kubeconfig(tmp_path / "config", {**server.entry, **(cluster or {})}, user)
            return stack.enter_context(kubeling.connect(path, **options))

        yield connect


def tokens(server):
    return [call.headers["Authorization"].removeprefix("Bearer ") for call in server.calls]


def test_files_are_merged_so_that_the_first_definition_wins_and_paths_follow_their_file(server, tmp_path, monkeypatch):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub" / "token").write_text("from-file\n")
    (tmp_path / "first").write_text("contexts: [{name: test, context: {cluster: test, user: test, namespace: one}}]")
    write_kubeconfig(tmp_path / "sub" / "second", server.entry, {"tokenFile": "token"}, namespace="two")
    write_kubeconfig(tmp_path / "third", {}, {"token": "unused", "as": "nobody"})
    monkeypatch.setenv(
        "KUBECONFIG", os.pathsep.join(str(tmp_path / name) for name in ("first", "missing", "sub/second", "third"))
    )
    with kubeling.connect() as client:
        client.list("po")
    assert server.calls[0].path == "/api/v1/namespaces/one/pods"
    assert tokens(server) == ["from-file"]
    assert "Impersonate-User" not in server.calls[0].headers


def test_a_context_can_be_chosen_from_the_default_file(tmp_path, monkeypatch):
    (tmp_path / ".kube").mkdir()
    (tmp_path / ".kube" / "config").write_text(
        "clusters: [{name: c, cluster: {server: 'https://127.0.0.1:1'}}]\n"
        "contexts: [{name: staging, context: {cluster: c, namespace: shop}}]"
    )
    monkeypatch.delenv("KUBECONFIG")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    with kubeling.connect(context="staging") as client:
        assert client.namespace == "shop"
    with pytest.raises(kubeling.KubeconfigError, match="no current context: choose one of staging"):
        kubeling.connect()
    with pytest.raises(kubeling.KubeconfigError, match=r'no context "prod" \(it has: staging\)'):
        kubeling.connect(context="prod")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "cannot read"),
        ("a: [", "config:2: "),
        ("- 1", "not a kubeconfig"),
        ("users: [3]", "not a kubeconfig"),
        ("", "has no context"),
    ],
)
def test_a_bad_kubeconfig_is_named(tmp_path, text, message):
    if text is not None:
        (tmp_path / "config").write_text(text)
    with pytest.raises(kubeling.KubeconfigError, match=message):
        kubeling.connect(tmp_path / "config")


@pytest.mark.parametrize(
    ("user", "message"),
    [
        ({"token": "hunter\n2"}, "control character"),
        ({"token": ["hunter2"]}, "malformed"),
        ({"tokenFile": "absent"}, "cannot read"),
        ({"client-key-data": "hunter22"}, "not usable"),
        ({"auth-provider": {"name": "gcp"}}, "only exec plugins"),
    ],
)
def test_bad_credentials_are_explained_and_not_shown(connect, user, message):
    with pytest.raises(kubeling.KubeconfigError, match=message) as error:
        connect(user).list("pods")
    assert "hunter" not in str(error.value)


def test_a_pod_uses_its_service_account(identity, tmp_path):
    for name, text in {"token": "pod-token", "namespace": "shop", "ca.crt": identity[0].read_text()}.items():
        (tmp_path / name).write_text(text)
    environ = {"KUBECONFIG": os.devnull, "KUBERNETES_SERVICE_HOST": "::1", "KUBERNETES_SERVICE_PORT": "6443"}
    access = load_access(environ=environ, service_account=tmp_path)
    assert (access.server.server, access.namespace) == ("https://[::1]:6443", "shop")
    assert (access.user.token_file, access.server.certificate_authority) == (
        str(tmp_path / "token"),
        str(tmp_path / "ca.crt"),
    )
    with pytest.raises(kubeling.KubeconfigError, match="no cluster is configured"):
        load_access(environ={"KUBECONFIG": os.devnull}, service_account=tmp_path)


def test_the_servers_certificate_is_checked(connect):
    for cluster in ({"tls-server-name": None}, {"certificate-authority": None}):
        with pytest.raises(kubeling.TransportError, match="certificate verify failed"):
            connect(cluster=cluster).list("pods")
    assert connect(cluster={"certificate-authority": None, "insecure-skip-tls-verify": True}).list("pods") == []


def plugin(tmp_path, *statuses, **fields):
    """A user whose plugin prints each of these in turn."""
    (tmp_path / "statuses").write_text(json.dumps(statuses))
    script = """
import json, os, pathlib
path, request = pathlib.Path(os.environ["STATUSES"]), json.loads(os.environ["KUBERNETES_EXEC_INFO"])
first, *rest = json.loads(path.read_text())
path.write_text(json.dumps(rest))
path.with_name("request").write_text(json.dumps(request))
print(json.dumps({**request, "status": first}))
"""
    variables = [{"name": "STATUSES", "value": str(tmp_path / "statuses")}]
    version = "client.authentication.k8s.io/v1"
    return {
        "exec": {"apiVersion": version, "command": sys.executable, "args": ["-Sc", script], "env": variables, **fields}
    }


def test_a_client_certificate_comes_from_files_data_or_a_plugin(server, connect, identity, tmp_path):
    server.tls.verify_mode = ssl.CERT_REQUIRED
    server.tls.load_verify_locations(identity[0])
    with pytest.raises(kubeling.TransportError):
        connect().list("pods")
    fields = dict(zip(("client-certificate", "client-key"), identity, strict=True))
    for user in (
        {name: str(path) for name, path in fields.items()},
        {f"{name}-data": base64.b64encode(path.read_bytes()).decode() for name, path in fields.items()},
        plugin(tmp_path, {"clientCertificateData": identity[0].read_text(), "clientKeyData": identity[1].read_text()}),
    ):
        assert connect(user).list("pods") == []


def test_a_plugin_is_asked_again_when_its_token_expires_or_is_refused(server, connect, tmp_path):
    expired = {"token": "old", "expirationTimestamp": "2001-01-01T00:00:00Z"}
    client = connect(plugin(tmp_path, expired, {"token": "second"}, {"token": "third"}, provideClusterInfo=True))
    server.script = [page(), status(401)]
    client.list("pods")
    client.list("pods")
    assert server.requests[0].headers["Authorization"] == "Bearer old"
    assert tokens(server) == ["second", "second", "third"]
    assert json.loads((tmp_path / "request").read_text())["spec"]["cluster"]["tls-server-name"] == NAME


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"command": "no-such-plugin", "installHint": "See the wiki."}, "(?s)cannot run.*See the wiki"),
        ({"args": ["-c", "exit(3)"]}, "exit status 3"),
        ({"args": ["-c", "print('hello')"]}, "did not print an ExecCredential"),
        ({"interactiveMode": "Always"}, "needs a terminal"),
    ],
)
def test_a_failing_plugin_is_explained(connect, tmp_path, fields, message):
    with pytest.raises(kubeling.KubeconfigError, match=message):
        connect(plugin(tmp_path, **fields)).list("pods")


def test_a_refused_token_file_is_read_again_once(server, connect, tmp_path):
    (tmp_path / "token").write_text("first")
    client = connect({"tokenFile": "token"})
    client.list("pods")
    (tmp_path / "token").write_text("second")
    server.script = [status(401), status(401)]
    with pytest.raises(kubeling.UnauthorizedError):
        client.list("pods")
    assert tokens(server) == ["first", "first", "second"]


def test_impersonation(server, connect):
    connect({"as": "ada", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": {"x.io/team": ["red"]}}).list("pods")
    sent = [
        (name.removeprefix("Impersonate-"), value) for name, value in server.calls[0].headers.items() if "Imp" in name
    ]
    assert sent == [("User", "ada"), ("Uid", "7"), ("Group", "a"), ("Group", "b"), ("Extra-x.io%2Fteam", "red")]


def test_a_token_is_never_sent_in_the_clear(connect):
    with Server(lambda _: status(403)) as plain, pytest.raises(kubeling.ForbiddenError):
        connect({"token": "secret"}, {"server": f"http://127.0.0.1:{plain.server_port}"}).list("pods")
    assert "Authorization" not in plain.requests[0].headers


def test_pages_are_followed_and_an_expired_snapshot_is_read_whole(server, connect):
    first = page(pod("a"), **{"continue": "next"})
    server.script = [first, page(pod("b")), first, status(410), page(pod("c"))]
    client = connect()
    assert [(pod["kind"], pod["metadata"]["name"]) for pod in client.list("pods")] == [("Pod", "a"), ("Pod", "b")]
    assert server.calls[1].query == {"limit": "500", "continue": "next"}
    assert [pod["metadata"]["name"] for pod in client.list("pods")] == ["c"]


def test_retry_after_is_obeyed_within_the_deadline(server, connect):
    server.script = [
        status(429, Retry_After="0"),
        status(503, Retry_After="0"),
        page(pod("a")),
        status(429, Retry_After="99"),
    ]
    client = connect()
    assert len(client.list("pods")) == 1
    with pytest.raises(kubeling.TooManyRequestsError):
        client.list("pods")


def test_only_a_read_is_repeated_after_a_lost_connection(server, connect):
    server.script = [DROP, page(), DROP]
    client = connect()
    client.list("pods")
    with pytest.raises(kubeling.TransportError):
        client.patch("pod/a", {})
    assert [call.method for call in server.calls] == ["GET", "GET", "PATCH"]


def test_an_address_that_never_answers_is_passed_over(server, tmp_path, monkeypatch):
    async def main():
        path = write_kubeconfig(tmp_path / "config", server.entry | {"server": "https://localhost"})
        async with kubeling.connect_async(path) as client:
            return await client.list("pods")

    # A listener whose queue is full leaves further connections unanswered.
    with socket.create_server(("127.0.0.1", 0), backlog=0) as full, socket.create_connection(full.getsockname()):
        places = full.getsockname(), server.server_address
        addresses = [(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP, "", place) for place in places]
        monkeypatch.setattr(socket, "getaddrinfo", lambda *_: addresses)
        assert asyncio.run(main()) == []


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 403 No\r\nContent-Length: 2\r\n\r\nno", "answered 403: no"),
        (b"HTTP/1.0 403 No\r\n\r\nuntil the end", "answered 403: until the end"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{}", "the connection was lost"),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n", "the connection was lost"),
        (b"SSH-2.0-OpenSSH\r\n", "its answer is not HTTP"),
    ],
)
def test_an_answer_counts_only_if_it_is_whole(connect, answer, outcome):
    class Verbatim(Handler):
        def do_GET(self):  # noqa: N802
            self.wfile.write(answer)
            self.close_connection = True

    with Server(None, Verbatim) as plain, pytest.raises(kubeling.KubelingError, match=outcome):
        connect(cluster={"server": f"http://127.0.0.1:{plain.server_port}"}).list("pods")


def test_every_call_has_a_deadline(server, connect):
    never = threading.Event()
    server.script = [lambda: never.wait(30) and DROP]
    with pytest.raises(kubeling.TransportError, match=r"did not answer within 0\.2 s"):
        connect(request_timeout=0.2).list("pods")
    never.set()


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        (status(400), kubeling.BadRequestError),
        (status(404), kubeling.NotFoundError),
        (status(409, "AlreadyExists"), kubeling.AlreadyExistsError),
        (status(409, "Conflict"), kubeling.ConflictError),
        ((403, b"<html>", {}), kubeling.ForbiddenError),
        ((302, b"", {"Location": "/elsewhere"}), kubeling.ApiError),
        ((200, b"<html>", {}), kubeling.TransportError),
        ((200, b"[]", {}), kubeling.TransportError),
    ],
)
def test_errors_are_typed(server, connect, answer, error):
    server.script = [answer]
    with pytest.raises(error):
        connect().get("pod/a")


def test_an_unknown_kind_mentions_what_could_not_be_discovered(connect):
    with pytest.raises(kubeling.UnknownKindError, match=r'"gadgets"; dead\.test/v1 could not be read'):
        connect().list("gadgets")


def test_a_name_cannot_leave_its_place_in_the_path(server, connect):
    client = connect()
    client.get("pod/a?b#c")
    assert server.calls[0].path.endswith("/pods/a%3Fb%23c")
    with pytest.raises(kubeling.BadRequestError):
        client.get("pod/..")


def test_warnings_are_passed_on(server, connect, caplog):
    server.script = [(200, {}, {"Warning": r'299 - "say \"no\""'})]
    connect().get("pod/a")
    assert caplog.messages == ['warning: say "no"']


def test_a_watch_resumes_and_makes_up_for_lost_history(server, connect):
    server.script = [
        page(pod("a"), pod("b"), pod("c")),
        events(("MODIFIED", pod("a", "2", "a") | {"note": "\x85"}), ("BOOKMARK", pod("", "5"))),
        status(503),
        events(("ERROR", status(410)[1])),
        page(pod("a", "2"), pod("b", "7", uid="new"), pod("c", "8"), resourceVersion="9"),
        status(403),
    ]
    seen = []
    with pytest.raises(kubeling.ForbiddenError):
        seen.extend(f"{type_} {obj['metadata']['uid']}" for type_, obj in connect().watch("pods"))
    assert seen == ["ADDED a", "ADDED b", "ADDED c", "MODIFIED a", "DELETED b", "ADDED new", "MODIFIED c"]
    assert [call.query.get("resourceVersion") for call in server.calls] == [None, "1", "5", "5", None, "9"]


def test_logs(server, connect):
    server.script = [(200, b"one\n\xff", {})]
    assert connect().logs("a", container="main", tail=0, previous=True) == "one\n\ufffd"
    assert server.calls[0].path.endswith("/pods/a/log")
    assert server.calls[0].query == {"container": "main", "tailLines": "0", "previous": "true"}


def test_open_watches_never_starve_a_call(server, tmp_path):
    everyone = threading.Barrier(111, timeout=30)
    server.script = [lambda: (everyone.wait(), events(("ADDED", pod("a"))))[1]] * 110 + [
        lambda: (everyone.wait(), page())[1]
    ]

    async def main():
        api = RemoteApi(load_access(write_kubeconfig(tmp_path / "config", server.entry)))

        async def watch():
            return [batch async for batch in api.watch(PODS, since="1")]

        watches = asyncio.gather(*(watch() for _ in range(110)))
        while len(server.calls) < 110 and not watches.done():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        await api.list(PODS)
        assert all(await watches)
        await api.close()

    asyncio.run(main())
