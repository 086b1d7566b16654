"""Fixtures for an API server on loopback that answers from a script, and the two clients that are compared on it."""

import datetime
import ssl

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import kubeling
from tests.support.programs import Kubectl
from tests.toolkit.relay import Server, status

NAME = "api.kubeling.test"
# A label this long does not fit in a DNS query, so a name that has it is never asked for.
UNRESOLVABLE = "x" * 64
DISCOVERY = {
    "/api": {"versions": ["v1"]},
    "/apis": {"groups": [{"name": "dead.test", "versions": [{"groupVersion": "dead.test/v1"}]}]},
    "/api/v1": {
        "resources": [{"name": "pods", "kind": "Pod", "namespaced": True, "verbs": ["list"], "shortNames": ["po"]}]
    },
}


def page(*pods, **metadata):
    return (
        200,
        {"apiVersion": "v1", "kind": "PodList", "items": pods, "metadata": {"resourceVersion": "1", **metadata}},
        {},
    )


def self_signed(folder, alternative_name):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, NAME)])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(x509.SubjectAlternativeName([alternative_name]), False).sign(
        key, hashes.SHA256()
    )
    pem = serialization.Encoding.PEM
    (folder / "ca.crt").write_bytes(certificate.public_bytes(pem))
    (folder / "key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return folder / "ca.crt", folder / "key"


@pytest.fixture(scope="module")
def identity(tmp_path_factory):
    """A self-signed certificate and its key, good for both ends, but only under NAME."""
    return self_signed(tmp_path_factory.mktemp("tls"), x509.DNSName(NAME))


@pytest.fixture
def server(identity):
    """Serves the older form of discovery, then `script` in order, then empty lists."""

    def answer(request):
        if (path := request.path.removeprefix(server.prefix)) in DISCOVERY:
            return 200, DISCOVERY[path], {"Content-Type": "application/json"}
        if "dead.test" in request.path:
            return status(503)
        server.calls.append(request)
        step = server.script.pop(0) if server.script else page()
        return step() if callable(step) else step

    server = Server(answer)
    server.prefix = ""
    server.script, server.calls, server.tls = [], [], ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.tls.load_cert_chain(*identity)
    server.socket = server.tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    server.entry = {
        "server": f"https://127.0.0.1:{server.server_port}",
        "certificate-authority": str(identity[0]),
        "tls-server-name": NAME,
    }
    with server:
        yield server


@pytest.fixture(params=["kubectl", "kubeling"])
def list_pods(request, tmp_path):
    """Lists pods with a kubeconfig, as kubectl and then as Kubeling. Gives the error's text, or None on success."""

    def with_kubectl(kubeconfig):
        done = Kubectl(kubeconfig, tmp_path / "cache").attempt("get", "pods", "-o=name")
        return done.stderr if done.returncode else None

    def with_kubeling(kubeconfig):
        try:
            with kubeling.connect(kubeconfig) as client:
                client.list("pods")
        except kubeling.KubelingError as error:
            return str(error)
        return None

    chosen = {"kubectl": with_kubectl, "kubeling": with_kubeling}[request.param]
    chosen.is_ours = request.param == "kubeling"
    return chosen
