"""An image as containers start from it: unpacked, or made of this machine's programs."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from kubeling._oci.images.manifests import ImageConfig
from kubeling._oci.node.containers import ContainerMount


class RootImage(Struct, frozen=True):
    """A root file system in the node, with what it says of how to run."""

    # As a container's status shows it.
    id: str
    root: Path
    config: ImageConfig
    # The text of its /etc/passwd and /etc/group.
    passwd: str
    group: str
    mounts: Sequence[ContainerMount] = ()
