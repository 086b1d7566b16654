"""The cluster's side of the node process: starting it, calling functions in it, and ending it."""

from __future__ import annotations

import asyncio
import contextlib
import os
import socket
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, ParamSpec, Self, TypeVar

import msgspec

from kubeling._oci.node import filesystem, linux, preflight, rpc
from kubeling._oci.node.filesystem import NodeMount
from kubeling._oci.node.ids import available_ids
from kubeling._oci.node.rpc import NodeCallError
from kubeling._util.log import log

P = ParamSpec("P")
T = TypeVar("T")

# What any program of this machine needs in order to run. Of /etc, only what holds nothing private.
_SYSTEM_PATHS = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store"),
    *("/etc/alternatives", "/etc/ld.so.cache", "/etc/protocols", "/etc/services", "/etc/iproute2"),
    *("/etc/ssl/certs", "/etc/ssl/openssl.cnf", "/etc/pki/ca-trust", "/etc/pki/tls/certs", "/etc/mime.types"),
)
_PACKAGE = Path(__file__).parents[2]
_NAMESPACES = ("--user", "--keep-caps", "--mount", "--pid", "--net", "--uts", "--ipc", "--fork", "--kill-child")
_START = "import sys; sys.path += sys.argv[4:]; import kubeling._oci.node.main as m; m.main(*map(int, sys.argv[1:4]))"
# Each call is a thread of the node process.
_MAX_CALLS = 64


class NodeProcess:
    """The first process of the namespaces that hold a cluster's pods. When it ends, so does all that is in them.

    Entering it starts the process, and `enter_root` must come before any call.
    """

    def __init__(self, state: Path, *, is_throwaway: bool = False) -> None:
        """The node sees the folder `state` at `filesystem.STATE`, and with `is_throwaway` empties it when it ends."""
        self.ids, self._state, self._is_throwaway = available_ids(), state, is_throwaway
        self._unshare = preflight.find_programs(["unshare"])["unshare"]
        self._calls = asyncio.Semaphore(_MAX_CALLS)

    @property
    def pid(self) -> int:
        """A process that is in the node's user, mount and network namespaces."""
        return self._process.pid

    async def __aenter__(self) -> Self:
        self.ids.make_folder(self._state)
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._errors: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs, contextlib.closing(rpc.OpenDescriptor(os.pidfd_open(os.getpid()))) as this_process:
            self._process = self._spawn(theirs.fileno(), this_process.fileno())
        return self

    async def __aexit__(self, failure: object, *_: object) -> None:
        # Unlike closing, this ends the socket in forked copies of this process too.
        self._control.shutdown(socket.SHUT_RDWR)
        self._control.close()
        if self._process.poll() is None:
            ended = os.pidfd_open(self._process.pid)
            try:
                await readable(ended)
            finally:
                os.close(ended)
        self._process.poll()
        # A process that could not start has no more to say than the error that is being raised.
        if (errors := self._read_errors()) and not failure:
            log.error("the node process wrote: %s", errors)
        self._errors.close()

    async def enter_root(self, *, programs: Sequence[str] = (), mounts: Sequence[NodeMount] = ()) -> None:
        """Gives the node its ids, and a root with the system's programs, these programs by name, and these mounts."""
        found = preflight.find_programs(programs)
        await readable(self._control.fileno())
        if not self._control.recv(1):
            raise preflight.refusal(self._read_errors())
        python = (str(_PACKAGE), sysconfig.get_path("stdlib"), f"{sys.base_prefix}/lib", *_dependency_folders())
        # A program from conda has its libraries beside its folder.
        needed = [*map(Path, python), *found.values(), *(program.parents[1] / "lib" for program in found.values())]
        own = (NodeMount(path, path, keeps_owner=is_users) for path, is_users in with_system(needed))
        mounts = [*own, NodeMount(self._state, filesystem.STATE, is_writable=True), *mounts]
        try:
            self.ids.apply(self._process.pid)
            with self._copied_for_root(mounts) as copies:
                await self.call(filesystem.enter_root, mounts, copies, found, not self.ids.is_single)
        except OSError as error:
            raise preflight.refusal(str(error)) from None

    async def call(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Runs a module's function in the node process, in a thread of its own that may block or change namespaces.

        The caller keeps the sockets and files that it passes, and owns those that are returned. The node closes its
        copies of both after the call. Raises `OSError` as the function does, and `NodeCallError` for any other failure.
        """
        handles: list[rpc.Handle] = []
        named = rpc.signature_for(function).bind(*args, **kwargs).arguments
        arguments = {name: rpc.encode(value, handles) for name, value in named.items()}
        request = msgspec.msgpack.encode(rpc.NodeCall(function.__module__, function.__name__, arguments))
        descriptors: list[int] = []
        received: dict[int, rpc.Handle] = {}
        try:
            async with self._calls:
                reply = await self._exchange(request, handles, descriptors)
            if reply.errno:
                raise OSError(reply.errno, reply.error, *filter(None, [reply.filename]))
            if reply.error is not None:
                raise NodeCallError(reply.error)
            result: T = rpc.decode(reply.result, rpc.annotations_for(function)["return"], descriptors, received)
            return result
        finally:
            for descriptor in set(descriptors) - received.keys():
                os.close(descriptor)

    async def _exchange(self, request: bytes, handles: list[rpc.Handle], descriptors: list[int]) -> rpc.NodeReply:
        ours, theirs = socket.socketpair()
        with ours:
            try:
                with theirs:
                    socket.send_fds(self._control, [b"\0"], [handle.fileno() for handle in (theirs, *handles)])
                ours.setblocking(False)
                await asyncio.get_running_loop().sock_sendall(ours, request)
                ours.shutdown(socket.SHUT_WR)
                data = bytearray()
                while True:
                    await readable(ours.fileno())
                    chunk, passed = rpc.receive(ours)
                    data += chunk
                    descriptors += passed
                    with contextlib.suppress(*[msgspec.DecodeError] if chunk else []):
                        return msgspec.msgpack.decode(bytes(data), type=rpc.NodeReply)
            except (ConnectionError, msgspec.DecodeError):
                raise NodeCallError("the node process has ended: start the cluster again") from None

    def _spawn(self, *descriptors: int) -> subprocess.Popen[bytes]:
        python = [sys.executable, "-I", "-S", "-X", "utf8", "-c", _START]
        python += map(str, (*descriptors, int(self._is_throwaway)))
        # The user's variables may hold secrets. A Python that was moved finds its library only by this one.
        variables = {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
        return subprocess.Popen(
            [self._unshare, *_NAMESPACES, *python, _PACKAGE.parent, *_dependency_folders()],
            env={**variables, "PATH": f"{filesystem.PROGRAMS}:/usr/sbin:/usr/bin:/sbin:/bin", "MALLOC_ARENA_MAX": "1"},
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=self._errors,
            stderr=self._errors,
            pass_fds=descriptors,
            # Ctrl-C is for the cluster, which then ends the node in good order.
            start_new_session=True,
        )

    @contextlib.contextmanager
    def _copied_for_root(self, mounts: Sequence[NodeMount]) -> Iterator[dict[int, rpc.OpenDescriptor]]:
        """Mounts that give root's files to the node's root. Where the system has none, the node reads as others do."""
        copies = {}
        with contextlib.ExitStack() as stack:
            if self.ids.root[0] != os.geteuid():
                namespace = stack.enter_context(Path(f"/proc/{self.pid}/ns/user").open("rb")).fileno()
                for index, mount in enumerate(mounts):
                    if mount.keeps_owner:
                        with contextlib.suppress(OSError):
                            tree = linux.copy_mount(
                                mount.source, read_only=not mount.is_writable, user_namespace=namespace
                            )
                            copies[index] = stack.enter_context(contextlib.closing(rpc.OpenDescriptor(tree)))
            yield copies

    def _read_errors(self) -> str:
        self._errors.seek(0)
        text = self._errors.read(rpc.CHUNK).decode(errors="replace").strip()
        self._errors.truncate(0)
        return text


def with_system(paths: Iterable[Path]) -> list[tuple[Path, bool]]:
    """The places to mount so that these paths and the system's programs are there, and whether each is the user's.

    A path is there both as it is spelled and where its links lead. None of the places is within another.
    """
    system, users = (
        {place for path in group if os.access(path, os.F_OK) for place in (path, path.resolve())}
        for group in (map(Path, _SYSTEM_PATHS), paths)
    )
    places = system | users
    return [(place, place not in system) for place in sorted(places) if places.isdisjoint(place.parents)]


async def readable(descriptor: int) -> None:
    loop, is_ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, is_ready.set)
    try:
        await is_ready.wait()
    finally:
        loop.remove_reader(descriptor)


def _dependency_folders() -> list[str]:
    installed = [folder for folder in sys.path if folder.endswith(("site-packages", "dist-packages"))]
    return list(dict.fromkeys([str(Path(msgspec.__file__).parents[1]), *installed]))
