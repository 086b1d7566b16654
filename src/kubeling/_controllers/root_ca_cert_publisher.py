"""The root CA publisher: keeps the ConfigMap `kube-root-ca.crt` in every active namespace."""

from __future__ import annotations

from kubeling._apimachinery.resources import CONFIG_MAPS
from kubeling._controller_runtime.controller import Controller
from kubeling._controllers.serviceaccount import per_namespace_controller

_DESCRIPTION = {"kubernetes.io/description": "The certificate authority that signed the API server's certificate."}


def root_ca_cert_publisher(authority: str) -> Controller:
    metadata = {"name": "kube-root-ca.crt", "annotations": _DESCRIPTION}
    return per_namespace_controller("root-ca-cert-publisher", CONFIG_MAPS, metadata, {"data": {"ca.crt": authority}})
