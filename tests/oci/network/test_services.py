"""What the real node cannot show, or its busybox cannot ask: UDP, host ports, several nodes, and `settle`."""

REFUSED = "ConnectionRefusedError"


def test_a_udp_flow_follows_the_endpoints_as_soon_as_the_cluster_has_settled(pods):
    for name in ("a", "b"):
        host = pods.start(name)["hostIP"]
    spec = pods.service("web", type="NodePort")["spec"]
    for address in ((spec["clusterIP"], 8000), (host, spec["ports"][1]["nodePort"])):
        seen = []
        for selected in ("nobody", "b", "a", "nobody"):
            pods.patch("service/web", {"spec": {"selector": {"app": None, "pod": selected}}})
            seen.append(pods.ask("a", f"udp{address}"))
        assert seen == [REFUSED, "b", "a", REFUSED]


def test_a_udp_flow_keeps_an_endpoint_that_stays_and_ends_with_its_service(pods):
    pods.start("a", "web"), pods.start("b")
    ask = f"udp({pods.service('web')['spec']['clusterIP']!r}, 8000)"
    seen = [pods.ask("b", ask)]
    for app in ("web", "other") * 6:
        pods.patch("pod/b", {"metadata": {"labels": {"app": app}}})
        seen.append(pods.ask("b", ask))
    assert set(seen) == {"a"}
    pods.delete("service/web")
    assert pods.ask("b", ask) == REFUSED


def test_a_service_answers_on_every_node_and_on_its_outer_addresses(pods):
    pods.start("a", "web")
    added = pods.cluster.add_node()
    service = pods.service("web", type="LoadBalancer", externalIPs=["203.0.113.9"])
    nodes = [node["status"]["addresses"][0]["address"] for node in pods.client.list("nodes")]
    addresses = [(node, service["spec"]["ports"][0]["nodePort"]) for node in nodes]
    addresses += [("203.0.113.9", 8000), (service["status"]["loadBalancer"]["ingress"][0]["ip"], 8000)]
    assert pods.ask("a", f"[tcp(*to) for to in {addresses}]") == ["a"] * 6
    assert pods.ask("a", f"[tcp(node, 80) for node in {nodes}]") == [REFUSED] * 4
    pods.client.delete(f"node/{added}")


def test_each_node_has_host_ports_and_a_host_network_of_its_own(pods):
    ports = [{"containerPort": 80, "hostPort": 81, "protocol": protocol} for protocol in ("TCP", "UDP")]
    nodes = []
    for number in (1, 2):
        nodes.append(pods.start(f"port{number}", container={"ports": ports}, nodeName=f"node-{number}")["hostIP"])
        pods.start(f"host{number}", hostNetwork=True, nodeName=f"node-{number}")
    everywhere = f"[%s(node, port) for port in (80, 81) for node in {nodes}]"
    for name, protocol in (("port1", "tcp"), ("host2", "tcp"), ("port2", "udp")):
        assert pods.ask(name, everywhere % protocol) == ["host1", "host2", "port1", "port2"]
    assert pods.ask("host2", "[tcp('127.0.0.1', port) for port in (80, 81)]") == ["host2", "port2"]
    pods.delete("pod/port1"), pods.delete("pod/host1")
    assert pods.ask("host2", everywhere % "tcp") == [REFUSED, "host2", REFUSED, "port2"]


def test_a_local_traffic_policy_keeps_to_the_clients_node(pods):
    address = pods.service("web", internalTrafficPolicy="Local")["spec"]["clusterIP"]
    ask = f"list({{tcp({address!r}, 8000) for _ in range(20)}})"
    for name, app, node in (("a", "web", 1), ("b", "web", 2), ("c", "", 3)):
        pods.start(name, app, nodeName=f"node-{node}")
    assert [pods.ask(name, ask) for name in "abc"] == [["a"], ["b"], [REFUSED]]


def test_a_service_may_have_more_rules_than_one_transaction_holds(pods):
    address = pods.start("a")["podIP"]
    cluster_ip = pods.service("wide", selector=None, sessionAffinity="ClientIP")["spec"]["clusterIP"]
    endpoints = [{"addresses": [f"10.250.{number // 200}.{number % 200 + 1}"]} for number in range(600)]
    fields = {"addressType": "IPv4", "ports": [{"name": "tcp", "port": 80}], "endpoints": endpoints}
    pods.create("EndpointSlice", "wide", {"kubernetes.io/service-name": "wide"}, "discovery.k8s.io/v1", **fields)
    assert pods.cluster.settle() == {}
    pods.patch("endpointslice/wide", {"endpoints": [{"addresses": [address]}]})
    assert pods.ask("a", f"tcp({cluster_ip!r}, 8000)") == "a"
