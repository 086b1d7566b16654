"""Cluster DNS, against Kubernetes' DNS-Based Service Discovery specification."""

import pytest

from tests.oci.network.pods import Pods, new_cluster

ZONE = "dns.svc.cluster.local."


@pytest.fixture(scope="module")
def pods(shared_cluster):
    pods = Pods(shared_cluster, "dns")
    pods.start("client", "db", hostname="zero", subdomain="db")
    pods.service("web", clusterIP="10.96.0.50")
    pods.service("db", clusterIP="None")
    pods.service("empty", clusterIP="None")
    for name, target in (("inner", f"web.{ZONE}"), ("outer", "db.example"), ("loop", f"loop.{ZONE}")):
        pods.service(name, type="ExternalName", externalName=target, selector=None)
    many = [{"addresses": [f"10.250.1.{number}"]} for number in range(1, 101)]
    few = [
        {"addresses": ["10.250.0.1"], "hostname": "one"},
        {"addresses": ["10.250.0.2"]},
        {"addresses": ["10.250.0.3"], "hostname": "unready", "conditions": {"ready": False}},
    ]
    for name, endpoints in (("few", few), ("many", many)):
        pods.service(name, clusterIP="None", selector=None)
        fields = {"addressType": "IPv4", "ports": [{"name": "tcp", "port": 80}], "endpoints": endpoints}
        pods.create("EndpointSlice", name, {"kubernetes.io/service-name": name}, "discovery.k8s.io/v1", **fields)
    shared_cluster.settle()
    return pods


ANSWERS = {
    (f"web.{ZONE}", "A"): ["NOERROR", "10.96.0.50"],
    (f"WeB.{ZONE.upper()}", "A"): ["NOERROR", "10.96.0.50"],
    (f"web.{ZONE}", "AAAA"): ["NOERROR"],
    (f"_tcp._tcp.web.{ZONE}", "SRV"): ["NOERROR", f"0 100 8000 web.{ZONE}"],
    (f"_udp._udp.web.{ZONE}", "SRV"): ["NOERROR", f"0 100 8000 web.{ZONE}"],
    (f"_udp._tcp.web.{ZONE}", "SRV"): ["NXDOMAIN"],
    ("50.0.96.10.in-addr.arpa.", "PTR"): ["NOERROR", f"web.{ZONE}"],
    (f"few.{ZONE}", "A"): ["NOERROR", "10.250.0.1", "10.250.0.2"],
    (f"one.few.{ZONE}", "A"): ["NOERROR", "10.250.0.1"],
    (f"10-250-0-2.few.{ZONE}", "A"): ["NOERROR", "10.250.0.2"],
    (f"unready.few.{ZONE}", "A"): ["NXDOMAIN"],
    (f"_tcp._tcp.few.{ZONE}", "SRV"): ["NOERROR", f"0 50 80 10-250-0-2.few.{ZONE}", f"0 50 80 one.few.{ZONE}"],
    ("1.0.250.10.in-addr.arpa.", "PTR"): ["NOERROR", f"one.few.{ZONE}"],
    ("3.0.250.10.in-addr.arpa.", "PTR"): ["NXDOMAIN"],
    (f"empty.{ZONE}", "A"): ["NXDOMAIN"],
    (f"inner.{ZONE}", "A"): ["NOERROR", f"web.{ZONE}", "10.96.0.50"],
    (f"inner.{ZONE}", "CNAME"): ["NOERROR", f"web.{ZONE}"],
    (f"outer.{ZONE}", "A"): ["NOERROR", "db.example."],
    ("10-1-2-3.dns.pod.cluster.local.", "A"): ["NOERROR", "10.1.2.3"],
    ("10-1-2-300.dns.pod.cluster.local.", "A"): ["NXDOMAIN"],
    ("kubernetes.default.svc.cluster.local.", "A"): ["NOERROR", "10.96.0.1"],
    ("dns-version.cluster.local.", "TXT"): ["NOERROR", '"1.1.0"'],
    (ZONE, "A"): ["NOERROR"],
    ("web.missing.svc.cluster.local.", "A"): ["NXDOMAIN"],
    (r"web\.dns.svc.cluster.local.", "A"): ["NXDOMAIN"],
    ("db.example.", "A"): ["NXDOMAIN"],
}


@pytest.mark.parametrize("over", ["udp", "tcp"])
def test_the_records(pods, over):
    assert {question: pods.ask("client", f"dig(*{question}, {over!r})") for question in ANSWERS} == ANSWERS


def test_an_alias_of_itself_fails(pods):
    assert pods.ask("client", f"dig('loop.{ZONE}')")[0] == "SERVFAIL"


def test_a_long_answer_is_cut_over_udp_and_whole_over_tcp(pods):
    code, flag, *addresses = pods.ask("client", f"dig('many.{ZONE}')")
    assert (code, flag) == ("NOERROR", "truncated")
    assert 20 < len(addresses) < 30
    assert len(pods.ask("client", "socket.gethostbyname_ex('many')[2]")) == 100


def test_the_c_library_finds_short_names_and_the_pod_itself(pods):
    names = ["web", "web.dns", "web.dns.svc", "inner"]
    assert pods.ask("client", f"[socket.gethostbyname(name) for name in {names}]") == ["10.96.0.50"] * 4
    assert pods.ask("client", "[socket.getfqdn(), tcp('zero.db', 80)]") == [f"zero.db.{ZONE[:-1]}", "client"]


def test_what_is_not_a_query_is_passed_over(pods):
    junk = [b"", b"\0" * 5, b"\xff" * 40, b"\0\1\0\0\0\1\0\0\0\0\0\0\xc0\x0c\0\1\0\1"]
    pods.ask("client", f"[socket.socket(type=socket.SOCK_DGRAM).sendto(data, ('10.96.0.10', 53)) for data in {junk}]")
    assert pods.ask("client", f"dig('web.{ZONE}')") == ["NOERROR", "10.96.0.50"]


def test_resolv_conf_follows_the_policy_and_the_config(pods):
    options = [{"name": "ndots", "value": "2"}, {"name": "edns0"}]
    config = {"nameservers": ["10.96.0.11"], "searches": ["example", "cluster.local"], "options": options}
    pods.start("merged", dnsConfig=config)
    pods.start("host", hostNetwork=True, nodeName="node-1")
    pods.start("both", hostNetwork=True, nodeName="node-2", dnsPolicy="ClusterFirstWithHostNet")
    assert pods.ask("merged", "open('/etc/resolv.conf').read().splitlines()") == [
        "search dns.svc.cluster.local svc.cluster.local cluster.local example",
        "nameserver 10.96.0.10",
        "nameserver 10.96.0.11",
        "options ndots:2 edns0",
    ]
    assert [pods.ask(name, "tcp('zero.db', 80)") for name in ("host", "both")] == ["gaierror", "client"]


def test_simulated_system_pods_do_not_take_the_queries():
    with new_cluster(system_pods=True) as cluster:
        pods = Pods(cluster, "dns")
        pods.start("client")
        pods.client.wait(["deployment/coredns", "daemonset/kube-proxy", "pod/etcd-node-1"], namespace="kube-system")
        cluster.settle()
        assert pods.ask("client", "socket.gethostbyname('kube-dns.kube-system')") == "10.96.0.10"
