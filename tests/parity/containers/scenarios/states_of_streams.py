"""How exec, attach, port-forward and the proxies refuse, which takes no container that really runs."""

from tests.parity.containers.steps import container, pod, ready, service, settled, status, waiting
from tests.parity.containers.stream_steps import (
    PORT_FORWARD,
    V4,
    V5,
    answer,
    connect_policy,
    conversation,
    proxied,
    url,
)
from tests.support.streams import BINARY, TEXT, Spdy, WebSocket


def scenario_pods_that_do_not_run(c):
    missing = [{"name": "A", "valueFrom": {"secretKeyRef": {"name": "none", "key": "a"}}}]
    pod(c, container("true"), name="done", restartPolicy="Never")
    pod(c, container(env=missing), name="waiting")
    pod(c, container(), name="unbound", schedulerName="none")
    status(c, settled, "done"), waiting(c, "CreateContainerConfigError", "waiting")
    for name in ("done", "waiting", "unbound", "none"):
        for subresource in ("exec", "attach"):
            target = url(c, subresource, name, command="true", stdout=True)
            for protocol in (V4, V5):
                c.see(f"{subresource} in {name}, {protocol}", conversation(WebSocket(c.server, target, protocol)))
            c.see(f"{subresource} in {name}, SPDY", conversation(Spdy(c.server, target, V4)))
    for name in ("done", "unbound", "none"):
        c.see(f"port-forward to {name}", conversation(Spdy(c.server, url(c, "portforward", name), PORT_FORWARD)))
    for name in ("unbound", "none:80"):
        c.see(f"proxy to {name}", answer(proxied(c, f"pods/{name}/proxy/")))


def scenario_handshakes(c):
    pod(c, container())
    ready(c)
    attach, forward = url(c, "attach", stdout=True), url(c, "portforward", ports=80)
    for label, options in {
        "POST": {"method": "POST"},
        "old version": {"Sec_WebSocket_Version": 8},
        "no key": {"Sec_WebSocket_Key": None},
        "no Connection": {"Connection": None},
        "another protocol": {"Upgrade": "other"},
    }.items():
        c.see(label, conversation(WebSocket(c.server, attach, V4, **options)))
    binary = ("channel.k8s.io", "v2.channel.k8s.io", "v3.channel.k8s.io", V4, V5)
    offers = [(), *((name,) for name in binary), ("v4.base64.channel.k8s.io",), ("other", "channel.k8s.io", V4)]
    tunnels = [(V4, "SPDY/3.1+portforward.k8s.io"), ("SPDY/3.1+v9.portforward.k8s.io",)]
    for label, client, target, more in (
        ("attach", WebSocket, attach, [(V4, V5)]),
        ("attach over SPDY", Spdy, attach, [(V5, V4), (f"other, {V4}",)]),
        ("port-forward", WebSocket, forward, tunnels),
    ):
        for offer in (*offers, *more):
            with client(c.server, target, *offer) as socket:
                c.see(f"{label} {offer}", [*answer(socket.answer), socket.answer.code == 101 and socket.protocol])
    c.see("port-forward over SPDY", conversation(Spdy(c.server, forward, "other")))
    for streams in ({}, {"tty": True}, {"tty": True, "stderr": True}):
        for protocol in (V4, V5):
            c.see(f"{streams} {protocol}", conversation(WebSocket(c.server, url(c, "attach", **streams), protocol)))
    for ports in ([], "", "0", "x", "70000", "-1", "80,"):
        c.see(f"ports {ports!r}", conversation(WebSocket(c.server, url(c, "portforward", ports=ports), V4)))


def scenario_proxy_targets(c):
    pod(c, container())
    address = ready(c)["podIP"]
    service(c, "empty", "nothing")
    service(c, "named", "p", ports=[{"name": "web", "port": 80}])
    service(c, "manual", "", selector=None)
    service(c, "forged", "", selector=None)
    subset = {"addresses": [{"ip": "10.244.0.250"}], "ports": [{"port": 80}]}
    c.create(c.path("v1", "endpoints"), {"metadata": {"name": "forged"}, "subsets": [subset]})
    c.until(lambda: c.get(c.path("v1", "endpoints", "empty")).code == 200)
    c.until(lambda: c.get(c.path("v1", "endpoints", "named")).body.get("subsets"))
    pods = ("ftp:p:80", "a:b:c:d", ":80", "p:99999")
    services = ("empty", "empty:80", "empty:81", "named", "named:other", "manual", "forged", "none", "none:80", "a:b:c")
    for target in (*(f"pods/{name}" for name in pods), *(f"services/{name}" for name in services)):
        c.see(target, answer(proxied(c, f"{target}/proxy/")))
    other = c.create("/api/v1/namespaces", {"metadata": {"name": f"{c.ns}-other"}})["metadata"]["name"]
    c.later_delete(elsewhere := f"/api/v1/namespaces/{other}")
    subset["addresses"] = [{"ip": address, "targetRef": {"kind": "Pod", "namespace": c.ns, "name": "p"}}]
    c.create(f"{elsewhere}/endpoints", {"metadata": {"name": "borrowed"}, "subsets": [subset]})
    c.see("a pod of another namespace", c.get(f"{elsewhere}/services/borrowed/proxy/"))
    c.see("TRACE", answer(proxied(c, "pods/p/proxy/", "TRACE")))
    for target in ("pods/p/proxy", "pods/http:p:80/proxy?a=b%20c", "services/named:web/proxy"):
        response = proxied(c, target)
        c.see(f"redirect from {target}", [response.code, response.headers["location"]])


def scenario_connect_admission(c):
    resources = [f"pods/{name}" for name in ("exec", "attach", "portforward", "proxy")]
    nosy = connect_policy(c, [*resources, "services/proxy"])
    c.until(lambda: proxied(c, "pods/p/proxy/", **nosy).code == 422)
    for target in (
        "pods/p/exec?command=ls&command=-l&stdin=1&stderr=true&tty=1&container=main",
        "pods/p/exec",
        "pods/p/attach?stdout=1&stdin=false&container=main&command=ls",
        "pods/p/portforward?ports=80,81&ports=82",
        "pods/p/portforward",
        "pods/p:80/proxy",
        "pods/p:80/proxy/",
        "pods/https:p:80/proxy/a%20b/c/?path=d",
        "services/s:web/proxy/a",
    ):
        c.see(target, proxied(c, target, **nosy).json["message"])


def scenario_log_over_websocket(c):
    pod(c, container("echo one; echo two"), restartPolicy="Never", simulated=r"logs='one\ntwo'")
    status(c, settled)
    for offer in ((), ("binary.k8s.io",), ("base64.binary.k8s.io",), (V4,)):
        with WebSocket(c.server, url(c, "log", tailLines=1), *offer) as socket:
            messages = [[opcode, data.decode()] for opcode, data in socket if opcode in (TEXT, BINARY)]
            c.see(str(offer), [socket.answer.code, socket.protocol, messages])
    c.see("refusal", conversation(WebSocket(c.server, url(c, "log", container="other"))))
