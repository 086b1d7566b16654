"""Puts the extension server behind a cluster, real or not, by an ExternalName Service for `localhost`."""

import base64
import contextlib

from tests.aggregator.extension_server import ExtensionServer
from tests.support.webhooks import self_signed

API_SERVICES = "/apis/apiregistration.k8s.io/v1/apiservices"
AUTHENTICATION = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication"
AGGREGATED = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"


def api_service(group, service, version="v1", **spec):
    spec = {"group": group, "version": version, "groupPriorityMinimum": 100, "versionPriority": 100, **spec}
    kind = {"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService"}
    return {**kind, "metadata": {"name": f"{version}.{group}"}, "spec": {**spec, "service": service}}


@contextlib.contextmanager
def extension(c, group=None):
    """Yields a server that trusts only the cluster's front proxy. `register` makes the cluster use it."""
    certificate, key = self_signed(f"extension.{c.ns}.svc")
    authority = c.get(AUTHENTICATION).body["data"]["requestheader-client-ca-file"]
    service = {"metadata": {"name": "extension"}, "spec": {"type": "ExternalName", "externalName": "localhost"}}
    c.post(c.path("v1", "services"), service)
    with ExtensionServer(group or f"{c.ns}.example.com", certificate + key, authority) as server:
        server.bundle, server.registered = base64.b64encode(certificate).decode(), []
        c.alias(f":{server.server_port}", ":$PORT")
        try:
            yield server
        finally:
            for path in server.registered:
                c.delete(path)


def register(c, server, version="v1", *, group=None, wait=True, **spec):
    """Returns the APIService's path."""
    service = {"namespace": c.ns, "name": "extension", "port": server.server_port}
    group = group or server.group
    c.create(API_SERVICES, api_service(group, service, version, **{"caBundle": server.bundle, **spec}))
    server.registered.append(path := f"{API_SERVICES}/{version}.{group}")
    if wait:
        c.until(lambda: available(c, path).get("status") == "True")
        c.until(lambda: discovered(c, group, version).get("freshness") == "Current")
    return path


def available(c, path):
    return next(iter(c.get(path).body["status"].get("conditions", ())), {})


def aggregated_groups(c):
    return c.call("GET", "/apis", headers={"Accept": AGGREGATED}).body["items"]


def discovered(c, group, version="v1"):
    versions = (
        entry for item in aggregated_groups(c) if item["metadata"]["name"] == group for entry in item["versions"]
    )
    return next((entry for entry in versions if entry["version"] == version), {})


def check_again(c, path):
    """Changes the APIService, so that nobody waits for the next periodic check."""
    c.until(lambda: c.patch(path, {"spec": {"versionPriority": c.get(path).body["spec"]["versionPriority"] + 1}}))


def widget(server, name, *owners, **metadata):
    references = [
        {key: owner[key] for key in ("apiVersion", "kind")} | {key: owner["metadata"][key] for key in ("name", "uid")}
        for owner in owners
    ]
    metadata |= {"ownerReferences": [{**owner, "blockOwnerDeletion": True} for owner in references]} if owners else {}
    return {"apiVersion": f"{server.group}/v1", "kind": "Widget", "metadata": {"name": name, **metadata}}


def widgets(c, server, *rest):
    return c.path(f"{server.group}/v1", "widgets", *rest)
