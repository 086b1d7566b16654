"""The files of the image cache, and the locks by which processes share them.

    names.json              each name's image
    images/ID/config.json
    images/ID/DIGEST.tar    a layer, verified and not compressed. Images share it by hard links
    images/ID/roots/KEY/    the image unpacked for one mapping of IDs
    images/staging-*/       what is being written or removed

An image's folder appears whole, by a rename. A folder is removed once no name leads to it and no process holds a lock
on it. The system drops a lock however its process ends, so that rule also clears up after one that was killed.
"""

from __future__ import annotations

import asyncio
import contextlib
import fcntl
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
from msgspec import Struct

from kubeling._apimachinery.errors import KubelingError
from kubeling._oci.images.errors import ImageError
from kubeling._oci.images.manifests import Digest, decode
from kubeling._oci.node.process import NodeProcess
from kubeling._util.log import log


class NamedImage(Struct, frozen=True):
    """What a name leads to: the digests of an image's config, and of its manifest if it had one."""

    id: Digest
    digest: str = ""


class CacheFolder:
    """The folder of the cache."""

    def __init__(self, parent: Path) -> None:
        # Images have set-user-ID programs, so the folder must be private, whatever the mode of its parent.
        self.path = parent.absolute() / "v1"
        # This one is not, so that a user namespace's IDs can read it through a mount.
        self.images = self.path / "images"
        self._names = self.path / "names.json"

    def create(self) -> None:
        with self.reporting_errors():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            make_folder(self.path, 0o700)
            if self.path.stat().st_uid != os.geteuid():
                raise PermissionError("it belongs to another user. Set KUBELING_IMAGE_CACHE to a folder of your own")
            make_folder(self.images, 0o755)

    def folder_of(self, image_id: str) -> Path:
        return self.images / image_id.partition(":")[2]

    @contextlib.contextmanager
    def transaction(self) -> Iterator[dict[str, NamedImage]]:
        """The names, which may be changed. Meanwhile nobody else adds, removes or begins to hold a folder."""
        self.create()
        with self.reporting_errors(), locked(self.path):
            data = self._names.read_bytes() if self._names.exists() else b"{}"
            before = decode(data, dict[str, NamedImage], str(self._names))
            # People and programs that free space delete from caches.
            present = set(self.images.iterdir())
            names = {name: image for name, image in before.items() if self.folder_of(image.id) in present}
            yield names
            if names != before:
                new = self._names.with_suffix(".new")
                new.unlink(missing_ok=True)
                write_file(new, [msgspec.json.encode(names)])
                new.replace(self._names)

    @contextlib.contextmanager
    def staging(self) -> Iterator[Path]:
        with contextlib.ExitStack() as stack:
            with self.transaction():
                folder = Path(tempfile.mkdtemp(prefix="staging-", dir=self.images))
                stack.enter_context(locked(folder))
            folder.chmod(0o755)
            try:
                yield folder
            finally:
                _remove(folder)

    def collect_garbage(self) -> None:
        with self.staging() as staging, self.transaction() as names:
            named = {self.folder_of(image.id) for image in names.values()}
            (staging / "garbage").mkdir()
            for folder in set(self.images.iterdir()) - named:
                if re.fullmatch(r"[0-9a-f]{64}|staging-\w+", folder.name):
                    with (
                        contextlib.suppress(BlockingIOError, FileNotFoundError),
                        locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB),
                    ):
                        folder.rename(staging / "garbage" / folder.name)

    @contextlib.contextmanager
    def reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ImageError(f"cannot use the image cache in {self.path}: {error}") from None


def default_image_cache() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("KUBELING_IMAGE_CACHE") or Path(base, "kubeling", "images"))


@contextlib.contextmanager
def locked(folder: Path, how: int = fcntl.LOCK_EX) -> Iterator[None]:
    """Each call has a descriptor of its own, so threads exclude one another as processes do."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, how)
        try:
            yield
        finally:
            # Closing is not enough if this process has forked meanwhile.
            fcntl.flock(descriptor, fcntl.LOCK_UN)
    finally:
        os.close(descriptor)


def make_folder(folder: Path, mode: int) -> None:
    """Creates a folder unless it exists, with a mode that the umask has no part in."""
    with contextlib.suppress(FileExistsError):
        folder.mkdir(mode)
        folder.chmod(mode)


def write_file(path: Path, chunks: Iterable[bytes]) -> None:
    with path.open("xb") as file:
        os.fchmod(file.fileno(), 0o644)
        file.writelines(chunks)
        file.flush()
        os.fsync(file.fileno())


def _remove(staging: Path) -> None:
    """What cannot be removed now is garbage the next time."""
    try:
        try:
            shutil.rmtree(staging)
        except (PermissionError, RecursionError):
            # The caller's thread may have an event loop.
            with ThreadPoolExecutor(1) as pool:
                for folder in staging.iterdir():
                    pool.submit(asyncio.run, _empty_in_user_namespace(folder)).result()
            shutil.rmtree(staging)
    except (OSError, RecursionError, KubelingError) as error:
        log.warning("cannot remove %s: %s", staging, error)


async def _empty_in_user_namespace(folder: Path) -> None:
    """Only there may a user remove the files of subordinate IDs. A throwaway node empties its folder as it ends."""
    async with NodeProcess(folder, is_throwaway=True) as node:
        await node.enter_root()
