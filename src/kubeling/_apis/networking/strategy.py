"""The kinds of networking.k8s.io."""

from kubeling._apis.networking.ingress import INGRESS, INGRESS_CLASS
from kubeling._apis.networking.ipaddress_servicecidr import IP_ADDRESS, SERVICE_CIDR
from kubeling._apis.networking.networkpolicy import NETWORK_POLICY

STRATEGIES = (INGRESS, INGRESS_CLASS, IP_ADDRESS, NETWORK_POLICY, SERVICE_CIDR)
