"""An image on its way from an archive or a registry to the cache."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple

from kubeling._apimachinery.text import quote
from kubeling._helpers.image_reference import ImageReference
from kubeling._oci.images.errors import ImageError
from kubeling._oci.images.manifests import ConfigDocument, decode

# Each call reads the blob from its start.
Blob = Callable[[], Generator[bytes, None, None]]
# It is told a layer's digest, the bytes that have come and the bytes in all, from any thread. Raising ends the pull.
Progress = Callable[[str, int, int], object]


class ImageSource(NamedTuple):
    """An image whose config has been read. A layer is read only if the cache lacks it."""

    names: Sequence[ImageReference]
    # The digest of its index or manifest. The older archives of `docker save` have neither.
    digest: str
    config: bytes
    layers: Sequence[Blob]

    def layers_by_diff_id(self) -> dict[str, Blob]:
        document = decode(self.config, ConfigDocument, "the image's config")
        diff_ids = document.rootfs.diff_ids or []
        if document.os not in ("linux", ""):
            raise ImageError(f"the image is for {quote(document.os)}, not for Linux")
        if len(diff_ids) != len(self.layers):
            raise ImageError(f"the manifest has {len(self.layers)} layers, and the config {len(diff_ids)}")
        return dict(zip(diff_ids, self.layers, strict=True))
