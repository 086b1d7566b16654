"""The cache of images, which all of a user's clusters and commands share.

    names.json              each name's image
    images/ID/config.json
    images/ID/DIGEST.tar    a layer, verified and not compressed. Images share it by hard links
    images/ID/roots/KEY/    the image unpacked for one mapping of IDs

A folder in `images` appears whole, by a rename. It is removed once no name leads to it and no process holds it, which
also clears away what an interrupted load left.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path
from typing import IO, NamedTuple

import msgspec
from msgspec import Struct

from kubeling._apimachinery.text import quote
from kubeling._helpers.image_reference import ImageReference, parse_image_reference
from kubeling._oci.images import blobs
from kubeling._oci.images.archive import read_archive
from kubeling._oci.images.errors import ImageError
from kubeling._oci.images.folders import locked, make_folder, remove_tree
from kubeling._oci.images.manifests import ConfigDocument, Digest, ImageConfig, decode, digest_of
from kubeling._oci.images.source import Blob, ImageSource

# containerd's default for max_concurrent_downloads.
_LAYERS_AT_ONCE = 3


class Image(NamedTuple):
    """An image in the cache, under one of its names."""

    name: str
    # The digest of its config.
    id: str
    # Its repository with the digest of its manifest, or nothing if its archive had none.
    repo_digest: str
    config: ImageConfig
    # Tar files that are not compressed, lowest first.
    layers: Sequence[Path]

    @property
    def size(self) -> int:
        return sum(layer.stat().st_size for layer in set(self.layers))


class _Named(Struct, frozen=True):
    """What a name leads to."""

    id: Digest
    digest: str = ""


def default_image_cache() -> Path:
    base = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("KUBELING_IMAGE_CACHE") or Path(base, "kubeling", "images"))


class ImageStore:
    """The cache. Its calls block, are safe from any thread or process, and raise `ImageError`."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = (folder or default_image_cache()).absolute()
        # Only this folder is private, so a user namespace's IDs can read `images` through a mount or a descriptor.
        self.images, self._names_file = self.folder / "images", self.folder / "names.json"

    def find(self, reference: str | ImageReference) -> Image | None:
        wanted = _parsed(reference)
        with self._locked():
            names = self._read_names()
            name = next((name for name in _matching(names, wanted)), None)
            return self._image(name, names[name]) if name else None

    def list(self) -> Sequence[Image]:
        with self._locked():
            return [self._image(name, named) for name, named in sorted(self._read_names().items())]

    def load(self, archive: str | os.PathLike[str] | IO[bytes], name: str | None = None) -> Sequence[Image]:
        """Adds the images of an archive. A name replaces those that the archive gives its one image."""
        names = [parse_image_reference(name)] if name is not None else []
        self.create()
        is_path = isinstance(archive, str | os.PathLike)
        label = str(archive) if is_path else "the archive"
        try:
            with contextlib.ExitStack() as stack:
                file = (
                    stack.enter_context(Path(archive).open("rb")) if isinstance(archive, str | os.PathLike) else archive
                )
                sources = stack.enter_context(read_archive(file, self.folder))
                return self._add(_with_names(sources, names))
        except (ImageError, OSError) as error:
            raise ImageError(f"cannot load {label}: {getattr(error, 'strerror', None) or error}") from None

    def create(self) -> None:
        with self._reporting_errors():
            self.folder.parent.mkdir(parents=True, exist_ok=True)
            make_folder(self.folder, 0o700)
            make_folder(self.images, 0o755)

    @contextlib.contextmanager
    def holding(self, image: Image) -> Iterator[None]:
        """Keeps an image's layers and roots on disk, even if it is removed meanwhile. Raises if they are gone."""
        with contextlib.ExitStack() as stack:
            with self._locked():
                if not self._folder_of(image.id).exists():
                    raise ImageError(f"image {quote(image.name)} has been removed")
                stack.enter_context(locked(self._folder_of(image.id), fcntl.LOCK_SH))
            yield

    def root(self, image: Image, id_mapping: str, unpack_to: Callable[[Path], None]) -> Path:
        """The root file system of an image that the caller holds, for any text that tells mappings of IDs apart.

        If there is none yet, one caller of all is asked to create it, at a path whose parent any ID may write to.
        """
        roots = self._folder_of(image.id) / "roots"
        done = roots / hashlib.sha256(id_mapping.encode()).hexdigest()[:16]
        with self._reporting_errors(), locked(roots):
            if not done.exists():
                with self._staging() as staging:
                    make_folder(staging / "root", 0o777)
                    unpack_to(staging / "root" / "rootfs")
                    (staging / "root").rename(done)
        return done / "rootfs"

    def _add(self, sources: Sequence[ImageSource]) -> Sequence[Image]:
        """No name changes unless every image is sound."""
        added: dict[str, _Named] = {}
        with contextlib.ExitStack() as held:
            for source in sources:
                named = _Named(self._store(source, held), source.digest)
                added |= dict.fromkeys(map(str, source.names), named)
            with self._locked():
                self._write_names(self._read_names() | added)
                return [self._image(name, named) for name, named in added.items()]

    def _store(self, source: ImageSource, held: contextlib.ExitStack) -> str:
        """Gives an image a folder, which `held` then holds, and returns its ID."""
        document = decode(source.config, ConfigDocument, "the image's config")
        diff_ids = document.rootfs.diff_ids or []
        if document.os not in ("linux", ""):
            raise ImageError(f"the image is for {quote(document.os)}, not for Linux")
        if len(diff_ids) != len(source.layers):
            raise ImageError(f"the manifest has {len(source.layers)} layers, and the config {len(diff_ids)}")
        image_id = digest_of(source.config)
        folder = self._folder_of(image_id)
        with self._staging() as staging:
            new = staging / "image"
            make_folder(new, 0o755)
            make_folder(new / "roots", 0o755)
            _write(new / "config.json", iter([source.config]))
            self._store_layers(new, dict(zip(diff_ids, source.layers, strict=True)))
            with self._locked():
                if not folder.exists():
                    new.rename(folder)
                held.enter_context(locked(folder, fcntl.LOCK_SH))
        return image_id

    def _store_layers(self, folder: Path, layers: dict[str, Blob]) -> None:
        stopping = threading.Event()

        def store(diff_id: str, blob: Blob) -> None:
            path = _layer_path(folder, diff_id)
            for other in self.images.iterdir():
                with contextlib.suppress(FileNotFoundError):
                    return path.hardlink_to(other / path.name)
            with contextlib.closing(blob()) as chunks:
                # Were this not checked, one image could put its files under the ID of another.
                content = blobs.verified(blobs.decompressed(chunks), diff_id)
                return _write(path, (chunk for chunk in _until(stopping, content)))

        with ThreadPoolExecutor(_LAYERS_AT_ONCE) as pool:
            try:
                jobs = [pool.submit(store, *layer) for layer in layers.items()]
                for job in wait(jobs, return_when=FIRST_EXCEPTION).done:
                    job.result()
            finally:
                stopping.set()
                pool.shutdown(cancel_futures=True)

    @contextlib.contextmanager
    def _staging(self) -> Iterator[Path]:
        with contextlib.ExitStack() as stack:
            with self._locked():
                folder = Path(tempfile.mkdtemp(prefix="staging-", dir=self.images))
                stack.enter_context(locked(folder))
            folder.chmod(0o755)
            try:
                yield folder
            finally:
                with contextlib.suppress(PermissionError):
                    remove_tree(folder)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """Held only briefly: to read or write names, and to create, rename or begin to hold a folder."""
        self.create()
        with self._reporting_errors(), locked(self.folder):
            yield

    @contextlib.contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ImageError(f"cannot use the image cache in {self.folder}: {error}") from None

    def _read_names(self) -> dict[str, _Named]:
        if not self._names_file.exists():
            return {}
        return decode(self._names_file.read_bytes(), dict[str, _Named], str(self._names_file))

    def _write_names(self, names: dict[str, _Named]) -> None:
        new = self._names_file.with_suffix(".new")
        _write(new, iter([msgspec.json.encode(names)]))
        new.replace(self._names_file)

    def _folder_of(self, image_id: str) -> Path:
        return self.images / image_id.partition(":")[2]

    def _image(self, name: str, named: _Named) -> Image:
        folder = self._folder_of(named.id)
        document = decode((folder / "config.json").read_bytes(), ConfigDocument, str(folder / "config.json"))
        repo_digest = f"{parse_image_reference(name).name}@{named.digest}" if named.digest else ""
        layers = [_layer_path(folder, diff_id) for diff_id in document.rootfs.diff_ids or ()]
        return Image(name, named.id, repo_digest, document.config or ImageConfig(), layers)


def _parsed(reference: str | ImageReference) -> ImageReference:
    return parse_image_reference(reference) if isinstance(reference, str) else reference


def _matching(names: dict[str, _Named], wanted: ImageReference) -> list[str]:
    """The names that a reference means. A digest also finds an image that was added by its tag."""
    exact = [str(wanted)] if str(wanted) in names else []
    tags = (name for name, named in names.items() if wanted.digest and named.digest == wanted.digest)
    return list(dict.fromkeys([*exact, *(name for name in tags if parse_image_reference(name).name == wanted.name)]))


def _with_names(sources: Sequence[ImageSource], names: Sequence[ImageReference]) -> Sequence[ImageSource]:
    if not sources:
        raise ImageError("it holds no image")
    if names and len({source.config for source in sources}) > 1:
        raise ImageError(f"it holds {len(sources)} images, so they cannot be given one name")
    if names:
        return [sources[0]._replace(names=names)]
    if not all(source.names for source in sources):
        raise ImageError("an image in it has no name. Save it by its name, or give it one with --name")
    return sources


def _layer_path(folder: Path, diff_id: str) -> Path:
    return folder / f"{diff_id.partition(':')[2]}.tar"


def _until(stopping: threading.Event, chunks: Iterator[bytes]) -> Iterator[bytes]:
    for chunk in chunks:
        if stopping.is_set():
            raise ImageError("context canceled")
        yield chunk


def _write(path: Path, chunks: Iterator[bytes]) -> None:
    with path.open("wb") as file:
        os.fchmod(file.fileno(), 0o644)
        file.writelines(chunks)
        file.flush()
        os.fsync(file.fileno())
