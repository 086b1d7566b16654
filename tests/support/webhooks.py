"""A webhook on loopback, whose answers a test writes."""

import base64
import contextlib
import ipaddress
import json
import ssl
import tempfile
import threading
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def self_signed(host):
    """A certificate and its key, in PEM."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "webhook")])
    name = x509.IPAddress(ipaddress.ip_address(host)) if host[0].isdigit() else x509.DNSName(host)
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
    builder = builder.not_valid_before(now - timedelta(days=1)).not_valid_after(now + timedelta(days=1))
    certificate = builder.add_extension(x509.SubjectAlternativeName([name]), False).sign(key, hashes.SHA256())
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    return certificate.public_bytes(pem), key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)


@dataclass
class Webhook:
    """A running webhook server."""

    url: str
    ca_bundle: str

    def client_config(self, path=""):
        return {"url": self.url + path, "caBundle": self.ca_bundle}


class _Handler(BaseHTTPRequestHandler):
    """The handler that gives each request to the test's function."""

    def handle(self):
        # The caller may refuse the certificate.
        with contextlib.suppress(ssl.SSLError, ConnectionError):
            super().handle()

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        # `self.path` has lost any second slash at its start.
        answer = self.server.answer(self.requestline.split()[1].partition("?")[0], review)
        code, body = answer if isinstance(answer, tuple) else (200, json.dumps(answer).encode())
        # The caller may have given up.
        with contextlib.suppress(OSError):
            self.send_response(code)
            self.send_header("Content-Type", "application/json" if code == 200 else "text/plain")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def webhook(answer, *, certified_as="127.0.0.1"):
    """`answer(path, review)` returns JSON, or a status code and bytes. Without a name to certify, it is plain HTTP."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.answer, certificate = answer, b""
        if certified_as:
            certificate, key = self_signed(certified_as)
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "pair").write_bytes(certificate + key)
                tls.load_cert_chain(Path(folder, "pair"))
            # A caller that gives up in the handshake must not hold up the thread that accepts.
            server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            scheme = "https" if certified_as else "http"
            yield Webhook(f"{scheme}://127.0.0.1:{server.server_port}", base64.b64encode(certificate).decode())
        finally:
            server.shutdown()


def response_to(review, operations=None, **fields):
    """An AdmissionReview that allows the request, unless `fields` say otherwise."""
    response = {"uid": review["request"]["uid"], "allowed": True}
    if operations is not None:
        response |= {"patchType": "JSONPatch", "patch": base64.b64encode(json.dumps(operations).encode()).decode()}
    return {"apiVersion": review["apiVersion"], "kind": review["kind"], "response": response | fields}
