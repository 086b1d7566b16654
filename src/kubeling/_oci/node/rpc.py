"""How a call and its result travel between the cluster's process and the node process.

Each call has a pair of sockets of its own. Values are checked against the function's annotations, and may hold paths,
sockets and open files (`io.FileIO`), whose descriptors go with them.
"""

from __future__ import annotations

import errno
import functools
import inspect
import io
import os
import socket
import typing
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from kubeling._apimachinery.errors import KubelingError

# The kernel's limit for one message.
MAX_DESCRIPTORS = 253
CHUNK = 1 << 16


class OpenDescriptor:
    """An open descriptor that is neither a socket nor a file, such as a mount's."""

    def __init__(self, number: int) -> None:
        self._number = number

    def fileno(self) -> int:
        return self._number

    def close(self) -> None:
        os.close(self._number)


Handle = socket.socket | io.FileIO | OpenDescriptor
_FROM_DESCRIPTOR: dict[type, Callable[[int], Handle]] = {
    socket.socket: lambda number: socket.socket(fileno=number),
    io.FileIO: lambda number: io.FileIO(number, "r+"),
    OpenDescriptor: OpenDescriptor,
}


class NodeCallError(KubelingError):
    """A call that failed in the node process, or that found it gone. An `OSError` is raised as itself."""


class NodeCall(msgspec.Struct, array_like=True):
    """A function's module and name, and its encoded arguments by name."""

    module: str
    function: str
    arguments: dict[str, msgspec.Raw]


class NodeReply(msgspec.Struct, array_like=True):
    """An encoded result, or an error. One with a number is an `OSError`."""

    result: msgspec.Raw
    error: str | None = None
    errno: int | None = None
    filename: str | None = None


@functools.cache
def annotations_for(function: Callable[..., Any]) -> dict[str, Any]:
    return typing.get_type_hints(function)


@functools.cache
def signature_for(function: Callable[..., Any]) -> inspect.Signature:
    return inspect.signature(function)


def encode(value: object, handles: list[Handle]) -> msgspec.Raw:
    """Adds the value's sockets and files to `handles`."""

    def encode_other(other: object) -> object:
        if isinstance(other, Path):
            return bytes(other)
        if not isinstance(other, Handle):
            raise NotImplementedError(f"{type(other).__name__} cannot be sent to or from the node process")
        handles.append(other)
        return len(handles) - 1

    return msgspec.Raw(msgspec.msgpack.encode(value, enc_hook=encode_other))


def decode(data: msgspec.Raw, kind: Any, descriptors: Sequence[int], handles: dict[int, Handle]) -> Any:
    """Adds the sockets and files that it makes to `handles`, by descriptor."""

    def decode_other(other: type, value: Any) -> object:
        if issubclass(other, Path):
            return Path(value.decode(errors="surrogateescape"))
        handle = handles[descriptors[value]] = _FROM_DESCRIPTOR[other](descriptors[value])
        return handle

    return msgspec.msgpack.decode(data, type=kind, dec_hook=decode_other)


def receive(connection: socket.socket) -> tuple[bytes, list[int]]:
    """Like `socket.recv_fds`, which ignores the flag that keeps descriptors from child processes."""
    space = socket.CMSG_SPACE(4 * MAX_DESCRIPTORS)
    data, extras, flags, _ = connection.recvmsg(CHUNK, space, socket.MSG_CMSG_CLOEXEC)
    descriptors = [descriptor for _, _, packed in extras for descriptor in memoryview(packed).cast("i")]
    if flags & socket.MSG_CTRUNC:
        for descriptor in descriptors:
            os.close(descriptor)
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
    return data, descriptors
