"""pods/exec, over a WebSocket. Each message begins with the number of its channel."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Collection

import msgspec
from websockets.datastructures import Headers
from websockets.frames import DATA_OPCODES, Frame
from websockets.http11 import Request as Handshake
from websockets.protocol import OPEN, SERVER, Protocol
from websockets.server import ServerProtocol
from websockets.typing import Subprotocol

from kubeling._apimachinery.errors import ApiError, BadRequestError, internal_error, not_implemented
from kubeling._apimachinery.objects import Obj, dig, without_empty
from kubeling._apimachinery.text import quote
from kubeling._apiserver.admission.chain import CONNECT, Admission, AdmissionAttributes
from kubeling._apiserver.http.messages import HttpRequest, HttpResponse, Tunnel
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._apiserver.registry.request import RequestContext
from kubeling._apiserver.subresources.pod_location import container_status, find_container, require_kubelet
from kubeling._cri.container_config import ContainerConfig
from kubeling._cri.lookup import Lookup
from kubeling._cri.runtime import STDERR, STDIN, STDOUT, ContainerRuntime, ExecCommand
from kubeling._helpers.pods import node_of

_SUBPROTOCOLS = [Subprotocol("v5.channel.k8s.io"), Subprotocol("v4.channel.k8s.io")]
_STREAMS = {"stdin": STDIN, "stdout": STDOUT, "stderr": STDERR}
_OUTCOME, _HALF_CLOSE = 3, 255
_MAX_MESSAGE_BYTES, _PIECE_BYTES = 32 * 1024 * 1024, 32 * 1024
_GOODBYE_SECONDS = 5


async def serve_exec(
    admission: Admission, lister: StoreLister, runtime: ContainerRuntime, ctx: RequestContext, request: HttpRequest
) -> HttpResponse:
    await _admit(admission, request, ctx)
    pod, name = find_container(lister, ctx, request.parameter("container"))
    if not node_of(pod):
        raise BadRequestError(f"pod {ctx.name} does not have a host assigned")
    require_kubelet(lister, pod)
    if not request.headers.first("upgrade"):
        raise BadRequestError("Upgrade request required")
    channels = {channel for key, channel in _STREAMS.items() if request.is_true(key)}
    if not channels:
        raise BadRequestError("you must specify at least 1 of stdin, stdout, stderr")
    if dig(container_status(pod, name), "state", "running") is None:
        raise internal_error(f"unable to upgrade connection: container not found ({quote(name)})")
    container = ContainerConfig.named(pod, name, Lookup(lister.get))
    command = await runtime.exec(container, request.query.get("command", ()))
    try:
        headers = _accept(request)
    except ApiError:
        command.stop()
        raise
    return HttpResponse(101, headers=headers, upgrade=_Session(command, channels, request.is_true("tty")).serve)


async def _admit(admission: Admission, request: HttpRequest, ctx: RequestContext) -> None:
    flags = {key: request.is_true(key) for key in (*_STREAMS, "tty")}
    given = without_empty(**flags, container=request.parameter("container"), command=request.query.get("command"))
    attrs = AdmissionAttributes(CONNECT, ctx, {"kind": "PodExecOptions", "apiVersion": "v1", **given})
    await admission.mutate(attrs)
    await admission.validate(attrs)


def _accept(request: HttpRequest) -> list[tuple[str, str]]:
    if request.headers.first("upgrade").lower() != "websocket":
        raise not_implemented("exec over SPDY: use a client that speaks WebSocket, such as kubectl 1.30 or later")
    headers = Headers((name, value) for name, values in request.headers.items() for value in values)
    protocol = ServerProtocol(subprotocols=_SUBPROTOCOLS)
    answer = protocol.accept(Handshake(request.path, headers))
    if protocol.handshake_exc:
        raise BadRequestError(f"cannot open the WebSocket: {protocol.handshake_exc}")
    return list(answer.headers.raw_items())


class _Session:
    """One command's WebSocket connection, which carries its streams as channels (`remotecommand`)."""

    def __init__(self, command: ExecCommand, channels: Collection[int], is_terminal: bool) -> None:
        self._command, self._channels, self._is_terminal = command, channels, is_terminal
        self._socket = Protocol(SERVER, state=OPEN, max_size=_MAX_MESSAGE_BYTES)
        self._has_output, self._has_exited = asyncio.Event(), False

    async def serve(self, tunnel: Tunnel) -> None:
        if STDIN not in self._channels:
            self._command.feed(b"")
        # An empty message tells the client that the command has begun.
        self._send(min({STDOUT, STDERR} & {*self._channels}, default=_OUTCOME), b"")
        self._command.start(self._printed, self._exited)
        reader = asyncio.create_task(self._read(tunnel))
        reader.add_done_callback(lambda _: self._has_output.set())
        try:
            is_last = False
            while not is_last:
                await self._has_output.wait()
                self._has_output.clear()
                is_last = self._has_exited or reader.done()
                await tunnel.send(b"".join(self._socket.data_to_send()))
            # To close with input unread would reset the connection, and could lose the last of the output.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(reader, _GOODBYE_SECONDS)
        finally:
            reader.cancel()
            self._command.stop()

    async def _read(self, tunnel: Tunnel) -> None:
        message = b""
        while not self._socket.close_rcvd and not self._socket.parser_exc and (data := await tunnel.receive()):
            self._socket.receive_data(data)
            for frame in self._socket.events_received():
                if isinstance(frame, Frame) and frame.opcode in DATA_OPCODES:
                    message += frame.data
                    if frame.fin:
                        self._received(message)
                        message = b""
            self._has_output.set()

    def _received(self, message: bytes) -> None:
        if message == bytes((_HALF_CLOSE, STDIN)):
            self._command.feed(b"")
        elif len(message) > 1 and message[0] == STDIN and STDIN in self._channels and not self._has_exited:
            self._command.feed(message[1:])

    def _printed(self, channel: int, data: bytes) -> None:
        if self._is_terminal:
            channel, data = STDOUT, data.replace(b"\n", b"\r\n")
        if channel in self._channels:
            for start in range(0, len(data), _PIECE_BYTES):
                self._send(channel, data[start : start + _PIECE_BYTES])

    def _exited(self, code: int) -> None:
        self._send(_OUTCOME, msgspec.json.encode(_outcome(code)))
        self._has_exited = True
        if self._socket.state is OPEN:
            self._socket.send_close(1000)

    def _send(self, channel: int, data: bytes) -> None:
        if self._socket.state is OPEN:
            self._socket.send_binary(bytes((channel,)) + data)
        self._has_output.set()


def _outcome(code: int) -> Obj:
    if not code:
        return {"metadata": {}, "status": "Success"}
    return {
        "metadata": {},
        "status": "Failure",
        "message": f"command terminated with non-zero exit code: {code}",
        "reason": "NonZeroExitCode",
        "details": {"causes": [{"reason": "ExitCode", "message": str(code)}]},
    }
