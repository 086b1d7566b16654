"""How Services get, keep and give back their addresses and node ports. The addresses are only data."""

import json
import re

PORT = {"name": "http", "port": 80}
ADDRESSES = "/apis/networking.k8s.io/v1/ipaddresses"


def path(c, *rest):
    return c.path("v1", "services", *rest)


def post(c, name, **spec):
    return c.post(path(c), {"metadata": {"name": name}, "spec": {"ports": [PORT], **spec}})


def change(c, name, **spec):
    return c.patch(path(c, name), {"spec": spec})


def replace(c, name, **spec):
    return c.put(path(c, name), {"metadata": {"name": name}, "spec": {"ports": [PORT], **spec}})


def node_port(reply, index=0):
    return reply.body["spec"]["ports"][index]["nodePort"]


def observer(c):
    """A `see` that numbers addresses and node ports in the order in which they first appear."""
    numbers = {}

    def see(label, reply):
        shown = reply.body["spec"] if reply.code < 300 else reply.body["message"]
        text = re.sub(
            r"\b(10\.96\.\d+\.\d+|3[0-2]\d{3}(?!-)(?<!-32767))\b",
            lambda match: str(numbers.setdefault(match[0], 1001 + len(numbers))),
            json.dumps(shown, sort_keys=True),
        )
        c.see(label, [reply.code, json.loads(text), reply.warnings])
        return reply

    return see


def scenario_addresses(c):
    see = observer(c)
    address = see("first", post(c, "a")).body["spec"]["clusterIP"]
    held = c.get(f"{ADDRESSES}/{address}").body
    c.see("its IPAddress", [held["metadata"]["labels"], held["spec"]])
    see("second", post(c, "b"))
    see("taken", post(c, "c", clusterIP=address))
    see("outside the range", post(c, "c", clusterIP="192.0.2.1"))
    see("the range itself", post(c, "c", clusterIP="10.96.0.0"))
    see("another family", post(c, "c", clusterIP="2001:db8::1"))
    see("kept when left out", replace(c, "a"))
    see("cannot change", change(c, "b", clusterIP=address, clusterIPs=[address]))
    c.delete(path(c, "a"))
    c.see("released", c.get(f"{ADDRESSES}/{address}").code)
    see("a refused Service holds nothing", post(c, "c", clusterIP=address, sessionAffinity="Sticky"))
    see("nor does a second of one name", post(c, "b", clusterIP=address))
    see("taken again", post(c, "c", clusterIP=address))


def scenario_held_until_gone(c):
    see = observer(c)
    first = see("first", post(c, "a", type="NodePort"))
    address = first.body["spec"]["clusterIP"]
    c.patch(path(c, "a"), {"metadata": {"finalizers": ["example.com/hold"]}})
    c.delete(path(c, "a"))
    wanted = {"type": "NodePort", "clusterIP": address, "ports": [{**PORT, "nodePort": node_port(first)}]}
    see("while terminating", post(c, "b", **wanted))
    c.patch(path(c, "a"), {"metadata": {"finalizers": None}})
    see("afterwards", post(c, "b", **wanted))


def scenario_node_ports(c):
    see = observer(c)
    both = [PORT, {**PORT, "name": "quic", "protocol": "UDP"}, {"name": "admin", "port": 81}]
    first = see("one for each number", post(c, "a", type="NodePort", ports=both))
    asking = [{**PORT, "nodePort": node_port(first, 2)}]
    see("taken", post(c, "b", type="NodePort", ports=asking))
    see("taken for every protocol", post(c, "b", type="NodePort", ports=[{**asking[0], "protocol": "SCTP"}]))
    see("outside the range", post(c, "b", type="NodePort", ports=[{**PORT, "nodePort": 80}]))
    see("not for this type", post(c, "b", ports=asking))
    see("kept when left out", replace(c, "a", type="NodePort", ports=both))
    see("second", post(c, "b", type="NodePort"))
    see("taken on update", change(c, "b", ports=asking))
    see("one given up", replace(c, "a", type="NodePort"))
    see("and taken over", change(c, "b", ports=asking))
    see("twice", change(c, "b", ports=[*asking, {**asking[0], "name": "again", "port": 82}]))


def scenario_type_changes(c):
    see = observer(c)
    see("inside", post(c, "a"))
    port = node_port(see("on nodes", change(c, "a", type="NodePort")))
    see("balanced", change(c, "a", type="LoadBalancer"))
    check = see("local", change(c, "a", externalTrafficPolicy="Local")).body["spec"]["healthCheckNodePort"]
    see("its health check is held", post(c, "b", type="NodePort", ports=[{**PORT, "nodePort": check}]))
    see("and cannot move", change(c, "a", healthCheckNodePort=port))
    c.patch(path(c, "a", "status"), {"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.1"}]}}})
    inside = see("inside again", change(c, "a", type="ClusterIP"))
    c.see("its balancer is forgotten", inside.body["status"])
    ports = [{**PORT, "nodePort": port}, {"name": "check", "port": 81, "nodePort": check}]
    see("both ports are free", post(c, "b", type="NodePort", ports=ports))
    see("an alias", change(c, "a", type="ExternalName", externalName="db.example.com"))
    see("its address is free", post(c, "c", clusterIP=inside.body["spec"]["clusterIP"]))
    see("a new address", change(c, "a", type="ClusterIP", externalName=None))


def scenario_balancer_without_node_ports(c):
    see = observer(c)
    see("none", post(c, "a", type="LoadBalancer", allocateLoadBalancerNodePorts=False))
    see("then one", change(c, "a", allocateLoadBalancerNodePorts=True))
    see("which stays", change(c, "a", allocateLoadBalancerNodePorts=False))
    see("until it is left out", change(c, "a", ports=[PORT]))


def scenario_headless(c):
    see = observer(c)
    see("with a selector", post(c, "a", clusterIP="None", selector={"app": "web"}))
    see("without one", post(c, "b", clusterIP="None", ports=None))
    see("kept when left out", replace(c, "a", selector={"app": "web"}))
    see("not on nodes", change(c, "a", type="NodePort"))
    see("ordinary", post(c, "c"))
    see("cannot become headless", change(c, "c", clusterIP="None", clusterIPs=["None"]))
    for selector in ("spec.clusterIP=None", "spec.type=ClusterIP,spec.clusterIP!=None"):
        c.see(selector, [item["metadata"]["name"] for item in c.get(path(c), fieldSelector=selector).body["items"]])
