import base64
import copy
import ipaddress
import ssl
from pathlib import Path

from cryptography import x509

from tests.controllers.certificates.steps import (
    KEY_PEM,
    KUBELET_CLIENT,
    KUBELET_SERVING,
    decide,
    finished,
    outcome,
    request,
)
from tests.parity.context import Context

NODE = "CN=system:node:a,O=system:nodes"
DNS, IP = x509.DNSName("a.example.com"), x509.IPAddress(ipaddress.ip_address("192.0.2.1"))
EMAIL, URI = x509.RFC822Name("a@example.com"), x509.UniformResourceIdentifier("spiffe://example.com/a")
SIGNS, ENCIPHERS = "digital signature", "key encipherment"


def see_outcomes(c, cases, **common):
    paths = {
        label: decide(c, request(c, str(number), **common | case)) for number, (label, case) in enumerate(cases.items())
    }
    for label, path in paths.items():
        c.see(label, outcome(c, path))


def scenario_client(c):
    cases = {
        "plain": {},
        "all usages": {"usages": ["client auth", ENCIPHERS, SIGNS]},
        "names": {"names": [URI, IP, EMAIL, DNS, x509.RegisteredID(x509.ObjectIdentifier("1.2.3"))]},
        "asks to be an authority": {"extensions": [x509.BasicConstraints(ca=True, path_length=None)]},
        "a long subject": {"subject": "DC=example,CN=ann,OU=unit,O=b,O=a,L=town,C=FR"},
        "no subject": {"subject": "", "names": [DNS]},
        "for a server": {"usages": ["client auth", "server auth"]},
        "for nothing": {"usages": [SIGNS]},
        **{f"{seconds} s": {"expirationSeconds": seconds} for seconds in (600, 28799, 28800, 2**31 - 1)},
    }
    see_outcomes(c, cases, subject="CN=ann,O=staff")


def kubelet_cases(usage):
    return {
        "plain": {},
        "with encipherment": {"usages": [usage, ENCIPHERS, SIGNS]},
        "too few usages": {"usages": [usage]},
        "no node, and too few usages": {"usages": [usage], "subject": "CN=a,O=system:nodes"},
        "another group too": {"subject": f"{NODE},O=staff"},
        "no node": {"subject": "CN=a,O=system:nodes"},
        "no names": {"names": []},
        "an address": {"names": [IP]},
        "a name": {"names": [IP, EMAIL, DNS]},
        "an email": {"names": [IP, URI, EMAIL]},
        "a URI": {"names": [URI]},
        "a URI too": {"names": [IP, URI]},
    }


def scenario_kubelet_client(c):
    see_outcomes(c, kubelet_cases("client auth"), subject=NODE, signer=KUBELET_CLIENT, usages=["client auth", SIGNS])


def scenario_kubelet_serving(c):
    common = {"subject": NODE, "signer": KUBELET_SERVING, "usages": ["server auth", SIGNS], "names": [DNS]}
    see_outcomes(c, kubelet_cases("server auth"), **common)


def scenario_what_is_left_alone(c):
    paths = {
        "pending": request(c, "pending", "CN=ann"),
        "denied": decide(c, request(c, "denied", "CN=ann"), "Denied"),
        "another signer's": decide(c, request(c, "other", "CN=ann", "example.com/signer")),
    }
    finished(c, decide(c, request(c, "last", "CN=ann")))
    for label, path in paths.items():
        c.see(label, c.get(path).body["status"])


def scenario_logging_in(c):
    certificate = finished(c, decide(c, request(c, "a", "CN=ann,O=staff")))["certificate"]
    server, pair = copy.copy(c.server), Path(c.server.scratch.name, f"{c.ns}.pem")
    pair.write_bytes(base64.b64decode(certificate) + KEY_PEM)
    server.headers, server.tls = {}, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    server.tls.load_verify_locations(
        cadata=c.get(c.path("v1", "configmaps", "kube-root-ca.crt")).body["data"]["ca.crt"]
    )
    server.tls.load_cert_chain(pair)
    ann = Context(server)
    user = ann.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", {})["status"]["userInfo"]
    c.see("user", [user["username"], user["groups"]])
    c.see("no rights", ann.get(c.path("v1", "pods")))


def scenario_automatic_approval(c):
    def allow(user, role):
        name, bindings = f"{c.ns}-{len(role)}-{len(user)}", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"
        binding = {"roleRef": {"kind": "ClusterRole", "name": role}, "subjects": [{"kind": "User", "name": user}]}
        c.create(bindings, {"metadata": {"name": name}, **binding})
        c.later_delete(f"{bindings}/{name}")

    node, joiner, role = f"system:node:{c.ns}", c.ns, "system:certificates.k8s.io:certificatesigningrequests:"
    allow(node, f"{role}selfnodeclient")
    allow(joiner, f"{role}nodeclient")
    for user in (node, joiner):
        allow(user, "system:node-bootstrapper")
    c.until(lambda: c.kubectl("auth", "can-i", "create", "csr", "--as", joiner).exit == 0)

    def ask(name, user, common_name, signer=KUBELET_CLIENT, usage="client auth", **more):
        subject = f"CN={common_name},O=system:nodes"
        return request(c, name, subject, signer, [usage, SIGNS], headers={"Impersonate-User": user}, **more)

    waiting = {
        "another node's": ask("other", node, "system:node:other"),
        "serving": ask("serving", joiner, node, KUBELET_SERVING, "server auth", names=[DNS]),
        "not a node's": ask("user", joiner, "ann"),
    }
    for label, path in {"its own": ask("own", node, node), "a new node's": ask("new", joiner, node)}.items():
        c.see(label, finished(c, path)["conditions"])
    for label, path in waiting.items():
        c.see(label, c.get(path).body["status"])
