"""pods/proxy and services/proxy: an HTTP request that is passed on to a pod."""

from __future__ import annotations

import re
from typing import NamedTuple
from urllib.parse import quote_from_bytes, unquote_to_bytes

from kubeling._apimachinery.errors import BadRequestError, method_not_allowed, not_found, unavailable
from kubeling._apimachinery.objects import Obj, dig, without_empty
from kubeling._apimachinery.resources import ENDPOINTS, PODS, SERVICES
from kubeling._apimachinery.text import quote
from kubeling._apiserver.admission.chain import Admission
from kubeling._apiserver.http.messages import HttpRequest, HttpResponse
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._apiserver.registry.request import RequestContext
from kubeling._apiserver.streaming.link_rewriting import PATH_CHARACTERS, LinkRewriter, cleaned
from kubeling._apiserver.streaming.pod_socket import PodSocket, dial_failure
from kubeling._apiserver.streaming.reverse_proxy import pass_on, unreachable
from kubeling._apiserver.subresources.connect import admit_connect
from kubeling._apiserver.subresources.pod_location import require_kubelet
from kubeling._cri.runtime import ContainerRuntime
from kubeling._helpers.pods import node_of
from kubeling._util.randomness import Randomness

_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS")
# The proxy's own path, and what follows it.
_PATH = re.compile(r"(/+(?:[^/]*/){6}proxy)(.*)", re.DOTALL)
_NAME = re.compile(r"(?:(http|https|):(?=.*:))?([^:]+)(?::([^:]*))?", re.DOTALL)
_DEFAULT_PORTS = {"": 80, "http": 80, "https": 443}


class _Backend(NamedTuple):
    """The pod and the port that a request goes to."""

    pod: Obj
    port: int

    @property
    def address(self) -> str:
        return f"{self.pod['status']['podIP']}:{self.port}"


async def serve_proxy(
    admission: Admission,
    lister: StoreLister,
    runtime: ContainerRuntime,
    random: Randomness,
    ctx: RequestContext,
    request: HttpRequest,
) -> HttpResponse:
    raw_path, mark, query = request.target.decode(errors="surrogateescape").partition("?")
    path = quote_from_bytes(unquote_to_bytes(raw_path.encode(errors="surrogateescape")), PATH_CHARACTERS)
    if request.method not in _METHODS or not (parts := _PATH.fullmatch(path)):
        raise method_not_allowed()
    prefix, rest = parts.groups()
    kind = ctx.served.resource.kind
    await admit_connect(admission, ctx, f"{kind}ProxyOptions", without_empty(path=_PATH.sub(r"\2", request.path)))
    if not (named := _NAME.fullmatch(ctx.name)):
        raise BadRequestError(f"invalid {kind.lower()} request {quote(ctx.name)}")
    scheme, name, port = named.groups("")
    if kind == PODS.kind:
        backend = _pod_backend(lister, ctx, name, port, _DEFAULT_PORTS[scheme])
    else:
        backend = _service_backend(lister, random, ctx, name, port)
    if not rest and request.method in ("GET", "HEAD") and not request.is_upgrade:
        # Without the slash, a page's relative links would lead out of the proxy.
        return HttpResponse(301, content_type="text/html", headers=[("Location", f"{prefix}/{mark}{query}")])
    require_kubelet(lister, backend.pod)
    try:
        socket = await PodSocket.dial(runtime, backend.pod, backend.port, on_loopback=False)
    except OSError as error:
        raise unreachable(request, dial_failure(backend.address, error)) from None
    links = LinkRewriter(prefix, request.headers.first("host"), backend.address)
    return await pass_on(request, socket, cleaned(rest), mark + query, links, uses_tls=scheme == "https")


def _pod_backend(lister: StoreLister, ctx: RequestContext, name: str, port: str, default_port: int) -> _Backend:
    pod = lister.find(PODS, ctx.namespace, name)
    if pod is None:
        raise not_found(PODS, name)
    if "podIP" not in pod["status"] or not node_of(pod):
        raise BadRequestError("address not allowed")
    if not port:
        declared = (entry["containerPort"] for spec in pod["spec"]["containers"] for entry in spec.get("ports", ()))
        return _Backend(pod, next(declared, default_port))
    if not re.fullmatch("[0-9]{1,20}", port):
        raise BadRequestError(f"invalid pod request {quote(ctx.name)}: a pod's port is given by its number")
    if int(port) >= 2**16:
        raise unavailable(f"error trying to reach service: dial tcp: address {port}: invalid port")
    return _Backend(pod, int(port))


def _service_backend(lister: StoreLister, random: Randomness, ctx: RequestContext, name: str, port: str) -> _Backend:
    """One of the Service's ready pods. As in Kubernetes, only the address of a pod in its namespace counts."""
    if re.fullmatch("[0-9]{1,18}", port):
        if (service := lister.find(SERVICES, ctx.namespace, name)) is None:
            raise not_found(SERVICES, name)
        names = {entry["port"]: entry.get("name", "") for entry in reversed(service["spec"].get("ports", ()))}
        if int(port) not in names:
            raise unavailable(f"no service port {int(port)} found for service {quote(name)}")
        port = names[int(port)]
    if (endpoints := lister.find(ENDPOINTS, ctx.namespace, name)) is None:
        raise not_found(SERVICES, name)
    backends = [
        _Backend(pod, entry["port"])
        for subset in endpoints.get("subsets", ())
        for entry in subset.get("ports", ())
        if entry.get("name", "") == port
        for address in subset.get("addresses", ())
        if (pod := _pod_at(lister, ctx.namespace, address))
    ]
    if not backends:
        raise unavailable(f"no endpoints available for service {quote(ctx.name if 'subsets' in endpoints else name)}")
    return random.choice(backends)


def _pod_at(lister: StoreLister, namespace: str, address: Obj) -> Obj | None:
    reference = address.get("targetRef", {})
    pod = lister.find(PODS, namespace, reference.get("name", ""))
    return pod if reference.get("namespace") == namespace and dig(pod, "status", "podIP") == address["ip"] else None
