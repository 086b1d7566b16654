"""The way from the router to the machine's network, for a cluster whose user has allowed it."""

from __future__ import annotations

import asyncio
import contextlib
import os
import socket
import subprocess
import tempfile
from collections.abc import AsyncIterator

from kubeling._oci.errors import PreflightError
from kubeling._oci.network.addresses import EGRESS_LINK, EGRESS_RANGE
from kubeling._oci.node.preflight import find_programs
from kubeling._oci.node.process import NodeProcess, readable

_OPTIONS = ("--configure", "--mtu=65520", f"--cidr={EGRESS_RANGE}", "--disable-host-loopback", "--enable-seccomp")


@contextlib.asynccontextmanager
async def egress(node: NodeProcess) -> AsyncIterator[None]:
    """Runs slirp4netns, which makes pods' connections as the user would. The machine's loopback stays out of reach."""
    program = find_programs(["slirp4netns"])["slirp4netns"]
    # It reads what pods send, so root's gives up its capabilities and its view of the file system.
    confinement = ["--enable-sandbox"] if os.geteuid() == 0 else []
    # It writes to its end when it is ready, and exits when ours closes, as it does if this process is killed.
    ours, theirs = socket.socketpair()
    with ours, tempfile.TemporaryFile() as errors:
        with theirs, theirs.dup() as ready:
            descriptors = (f"--ready-fd={ready.fileno()}", f"--exit-fd={theirs.fileno()}")
            process = subprocess.Popen(  # noqa: ASYNC220
                [program, *_OPTIONS, *confinement, *descriptors, str(node.pid), EGRESS_LINK],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                pass_fds=(ready.fileno(), theirs.fileno()),
                start_new_session=True,
            )
        try:
            await readable(ours.fileno())
            if not ours.recv(1):
                errors.seek(0)
                cause = "; ".join(errors.read().decode(errors="replace").strip().splitlines())
                raise PreflightError(f"egress needs slirp4netns and access to /dev/net/tun, and failed: {cause}")
            yield
        finally:
            process.kill()
            await asyncio.to_thread(process.wait)
