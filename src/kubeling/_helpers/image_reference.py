"""Parses the name of an image as a kubelet and a container runtime do (distribution's `reference`)."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from kubeling._apimachinery.errors import KubelingError

DEFAULT_REGISTRY, DEFAULT_TAG = "docker.io", "latest"

_LABEL = r"[a-zA-Z0-9](?:[a-zA-Z0-9-]*[a-zA-Z0-9])?"
_REGISTRY = rf"(?:{_LABEL}(?:\.{_LABEL})*|\[[a-fA-F0-9:]+\])(?::[0-9]+)?"
_COMPONENT = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REFERENCE = re.compile(
    rf"((?:{_REGISTRY}/)?{_COMPONENT}(?:/{_COMPONENT})*)(?::(\w[\w.-]{{0,127}}))?"
    r"(?:@([A-Za-z][A-Za-z0-9]*(?:[-_+.][A-Za-z][A-Za-z0-9]*)*:[0-9a-fA-F]{32,}))?",
    re.ASCII,
)
_DIGEST_LENGTHS = {"sha256": 64, "sha384": 96, "sha512": 128}
_MAX_NAME_LENGTH = 255
# No valid reference is longer, and the pattern takes more than linear time.
_MAX_LENGTH = 1024


class InvalidImageNameError(KubelingError, ValueError):
    """A text that is not the name of an image."""


class ImageReference(NamedTuple):
    """The name of an image, in full. It has a tag, a digest or both."""

    registry: str
    repository: str
    tag: str
    digest: str

    @property
    def name(self) -> str:
        return f"{self.registry}/{self.repository}"

    def __str__(self) -> str:
        """A digest wins over a tag, as it does in a pull."""
        return f"{self.name}@{self.digest}" if self.digest else f"{self.name}:{self.tag}"


@lru_cache(1024)
def parse_image_reference(text: str) -> ImageReference:
    """`busybox` is `docker.io/library/busybox:latest`. Raises `InvalidImageNameError`, in a kubelet's words."""
    if re.fullmatch("[a-f0-9]{64}", text):
        raise InvalidImageNameError(f"invalid repository name ({text}), cannot specify 64-byte hexadecimal strings")
    registry, rest = _split_registry(text)
    if (name := rest.partition(":")[0]) != name.lower():
        raise InvalidImageNameError(f"invalid reference format: repository name ({name}) must be lowercase")
    if len(text) > _MAX_LENGTH or not (match := _REFERENCE.fullmatch(f"{registry}/{rest}")):
        raise InvalidImageNameError("invalid reference format")
    full_name, tag, digest = match.groups("")
    repository = full_name.removeprefix(f"{registry}/")
    if len(repository) > _MAX_NAME_LENGTH:
        raise InvalidImageNameError(f"repository name must not be more than {_MAX_NAME_LENGTH} characters")
    if digest:
        _check_digest(digest)
    return ImageReference(registry, repository, tag or ("" if digest else DEFAULT_TAG), digest)


def _split_registry(text: str) -> tuple[str, str]:
    first, slash, rest = text.partition("/")
    is_registry = slash and (first == "localhost" or "." in first or ":" in first or first != first.lower())
    if is_registry and first not in (DEFAULT_REGISTRY, "index.docker.io"):
        return first, rest
    rest = rest if is_registry else text
    return DEFAULT_REGISTRY, rest if "/" in rest else f"library/{rest}"


def _check_digest(digest: str) -> None:
    algorithm, _, encoded = digest.partition(":")
    if algorithm not in _DIGEST_LENGTHS:
        raise InvalidImageNameError("unsupported digest algorithm")
    if len(encoded) != _DIGEST_LENGTHS[algorithm]:
        raise InvalidImageNameError("invalid checksum digest length")
    if encoded != encoded.lower():
        raise InvalidImageNameError("invalid checksum digest format")


@lru_cache(1024)
def full_image_name(text: str) -> str:
    """The name as a runtime reports it. One that is not valid stays as it is."""
    try:
        return str(parse_image_reference(text))
    except InvalidImageNameError:
        return text


def is_same_image(one: str, other: str) -> bool:
    return full_image_name(one) == full_image_name(other)
