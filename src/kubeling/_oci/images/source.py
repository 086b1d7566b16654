"""An image on its way from an archive or a registry to the cache."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple

from kubeling._helpers.image_reference import ImageReference

# Each call reads the blob from its start.
Blob = Callable[[], Generator[bytes, None, None]]


class ImageSource(NamedTuple):
    """An image whose config has been read. A layer is read only if the cache lacks it."""

    names: Sequence[ImageReference]
    # The digest of its index or manifest. The older archives of `docker save` have neither.
    digest: str
    config: bytes
    layers: Sequence[Blob]
