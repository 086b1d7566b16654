"""What pods can reach. The real node has no cluster DNS and no host ports, so tests/oci covers those."""

from tests.parity.containers.steps import FOREVER, container, output, pod, ready, service, web


def shell(c, name, script):
    return c.kubectl("exec", name, "--", "sh", "-c", script).out


def answers(c, name, address, times=1):
    """The distinct answers to so many requests from a pod. A failure's message counts as one, without its address."""
    ask = f"for n in $(seq {times}); do timeout 2 wget -qO- http://{address}/ 2>&1; done"
    return sorted({line.rpartition(": ")[2] for line in shell(c, name, ask).splitlines()})


def eventually(c, name, address, wanted, times=1):
    c.until(lambda: answers(c, name, address, times) == wanted, 60)
    return answers(c, name, address, times)


def scenario_pods_and_nodes_reach_a_pod(c):
    # The server answers with the address that it sees the client at.
    page = 'printf "#!/bin/sh\\necho\\necho \\$REMOTE_ADDR\\n" >/tmp/cgi-bin/index.cgi; chmod +x /tmp/cgi-bin/*'
    script = f"mkdir /tmp/cgi-bin; {page}; httpd -p 0.0.0.0:8080 -h /tmp; {FOREVER}"
    pod(c, container(script, readinessProbe={"tcpSocket": {"port": 8080}, "periodSeconds": 1}), name="server")
    pod(c, container(), name="client")
    pod(c, container(), name="host", hostNetwork=True)
    cluster_ip = service(c, "server", "server")["clusterIP"]
    server, client, host = (ready(c, name) for name in ("server", "client", "host"))
    c.alias(client["podIP"], "$CLIENT")
    c.see("directly", answers(c, "client", f"{server['podIP']}:8080"))
    c.see("through a Service", eventually(c, "client", cluster_ip, [client["podIP"]]))
    c.see("a closed port", answers(c, "client", f"{server['podIP']}:8081"))
    c.see("the other's loopback is its own", answers(c, "client", "127.0.0.1:8080"))
    c.see("hostNetwork has the node's address", host["podIP"] == host["hostIP"])
    c.see(
        "and the node's name",
        shell(c, "host", "hostname").strip() == c.get(c.path("v1", "pods", "host")).body["spec"]["nodeName"],
    )
    c.see("and reaches Services", c.until(lambda: answers(c, "host", cluster_ip)[0].count(".") == 3))


def scenario_service_follows_readiness(c):
    probe = {"exec": {"command": ["test", "!", "-e", "/tmp/unready"]}, "periodSeconds": 1, "failureThreshold": 1}
    address = service(c, "web", "web")["clusterIP"]
    pod(c, container(), name="client")
    ready(c, "client")
    c.see("with no endpoint", eventually(c, "client", address, ["Connection refused"]))
    for name in ("a", "b"):
        pod(c, {**web(), "readinessProbe": probe}, name=name, labels={"app": "web"})
    c.see("both", eventually(c, "client", address, ["a", "b"], 30))
    c.see("a port that it lacks", answers(c, "client", f"{address}:81"))
    shell(c, "a", "touch /tmp/unready")
    c.see("one", eventually(c, "client", address, ["b"], 30))
    shell(c, "b", "touch /tmp/unready")
    c.see("none", eventually(c, "client", address, ["Connection refused"]))
    c.patch(c.path("v1", "services", "web"), {"spec": {"publishNotReadyAddresses": True}})
    c.see("published though not ready", eventually(c, "client", address, ["a", "b"], 30))


def scenario_named_ports_and_node_ports(c):
    for name, port in (("a", 8080), ("b", 9090)):
        script = f"hostname >/tmp/index.html; httpd -p {port} -h /tmp; {FOREVER}"
        pod(c, container(script, ports=[{"name": "http", "containerPort": port}]), name=name, labels={"app": "web"})
    spec = service(c, "web", "web", type="NodePort", ports=[{"port": 80, "targetPort": "http"}])
    pod(c, container(), name="host", hostNetwork=True)
    node_port = f"{ready(c, 'host')['hostIP']}:{spec['ports'][0]['nodePort']}"
    ready(c, "a"), ready(c, "b")
    c.see("the cluster IP, from an endpoint", eventually(c, "a", spec["clusterIP"], ["a", "b"], 30))
    c.see("the node port, from an endpoint", answers(c, "a", node_port, 30))
    c.see("the node port, from the node", answers(c, "host", node_port, 30))


def scenario_session_affinity(c):
    for name in ("a", "b", "c"):
        pod(c, web(), name=name, labels={"app": "web"})
    pod(c, container(), name="client")
    plain, sticky = service(c, "plain", "web"), service(c, "sticky", "web", sessionAffinity="ClientIP")
    ready(c, "client")
    eventually(c, "client", plain["clusterIP"], ["a", "b", "c"], 50)
    first = answers(c, "client", sticky["clusterIP"], 30)
    c.see("endpoints that answer", len(first))
    c.patch(c.path("v1", "pods", first[0]), {"metadata": {"labels": {"app": "other"}}})
    c.until(lambda: answers(c, "client", sticky["clusterIP"]) != first, 60)
    second = answers(c, "client", sticky["clusterIP"], 30)
    c.see("once it has gone", len(second))
    c.patch(c.path("v1", "pods", first[0]), {"metadata": {"labels": {"app": "web"}}})
    eventually(c, "client", plain["clusterIP"], ["a", "b", "c"], 50)
    c.see("the client stays when it is back", answers(c, "client", sticky["clusterIP"], 30) == second)


def scenario_terminating_endpoints_serve_when_no_other_does(c):
    script = "hostname >/tmp/index.html; httpd -p 8080 -h /tmp; while [ ! -e /tmp/done ]; do sleep 0.1; done"
    pod(c, container(script), name="old", labels={"app": "web"}, terminationGracePeriodSeconds=120)
    pod(c, container(), name="client")
    address = service(c, "web", "web")["clusterIP"]
    ready(c, "client")
    eventually(c, "client", address, ["old"])
    c.delete(c.path("v1", "pods", "old"))
    slices = c.path("discovery.k8s.io/v1", "endpointslices")
    c.until(lambda: c.get(slices).body["items"][0]["endpoints"][0]["conditions"]["terminating"])
    c.see("alone", c.lasting(lambda: answers(c, "client", address)))
    pod(c, web(), name="new", labels={"app": "web"})
    c.see("beside a ready one", eventually(c, "client", address, ["new"], 30))
    shell(c, "old", "touch /tmp/done")


def scenario_endpoints_of_a_service_without_a_selector(c):
    pod(c, web(), name="server")
    address = service(c, "manual", "", selector=None)["clusterIP"]
    subset = {"addresses": [{"ip": ready(c, "server")["podIP"]}], "ports": [{"port": 8080}]}
    c.create(c.path("v1", "endpoints"), {"metadata": {"name": "manual"}, "subsets": [subset]})
    c.see("answers", eventually(c, "server", address, ["server"]))


def scenario_hosts_and_resolv_conf(c):
    aliases = [{"ip": "10.1.2.3", "hostnames": ["db", "db.example"]}, {"ip": "10.1.2.4"}]
    options = [{"name": "ndots", "value": "2"}]
    config = {"nameservers": ["10.1.1.1", "10.1.1.2"], "searches": ["a.example", "b.example."], "options": options}
    script = 'sed "s/^$(hostname -i)/ADDRESS/" /etc/hosts; cat /etc/resolv.conf'
    c.see("files", output(c, script, hostname="alias", hostAliases=aliases, dnsPolicy="None", dnsConfig=config))
