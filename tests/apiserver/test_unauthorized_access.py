"""Every route and verb, tried with every kind of credentials that must be refused."""

import base64
import json
import ssl
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

import kubeling
from kubeling._controlplane.credentials import Credentials, KeyPair
from tests.parity.context import Context, Server
from tests.support.processes import up
from tests.support.wire import Wire, request

METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
FOR_ANYONE = {"/healthz", "/livez", "/readyz", "/version"}
# Kubernetes' default roles let every user ask who they are and what they may do.
ABOUT_ONESELF = ("selfsubjectaccessreviews", "selfsubjectrulesreviews", "selfsubjectreviews")
ACCOUNTS = "/api/v1/namespaces/default/serviceaccounts"


def token_of(http, account):
    request_ = {"spec": {"expirationSeconds": 600}}
    return http.create(f"{ACCOUNTS}/{account}/token", request_)["status"]["token"]


def resource_routes(http):
    """Yields the routes in the server's own discovery, so that a new route is walked too."""
    groups = [version["groupVersion"] for group in http.get("/apis").body["groups"] for version in group["versions"]]
    for root in ("/api/v1", *(f"/apis/{group}" for group in groups)):
        for entry in http.get(root).body["resources"]:
            plural, _, subresource = entry["name"].partition("/")
            collection = f"{root}{'/namespaces/default' * entry['namespaced']}/{plural}"
            if subresource:
                yield f"{collection}/default/{subresource}"
            else:
                yield from {f"{root}/{plural}", collection, f"{collection}/default", f"{root}/watch/{plural}"}
                yield f"{collection}?watch=true"


def plain_paths(http):
    return [*http.get("/").body["paths"], "/", "/openapi/v3/api/v1", "/readyz/../api/v1/secrets", "/version/../metrics"]


def codes(http, targets, methods=METHODS, tls=None, **headers):
    """Sends each method to each target, and groups them by the status code that they got."""
    found, body = {}, b'{"metadata": {"name": "default", "labels": {"broken": "in"}}}'
    with Wire(http.server.url.port, tls) as wire:
        for target in targets:
            for method in methods:
                content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
                wire.send(request(method, target, body, Content_Type=content_type, **headers))
                answer = wire.head() if method == "HEAD" else wire.answer()
                found.setdefault(answer.code, set()).add((method, target))
    return found


def revision(http):
    return http.get("/api/v1/namespaces").body["metadata"]["resourceVersion"]


def forged(token, **claims):
    header, payload, signature = token.split(".")
    content = json.loads(base64.urlsafe_b64decode(payload + "==")) | claims
    return f"{header}.{base64.urlsafe_b64encode(json.dumps(content).encode()).decode().rstrip('=')}.{signature}"


@pytest.fixture
def cluster():
    """Its clock stands, since nodes would otherwise renew their Leases, and so change the revision."""
    with kubeling.Cluster(frozen_at=datetime.now(UTC)) as cluster:
        yield cluster


def test_no_stranger_reads_or_changes_anything(cluster):
    http = Context(Server(cluster.kubeconfig))
    http.create(ACCOUNTS, {"metadata": {"name": "removed"}})
    expired = token_of(http, "default")
    cluster.clock.advance(timedelta(minutes=12))
    powerless, of_removed_account = token_of(http, "default"), token_of(http, "removed")
    http.delete(f"{ACCOUNTS}/removed")
    with kubeling.Cluster() as other:
        foreign = Context(Server(other.kubeconfig))
        foreign_tokens = [token_of(foreign, "default"), foreign.server.headers["Authorization"].split()[1]]
    cluster.settle()
    routes, paths, before = list(resource_routes(http)), plain_paths(http), revision(http)
    assert len(routes) > 300

    anonymous = codes(http, routes + paths)
    assert anonymous.keys() == {200, 403}
    assert anonymous[200] == {("GET", path) for path in FOR_ANYONE}

    unsigned = "eyJhbGciOiJub25lIn0." + powerless.split(".")[1] + "."
    for token in ("wrong", expired, of_removed_account, forged(expired, exp=2**33), unsigned, *foreign_tokens):
        assert codes(http, routes + paths, ("GET", "DELETE"), Authorization=f"Bearer {token}").keys() == {401}
    assert codes(http, routes + paths, Authorization="Bearer wrong").keys() == {401}

    without_rights = codes(http, routes, Authorization=f"Bearer {powerless}")
    allowed = {request for code, found in without_rights.items() if code != 403 for request in found}
    assert all(method == "POST" and any(name in target for name in ABOUT_ONESELF) for method, target in allowed)
    assert codes(http, ["/metrics"], Authorization=f"Bearer {powerless}").keys() == {403}
    for credentials in (None, f"Bearer {powerless}"):
        as_admin = {"Impersonate_User": "kubernetes-admin", "Impersonate_Group": "system:masters"}
        assert codes(http, routes, ("GET", "DELETE"), Authorization=credentials, **as_admin).keys() == {403}
    assert revision(http) == before


def client_tls(authority, folder, group, days_left):
    issuer, key = (
        x509.load_pem_x509_certificate(authority.certificate.encode()),
        ec.generate_private_key(ec.SECP256R1()),
    )
    names = [x509.NameAttribute(NameOID.COMMON_NAME, "someone"), x509.NameAttribute(NameOID.ORGANIZATION_NAME, group)]
    end = datetime.now(UTC) + timedelta(days=days_left)
    builder = x509.CertificateBuilder(issuer.subject, x509.Name(names), key.public_key(), 7, end - timedelta(9), end)
    certificate = builder.sign(serialization.load_pem_private_key(authority.key.encode(), None), hashes.SHA256())
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (folder / "client.pem").write_bytes(certificate.public_bytes(pem) + private)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    tls.load_cert_chain(folder / "client.pem")
    return tls


def test_only_a_current_certificate_of_this_cluster_counts(tmp_path):
    with up(tmp_path / "data", "--store", "memory") as running:
        http, secrets = Context(Server(running.kubeconfig)), ["/api/v1/secrets"]
        stored = json.loads((tmp_path / "data" / "credentials.json").read_text())["authority"]
        ours, foreign = KeyPair(**stored), Credentials.generate().authority
        assert codes(http, secrets, ["GET"], client_tls(ours, tmp_path, "system:masters", 1)).keys() == {200}
        assert codes(http, secrets, tls=client_tls(ours, tmp_path, "visitors", 1)).keys() == {403}
        for authority, days_left in ((ours, -1), (foreign, 1)):
            # The handshake fails, which a client learns at its first write or read.
            with pytest.raises(OSError):  # noqa: PT011
                codes(http, secrets, ["GET"], client_tls(authority, tmp_path, "system:masters", days_left))
