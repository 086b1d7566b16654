"""Makes CertificateSigningRequests, and describes the certificates that come of them."""

import base64
from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

REQUESTS = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
CLIENT = "kubernetes.io/kube-apiserver-client"
KUBELET_CLIENT, KUBELET_SERVING = f"{CLIENT}-kubelet", "kubernetes.io/kubelet-serving"
KEY = ec.generate_private_key(ec.SECP256R1())
KEY_PEM = KEY.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())


def request(c, name, subject, signer=CLIENT, usages=("client auth",), names=(), extensions=(), headers=None, **spec):
    """Returns the request's path."""
    builder = x509.CertificateSigningRequestBuilder(x509.Name.from_rfc4514_string(subject))
    for extension in (*extensions, *([x509.SubjectAlternativeName(names)] if names else ())):
        builder = builder.add_extension(extension, False)
    pem = builder.sign(KEY, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    spec |= {"request": base64.b64encode(pem).decode(), "signerName": signer, "usages": list(usages)}
    reply = c.call("POST", REQUESTS, {"metadata": {"name": f"{c.ns}-{name}"}, "spec": spec}, headers)
    assert reply.code == 201, reply
    c.later_delete(path := f"{REQUESTS}/{c.ns}-{name}")
    return path


def decide(c, path, type_="Approved", **fields):
    c.patch(f"{path}/approval", {"status": {"conditions": [{"type": type_, "status": "True", **fields}]}})
    return path


def finished(c, path):
    """The status, once there is a certificate or a failure."""

    def status():
        found = c.get(path).body["status"]
        return found if "certificate" in found or "Failed" in str(found) else None

    return c.until(status)


def outcome(c, path):
    """Times are in whole minutes from now."""
    status = finished(c, path)
    if "certificate" not in status:
        return status["conditions"][1:]
    issued = x509.load_pem_x509_certificate(base64.b64decode(status["certificate"]))
    start, end = issued.not_valid_before_utc, issued.not_valid_after_utc
    extensions = [
        [type(entry.value).__name__, entry.critical, "" if "KeyId" in repr(entry.value) else repr(entry.value)]
        for entry in issued.extensions
    ]
    return {
        "subject": issued.subject.rfc4514_string(),
        "backdated": int((datetime.now(UTC) - start).total_seconds() // 60),
        "seconds": (end - start).total_seconds(),
        "extensions": extensions,
        "has the key": issued.public_key() == KEY.public_key(),
    }
