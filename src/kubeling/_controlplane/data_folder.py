"""The folder in which a cluster keeps its database, its credentials and its port."""

from __future__ import annotations

import contextlib
import os
import ssl
import sys
from collections.abc import Iterator
from pathlib import Path

import msgspec

from kubeling._apimachinery.errors import KubelingError
from kubeling._controlplane.credentials import Credentials
from kubeling._controlplane.private_files import write_private


def default_data_folder() -> Path:
    if sys.platform == "win32":
        base = os.environ.get("LOCALAPPDATA") or Path.home() / "AppData" / "Local"
    elif sys.platform == "darwin":
        base = Path.home() / "Library" / "Application Support"
    else:
        base = os.environ.get("XDG_DATA_HOME") or Path.home() / ".local" / "share"
    return Path(base, "kubeling")


class DataFolder:
    """The files of one cluster, which one process at a time may use."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.database, self.kubeconfig = self.path / "kubeling.db", self.path / "kubeconfig"
        self._credentials, self._port = self.path / "credentials.json", self.path / "port"

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The system drops the lock when its process ends, however that happens."""
        with self._reporting_errors():
            self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
            descriptor = os.open(self.path / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            if not _try_lock(descriptor):
                raise KubelingError(f"another Kubeling is using {self.path}: stop it, or choose another --data-dir")
            yield
        finally:
            os.close(descriptor)

    def __str__(self) -> str:
        return str(self.path)

    def holds_cluster(self) -> bool:
        return self.database.exists() or self._credentials.exists()

    def read_credentials(self) -> Credentials | None:
        with self._reporting_errors():
            try:
                text = self._credentials.read_bytes()
            except FileNotFoundError:
                return None
        return Credentials.parse(text, str(self._credentials), ": restore it, or remove it to get new ones")

    def write_credentials(self, credentials: Credentials) -> None:
        with self._reporting_errors():
            write_private(self._credentials, msgspec.json.encode(credentials).decode(), durable=True)

    def server_context(self, credentials: Credentials) -> ssl.SSLContext:
        with self._reporting_errors():
            return credentials.server_context(self.path)

    def remembered_port(self) -> int:
        try:
            port = int(self._port.read_text())
        except (OSError, ValueError):
            return 0
        return port if 0 < port < 65536 else 0

    def remember_port(self, port: int) -> None:
        with self._reporting_errors():
            write_private(self._port, f"{port}\n")

    @contextlib.contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror or error
            raise KubelingError(f"cannot use the data folder {self.path}: {cause}. Choose another --data-dir") from None


def _try_lock(descriptor: int) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    return True
