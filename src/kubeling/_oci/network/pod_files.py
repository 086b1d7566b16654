"""The text of a pod's /etc/resolv.conf and /etc/hosts, and the node's own files in /etc."""

from __future__ import annotations

import struct

from kubeling._apimachinery.objects import Obj, name_of, namespace_of
from kubeling._oci.network.addresses import CLUSTER_DNS, CLUSTER_DOMAIN, UPSTREAM_DNS

# C libraries read no more than these, and the kubelet drops the rest.
_MAX_NAMESERVERS, _MAX_SEARCHES = 3, 32
_LOCAL_HOSTS = (
    "127.0.0.1\tlocalhost",
    "::1\tlocalhost ip6-localhost ip6-loopback",
    "fe00::0\tip6-localnet",
    "fe00::0\tip6-mcastprefix",
    "fe00::1\tip6-allnodes",
    "fe00::2\tip6-allrouters",
)
# Pods mount these by `hostPath` and take for granted that they are files.
NODE_ETC = {
    "hosts": "".join(f"{line}\n" for line in _LOCAL_HOSTS).encode(),
    "resolv.conf": f"nameserver {UPSTREAM_DNS}\n".encode(),
    # UTC, as RFC 8536 encodes a zone with one type of local time and no transitions.
    "localtime": struct.pack(">4s32x2l6x4s", b"TZif", 1, 4, b"UTC"),
}


def resolv_conf(pod: Obj) -> str:
    """What the pod's `dnsPolicy` gives, with its `dnsConfig` laid over that."""
    spec = pod["spec"]
    policy, config = spec.get("dnsPolicy", "ClusterFirst"), spec.get("dnsConfig", {})
    servers, searches, options = [] if policy == "None" else [UPSTREAM_DNS], [], {}
    if policy == "ClusterFirstWithHostNet" or (policy == "ClusterFirst" and not spec.get("hostNetwork")):
        servers, options = [CLUSTER_DNS], {"ndots": "5"}
        searches = [f"{namespace_of(pod)}.svc.{CLUSTER_DOMAIN}", f"svc.{CLUSTER_DOMAIN}", CLUSTER_DOMAIN]
    servers = list(dict.fromkeys((*servers, *config.get("nameservers", ()))))[:_MAX_NAMESERVERS]
    searches = list(dict.fromkeys((*searches, *config.get("searches", ()))))[:_MAX_SEARCHES]
    options |= {option["name"]: option.get("value", "") for option in config.get("options", ())}
    lines = [f"search {' '.join(searches)}"] if searches else []
    lines += (f"nameserver {server}" for server in servers)
    if options:
        lines.append("options " + " ".join(f"{name}:{value}" if value else name for name, value in options.items()))
    return "".join(f"{line}\n" for line in lines)


def hosts(pod: Obj, address: str) -> str:
    spec = pod["spec"]
    if spec.get("hostNetwork"):
        lines = ["# Kubernetes-managed hosts file (host network).", *_LOCAL_HOSTS, f"{address}\t{spec['nodeName']}"]
    else:
        names = [(spec.get("hostname") or name_of(pod))[:63].rstrip("-.")]
        if subdomain := spec.get("subdomain"):
            names.insert(0, f"{names[0]}.{subdomain}.{namespace_of(pod)}.svc.{CLUSTER_DOMAIN}")
        lines = ["# Kubernetes-managed hosts file.", *_LOCAL_HOSTS, "\t".join((address, *names))]
    if aliases := spec.get("hostAliases"):
        lines += ("", "# Entries added by HostAliases.")
        lines += (f"{alias['ip']}\t" + "\t".join(alias.get("hostnames", ())) for alias in aliases)
    return "".join(f"{line}\n" for line in lines)
