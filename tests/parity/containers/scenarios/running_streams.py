"""Exec, attach, port-forward and the proxies, with containers that really run."""

import base64
import gzip
import hashlib
import random
import re
import tempfile
from pathlib import Path

from tests.parity.containers.steps import FOREVER, at, container, ended, logs, pod, ready, service, status
from tests.parity.containers.stream_steps import (
    PORT_FORWARD,
    V4,
    V5,
    answer,
    conversation,
    headers,
    proxied,
    read_until,
    shell,
    url,
)
from tests.support.streams import TEXT, Spdy, WebSocket, send

OVER_SPDY = {"KUBECTL_REMOTE_COMMAND_WEBSOCKETS": "false"}
# Answers with the bytes in X-Reply, or else with the request itself.
MIRROR = r"""
cat >/tmp/serve <<'END'
head=$(while read -r line && [ ${#line} -gt 1 ]; do echo "$line"; done | tr -d '\r')
field() { echo "$head" | sed -n "s/^$1: //p"; }
if [ -n "$(field X-Reply)" ]; then field X-Reply | base64 -d
elif [ -n "$(field Upgrade)" ]; then printf 'HTTP/1.1 101 Go on\r\nUpgrade: echo\r\nConnection: Upgrade\r\n\r\n'; cat
else
  sum=$(head -c "$(field Content-Length | grep . || echo 0)" | md5sum)
  printf 'HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\n%s\n%s' "$head" "$sum"
fi
END
nc -ll -p 9000 -e sh /tmp/serve &
"""


def mirror(c):
    probe = {"exec": {"command": ["sh", "-c", "netstat -ltn | grep -q :9000"]}, "periodSeconds": 1}
    pod(c, container(MIRROR + FOREVER, ports=[{"containerPort": 9000}], readinessProbe=probe))
    c.alias(address := ready(c)["podIP"], "$POD")
    return address


def scenario_exec_protocols(c):
    pod(c, container())
    ready(c)
    failing = shell(c, "echo out; echo err >&2; exit 3", stdout=True, stderr=True)
    for offer in ((), ("channel.k8s.io",), ("base64.channel.k8s.io",), (V4,), ("v4.base64.channel.k8s.io",), (V5,)):
        c.see(f"failure {offer}", conversation(WebSocket(c.server, failing, *offer)))
        c.see(f"success {offer}", conversation(WebSocket(c.server, shell(c, "echo lost", stderr=True), *offer)))
    for protocol in ("v2.channel.k8s.io", "v3.channel.k8s.io", V4):
        with Spdy(c.server, shell(c, "cat; exit 3", stdin=True, stdout=True), protocol) as socket:
            outcome, stdin, stdout = (socket.open(streamtype=name) for name in ("error", "stdin", "stdout"))
            [socket.receive() for _ in range(3)]
            socket.send(stdin, b"input", is_last=True)
            seen = socket.streams()
            c.see(f"SPDY {protocol}", [seen[stdout].decode(), b"exit code 3" in seen[outcome], seen[outcome][0]])
    socket = WebSocket(c.server, shell(c, "head -n1", stdin=True, stdout=True), "v4.base64.channel.k8s.io")
    socket.send(b"0" + base64.b64encode(b"input\n"), TEXT)
    c.see("input in base64", conversation(socket))
    socket = WebSocket(c.server, shell(c, "cat", stdin=True, stdout=True), V5)
    for message in (b"\0in", b"", b"\x09unknown", b"\0put", b"\xff\0"):
        socket.send(message)
    c.see("end of input", conversation(socket))
    for command in (["missing"], ["/tmp"], []):
        outcome = conversation(WebSocket(c.server, url(c, "exec", command=command, stdout=True), V4))["3"]
        causes = re.findall("error executing command in container|not found|permission denied", outcome["message"])
        c.see(f"cannot start {command}", [outcome["reason"], outcome["code"], causes])


def scenario_exec_outlives_its_client(c):
    pod(c, container())
    ready(c)
    with WebSocket(c.server, shell(c, "echo go; cat >/tmp/a; sleep 0.3; mv /tmp/a /tmp/b", stdin=1, stdout=1), V4) as s:
        read_until(s, b"go")
        s.send(b"\0" + b"x" * 100_000)
        s.close()
    c.see("size", c.until(lambda: c.kubectl("exec", "p", "--", "wc", "-c", "/tmp/b").out))


def scenario_terminal(c):
    pod(c, container())
    ready(c)
    script = """
        for size in "24 100" "50 132"; do
            until [ "$(stty size 2>&-)" = "$size" ]; do sleep 0.05; done; echo $size >&2
        done
        read line; echo "got $line $TERM"; trap 'exit 9' INT; echo waiting; while :; do sleep 0.05; done
    """
    socket = WebSocket(c.server, shell(c, script, stdin=True, stdout=True, tty=True), V5)
    for label, message, awaited in (
        ("first size", b'\4{"Width":100,"Height":24}\n', b"100\r\n"),
        ("second size", b'\4{"width":132,"height":50}', b"132\r\n"),
        ("echo", b"\0typed\r", b"waiting\r\n"),
    ):
        socket.send(message)
        c.see(label, read_until(socket, awaited))
    socket.send(b"\0\3")
    c.see("interrupt", conversation(socket)["3"])


def scenario_copy(c):
    pod(c, container())
    ready(c)
    data = random.Random(0).randbytes(3_000_000)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "sent").write_bytes(data)
        for label, env in {"websocket": {}, "spdy": OVER_SPDY}.items():
            c.see(f"{label} in", c.kubectl("cp", f"{folder}/sent", f"p:/tmp/{label}", env=env))
            c.see(f"{label} out", c.kubectl("cp", f"p:tmp/{label}", f"{folder}/{label}", env=env).exit)
            c.see(f"{label} is whole", Path(folder, label).read_bytes() == data)


def scenario_attach(c):
    script = 'echo before; while read line; do echo "got $line"; done; echo end'
    pod(c, container(script, stdin=True), name="p", restartPolicy="Never", terminationGracePeriodSeconds=0)
    pod(c, container(script, stdin=True, stdinOnce=True), name="once", restartPolicy="Never")
    pod(c, container("sh", stdin=True, tty=True), name="tty", restartPolicy="Never")
    for name in ("p", "once", "tty"):
        ready(c, name)
        c.until(lambda name=name: name == "tty" or logs(c, name))
    for line in (b"one", b"two"):
        with WebSocket(c.server, url(c, "attach", stdin=True, stdout=True), V5) as socket:
            socket.send(b"\0" + line + b"\n")
            c.see(line.decode(), read_until(socket, b"\n"))
            socket.send(b"\xff\0")
            c.see(f"after {line.decode()}", conversation(socket)["3"])
    c.see("stays", [c.get(at(c)).body["status"]["phase"], c.until(lambda: "two" in logs(c) and logs(c))])
    done = c.kubectl("attach", "-iq", "once", stdin="line\n", env=OVER_SPDY)
    c.see("once", [done, ended(c, "once")["phase"]])
    socket = WebSocket(c.server, url(c, "attach", "tty", stdin=True, stdout=True, tty=True), V5)
    socket.send(b'\4{"Width":90,"Height":30}')
    socket.send(b'\0until [ "$(stty size)" = "30 90" ]; do sleep 0.05; done; echo $((6 * 7)); exit 5\r')
    seen = conversation(socket)
    c.see("terminal", ["42\r\n" in seen["1"], seen["3"], ended(c, "tty")["phase"]])


def scenario_debug(c):
    pod(c, container("echo secret >/tmp/note; " + FOREVER))
    ready(c)
    script = "read line; echo $line; cat /proc/1/root/tmp/note"
    flags = ("--image=busybox:1", "--target=main", "--container=debugger", "--profile=general")
    c.see("session", c.kubectl("debug", "p", "-iq", *flags, "--", "sh", "-c", script, stdin="hello\n").exit)
    status(c, lambda now: now["ephemeralContainerStatuses"][0]["state"]["terminated"])
    c.see("output", logs(c, container="debugger"))


def scenario_port_forward(c):
    script = "echo page >/tmp/index.html; httpd -p 127.0.0.1:8080 -h /tmp; nc -ll -p 7000 -e cat & "
    probe = {"tcpSocket": {"port": 7000}, "periodSeconds": 1}
    pod(c, container(script + FOREVER, readinessProbe=probe))
    ready(c)
    get = b"GET / HTTP/1.0\r\n\r\n"
    with WebSocket(c.server, url(c, "portforward", ports="8080,1"), V4) as socket:
        c.see("ports", [list(socket.receive()[1]) for _ in range(4)])
        socket.send(b"\0" + get)
        seen = socket.channels()
        c.see("channels", [sorted(seen), seen[0][-5:].decode()])
        c.see("refusal", re.findall(r"error forwarding port 1 to pod|connect: connection refused", seen[3].decode()))
    with Spdy(c.server, url(c, "portforward"), PORT_FORWARD) as socket:
        for id_, (port, sent, is_last) in enumerate([(1, b"", False), (8080, get, False), (7000, b"echo\n", True)]):
            errors, data = (socket.open(streamtype=name, port=port, requestid=id_) for name in ("error", "data"))
            [socket.receive() for _ in range(2)]
            socket.send(data, sent, is_last)
            seen = socket.streams(errors, data)
            c.see(f"SPDY to {port}", [seen.get(data, b"")[-5:].decode(), b"refused" in seen.get(errors, b"")])
        for port in ("x", 0, 70000):
            socket.open(streamtype="data", port=port, requestid=9)
            c.see(f"port {port}", socket.receive()[0])


def scenario_proxy_requests(c):
    mirror(c)
    service(c, "web", "p", ports=[{"name": "http", "port": 80, "targetPort": 9000}])
    c.until(lambda: proxied(c, "services/web:http/proxy/").code == 200)

    def sent(*request, **more):
        # Go's client would otherwise ask for gzip on its own.
        return sorted(proxied(c, *request, Accept_Encoding="identity", **more).body.decode().splitlines())

    for target in ("pods/p", "pods/p:9000", "pods/http:p:", "services/web:80", "services/http:web:http"):
        c.see(target, sent(f"{target}/proxy/a/b/?x=%zz&y=1;2+3&x"))
    for path in ("/a%2Fb/c%20d//e/../f/", "/%3F%C3%A9%FF:@,;=+$&!*()~", "/../../x", "//"):
        c.see(path, [line for line in sent(f"pods/p/proxy{path}") if line.startswith("GET")])
    for method in ("POST", "PUT", "PATCH", "DELETE", "OPTIONS"):
        c.see(method, sent("pods/p/proxy", method, b"body" * method.startswith("P")))
    body = random.Random(0).randbytes(5_000_000)
    c.see("large body", f"{hashlib.md5(body).hexdigest()}  -" in sent("pods/p/proxy/", "PUT", body))
    kept = {"Cookie": "a=b", "User_Agent": "me", "X_Forwarded_For": "192.0.2.1", "x_lower": "1"}
    dropped = {"Impersonate_User": "u", "Impersonate_Group": "system:masters", "Proxy_Authorization": "secret"}
    c.see("headers", sent("pods/p/proxy/", **kept, **dropped, Connection="X-Hop", X_Hop="1", X_Forwarded_Uri="/x"))
    with send(c.server, "GET", at(c, "p", "proxy"), Connection="Upgrade", Upgrade="echo") as wire:
        head = wire.head()
        c.see("upgrade", [head.code, headers(head), wire.send(b"echo").reader.read(4).decode()])
    c.see("closed port", answer(proxied(c, "pods/p:1/proxy/")))
    c.see("upgrade on a closed port", answer(proxied(c, "pods/p:1/proxy/", Connection="Upgrade", Upgrade="echo")))


def scenario_proxy_responses(c):
    address = mirror(c)

    def reply(head, body=b"", method="GET", **more):
        text = "\r\n".join(["HTTP/1.1 " + head[0], *head[1:], "Connection: close", "", ""]).encode() + body
        return proxied(c, "pods/p/proxy/folder/", method, X_Reply=base64.b64encode(text).decode(), **more)

    local = ("/", "/a/b/?q=1#f", "relative", "//localhost/a/../b", at(c, "p", "proxy", "done"))
    for location in (*local, "http://localhost/a", f"http://{address}:9000/a", "http://example.invalid/a"):
        label = location.replace(c.ns, "$NS").replace(address, "$POD")
        c.see(f"redirect to {label}", reply(["302 Found", f"Location: {location}"]).headers["location"])
    page = (
        b'<!DOCTYPE html><a href="/x?a=1&amp;b=2" class="/y">caf\xc3\xa9</a><!-- <a href="/no"> --><img src="/i/"/>'
        b'<script src="/s">"<a href=\'/no\'>"</script><div href="/no"><a href="up"><form action="http://localhost/f">'
    )
    html = ["200 OK", "Content-Type: text/html; charset=utf-8"]
    c.see("page", reply(html, page).body.decode())
    zipped = reply([*html, "Content-Encoding: gzip"], gzip.compress(page), Accept_Encoding="gzip")
    c.see("compressed page", gzip.decompress(zipped.body).decode())
    c.see("not a page", reply(["200 OK", "Content-Type: text/plain"], page).body.decode())
    fields = ["Access-Control-Allow-Origin: *", "Access-Control-Max-Age: 1", "Set-Cookie: a", "Keep-Alive: 1"]
    teapot = ["418 Teapot", "Content-Type: text/plain", "Content-Length: 3", *fields]
    for label, response in {
        "headers": reply(teapot, b"tea"),
        "HEAD": reply(teapot, method="HEAD"),
        "no content": reply(["204 None"]),
        "not modified": reply(["304 Same", "Etag: a"]),
    }.items():
        c.see(label, [response.code, headers(response), response.body.decode()])
    for code in (200, 404):
        response = reply([f"{code} x", "Content-Length: 2"], b"no", Connection="Upgrade", Upgrade="echo")
        c.see(f"upgrade answered with {code}", answer(response))
