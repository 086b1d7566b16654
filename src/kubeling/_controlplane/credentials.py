"""A cluster's certificate authority, its certificates and its keys."""

from __future__ import annotations

import contextlib
import ipaddress
import os
import secrets
import ssl
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path

import msgspec

from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.identity import ADMIN, MASTERS
from kubeling._controlplane import keys
from kubeling._controlplane.private_files import write_private
from kubeling._helpers.ip_allocator import NODE_RANGE

LOCAL_NAMES = (
    *("localhost", "127.0.0.1", "::1"),
    # Pods use the `kubernetes` Service's names and address, or its endpoint.
    *("kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"),
    *("10.96.0.1", str(ipaddress.IPv4Network(NODE_RANGE)[1])),
)


class KeyPair(msgspec.Struct, frozen=True):
    """A certificate and its private key, in PEM."""

    certificate: str
    key: str

    def __repr__(self) -> str:
        return "KeyPair(…)"


class Credentials(msgspec.Struct, frozen=True):
    """All of a cluster's certificates and secrets. The field names are part of the stored format."""

    authority: KeyPair
    server: KeyPair
    server_names: tuple[str, ...]
    admin: KeyPair
    admin_token: str
    signing_key: str

    def __repr__(self) -> str:
        return "Credentials(…)"

    @staticmethod
    def generate(server_names: Sequence[str] = LOCAL_NAMES) -> Credentials:
        return _of_keys(keys.cluster_keys(ADMIN.name, MASTERS, *server_names), server_names)

    @staticmethod
    def parse(text: bytes, origin: str, advice: str = "") -> Credentials:
        try:
            return msgspec.json.decode(text, type=Credentials)
        except (msgspec.DecodeError, UnicodeError):
            raise KubelingError(f"{origin} is damaged{advice}") from None

    def serving(self, names: Sequence[str]) -> Credentials:
        """These credentials, with a server certificate that covers these names too."""
        if set(names) <= set(self.server_names):
            return self
        names = tuple(dict.fromkeys((*self.server_names, *names)))
        server = KeyPair(*keys.issue((self.authority.certificate, self.authority.key), "kubeling", names=names))
        return msgspec.structs.replace(self, server=server, server_names=names)

    def server_context(self, private_folder: Path) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        context.verify_mode = ssl.CERT_OPTIONAL
        context.load_verify_locations(cadata=self.authority.certificate)
        # The ssl module reads a key only from a file.
        path = private_folder / "server.pem"
        write_private(path, self.server.certificate + self.server.key)
        try:
            context.load_cert_chain(path)
        finally:
            path.unlink()
        return context


def _of_keys(pems: Sequence[str], server_names: Sequence[str]) -> Credentials:
    authority, server, admin = KeyPair(*pems[:2]), KeyPair(*pems[2:4]), KeyPair(*pems[4:6])
    return Credentials(authority, server, tuple(server_names), admin, secrets.token_urlsafe(32), pems[6])


@contextlib.contextmanager
def generating_credentials(server_names: Sequence[str]) -> Iterator[Callable[[], tuple[Credentials, str]]]:
    """Yields a function that waits for new credentials, and for the front proxy's authority that follows from them.

    Another process makes them while this one loads the server, which so keeps the 11 MB of `cryptography` out of it.
    """
    with subprocess.Popen(
        [sys.executable, "-P", "-m", keys.__name__, ADMIN.name, MASTERS, *server_names],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # Ctrl-C is for the cluster, which stops once it has started.
        start_new_session=True,
    ) as process:

        def result() -> tuple[Credentials, str]:
            output, errors = (text.decode(errors="replace") for text in process.communicate())
            if process.returncode:
                cause = errors.strip().rpartition("\n")[2] or f"status {process.returncode}"
                raise KubelingError(f"cannot make the cluster's keys: {cause}")
            *pems, front_proxy_authority = output.split("\0")
            return _of_keys(pems, server_names), front_proxy_authority

        yield result


def throwaway_credentials() -> tuple[Credentials, ssl.SSLContext]:
    """Clusters in one process share their certificates, which are slow to make. Each has its own token."""
    shared, context = _shared_credentials()
    return msgspec.structs.replace(shared, admin_token=secrets.token_urlsafe(32)), context


@cache
def _shared_credentials() -> tuple[Credentials, ssl.SSLContext]:
    import tempfile

    credentials = Credentials.generate()
    with tempfile.TemporaryDirectory(prefix="kubeling-") as folder:
        return credentials, credentials.server_context(Path(folder))
