"""Gives tests the images that their pods run."""

from __future__ import annotations

import os
import sys

from kubeling._apimachinery.errors import KubelingError


def load_image(archive: str | os.PathLike[str], *, name: str | None = None) -> list[str]:
    """Does what `kubeling image load` does, for all of this user's clusters, and returns the images' full names.

    `name` replaces the names of the archive's one image.
    """
    if sys.platform != "linux":
        raise KubelingError("images are for the oci runtime, which needs Linux")
    from kubeling._oci.images.store import ImageStore

    return [image.name for image in ImageStore().load(archive, name)]
