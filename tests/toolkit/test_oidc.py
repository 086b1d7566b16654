"""The oidc auth provider, against an issuer on loopback. A test that takes `list_pods` also runs with kubectl."""

import base64
import ipaddress
import json
import ssl
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qsl

import pytest
import yaml
from cryptography import x509

import kubeling
from kubeling._client.kubeconfig import load_access
from kubeling.testing._existing_cluster import _narrowed
from tests.toolkit import scripted_server
from tests.toolkit.relay import Handler, Server, write_kubeconfig

identity, server, list_pods = scripted_server.identity, scripted_server.server, scripted_server.list_pods


def jwt(expires):
    claims = base64.urlsafe_b64encode(json.dumps({"exp": expires, "sub": "???"}).encode()).decode().rstrip("=")
    return f"e30.{claims}.hunter2"


EXPIRED, VALID, REFRESHED = jwt(1), jwt(2**33), jwt(2**34 + 0.5)


class Issuer(Handler):
    """Takes each refresh token once."""

    def do_GET(self):  # noqa: N802
        self.server.requests.append(self.path)
        self.answer(200, {"token_endpoint": self.server.endpoint})

    def do_POST(self):  # noqa: N802
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        if self.server.wants_form:
            is_known = (form.get("client_id"), form.get("client_secret")) == ("cli", "hunter2/+")
        else:
            is_known = self.headers["Authorization"] == "Basic " + base64.b64encode(b"cli:hunter2%2F%2B").decode()
        if not is_known:
            self.answer(401, {"error": "invalid_client"})
        elif (form["grant_type"], form["refresh_token"]) == ("refresh_token", self.server.refresh_token):
            self.server.refresh_token = self.server.tokens.get("refresh_token")
            self.answer(200, {"access_token": "unused", **self.server.tokens})
        else:
            self.answer(400, {"error": "invalid_grant", "error_description": f"{form['refresh_token']} is spent"})

    def answer(self, code, body):
        self.reply(code, {"Content-Type": "application/json"}, [json.dumps(body).encode()])


@pytest.fixture
def issuer(tmp_path_factory):
    issuer, tls = Server(None, Issuer), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    name = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    issuer.authority, key = scripted_server.self_signed(tmp_path_factory.mktemp("issuer"), name)
    tls.load_cert_chain(issuer.authority, key)
    issuer.socket = tls.wrap_socket(issuer.socket, server_side=True, do_handshake_on_connect=False)
    issuer.url = f"https://127.0.0.1:{issuer.server_port}/realm/"
    issuer.endpoint, issuer.wants_form, issuer.refresh_token = f"{issuer.url}token", False, "hunter2-first"
    issuer.tokens = {"id_token": REFRESHED, "refresh_token": "hunter2-second"}
    with issuer:
        yield issuer


@pytest.fixture
def signed_in(server, issuer, tmp_path):
    def write(changes=None, **user):
        config = {
            "idp-issuer-url": issuer.url,
            "idp-certificate-authority": str(issuer.authority),
            "client-id": "cli",
            "client-secret": "hunter2/+",
            "id-token": EXPIRED,
            "refresh-token": "hunter2-first",
            **(changes or {}),
        }
        user["auth-provider"] = {"name": "oidc", "config": config}
        return write_kubeconfig(tmp_path / "config", server.entry, user)

    return write


def stored_tokens(path):
    config = yaml.safe_load(path.read_text())["users"][0]["user"]["auth-provider"]["config"]
    return config["id-token"], config["refresh-token"]


@pytest.mark.parametrize(
    ("changes", "user"), [({"id-token": VALID, "refresh-token": None}, {}), ({}, {"token": VALID})]
)
def test_a_valid_token_is_used_and_nothing_is_written(server, issuer, signed_in, list_pods, changes, user):
    path = signed_in(changes, **user)
    before = path.read_bytes()
    assert list_pods(path) is None
    assert server.calls[-1].headers["Authorization"] == f"Bearer {VALID}"
    assert (path.read_bytes(), issuer.requests) == (before, [])


@pytest.mark.parametrize("variant", ["plain", "no id-token", "credentials in the form", "authority as data"])
def test_an_expired_token_is_refreshed_once_and_saved(server, issuer, signed_in, list_pods, tmp_path, variant):
    issuer.wants_form = variant == "credentials in the form"
    authority = base64.b64encode(issuer.authority.read_bytes()).decode()
    changes = {
        "no id-token": {"id-token": None},
        "authority as data": {"idp-certificate-authority": None, "idp-certificate-authority-data": authority},
    }
    path, link = signed_in(changes.get(variant)), tmp_path / "link"
    path.chmod(0o640)
    link.symlink_to(path)
    before = json.loads(path.read_text())
    assert (list_pods(link), list_pods(link)) == (None, None)
    assert {call.headers["Authorization"] for call in server.calls} == {f"Bearer {REFRESHED}"}
    assert issuer.requests == ["/realm/.well-known/openid-configuration"]
    assert stored_tokens(path) == (REFRESHED, "hunter2-second")
    assert yaml.safe_load(path.read_text())["clusters"] == before["clusters"]
    assert (link.is_symlink(), path.stat().st_mode & 0o777, list(tmp_path.glob("*.lock"))) == (True, 0o640, [])


def test_a_refresh_token_that_does_not_rotate_is_kept(issuer, signed_in, list_pods):
    del issuer.tokens["refresh_token"]
    assert list_pods(path := signed_in()) is None
    assert stored_tokens(path) == (REFRESHED, "hunter2-first")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"refresh-token": None}, "has no refresh-token: sign in again"),
        ({"refresh-token": "hunter2-spent"}, "answered 400 (invalid_grant): sign in again"),
        ({"client-secret": "hunter2-wrong"}, "answered 401 (invalid_client)"),
        ({"id-token": "hunter2"}, "not a JSON Web Token"),
        ({"idp-certificate-authority": None}, "certificate verify failed"),
    ],
)
def test_a_failed_refresh_is_explained_and_changes_nothing(server, signed_in, list_pods, changes, message):
    path = signed_in(changes)
    before, error = path.read_bytes(), list_pods(path)
    assert error
    assert (path.read_bytes(), server.requests) == (before, [])
    if list_pods.is_ours:
        assert message in error
        assert "hunter" not in error


def list_with(kubeconfig):
    with kubeling.connect(kubeconfig) as client:
        return client.list("pods")


def test_a_rotated_token_is_saved_even_if_no_id_token_comes_with_it(issuer, signed_in):
    del issuer.tokens["id_token"]
    with pytest.raises(kubeling.KubeconfigError, match="gave no id_token"):
        list_with(path := signed_in())
    assert stored_tokens(path) == (EXPIRED, "hunter2-second")


def test_clients_that_start_together_refresh_once(issuer, signed_in):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(list_with, [signed_in()] * 4)) == [[]] * 4
    assert len(issuer.requests) == 1


def test_tokens_go_to_the_file_that_defines_the_user(signed_in, tmp_path, monkeypatch):
    (first := tmp_path / "first").write_text("current-context: test")
    monkeypatch.setenv("KUBECONFIG", f"{first}:{signed_in()}")
    assert list_with(None) == []
    assert stored_tokens(tmp_path / "config") == (REFRESHED, "hunter2-second")
    assert first.read_text() == "current-context: test"


def test_the_refresh_token_is_not_spent_if_the_result_cannot_be_saved(issuer, signed_in):
    with kubeling.connect(path := signed_in()) as client:
        path.unlink()
        with pytest.raises(kubeling.KubeconfigError, match="not a file that new tokens could be written to"):
            client.list("pods")
    assert issuer.refresh_token == "hunter2-first"


def test_the_refresh_token_is_not_sent_in_the_clear(issuer, signed_in, monkeypatch):
    with Server(None, Issuer) as proxy:
        monkeypatch.setenv("HTTP_PROXY", f"127.0.0.1:{proxy.server_port}")
        monkeypatch.setenv("NO_PROXY", ",")
        issuer.endpoint = f"http://{scripted_server.UNRESOLVABLE}.test/token"
        with pytest.raises(kubeling.KubeconfigError, match="must be https"):
            list_with(signed_in())


def test_the_test_kits_copy_of_a_kubeconfig_cannot_spend_the_refresh_token(issuer, signed_in, tmp_path):
    copy = tmp_path / "copy"
    copy.write_text(json.dumps(_narrowed(load_access(signed_in({"id-token": VALID})), "home")))
    assert list_with(copy) == []
    assert issuer.refresh_token not in copy.read_text()
