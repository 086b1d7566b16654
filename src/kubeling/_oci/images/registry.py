"""Reads an image from a registry, by OCI's distribution specification. Errors are worded as containerd's are."""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Iterator
from functools import partial
from http import HTTPStatus

import httpx2

from kubeling._apimachinery.text import printable, quote
from kubeling._helpers.image_reference import ImageReference
from kubeling._oci.images import blobs
from kubeling._oci.images.credentials import RegistryLogin
from kubeling._oci.images.errors import ImageError
from kubeling._oci.images.manifests import MANIFEST_TYPES, Descriptor, check_digest, digest_of, select_manifest
from kubeling._oci.images.registry_http import RegistryHttp, public_url, status_of
from kubeling._oci.images.source import ImageSource, Progress

_ACCEPT = {"Accept": ", ".join((*MANIFEST_TYPES, "*/*"))}
_MAX_ATTEMPTS = 4


class RemoteImage:
    """An image in a registry."""

    def __init__(self, image: ImageReference, login: RegistryLogin | None, progress: Progress | None) -> None:
        self._image, self._progress = image, progress
        self._http = RegistryHttp(image, login)
        self._path = f"./manifests/{image.digest or image.tag}"

    def close(self) -> None:
        self._http.close()

    def resolve(self) -> str:
        """The digest of its manifest, if the registry tells. Registries that limit pulls do not count a HEAD."""
        with self._resolving(), self._http.request("HEAD", self._path, _ACCEPT) as response:
            if response.status_code == HTTPStatus.METHOD_NOT_ALLOWED:
                return ""
            self._check_manifest_status(response)
            return self._image.digest or str(response.headers.get("docker-content-digest", ""))

    def source(self) -> ImageSource:
        with self._resolving(), self._http.request("GET", self._path, _ACCEPT) as response:
            self._check_manifest_status(response)
            manifest = blobs.read_document(_body(response))
            expected = self._image.digest or response.headers.get("docker-content-digest", "")
        # A digest of a kind that we cannot compute does not matter when the image was asked for by its tag.
        is_checked = expected.startswith(("sha256:", "sha384:", "sha512:"))
        digest = digest_of(manifest, like=expected) if is_checked else digest_of(manifest)
        if is_checked:
            check_digest(digest, printable(expected))
        config, layers = select_manifest(manifest, partial(self._document, "manifests"))
        return ImageSource(
            [self._image], digest, self._document("blobs", config), [partial(self._layer, layer) for layer in layers]
        )

    @contextlib.contextmanager
    def _resolving(self) -> Iterator[None]:
        try:
            yield
        except ImageError as error:
            raise ImageError(f"failed to resolve reference {quote(str(self._image))}: {error}") from None

    def _check_manifest_status(self, response: httpx2.Response) -> None:
        if response.status_code == HTTPStatus.NOT_FOUND:
            raise ImageError(f"{self._image}: not found")
        if response.status_code != HTTPStatus.OK:
            host, reference = self._image.registry, self._image.digest or self._image.tag
            raise ImageError(
                f"pulling from host {host} failed with status code [manifests {reference}]: {status_of(response)}"
            )
        if "manifest.v1+prettyjws" in response.headers.get("content-type", ""):
            raise ImageError("a manifest of schema 1 is not supported: push the image again")

    def _document(self, kind: str, descriptor: Descriptor) -> bytes:
        return blobs.read_document(blobs.described_by(descriptor, self._download(kind, descriptor)))

    def _layer(self, layer: Descriptor) -> Generator[bytes, None, None]:
        done, report = 0, self._progress or (lambda *_: None)
        report(layer.digest, done, layer.size)
        with contextlib.closing(self._download("blobs", layer)) as chunks:
            for chunk in blobs.described_by(layer, chunks):
                done += len(chunk)
                report(layer.digest, done, layer.size)
                yield chunk

    def _download(self, kind: str, descriptor: Descriptor) -> Generator[bytes, None, None]:
        """A download that breaks goes on from where it was."""
        done = 0
        for attempt in range(1, _MAX_ATTEMPTS + 1):
            headers = _ACCEPT | ({"Range": f"bytes={done}-"} if done else {})
            with self._http.request("GET", f"./{kind}/{descriptor.digest}", headers) as response:
                if response.status_code == HTTPStatus.NOT_FOUND:
                    raise ImageError(f"failed to copy: content at {public_url(response.url)} not found: not found")
                if response.status_code not in (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT):
                    status = f"{public_url(response.url)}: {status_of(response)}"
                    raise ImageError(f"failed to copy: unexpected status code {status}")
                # A server that knows nothing of ranges starts again.
                position = done if response.status_code == HTTPStatus.PARTIAL_CONTENT else 0
                try:
                    for chunk in _body(response):
                        new, position = chunk[max(done - position, 0) :], position + len(chunk)
                        done += len(new)
                        yield new
                except _BrokenDownloadError:
                    if attempt == _MAX_ATTEMPTS:
                        raise
                else:
                    return


class _BrokenDownloadError(ImageError):
    """A response whose body stopped before its end."""


def _body(response: httpx2.Response) -> Iterator[bytes]:
    try:
        yield from response.iter_raw()
    except httpx2.TransportError as error:
        raise _BrokenDownloadError(f"failed to copy: read {public_url(response.url)}: {error}") from None
