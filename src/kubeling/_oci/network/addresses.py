"""The fixed addresses of the cluster's network. They exist only inside the node process's namespaces."""

from __future__ import annotations

from ipaddress import IPv4Address, IPv4Network

from kubeling._helpers.ip_allocator import NODE_RANGE

# The router's address, which is every pod's gateway. No Node is given the first address of the range.
GATEWAY = str(IPv4Network(NODE_RANGE)[1])
SERVICE_RANGE, API_ADDRESS, CLUSTER_DNS = "10.96.0.0/16", "10.96.0.1", "10.96.0.10"
# The `kubernetes` Service's target port, which the API server listens on at the gateway's address.
API_PORT = 6443
# With egress, the router's link to slirp4netns, and the address at which that answers for the machine's resolver.
EGRESS_LINK, EGRESS_RANGE, UPSTREAM_DNS = "tap0", "192.0.2.0/24", "192.0.2.3"
CLUSTER_DOMAIN = "cluster.local"


def as_ipv4(text: object) -> str:
    """One host's IPv4 address, or nothing for any other text. Only what passes this reaches a rule or a route."""
    try:
        return str(IPv4Address(text)) if isinstance(text, str) and text != "0.0.0.0" else ""
    except ValueError:
        return ""
