"""The protocols of exec and attach, which join a process's streams to a client's channels (`remotecommand`)."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Mapping, Sequence

import msgspec
from msgspec import Struct

from kubeling._apimachinery.errors import internal_error
from kubeling._apimachinery.objects import Obj
from kubeling._apiserver.http.messages import HttpRequest, HttpResponse, Tunnel
from kubeling._apiserver.streaming.handshake import (
    UpgradeRefusedError,
    accept_spdy,
    accept_websocket,
    websocket_protocols,
)
from kubeling._apiserver.streaming.multiplexer import Channel
from kubeling._apiserver.streaming.spdy import STREAM_CREATION_SECONDS, SpdyConnection
from kubeling._apiserver.streaming.websocket import V5_CHANNELS, WebSocketChannels
from kubeling._cri.streams import STDERR, STDIN, STDOUT, ProcessStreams, StreamError, StreamOptions, TerminalSize
from kubeling._util.concurrency import together
from kubeling._util.tasks import Tasks

_OUTCOME, _RESIZE = 3, 4
_SPDY_STREAMS = {"stdin": STDIN, "stdout": STDOUT, "stderr": STDERR, "error": _OUTCOME, "resize": _RESIZE}
_SPDY_PROTOCOLS = ("v4.channel.k8s.io", "v3.channel.k8s.io", "v2.channel.k8s.io", "channel.k8s.io")
_WEBSOCKET_PROTOCOLS = ("", "channel.k8s.io", "base64.channel.k8s.io", "v4.channel.k8s.io", "v4.base64.channel.k8s.io")
_MAX_RESIZE_BYTES = 1024


class RemoteCommand(Struct, frozen=True):
    """A process for a client, and the streams that the client asks for. An attachment has no `command`."""

    process: ProcessStreams
    options: StreamOptions
    command: Sequence[str] | None

    @property
    def numbers(self) -> set[int]:
        options = self.options
        wanted = {STDIN: options.stdin, STDOUT: options.stdout, STDERR: options.stderr, _RESIZE: options.tty}
        return {_OUTCOME, *(number for number, is_wanted in wanted.items() if is_wanted)}


def offers_v5(request: HttpRequest) -> bool:
    """Kubernetes' API server serves such a client itself, so this protocol wins wherever it stands in the offer."""
    return request.is_websocket and V5_CHANNELS in websocket_protocols(request)


async def upgrade(request: HttpRequest, remote: RemoteCommand) -> HttpResponse:
    """Raises `UpgradeRefusedError`."""
    try:
        if request.is_websocket:
            protocol, headers = accept_websocket(request, [V5_CHANNELS] if offers_v5(request) else _WEBSOCKET_PROTOCOLS)
        else:
            protocol, headers = accept_spdy(request, _SPDY_PROTOCOLS)
    except UpgradeRefusedError:
        await remote.process.close()
        raise

    async def serve(tunnel: Tunnel) -> None:
        try:
            await (_serve_websocket if request.is_websocket else _serve_spdy)(remote, protocol, tunnel)
        finally:
            await remote.process.close()

    return HttpResponse(101, headers=headers, upgrade=serve)


def upgrade_and_refuse(request: HttpRequest, options: StreamOptions, cause: str) -> HttpResponse:
    """With v5, Kubernetes opens the WebSocket before it asks the kubelet, whose refusal becomes the outcome."""

    async def serve(tunnel: Tunnel) -> None:
        first = STDOUT if options.stdout else STDERR if options.stderr else _OUTCOME
        socket = WebSocketChannels(tunnel, V5_CHANNELS, (first, _OUTCOME))

        async def report() -> None:
            await socket.channels[first].send(b"")
            await socket.channels[_OUTCOME].send(
                msgspec.json.encode(_failure(f"unable to upgrade connection: {cause}"))
            )

        await socket.serve(report)

    return HttpResponse(101, headers=accept_websocket(request, (V5_CHANNELS,))[1], upgrade=serve)


async def _serve_websocket(remote: RemoteCommand, protocol: str, tunnel: Tunnel) -> None:
    socket = WebSocketChannels(tunnel, protocol, remote.numbers)

    async def work() -> None:
        # An empty message tells the client that the connection is ready.
        await socket.channels[min(remote.numbers - {STDIN})].send(b"")
        await _run(remote, protocol, socket.channels)

    await socket.serve(work)


async def _serve_spdy(remote: RemoteCommand, protocol: str, tunnel: Tunnel) -> None:
    awaited = remote.numbers - (set() if protocol.startswith(("v3", "v4")) else {_RESIZE})
    channels: dict[int, Channel] = {}
    has_all = asyncio.Event()

    def accept(channel: Channel, headers: Mapping[str, str]) -> bool:
        number = _SPDY_STREAMS.get(headers.get("streamtype", ""))
        if number is not None and number in awaited and number not in channels:
            channels[number] = channel
        else:
            # A client may open a stream that it did not ask for, and takes a refusal for a failure.
            channel.drop_input()
        if channels.keys() == awaited:
            has_all.set()
        return True

    async def work() -> None:
        try:
            await asyncio.wait_for(has_all.wait(), STREAM_CREATION_SECONDS)
        except TimeoutError:
            return
        await _run(remote, protocol, channels)

    await SpdyConnection(tunnel, accept).serve(work)


async def _run(remote: RemoteCommand, protocol: str, channels: Mapping[int, Channel]) -> None:
    process, inputs = remote.process, Tasks()
    for number in channels.keys() - {STDIN, _RESIZE}:
        channels[number].drop_input()
    try:
        await process.start()
        if _RESIZE in channels:
            inputs.spawn(_copy_sizes(channels[_RESIZE], process))
        if STDIN in channels:
            inputs.spawn(_copy_input(channels[STDIN], process))
        await together(_copy_output(process, stream, channels[stream]) for stream in channels.keys() & {STDOUT, STDERR})
        outcome = _exit(await process.wait(), remote.command or (), protocol)
    except StreamError as error:
        action = "attaching to" if remote.command is None else "executing command in"
        outcome = _failure(f"error {action} container: {error}")
        if protocol == V5_CHANNELS:
            # Kubernetes' API server wraps the runtime's error once more.
            outcome = _failure(outcome["message"])
    finally:
        await inputs.close()
    if protocol.startswith(("v4", "v5")):
        await channels[_OUTCOME].send(msgspec.json.encode(outcome))
    elif "message" in outcome:
        await channels[_OUTCOME].send(outcome["message"].encode())


async def _copy_output(process: ProcessStreams, stream: int, channel: Channel) -> None:
    while data := await process.read(stream):
        await channel.send(data)


async def _copy_input(channel: Channel, process: ProcessStreams) -> None:
    while data := await channel.receive():
        await process.write(data)
    await process.close_stdin()


async def _copy_sizes(channel: Channel, process: ProcessStreams) -> None:
    """The channel carries flat JSON objects, one after another. One that is malformed is passed over."""
    rest = b""
    while data := await channel.receive():
        *objects, rest = (rest[-_MAX_RESIZE_BYTES:] + data).split(b"}")
        for text in objects:
            with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
                fields = msgspec.json.decode(text.lower() + b"}", type=dict[str, int])
                size = TerminalSize(fields.get("width", 0), fields.get("height", 0))
                if all(0 < length < 2**16 for length in size):
                    process.resize(size)


def _exit(code: int, command: Sequence[str], protocol: str) -> Obj:
    if not code:
        return {"metadata": {}, "status": "Success"}
    cause = "command terminated with" if protocol == V5_CHANNELS else f"error executing command [{' '.join(command)}],"
    return {
        "metadata": {},
        "status": "Failure",
        "message": f"command terminated with non-zero exit code: {cause} exit code {code}",
        "reason": "NonZeroExitCode",
        "details": {"causes": [{"reason": "ExitCode", "message": str(code)}]},
    }


def _failure(cause: str) -> Obj:
    return {key: value for key, value in internal_error(cause).status.items() if key not in ("kind", "apiVersion")}
