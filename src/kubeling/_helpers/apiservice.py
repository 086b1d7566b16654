"""Constants of APIServices that the API server and the APIService controllers share."""

from __future__ import annotations

# Given to `--service` in place of a URL, this makes the server skip that Service's webhooks and APIServices.
IGNORE = "ignore"

AUTOMANAGED_LABEL = "kube-aggregator.kubernetes.io/automanaged"
# The name in the certificate that the API server shows to extension servers.
FRONT_PROXY_CLIENT = "front-proxy-client"
LOCALLY_AVAILABLE = {
    "type": "Available",
    "status": "True",
    "reason": "Local",
    "message": "Local APIServices are always available",
}


def service_option(service: str, url: str, *, from_python: bool) -> str:
    """How whoever has started the cluster maps this NAMESPACE/NAME."""
    return f"Cluster(services={{{service!r}: {url!r}}})" if from_python else f"--service {service}={url}"
