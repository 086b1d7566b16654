"""One port number that serves several protocols or addresses. The real node's busybox has no UDP to ask with."""

from tests.oci.network.pods import PORTS

REFUSED = "ConnectionRefusedError"


def test_a_services_port_serves_the_protocols_that_it_lists_now(pods):
    pods.start("a", "web")
    address = pods.service("web")["spec"]["clusterIP"]
    seen = []
    for ports in (PORTS, PORTS[:1], PORTS[1:]):
        pods.patch("service/web", {"spec": {"ports": ports}})
        seen.append(pods.ask("a", f"[ask({address!r}, 8000) for ask in (tcp, udp)]"))
    assert seen == [["a", "a"], ["a", REFUSED], [REFUSED, "a"]]


def test_pods_share_a_host_port_by_address_and_protocol(pods):
    node = pods.start("client", hostNetwork=True, nodeName="node-1")["hostIP"]
    holders = {"loopback": ("127.0.0.1", "TCP"), "outer": (node, "TCP"), "datagrams": (node, "UDP")}
    for name, (address, protocol) in holders.items():
        port = {"containerPort": 80, "hostPort": 81, "hostIP": address, "protocol": protocol}
        pods.start(name, container={"ports": [port]}, nodeName="node-1")
    asked = {
        name: pods.ask("client", f"{protocol.lower()}({host!r}, 81)") for name, (host, protocol) in holders.items()
    }
    assert asked == {name: name for name in holders}
