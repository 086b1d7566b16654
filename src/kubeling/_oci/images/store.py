"""The images that all of a user's clusters and commands share."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, NamedTuple

from kubeling._apimachinery.text import quote, summarize
from kubeling._helpers.image_reference import ImageReference, InvalidImageNameError, parse_image_reference
from kubeling._oci.images.cache import CacheFolder, NamedImage, default_image_cache, locked, make_folder, write_file
from kubeling._oci.images.errors import ImageError
from kubeling._oci.images.layers import layer_path, store_layers
from kubeling._oci.images.manifests import ConfigDocument, ImageConfig, decode, digest_of
from kubeling._oci.images.source import ImageSource, Progress

if TYPE_CHECKING:
    from kubeling._oci.images.credentials import RegistryLogin


class Image(NamedTuple):
    """An image in the cache, under one of its names."""

    name: str
    # The digest of its config.
    id: str
    # Its repository with the digest of its manifest, or nothing if its archive had none.
    repo_digest: str
    config: ImageConfig
    # Tar files that are not compressed, lowest first, and their bytes in all.
    layers: Sequence[Path]
    size: int


class ImageStore:
    """The cache of images. Its calls block, are safe from any thread or process, and raise `ImageError`."""

    def __init__(self, folder: Path | None = None) -> None:
        self._cache = CacheFolder(folder or default_image_cache())
        # The node process needs this folder, and `create` makes it.
        self.images, self.create = self._cache.images, self._cache.create

    def find(self, reference: str | ImageReference) -> Image | None:
        wanted = parse_name(reference)
        with self._cache.transaction() as names:
            return next((self._image(name, names[name]) for name in _matching(names, wanted)), None)

    def list(self) -> Sequence[Image]:
        with self._cache.transaction() as names:
            return [self._image(name, names[name]) for name in sorted(names)]

    def load(self, archive: str | os.PathLike[str] | IO[bytes], name: str | None = None) -> Sequence[Image]:
        """Adds the images of an archive. A name replaces those that the archive gives its one image."""
        from kubeling._oci.images.archive import read_archive

        given = parse_name(name) if name is not None else None
        self._cache.create()
        label = "the archive"
        try:
            with contextlib.ExitStack() as stack:
                if isinstance(archive, str | os.PathLike):
                    label = os.fspath(archive)
                    archive = stack.enter_context(Path(archive).open("rb"))
                return self._add(stack.enter_context(read_archive(archive, self._cache.path, given)))
        except (ImageError, OSError) as error:
            raise ImageError(f"cannot load {label}: {getattr(error, 'strerror', None) or error}") from None

    def pull(
        self,
        reference: str | ImageReference,
        credentials: Sequence[RegistryLogin] = (),
        progress: Progress | None = None,
    ) -> Image:
        """Asks the registry even if the image is here, with each login until one works."""
        wanted, failures = parse_name(reference), []
        logins: list[RegistryLogin | None] = [*credentials] or [None]
        for login in logins:
            try:
                return self._pull(wanted, login, progress)
            except ImageError as error:
                failures.append(f"failed to pull and unpack image {quote(str(wanted))}: {error}")
        raise ImageError(summarize(failures))

    def remove(self, *references: str) -> Sequence[str]:
        """Removes names, or every name of an ID, and returns them. Files that a cluster holds stay for the present."""
        with self._cache.transaction() as names:
            removed = dict.fromkeys(name for reference in references for name in _to_remove(names, reference))
            for name in removed:
                del names[name]
        self.collect_garbage()
        return [*removed]

    def collect_garbage(self) -> None:
        """Frees the files of images that have no name left, and that nobody holds. Every change does it too."""
        self._cache.collect_garbage()

    @contextlib.contextmanager
    def holding(self, image: Image) -> Iterator[None]:
        """Keeps an image's layers and roots on disk, even if it is removed meanwhile. Raises if they are gone."""
        folder = self._cache.folder_of(image.id)
        with contextlib.ExitStack() as stack:
            with self._cache.transaction():
                if not folder.exists():
                    raise ImageError(f"image {quote(image.name)} has been removed")
                stack.enter_context(locked(folder, fcntl.LOCK_SH))
            yield

    def root(self, image: Image, id_mapping: str, unpack_to: Callable[[Path], None]) -> Path:
        """The root file system of an image that the caller holds, for any text that tells mappings of IDs apart.

        If there is none yet, one caller of all is asked to create it, at a path whose parent any ID may write to.
        """
        roots = self._cache.folder_of(image.id) / "roots"
        done = roots / hashlib.sha256(id_mapping.encode()).hexdigest()[:16]
        with self._cache.reporting_errors(), locked(roots):
            if not done.exists():
                with self._cache.staging() as staging:
                    make_folder(staging / "root", 0o777)
                    unpack_to(staging / "root" / "rootfs")
                    (staging / "root").rename(done)
        return done / "rootfs"

    def _pull(self, wanted: ImageReference, login: RegistryLogin | None, progress: Progress | None) -> Image:
        from kubeling._oci.images.registry import RemoteImage

        with contextlib.closing(RemoteImage(wanted, login, progress)) as remote:
            digest = remote.resolve()
            with self._cache.transaction() as names:
                if digest and (known := _matching(names, wanted._replace(digest=digest))):
                    names[str(wanted)] = names[known[0]]
                    return self._image(str(wanted), names[known[0]])
            source = remote.source()
            with self._cache.reporting_errors():
                return self._add([source])[0]

    def _add(self, sources: Sequence[ImageSource]) -> Sequence[Image]:
        """No name changes unless every image is sound."""
        added: dict[str, NamedImage] = {}
        try:
            with contextlib.ExitStack() as held:
                for source in sources:
                    named = NamedImage(self._store(source, held), source.digest)
                    added |= dict.fromkeys(map(str, source.names), named)
                with self._cache.transaction() as names:
                    names |= added
                    return [self._image(name, named) for name, named in added.items()]
        finally:
            self.collect_garbage()

    def _store(self, source: ImageSource, held: contextlib.ExitStack) -> str:
        """Gives an image a folder, which `held` then holds, and returns its ID."""
        image_id, layers = digest_of(source.config), source.layers_by_diff_id()
        folder = self._cache.folder_of(image_id)
        with self._cache.staging() as staging:
            new = staging / "image"
            make_folder(new, 0o755)
            make_folder(new / "roots", 0o755)
            write_file(new / "config.json", [source.config])
            store_layers(layers, new, self.images.iterdir())
            with self._cache.transaction():
                if not folder.exists():
                    new.rename(folder)
                held.enter_context(locked(folder, fcntl.LOCK_SH))
        return image_id

    def _image(self, name: str, named: NamedImage) -> Image:
        folder = self._cache.folder_of(named.id)
        document = decode((folder / "config.json").read_bytes(), ConfigDocument, str(folder / "config.json"))
        repo_digest = f"{parse_image_reference(name).name}@{named.digest}" if named.digest else ""
        layers = [layer_path(folder, diff_id) for diff_id in document.rootfs.diff_ids or ()]
        size = sum(layer.stat().st_size for layer in set(layers))
        return Image(name, named.id, repo_digest, document.config or ImageConfig(), layers, size)


def parse_name(reference: str | ImageReference) -> ImageReference:
    try:
        return parse_image_reference(reference) if isinstance(reference, str) else reference
    except InvalidImageNameError as error:
        raise ImageError(f"{quote(str(reference))} is not the name of an image: {error}") from None


def _matching(names: Mapping[str, NamedImage], wanted: ImageReference) -> list[str]:
    """The names that a reference means. A digest also finds an image that was added by its tag."""
    exact = [str(wanted)] if str(wanted) in names else []
    tags = (name for name, named in names.items() if wanted.digest and named.digest == wanted.digest)
    return [*dict.fromkeys([*exact, *(name for name in tags if parse_image_reference(name).name == wanted.name)])]


def _to_remove(names: Mapping[str, NamedImage], reference: str) -> list[str]:
    """An ID may be cut short, as `kubeling image list` shows it."""
    as_id = re.fullmatch("(?:sha256:)?([0-9a-f]{12,64})", reference)
    found = [name for name, named in names.items() if as_id and named.id.startswith(f"sha256:{as_id[1]}")]
    if not found and not (as_id and len(as_id[1]) == 64):
        found = _matching(names, parse_name(reference))
    if not found:
        raise ImageError(f"no such image: {reference}")
    return found
