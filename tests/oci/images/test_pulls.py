"""Pulls from Debian's docker-registry. The messages are those of containerd on a real node."""

import base64
import contextlib
import json
import logging
import random
import socket
import ssl
import threading
import time
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import httpx2
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from kubeling._oci.images.blobs import zstd
from kubeling._oci.images.credentials import RegistryLogin
from kubeling._oci.images.errors import ImageError, as_rpc_error
from tests.support.images import tar_of
from tests.support.registries import PASSWORD, USER, Content, registry

LAYERS = [tar_of(("a", b"lower")), tar_of(("b", random.Random(0).randbytes(300_000)))]
LOGIN, WRONG = RegistryLogin(USER, PASSWORD), RegistryLogin(USER, "wrong")
BASIC = "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()


@pytest.fixture(scope="module")
def public():
    with registry() as running:
        yield running


@pytest.fixture(scope="module")
def app(public):
    return public.push_image("team/app:1", LAYERS)


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """A key, and the file that has it with its self-signed certificate for registry.test."""
    key, now = rsa.generate_private_key(65537, 2048), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=registry.test")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    signed = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName("registry.test")]), False)
    path, pem = tmp_path_factory.mktemp("tls") / "both.pem", serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(signed.sign(key, hashes.SHA256()).public_bytes(pem) + private)
    return key, path


@contextlib.contextmanager
def server(answer, tls=None):
    """Serves on loopback what `answer(request)` returns: a status, headers and a body. With `tls` it is a proxy too."""

    class Handler(BaseHTTPRequestHandler):
        def handle(self):
            with contextlib.suppress(OSError):
                if self.connection.recv(1, socket.MSG_PEEK) == b"\x16":
                    self.wfile.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")
                    self.rfile.read()
                else:
                    super().handle()

        def respond(self):
            status, headers, body = answer(self)
            self.send_response(status)
            for name, value in {"Content-Length": len(body), **headers}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        def tunnel(self):
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            with tls.wrap_socket(self.connection.dup(), server_side=True) as inner:
                Handler(inner, self.client_address, self.server, is_inner=True)

        def __init__(self, *arguments, is_inner=False):
            if is_inner:
                self.handle = super().handle
            super().__init__(*arguments)

        def log_message(self, *_):
            pass

        do_GET = do_HEAD = do_POST = respond  # noqa: N815
        do_CONNECT = tunnel  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.01]).start()
        try:
            yield f"127.0.0.1:{running.server_port}"
        finally:
            running.shutdown()


def forward(request, host):
    headers = {name: request.headers[name] for name in ("Accept", "Range") if name in request.headers}
    response = httpx2.request(
        request.command, f"http://{host}{request.path}", headers=headers, trust_env=False, verify=False
    )
    kept = {
        name: response.headers[name] for name in ("Content-Type", "Docker-Content-Digest") if name in response.headers
    }
    return response.status_code, kept, response.content


def contents(image):
    return [layer.read_bytes() for layer in image.layers]


def failure(store, *arguments):
    with pytest.raises(ImageError) as caught:
        store.pull(*arguments)
    assert (store.list(), list(store.images.iterdir())) == ([], [])
    return as_rpc_error(caught.value)


def test_by_tag_and_by_digest_from_an_index(store, public):
    content = Content()
    ours = content.image(LAYERS, {"Cmd": ["ours"]}, compress=zstd.compress)
    index = content.index(content.image(LAYERS[:1], platform="linux/s390x"), ours)
    name, repository = public.push("multi:1", content, index), f"{public.host}/multi"
    image = store.pull(name)
    assert (image.repo_digest, image.config.cmd, contents(image)) == (
        f"{repository}@{index['digest']}",
        ["ours"],
        LAYERS,
    )
    assert store.find(name) == store.find(image.repo_digest) == image
    # As on a node, the tag beside a digest is ignored.
    pinned = store.pull(f"{repository}:other@{ours['digest']}")
    assert (pinned.name, pinned.id) == (f"{repository}@{ours['digest']}", image.id)


def test_only_what_has_changed_is_fetched(store, public):
    requests, progress = [], []

    def answer(request):
        requests.append(f"{request.command} {request.path.split('/')[3]}")
        return forward(request, public.host)

    with server(answer) as host:
        public.push_image("moving:1", LAYERS[:1])
        old = store.pull(f"{host}/moving:1")
        requests.clear()
        assert (store.pull(f"{host}/moving:1"), requests) == (old, ["HEAD manifests"])
        public.push_image("moving:1", LAYERS)
        new = store.pull(f"{host}/moving:1", (), lambda *report: progress.append(report))
    assert (contents(new), requests.count("GET blobs")) == (LAYERS, 2)
    assert len({digest for digest, _, _ in progress}) == 1
    assert (progress[0][1], progress[-1][1]) == (0, progress[-1][2])
    assert list(store.images.iterdir()) == [new.layers[0].parent]


def test_an_image_that_is_not_there(store, public):
    name = f"{public.host}/nope:1"
    assert failure(store, name) == (
        f'rpc error: code = NotFound desc = failed to pull and unpack image "{name}": '
        f'failed to resolve reference "{name}": {name}: not found'
    )


def test_an_image_for_another_platform(store, public):
    content = Content()
    message = failure(store, public.push("s:1", content, content.index(content.image([], platform="linux/s390x"))))
    assert message.startswith("rpc error: code = NotFound desc = failed to pull and unpack image")
    assert message.endswith("no match for platform in manifest: not found")


@pytest.mark.parametrize("part", ["layer", "config", "manifest", "index"])
def test_every_digest_is_verified(store, public, part):
    content = Content()
    index = content.index(content.image([tar_of((part, b"layers"))], {"User": part}, compress=bytes))
    public.push("changed:1", content, index)
    digests = dict(zip(["config", "layer", "manifest", "index"], [*content.blobs, *content.manifests], strict=True))

    def answer(request):
        status, _, body = forward(request, public.host)
        is_changed = request.path.endswith(digests[part])
        return status, {}, body.replace(b"layers", b"LAYERS").replace(b"linux", b"LINUX") if is_changed else body

    with server(answer) as host:
        message = failure(store, f"{host}/changed@{index['digest']}")
    assert message.startswith("rpc error: code = FailedPrecondition desc = ")
    assert message.endswith(f"expected {digests[part]}: failed precondition")


def test_a_blob_may_not_be_longer_than_its_manifest_says(store, public, app):
    def answer(request):
        status, headers, body = forward(request, public.host)
        return status, headers, body + b" " * 100 if "/blobs/" in request.path else body

    with server(answer) as host:
        assert "is longer than the" in failure(store, f"{host}/team/app:1")


@pytest.mark.parametrize("knows_ranges", [True, False])
def test_a_broken_download_goes_on(store, public, app, knows_ranges):
    ranges = []

    def answer(request):
        ranges.append(request.headers["Range"])
        if not knows_ranges:
            del request.headers["Range"]
        status, headers, body = forward(request, public.host)
        is_cut = len(body) > 200_000 and not ranges[-1]
        return status, headers | {"Content-Length": len(body)}, body[:200_000] if is_cut else body

    with server(answer) as host:
        assert contents(store.pull(f"{host}/team/app:1")) == LAYERS
    assert "bytes=200000-" in ranges


def test_progress_can_end_a_pull(store, app):
    def stop(*_):
        raise ImageError("context canceled")

    assert failure(store, app, (), stop).endswith("context canceled")


def test_basic_authentication_tries_each_login(store):
    with registry(needs_password=True) as private:
        name = private.push_image("app:1", LAYERS)
        denied = (
            f'failed to pull and unpack image "{name}": failed to resolve reference "{name}": '
            f"pulling from host {private.host} failed with status code [manifests 1]: 401 Unauthorized"
        )
        assert failure(store, name) == failure(store, name, [WRONG]) == denied
        assert contents(store.pull(name, [WRONG, LOGIN])) == LAYERS
        # A node uses what it has for any pod, and checks the login only when it pulls.
        assert store.find(name)
        with pytest.raises(ImageError, match="401 Unauthorized"):
            store.pull(name)


def test_token_authentication(store, certificate):
    key, path = certificate
    der = x509.load_pem_x509_certificate(path.read_bytes()).public_bytes(serialization.Encoding.DER)

    def token(repository, actions):
        header = {"typ": "JWT", "alg": "RS256", "x5c": [base64.b64encode(der).decode()]}
        access = [{"type": "repository", "name": repository, "actions": actions}]
        claims = {"iss": "test", "aud": "a, b", "exp": int(time.time()) + 600, "access": access}
        signed = b".".join(
            base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=") for part in (header, claims)
        )
        signature = base64.urlsafe_b64encode(key.sign(signed, padding.PKCS1v15(), hashes.SHA256())).rstrip(b"=")
        return (signed + b"." + signature).decode()

    def answer(request):
        form = request.rfile.read(int(request.headers.get("Content-Length", 0))).decode()
        asked = {name: value for name, (value,) in parse_qs(form or urlsplit(request.path).query).items()}
        if request.headers["Authorization"] not in (None, BASIC) or asked["service"] != "a, b":
            return 401, {}, b""
        _, repository, action = asked["scope"].split(":")
        is_allowed = repository == "open" or request.headers["Authorization"] or asked.get("refresh_token") == "fresh"
        field = "access_token" if form else "token"
        return 200, {}, json.dumps({field: token(repository, [action] if is_allowed else [])}).encode()

    with server(answer) as issuer:
        settings = {"realm": f"http://{issuer}/token", "service": "a, b", "issuer": "test", "rootcertbundle": str(path)}
        with registry(auth={"token": settings}) as running:
            opened, closed = (
                running.push_image(f"{name}:1", LAYERS, headers={"Authorization": f"Bearer {token(name, ['*'])}"})
                for name in ("open", "closed")
            )
            assert failure(store, closed).endswith(
                "pull access denied, repository does not exist or may require authorization: "
                "server message: insufficient_scope: authorization failed"
            )
            assert "failed to fetch oauth token: unexpected status: 401" in failure(store, closed, [WRONG])
            for arguments in ([opened], [closed, [LOGIN]], [closed, [RegistryLogin("", "fresh")]]):
                assert contents(store.pull(*arguments)) == LAYERS


@pytest.mark.parametrize("storage_asks", [False, True])
def test_a_login_goes_neither_to_another_host_nor_to_a_log(store, public, app, caplog, storage_asks):
    seen = []

    def storage(request):
        seen.append(request.headers["Authorization"])
        challenge = {"WWW-Authenticate": f'Bearer realm="http://{request.headers["Host"]}/token"'}
        return (401, challenge, b"") if storage_asks else forward(request, public.host)

    def front(request):
        if request.headers["Authorization"] != BASIC:
            return 401, {"WWW-Authenticate": 'Basic realm="test"'}, b""
        if "/blobs/" in request.path:
            return 307, {"Location": f"http://{other}{request.path}?signature=hidden"}, b""
        return forward(request, public.host)

    with caplog.at_level(logging.DEBUG), server(storage) as other, server(front) as host:
        if storage_asks:
            message = failure(store, f"{host}/team/app:1", [LOGIN])
            assert ("401 Unauthorized" in message, "hidden" in message) == (True, False)
        else:
            assert contents(store.pull(f"{host}/team/app:1", [LOGIN])) == LAYERS
    assert set(seen) == {None}
    assert [secret for secret in (PASSWORD, BASIC[6:]) if secret in caplog.text + repr(LOGIN)] == []


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ((307, {"Location": "/again"}, b""), "stopped after 10 redirects"),
        ((307, {"Location": "file:///dev/null"}, b""), "failed to do request"),
        ((429, {}, b""), "429 Too Many Requests"),
        ((200, {}, b"<html>"), "the manifest is not valid"),
        ((200, {}, b'{"schemaVersion": 1}'), "schema 1 is not supported"),
        ((401, {"WWW-Authenticate": "Bearer ,=,x"}, b""), "no realm specified"),
        ((401, {"WWW-Authenticate": 'Bearer realm="http://127.0.0.1:x"'}, b""), "not a URL"),
    ],
)
def test_a_server_that_is_no_registry(store, answer, message):
    with server(lambda _: answer) as host:
        assert message in failure(store, f"{host}/app:1")


def test_a_port_that_refuses(store):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert "Connection refused" in failure(store, f"127.0.0.1:{closed.getsockname()[1]}/app:1")


def test_a_port_number_does_not_wrap_around(store, public, app):
    assert failure(store, f"127.0.0.1:{int(public.host.partition(':')[2]) + 65536}/team/app:1").endswith("invalid port")


def test_a_registry_on_loopback_may_sign_its_own_certificate(store, public, app, certificate):
    tls = {"certificate": str(certificate[1]), "key": str(certificate[1])}
    with registry(http={"tls": tls}, storage={"filesystem": {"rootdirectory": str(public.folder)}}) as secure:
        assert contents(store.pull(f"{secure.host}/team/app:1")) == LAYERS


@pytest.fixture
def elsewhere(public, app, certificate, monkeypatch):
    """Every host but loopback is served by the test's own proxy. Its `answers` come before those of the registry."""
    tls, answers = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    tls.load_cert_chain(certificate[1])
    with server(lambda request: answers.pop() if answers else forward(request, public.host), tls) as proxy:
        for name, value in {"HTTPS_PROXY": proxy, "HTTP_PROXY": proxy, "NO_PROXY": "none.test"}.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate[1]))
        yield answers


def test_tests_reach_no_registry_but_those_on_loopback(store, elsewhere):
    assert "KUBELING_OFFLINE is set" in failure(store, "registry.test/team/app:1")


def test_any_other_registry_needs_https_and_a_trusted_certificate(store, public, elsewhere, monkeypatch):
    monkeypatch.delenv("KUBELING_OFFLINE")
    assert "certificate verify failed" in failure(store, "other.test/team/app:1")
    for answer in (
        (307, {"Location": "http://registry.test/v2/team/app/manifests/1"}, b""),
        (307, {"Location": f"http://{public.host}/v2/team/app/manifests/1"}, b""),
        (401, {"WWW-Authenticate": 'Bearer realm="http://registry.test/token"'}, b""),
    ):
        elsewhere.append(answer)
        assert "only a registry on loopback may do without HTTPS" in failure(store, "registry.test/team/app:1", [LOGIN])
    assert contents(store.pull("registry.test/team/app:1")) == LAYERS
