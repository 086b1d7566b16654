"""The program of these tests' pods. It answers on port 80 with its name, and on port 7 evaluates an expression."""

import contextlib
import json
import os
import socket
import socketserver
import sys
import threading


def tcp(host, port):
    """What the server sends, or the name of the error."""
    try:
        with socket.create_connection((host, port), timeout=20) as connection:
            return connection.makefile().read()
    except OSError as error:
        return type(error).__name__


def udp(host, port):
    """As `tcp`, always from the same socket, as a client that keeps its flow alive does."""
    FLOW.connect((host, port))
    try:
        FLOW.send(b"?")
        return FLOW.recv(100).decode()
    except OSError as error:
        return type(error).__name__


def dig(name, kind="A", over="udp"):
    """The reply's code, whether it is truncated, and its answers, in order."""
    import dns.message
    import dns.query

    reply = getattr(dns.query, over)(dns.message.make_query(name, kind), "10.96.0.10", timeout=20)
    answers = [text for records in reply.answer for text in sorted(map(str, records))]
    return [reply.rcode().name, *(["truncated"] if reply.flags & dns.flags.TC else []), *answers]


def who_am_i(host):
    """Asks the API server, with the pod's own account."""
    import ssl
    from pathlib import Path
    from urllib.request import Request, urlopen

    account = Path("/var/run/secrets/kubernetes.io/serviceaccount")
    review = json.dumps({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}).encode()
    headers = {"Authorization": f"Bearer {(account / 'token').read_text()}", "Content-Type": "application/json"}
    request = Request(f"https://{host}/apis/authentication.k8s.io/v1/selfsubjectreviews", review, headers)
    with urlopen(request, context=ssl.create_default_context(cafile=account / "ca.crt")) as response:
        return json.load(response)["status"]["userInfo"]["username"]


class Name(socketserver.BaseRequestHandler):
    """The server of the pod's name."""

    def handle(self):
        if isinstance(self.request, tuple):
            self.request[1].sendto(os.environ["NAME"].encode(), self.client_address)
        else:
            with contextlib.suppress(OSError):
                self.request.sendall(os.environ["NAME"].encode())


class Evaluator(socketserver.StreamRequestHandler):
    """The server that the test drives. It answers only when the test has closed its side."""

    def handle(self):
        if expression := self.rfile.read():
            try:
                result = eval(expression)
            except Exception as error:
                result = repr(error)
            self.wfile.write(json.dumps(result).encode())


if __name__ == "__main__":
    FLOW = socket.socket(type=socket.SOCK_DGRAM)
    FLOW.settimeout(20)
    for kind in (socketserver.TCPServer, socketserver.UDPServer):
        threading.Thread(target=kind(("", 80), Name).serve_forever, args=(None,), daemon=True).start()
    with socketserver.TCPServer(("", 7), Evaluator) as server:
        print("listening", file=sys.stderr)
        server.serve_forever(None)
