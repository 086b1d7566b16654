"""The documents that describe an image, in OCI's format and Docker's, and the way from an index to one image."""

from __future__ import annotations

import hashlib
import platform
from collections.abc import Callable, Sequence
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

from kubeling._apimachinery.text import printable, quote
from kubeling._oci.images.errors import ImageError

T = TypeVar("T")

# A digest becomes part of a path and of a URL, so nothing else may pass for one.
Digest = Annotated[str, Meta(pattern=r"\A(sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128})\Z")]
MANIFEST_TYPES = (
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.oci.image.index.v1+json",
)
MAX_DOCUMENT_SIZE = 16 << 20

_CONFIG_TYPES = ("application/vnd.docker.container.image.v1+json", "application/vnd.oci.image.config.v1+json")
_MAX_INDEX_DEPTH = 4
# The architectures and variants that each kind of machine runs, best first.
_RUNS = {
    "x86_64": ("amd64", "amd64/v1", "386"),
    "aarch64": ("arm64", "arm64/v8", "arm/v8", "arm/v7", "arm", "arm/v6", "arm/v5"),
    "armv7l": ("arm/v7", "arm", "arm/v6", "arm/v5"),
    "i686": ("386",),
    "loongarch64": ("loong64",),
}


class Platform(Struct, frozen=True):
    """The system and the processor that an image is for."""

    os: str = ""
    architecture: str = ""
    variant: str = ""

    def __str__(self) -> str:
        return "/".join(filter(None, (self.os, self.architecture, self.variant)))


class Descriptor(Struct, frozen=True, rename="camel"):
    """A reference to a blob or a manifest."""

    digest: Digest
    size: Annotated[int, Meta(ge=0)]
    media_type: str = ""
    platform: Platform | None = None
    annotations: dict[str, str] | None = None


class ImageManifest(Struct, frozen=True, rename="camel"):
    """A manifest, which has a config and layers, or an index, which has manifests."""

    schema_version: int = 2
    manifests: list[Descriptor] | None = None
    config: Descriptor | None = None
    layers: list[Descriptor] | None = None


class ImageConfig(Struct, frozen=True, rename="pascal"):
    """How an image asks to be run. Builders write null for what is not set."""

    entrypoint: list[str] | None = None
    cmd: list[str] | None = None
    env: list[str] | None = None
    user: str | None = None
    working_dir: str | None = None
    stop_signal: str | None = None
    volumes: dict[str, object] | None = None


class RootFs(Struct, frozen=True):
    """The digests of an image's layers when they are not compressed, lowest first."""

    diff_ids: list[Digest] | None = None


class ConfigDocument(Platform, frozen=True):
    """An image's config blob, whose digest is the image's ID."""

    config: ImageConfig | None = None
    rootfs: RootFs = RootFs()


def decode(data: bytes, kind: type[T], what: str) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except (ValueError, RecursionError) as error:
        raise ImageError(f"{what} is not valid: {error}") from None


def digest_of(data: bytes, *, like: str = "sha256:") -> str:
    algorithm = like.partition(":")[0]
    return f"{algorithm}:{hashlib.new(algorithm, data).hexdigest()}"


def check_digest(actual: str, expected: str) -> None:
    if actual != expected:
        raise ImageError(f"unexpected commit digest {actual}, expected {expected}: failed precondition")


def select_manifest(
    data: bytes, read: Callable[[Descriptor], bytes], depth: int = 0
) -> tuple[Descriptor, Sequence[Descriptor]]:
    """The config and the layers of the image for this machine, from a manifest or an index."""
    manifest = decode(data, ImageManifest, "the manifest")
    if manifest.schema_version != 2:
        raise ImageError(f"a manifest of schema {manifest.schema_version} is not supported: push the image again")
    if manifest.manifests is not None:
        if depth == _MAX_INDEX_DEPTH:
            raise ImageError(f"indexes are nested more than {_MAX_INDEX_DEPTH} deep")
        return select_manifest(read(best_platform(manifest.manifests)), read, depth + 1)
    if manifest.config is None:
        raise ImageError("the manifest names no config")
    if manifest.config.media_type not in _CONFIG_TYPES:
        raise ImageError(f"it is not a container image: its config has the type {quote(manifest.config.media_type)}")
    return manifest.config, manifest.layers or ()


def best_platform(manifests: Sequence[Descriptor]) -> Descriptor:
    """An entry that names no platform suits any machine, but comes last."""
    wanted = [f"linux/{architecture}" for architecture in _RUNS.get(platform.machine(), (platform.machine(),))]
    offered = {str(manifest.platform or ""): manifest for manifest in reversed(manifests)}
    if found := next((offered[name] for name in (*wanted, "") if name in offered), None):
        return found
    # Builders list attestations under the unknown platform.
    others = printable(", ".join(sorted(offered.keys() - {"unknown/unknown"}))) or "no platform"
    raise ImageError(f"it has {others}, and this is {wanted[0]}: no match for platform in manifest: not found")
