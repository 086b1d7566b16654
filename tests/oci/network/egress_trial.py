"""Prints what pods reach of a stand-in for the machine. It runs in a new network namespace, with no way out."""

import json
import os
import socket
import socketserver
import subprocess
import tempfile
import threading

import dns.message
import dns.rrset

from tests.oci.network.pod_program import Name
from tests.oci.network.pods import Pods, new_cluster

MACHINE = "203.0.113.1"
# The machine's address, then those that might stand for its loopback: the pod's own, the gateway and slirp4netns' two.
TARGETS = [(MACHINE, 8001), ("127.0.0.1", 8002), ("198.19.0.1", 8002), ("192.0.2.2", 8002), ("192.0.2.3", 8002)]


class Resolver(socketserver.BaseRequestHandler):
    """The machine's name server, for which every name is the machine's."""

    def handle(self):
        reply = dns.message.make_response(dns.message.from_wire(self.request[0]))
        if reply.question[0].rdtype.name == "A":
            reply.answer.append(dns.rrset.from_text(reply.question[0].name, 5, "IN", "A", MACHINE))
        self.request[1].sendto(reply.to_wire(), self.client_address)


def reached(allow_egress):
    with new_cluster(allow_egress=allow_egress) as cluster:
        pods = Pods(cluster, "trial")
        pods.start("plain"), pods.start("host", hostNetwork=True)
        pods.service("alias", type="ExternalName", externalName="machine.example", selector=None)
        targets = [*TARGETS, ("machine.example", 8001)]
        seen = {name: pods.ask(name, f"[tcp(*to) == 'machine' for to in {targets}]") for name in ("plain", "host")}
        return {**seen, "alias": pods.ask("plain", "tcp('alias', 8001) == 'machine'")}


def main():
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    os.environ |= {"NAME": "machine", "PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin"}
    subprocess.run(
        ["ip", "-batch", "-"], input=f"link set lo up\naddress add {MACHINE} dev lo\n", text=True, check=True
    )
    with tempfile.NamedTemporaryFile("w", buffering=1) as file:
        file.write("nameserver 127.0.0.1\n")
        subprocess.run(["mount", "--bind", file.name, "/etc/resolv.conf"], check=True)
        servers = [socketserver.TCPServer(address, Name) for address in TARGETS[:2]]
        for server in (*servers, socketserver.UDPServer(("127.0.0.1", 53), Resolver)):
            threading.Thread(target=server.serve_forever, daemon=True).start()
        print(json.dumps({"by default": reached(False), "with egress": reached(True)}))


if __name__ == "__main__":
    main()
