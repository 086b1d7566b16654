"""The kinds of networking.k8s.io."""

from kubeling._kinds.networking.addresses import IP_ADDRESS, SERVICE_CIDR
from kubeling._kinds.networking.ingresses import INGRESS, INGRESS_CLASS
from kubeling._kinds.networking.policies import NETWORK_POLICY

STRATEGIES = (INGRESS, INGRESS_CLASS, IP_ADDRESS, NETWORK_POLICY, SERVICE_CIDR)
