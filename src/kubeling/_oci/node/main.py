"""The node process: it runs the cluster's calls, each in a thread, and ends when the cluster does."""

from __future__ import annotations

import contextlib
import importlib
import os
import resource
import select
import signal
import socket
import threading
import traceback

import msgspec

from kubeling._apimachinery.errors import KubelingError
from kubeling._oci.node import children, filesystem, rpc


def main(descriptor: int, parent: int, is_throwaway: bool) -> None:
    if os.getpid() != 1:
        raise SystemExit("the node process must be the first of a new PID namespace")
    control = socket.socket(fileno=descriptor)
    control.set_inheritable(False)
    os.set_inheritable(parent, False)
    # The first process of a namespace gets only the signals that it handles, so no container can end it.
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    control.send(b"\0")
    # The first call enters the node's root, which a process can do only while it has one thread.
    if not (descriptors := rpc.receive(control)[1]) or not _answer(descriptors):
        return
    _serve(control, parent)
    with contextlib.suppress(ProcessLookupError, ChildProcessError):
        while True:
            # This reaches only the processes of this namespace. It repeats, since a call may still be starting one.
            os.kill(-1, signal.SIGKILL)
            os.wait()
    # Only here can the files of every mapped id be removed.
    filesystem.clear(is_throwaway)
    os._exit(0)


def _serve(control: socket.socket, parent: int) -> None:
    """`parent` is a pidfd of the cluster's process, whose socket stays open while a fork of it lives."""
    woken, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    poll = select.poll()
    for source in (control.fileno(), parent, woken):
        poll.register(source, select.POLLIN)
    while True:
        for ready, _ in poll.poll():
            if ready == woken:
                os.read(woken, rpc.CHUNK)
                children.reap()
            elif ready != parent and (descriptors := rpc.receive(control)[1]):
                threading.Thread(target=_answer, args=(descriptors,), daemon=True).start()
            else:
                return


def _answer(descriptors: list[int]) -> bool:
    """Runs the call on the first descriptor, and returns whether it succeeded."""
    received: dict[int, rpc.Handle] = {}
    returned: list[rpc.Handle] = []
    reply = None
    # The caller may have been cancelled.
    with socket.socket(fileno=descriptors[0]) as connection, contextlib.suppress(ConnectionError, msgspec.DecodeError):
        call = msgspec.msgpack.decode(b"".join(iter(lambda: connection.recv(rpc.CHUNK), b"")), type=rpc.NodeCall)
        reply = _run(call, descriptors[1:], received, returned)
        data = msgspec.msgpack.encode(reply)
        sent = socket.send_fds(connection, [data], [handle.fileno() for handle in returned])
        connection.sendall(data[sent:])
    for handle in (*received.values(), *returned):
        handle.close()
    for descriptor in set(descriptors[1:]) - received.keys():
        os.close(descriptor)
    return reply is not None and reply.error is None


def _run(
    call: rpc.NodeCall, descriptors: list[int], received: dict[int, rpc.Handle], returned: list[rpc.Handle]
) -> rpc.NodeReply:
    nothing = rpc.encode(None, [])
    try:
        function = getattr(importlib.import_module(call.module), call.function)
        kinds = rpc.annotations_for(function)
        arguments = {name: rpc.decode(raw, kinds[name], descriptors, received) for name, raw in call.arguments.items()}
        return rpc.NodeReply(rpc.encode(function(**arguments), returned))
    except OSError as error:
        filename = None if error.filename is None else ascii(str(error.filename))[1:-1]
        return rpc.NodeReply(nothing, error.strerror or str(error), error.errno, filename)
    except Exception as error:
        # Kubeling's own errors have a message for the user. Any other is a fault, and needs its traceback.
        text = str(error) if isinstance(error, KubelingError) else traceback.format_exc()
        return rpc.NodeReply(nothing, text.encode(errors="backslashreplace").decode())
