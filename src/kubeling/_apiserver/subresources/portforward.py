"""pods/portforward: connections to ports on a pod's own loopback address."""

from __future__ import annotations

import re
from functools import partial

from kubeling._apimachinery.errors import ApiError, BadRequestError, not_found
from kubeling._apimachinery.objects import Obj, name_of, uid_of, without_empty
from kubeling._apimachinery.resources import PODS
from kubeling._apimachinery.text import quote
from kubeling._apiserver.admission.chain import Admission
from kubeling._apiserver.http.messages import HttpRequest, HttpResponse
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._apiserver.registry.request import RequestContext
from kubeling._apiserver.streaming import port_forward
from kubeling._apiserver.streaming.handshake import UpgradeRefusedError
from kubeling._apiserver.streaming.pod_socket import PodSocket, dial_failure
from kubeling._apiserver.subresources.connect import admit_connect, require_node_and_upgrade
from kubeling._cri.runtime import ContainerRuntime
from kubeling._cri.streams import StreamError
from kubeling._helpers.pods import phase_of


async def serve_port_forward(
    admission: Admission, lister: StoreLister, runtime: ContainerRuntime, ctx: RequestContext, request: HttpRequest
) -> HttpResponse:
    ports = [_port(text) for value in request.query.get("ports", ()) for text in value.split(",")]
    await admit_connect(admission, ctx, "PodPortForwardOptions", without_empty(ports=ports))
    pod = lister.find(PODS, ctx.namespace, ctx.name)
    if pod is None:
        raise not_found(PODS, ctx.name)
    require_node_and_upgrade(lister, pod, request)
    if "podIP" not in pod["status"] or phase_of(pod) in ("Succeeded", "Failed"):
        return HttpResponse.of_text(f"pod not found ({quote(f'{ctx.name}_{ctx.namespace}')})", 500)
    try:
        return port_forward.upgrade(request, ports, partial(_dial, runtime, pod))
    except UpgradeRefusedError as error:
        return error.response


def _port(text: str) -> int:
    digits = re.fullmatch("0{0,20}([0-9]+)", text)
    if digits and len(digits[1]) <= 5 and int(digits[1]) < 2**16:
        return int(digits[1])
    cause = "value out of range" if digits else "invalid syntax"
    raise BadRequestError(f"cannot convert to []int32: strconv.ParseUint: parsing {quote(text)}: {cause}")


async def _dial(runtime: ContainerRuntime, pod: Obj, port: int) -> PodSocket:
    try:
        return await PodSocket.dial(runtime, pod, port, on_loopback=True)
    except OSError as error:
        cause = f"failed to connect to localhost:{port} inside the pod: {dial_failure(f'127.0.0.1:{port}', error)}"
    except ApiError as error:
        cause = str(error)
    raise StreamError(f"error forwarding port {port} to pod {name_of(pod)}, uid {uid_of(pod)}: {cause}")
