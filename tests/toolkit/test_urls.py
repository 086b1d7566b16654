"""Manifests from an https URL, against servers on loopback."""

import base64
import contextlib
import gzip
import logging
import ssl
import threading
import traceback
from pathlib import Path

import pytest

import kubeling
from kubeling._toolkit.manifests import urls
from tests.support.webhooks import self_signed
from tests.toolkit.objects import actions, config, living, stream
from tests.toolkit.relay import DROP, Handler, Server

MANIFEST = stream(config("a")).encode()


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Starts servers whose certificate is trusted, and gives each an `address`."""
    (pem := tmp_path / "server.pem").write_bytes(b"".join(self_signed("127.0.0.1")))
    monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    with contextlib.ExitStack() as stack:

        def start(answer, handler=Handler, *, is_plain=False):
            server = Server(answer if callable(answer) else lambda _: answer, handler)
            if not is_plain:
                server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
            server.address = f"127.0.0.1:{server.server_port}"
            return stack.enter_context(server)

        yield start


def refusal(client, source, **options):
    with pytest.raises(kubeling.ManifestError) as caught:
        client.apply(source, **options)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


def with_secrets(server, scheme="https"):
    return f"{scheme}://me:hunter2@{server.address}/a.yaml?token=hunter2#hunter2"


def test_a_url_serves_wherever_a_file_does(serve, client, cli):
    server = serve((200, MANIFEST, {}))
    url = f"https://{server.address}/a,b.yaml"
    assert cli("apply", "-f", url).stdout == "configmap/a created\n"
    assert cli("get", "-f", f"{url},{url}", "-oname").stdout == "configmap/a\n"
    assert client.diff(url) == []
    assert actions(client.delete(url)) == {"ConfigMap/a": "deleted"}
    assert {request.path for request in server.requests} == {"/a,b.yaml"}
    assert {name for request in server.requests for name in request.headers} == {
        "Host",
        "User-Agent",
        "Accept-Encoding",
    }


def test_a_password_goes_only_to_its_own_server_and_into_no_log(serve, client, caplog):
    caplog.set_level(logging.INFO)
    second = serve((200, MANIFEST, {}))
    moves = {"/a.yaml": "/b.yaml", "/b.yaml": f"https://{second.address}/c.yaml"}
    first = serve(lambda request: (302, b"", {"Location": moves[request.path]}))
    assert actions(client.apply(with_secrets(first))) == {"ConfigMap/a": "created"}
    login = "Basic " + base64.b64encode(b"me:hunter2").decode()
    assert [request.headers["Authorization"] for request in first.requests + second.requests] == [login, login, None]
    assert (first.requests[0].query, "hunter2" in caplog.text) == ({"token": "hunter2"}, False)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ((404, MANIFEST, {}), ": the server answered 404 Not Found"),
        ((206, MANIFEST, {}), ": the server answered 206"),
        ((302, b"", {"Location": "/again?token=hunter2"}), ": it redirects more than 10 times"),
        ((200, b"\n<!DOCTYPE html>\n<html>", {}), ": this is a web page"),
        ((200, gzip.compress(MANIFEST, mtime=0), {"Content-Encoding": "gzip"}), ": the server sends it compressed"),
        ((200, b"kind: ConfigMap", {}), ":1: apiVersion is missing"),
        (DROP, ": the answer broke off"),
    ],
    ids=["missing", "partial", "circle", "page", "compressed", "incomplete", "dropped"],
)
def test_a_bad_answer_is_named(serve, client, answer, cause):
    server = serve(answer)
    assert refusal(client, with_secrets(server)).startswith(f"https://{server.address}/a.yaml{cause}")


def test_plain_http_is_never_asked(serve, client):
    plain = serve((200, MANIFEST, {}), is_plain=True)
    assert "only https is fetched" in refusal(client, with_secrets(plain, "http"))
    redirecting = serve((301, b"", {"Location": with_secrets(plain, "http")}))
    assert "redirects to an address that is not https" in refusal(client, with_secrets(redirecting))
    assert plain.requests == []


def test_the_certificate_is_checked(serve, client, tmp_path, monkeypatch):
    server = serve((200, MANIFEST, {}))
    assert "CERTIFICATE_VERIFY_FAILED" in refusal(client, f"https://localhost:{server.server_port}/a.yaml")
    (stranger := tmp_path / "stranger.pem").write_bytes(self_signed("127.0.0.1")[0])
    monkeypatch.setenv("SSL_CERT_FILE", str(stranger))
    assert "CERTIFICATE_VERIFY_FAILED" in refusal(client, with_secrets(server))
    assert server.requests == []


def test_a_mistyped_url_is_not_echoed(serve, client, cli):
    url = with_secrets(server := serve((200, MANIFEST, {})))
    for mistyped in (url.replace("me:", "me:x/"), Path(url)):
        assert "is malformed" in refusal(client, mistyped)
    assert "read from a folder" in refusal(client, url, kustomize=True)
    assert "hunter2" not in cli("get", "cm", url, status=2).output
    assert server.requests == []


def announcing(length):
    class Announcing(Handler):
        def do_GET(self):  # noqa: N802
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (length, MANIFEST))
            self.close_connection = True

    return Announcing


def test_part_of_a_file_is_not_applied(serve, client):
    assert "broke off" in refusal(client, with_secrets(serve(None, announcing(len(MANIFEST) + 1))))
    assert living(client, "cm") == set()


def test_size_and_time_are_bounded(serve, client, monkeypatch):
    assert "larger than 32 MiB" in refusal(client, with_secrets(serve(None, announcing(2**40))))
    monkeypatch.setattr(urls, "MOST_BYTES", 2**20)
    assert "larger than 1 MiB" in refusal(client, with_secrets(serve((200, b"#" * 2**21, {}))))
    monkeypatch.setattr(urls, "MOST_SECONDS", 0.1)
    ended = threading.Event()
    assert "not downloaded within 0.1 s" in refusal(client, with_secrets(serve(lambda _: ended.wait(60) and DROP)))
    ended.set()
