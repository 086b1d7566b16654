"""Reads the images in an OCI archive, or in one that `docker save` wrote."""

from __future__ import annotations

import contextlib
import posixpath
import re
import tarfile
import tempfile
import threading
from collections import defaultdict
from collections.abc import Generator, Iterator
from functools import partial
from pathlib import Path
from typing import IO

from msgspec import Struct

from kubeling._apimachinery.text import quote
from kubeling._helpers.image_reference import ImageReference, InvalidImageNameError, parse_image_reference
from kubeling._oci.images import blobs
from kubeling._oci.images.errors import ImageError
from kubeling._oci.images.manifests import (
    MANIFEST_TYPES,
    Descriptor,
    ImageManifest,
    best_platform,
    check_digest,
    decode,
    digest_of,
    select_manifest,
)
from kubeling._oci.images.source import ImageSource
from kubeling._oci.images.tar import entries_of

_MAX_LINKS = 40


class _SavedImage(Struct, rename="pascal"):
    """An entry of the manifest.json that `docker save` writes."""

    config: str
    layers: list[str] | None = None
    repo_tags: list[str] | None = None


class _ArchiveFiles:
    """The files of a tar archive, which several threads may read at once."""

    def __init__(self, tar: tarfile.TarFile) -> None:
        self._tar, self._lock = tar, threading.Lock()
        self._members = {_normalize(member.name): member for member in entries_of(tar)}

    def __contains__(self, name: str) -> bool:
        return _normalize(name) in self._members

    def read(self, name: str) -> Generator[bytes, None, None]:
        file = self._tar.extractfile(self._follow_links(name))
        assert file
        while True:
            with self._lock:
                chunk = file.read(blobs.CHUNK_SIZE)
            if not chunk:
                return
            yield chunk

    def blob(self, descriptor: Descriptor) -> Generator[bytes, None, None]:
        yield from blobs.described_by(descriptor, self.read(_blob_path(descriptor)))

    def document(self, descriptor: Descriptor) -> bytes:
        return blobs.read_document(self.blob(descriptor))

    def _follow_links(self, name: str) -> tarfile.TarInfo:
        """`docker save` writes a repeated layer as a link."""
        path = _normalize(name)
        for _ in range(_MAX_LINKS):
            member = self._members.get(path)
            if member and member.isfile():
                return member
            if not member or not (member.issym() or member.islnk()):
                break
            path = _normalize(posixpath.join(posixpath.dirname(path) if member.issym() else "", member.linkname))
        raise ImageError(f"it lacks the file {quote(name)}")


@contextlib.contextmanager
def read_archive(file: IO[bytes], scratch: Path, name: ImageReference | None) -> Iterator[list[ImageSource]]:
    """A stream or a compressed file is first copied to the scratch folder, since manifests come last."""
    with contextlib.ExitStack() as stack:
        if not _is_plain_file(file):
            copy = stack.enter_context(tempfile.TemporaryFile(dir=scratch))
            copy.writelines(blobs.decompressed(blobs.chunks_of(file)))
            copy.seek(0)
            file = copy
        try:
            tar = stack.enter_context(tarfile.open(fileobj=file, mode="r:"))
        except (tarfile.TarError, ValueError):
            raise ImageError("it is not a tar archive") from None
        try:
            yield _with_name(_images(_ArchiveFiles(tar)), name)
        except tarfile.TarError as error:
            raise ImageError(f"it is damaged or cut short: {error}") from None


def _is_plain_file(file: IO[bytes]) -> bool:
    if not file.seekable():
        return False
    start, head = file.tell(), file.read(blobs.MAGIC_SIZE)
    file.seek(start)
    return not blobs.is_compressed(head)


def _with_name(images: list[ImageSource], name: ImageReference | None) -> list[ImageSource]:
    count = len({image.config for image in images})
    if not count:
        raise ImageError("it holds no image")
    if name and count > 1:
        raise ImageError(f"it holds {count} images, so they cannot be given one name")
    if name:
        return [images[0]._replace(names=[name])]
    if not all(image.names for image in images):
        raise ImageError("an image in it has no name. Save it by its name, or give it one with --name")
    return images


def _images(files: _ArchiveFiles) -> list[ImageSource]:
    """Docker 25 and later write both formats. Only manifest.json has every name and leaves out absent platforms."""
    if "manifest.json" in files:
        digests = {name: entry.digest for entry in _index(files) if (name := _annotated_name(entry))}
        saved = decode(blobs.read_document(files.read("manifest.json")), list[_SavedImage], "manifest.json")
        return [_saved_image(files, image, digests) for image in saved]
    if "index.json" not in files:
        raise ImageError(
            "it has neither manifest.json nor index.json, so it is cut short or is not an image."
            " Write it with `docker save`, not `docker export`"
        )
    # Entries of the same name are one image's platforms.
    by_name: dict[tuple[ImageReference | None, str], list[Descriptor]] = defaultdict(list)
    for entry in _index(files):
        name = _annotated_name(entry)
        by_name[name, "" if name or entry.platform else entry.digest].append(entry)
    return [_oci_image(files, name, best_platform(entries)) for (name, _), entries in by_name.items()]


def _index(files: _ArchiveFiles) -> list[Descriptor]:
    if "index.json" not in files:
        return []
    index = decode(blobs.read_document(files.read("index.json")), ImageManifest, "index.json")
    return [entry for entry in index.manifests or () if entry.media_type in MANIFEST_TYPES]


def _saved_image(files: _ArchiveFiles, image: _SavedImage, digests: dict[ImageReference, str]) -> ImageSource:
    names = [_parse_name(tag) for tag in image.repo_tags or ()]
    config = blobs.read_document(files.read(image.config))
    # The file's name is all that tells a damaged config from a sound one.
    if named := re.search(r"\b([0-9a-f]{64})(\.json)?\Z", image.config):
        check_digest(digest_of(config), f"sha256:{named[1]}")
    digest = next((digests[name] for name in names if name in digests), "")
    return ImageSource(names, digest, config, [partial(files.read, layer) for layer in image.layers or ()])


def _oci_image(files: _ArchiveFiles, name: ImageReference | None, entry: Descriptor) -> ImageSource:
    config, layers = select_manifest(files.document(entry), files.document)
    return ImageSource(
        [name] if name else [], entry.digest, files.document(config), [partial(files.blob, layer) for layer in layers]
    )


def _annotated_name(entry: Descriptor) -> ImageReference | None:
    annotations = entry.annotations or {}
    name = annotations.get("io.containerd.image.name") or annotations.get("org.opencontainers.image.ref.name", "")
    # OCI's annotation is often a tag alone, which names no repository.
    return _parse_name(name) if ":" in name or "/" in name else None


def _parse_name(text: str) -> ImageReference:
    try:
        return parse_image_reference(text)
    except InvalidImageNameError as error:
        raise ImageError(f"it names an image {quote(text)}: {error}") from None


def _blob_path(descriptor: Descriptor) -> str:
    return "blobs/" + descriptor.digest.replace(":", "/")


def _normalize(name: str) -> str:
    return posixpath.normpath("/" + name.lstrip("/"))
