"""What a container gets from the cluster around it: variables, a token, hand-made endpoints, and gRPC probes."""

import base64
import json

from tests.parity.containers.scenarios.running_network import eventually
from tests.parity.containers.steps import FOREVER, container, ended, event, first, logs, pod, ready, service, status


def scenario_any_printable_prefix_and_the_hosts_addresses(c):
    c.create(c.path("v1", "configmaps"), {"metadata": {"name": "a"}, "data": {"1.key": "map"}})
    c.create(c.path("v1", "secrets"), {"metadata": {"name": "a"}, "stringData": {"1.key": "secret"}})
    prefixes = {"configMapRef": ("", "1", "$_-", "a b"), "secretRef": ("2", "!\"#%&'()*+,/:;<>?@[\\]^`{|}~")}
    sources = [{"prefix": prefix, kind: {"name": "a"}} for kind in prefixes for prefix in prefixes[kind]]
    env = [{"name": "HOSTS", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIPs"}}}]
    # A shell would drop the names that it cannot spell.
    pod(c, container(command=["env"], env=env, envFrom=sources), restartPolicy="Never")
    c.alias(ended(c)["hostIP"], "$HOST")
    c.see("variables", sorted(line for line in logs(c).splitlines() if "1.key=" in line or line.startswith("HOSTS=")))


def scenario_a_projected_token_names_the_published_issuer_and_key(c):
    source = {"serviceAccountToken": {"path": "token", "audience": "other", "expirationSeconds": 600}}
    reader = container("cat /v/token", volumeMounts=[{"name": "v", "mountPath": "/v"}])
    pod(c, reader, restartPolicy="Never", volumes=[{"name": "v", "projected": {"sources": [source]}}])
    ended(c)
    header, claims = (json.loads(base64.urlsafe_b64decode(part + "==")) for part in logs(c).split(".")[:2])
    configuration = c.get("/.well-known/openid-configuration").body
    keys = c.call("GET", "/openid/v1/jwks", headers={"Accept": "*/*"}).body["keys"]
    c.see("claims", [claims["sub"], claims["aud"], claims["exp"] - claims["iat"], sorted(claims["kubernetes.io"])])
    c.see("issuer", claims["iss"] == configuration["issuer"])
    c.see("algorithm", header["alg"] in configuration["id_token_signing_alg_values_supported"])
    c.see("key", header["kid"] in [key["kid"] for key in keys])


def scenario_each_port_has_a_slice_of_its_own(c):
    for name in "ab":
        servers = (
            f"mkdir /tmp/{port}; echo {name}{port} >/tmp/{port}/index.html; httpd -p {port} -h /tmp/{port}"
            for port in (8080, 9090)
        )
        pod(c, container("; ".join([*servers, FOREVER])), name=name)
    addresses = {name: ready(c, name)["podIP"] for name in "ab"}
    ports = [{"name": "one", "port": 80}, {"name": "two", "port": 81}]
    for name, backends in {"same": "aa", "different": "ab"}.items():
        address = service(c, name, "", selector=None, ports=ports)["clusterIP"]
        for port, target, backend in zip(ports, (8080, 9090), backends, strict=True):
            endpoint_slice = {
                "metadata": {"generateName": f"{name}-", "labels": {"kubernetes.io/service-name": name}},
                "addressType": "IPv4",
                "ports": [{"name": port["name"], "port": target}],
                "endpoints": [{"addresses": [addresses[backend]], "conditions": {"ready": True}}],
            }
            c.create(c.path("discovery.k8s.io/v1", "endpointslices"), endpoint_slice)
            c.see(f"{name} {port['name']}", eventually(c, "b", f"{address}:{port['port']}", [f"{backend}{target}"]))


def scenario_an_unanswered_grpc_probe_restarts_the_container(c):
    pod(c, container(livenessProbe={"grpc": {"port": 9000}, "periodSeconds": 1, "failureThreshold": 1}))
    status(c, lambda now: first(now)["restartCount"])
    c.see("event", event(c, "Killing"))
