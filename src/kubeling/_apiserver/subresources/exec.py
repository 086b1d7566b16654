"""pods/exec and pods/attach: the streams of a new command in a container, or of the container's own process."""

from __future__ import annotations

from msgspec.structs import asdict, replace

from kubeling._apimachinery.objects import Obj, dig, without_empty
from kubeling._apimachinery.text import quote
from kubeling._apiserver.admission.chain import Admission
from kubeling._apiserver.http.messages import HttpRequest, HttpResponse
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._apiserver.registry.request import RequestContext
from kubeling._apiserver.streaming import remote_command
from kubeling._apiserver.streaming.handshake import UpgradeRefusedError
from kubeling._apiserver.subresources.connect import admit_connect, require_node_and_upgrade
from kubeling._apiserver.subresources.pod_location import container_status, find_container
from kubeling._cri.container_config import ContainerConfig
from kubeling._cri.lookup import Lookup
from kubeling._cri.runtime import ContainerRuntime
from kubeling._cri.streams import StreamOptions


async def serve_exec_or_attach(
    admission: Admission, lister: StoreLister, runtime: ContainerRuntime, ctx: RequestContext, request: HttpRequest
) -> HttpResponse:
    command = request.query.get("command", []) if ctx.subresource == "exec" else None
    asked = StreamOptions(*map(request.is_true, StreamOptions.__struct_fields__))
    fields = without_empty(**asdict(asked), container=request.parameter("container"))
    if command is not None:
        fields["command"] = command or None
    await admit_connect(admission, ctx, "PodAttachOptions" if command is None else "PodExecOptions", fields)
    pod, name = find_container(lister, ctx, request.parameter("container"))
    require_node_and_upgrade(lister, pod, request)
    options = replace(asked, stderr=asked.stderr and not asked.tty)
    try:
        if refusal := _kubelet_refusal(ctx, pod, name, options):
            if remote_command.offers_v5(request):
                return remote_command.upgrade_and_refuse(request, asked, str(refusal))
            return refusal.response
        container = ContainerConfig.named(pod, name, Lookup(lister.get))
        prepared = runtime.attach(container, options) if command is None else runtime.exec(container, command, options)
        return await remote_command.upgrade(request, remote_command.RemoteCommand(await prepared, options, command))
    except UpgradeRefusedError as error:
        return error.response


def _kubelet_refusal(ctx: RequestContext, pod: Obj, name: str, options: StreamOptions) -> UpgradeRefusedError | None:
    if not (options.stdin or options.stdout or options.stderr):
        return UpgradeRefusedError(400, "you must specify at least 1 of stdin, stdout, stderr")
    if dig(container_status(pod, name), "state", "running") is not None:
        return None
    if ctx.subresource == "exec":
        return UpgradeRefusedError(500, f"container not found ({quote(name)})")
    return UpgradeRefusedError(500, f"container {name} not found in pod {ctx.name}_{ctx.namespace}")
