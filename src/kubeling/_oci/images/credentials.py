"""Finds a registry's credentials in pull secrets, as a kubelet's keyring does, or where `docker login` left them."""

from __future__ import annotations

import base64
import contextlib
import os
import re
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from kubeling._apimachinery.objects import Obj
from kubeling._helpers.image_reference import DEFAULT_REGISTRY, ImageReference, parse_image_reference
from kubeling._oci.images.errors import ImageError

T = TypeVar("T")

_HUB_HOST, _HUB_KEY = "index.docker.io", "https://index.docker.io/v1/"
_HELPER_TIMEOUT = 60


class RegistryLogin(Struct, frozen=True):
    """A user's name and password. With no name, the password is an OAuth refresh token."""

    username: str
    password: str

    def __repr__(self) -> str:
        return "RegistryLogin(…)"


class _AuthEntry(Struct):
    """One registry's entry in Docker's configuration."""

    username: str | None = None
    password: str | None = None
    auth: str | None = None
    identitytoken: str | None = None

    def login(self) -> RegistryLogin:
        if not self.auth:
            return RegistryLogin(self.username or "", self.password or "")
        # Padding is optional, and the lines of `base64` may be wrapped.
        with contextlib.suppress(ValueError):
            username, password = base64.b64decode(self.auth + "==").decode(errors="surrogateescape").split(":", 1)
            return RegistryLogin(username, password)
        raise ValueError("an auth field must be base64 of USERNAME:PASSWORD")


class _DockerConfig(Struct, rename="camel"):
    """What Docker's config.json says of credentials."""

    auths: dict[str, Obj] | None = None
    creds_store: str | None = None
    cred_helpers: dict[str, str] | None = None


class _HelperAnswer(Struct, rename="pascal"):
    """What a credential helper prints."""

    username: str
    secret: str


def credentials_for(reference: str | ImageReference, pull_secrets: Iterable[Obj]) -> list[RegistryLogin]:
    """The logins to try for an image, from Secret objects, the most specific first."""
    image = parse_image_reference(reference) if isinstance(reference, str) else reference
    try:
        logins = [(key, _entry(entry).login()) for secret in pull_secrets for key, entry in _entries(secret).items()]
    except ValueError as error:
        raise ImageError(f"a pull secret is not valid: {error}") from None
    return _lookup(image, logins)


def docker_logins(image: ImageReference) -> list[RegistryLogin]:
    """The user's own logins. Only `kubeling image pull` reads them, so that a pod needs its pull secrets."""
    path = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker", "config.json")
    try:
        text = path.read_text(encoding="utf-8-sig") if path.exists() else ""
        config = msgspec.json.decode(text.strip() or "{}", type=_DockerConfig)
        entries = map(_entry, _lookup(image, (config.auths or {}).items()))
        logins = [RegistryLogin("", entry.identitytoken) if entry.identitytoken else entry.login() for entry in entries]
    except (OSError, ValueError) as error:
        raise ImageError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from None
    server = _HUB_KEY if image.registry == DEFAULT_REGISTRY else image.registry
    if helper := (config.cred_helpers or {}).get(server, config.creds_store):
        logins[:0] = _ask_helper(helper, server)
    return [login for login in logins if login.password]


def _entries(secret: Obj) -> Mapping[str, Obj]:
    data = secret.get("data") or {}
    if secret.get("type") == "kubernetes.io/dockerconfigjson" and data.get(".dockerconfigjson"):
        return msgspec.json.decode(base64.b64decode(data[".dockerconfigjson"]), type=_DockerConfig).auths or {}
    if secret.get("type") == "kubernetes.io/dockercfg" and data.get(".dockercfg"):
        return msgspec.json.decode(base64.b64decode(data[".dockercfg"]), type=dict[str, Obj])
    return {}


def _entry(fields: Obj) -> _AuthEntry:
    """Go reads the names of fields in any case, and some tools write `Username`."""
    return msgspec.convert({name.lower(): value for name, value in fields.items()}, _AuthEntry)


def _lookup(image: ImageReference, entries: Iterable[tuple[str, T]]) -> list[T]:
    keyed = sorted(((_location(key), value) for key, value in entries), key=lambda pair: pair[0], reverse=True)
    found = [value for location, value in keyed if _matches(location, image)]
    if not found and image.registry == DEFAULT_REGISTRY:
        return [value for location, value in keyed if location == _HUB_HOST]
    return found


def _location(key: str) -> str:
    """A host with any path. A scheme and the API's version say nothing of which images a key is for."""
    host, _, path = re.sub(r"\Ahttps?://", "", key).partition("/")
    path = re.sub(r"\Av[12]/", "", path)
    return f"{host}/{path}" if path else host


def _matches(location: str, image: ImageReference) -> bool:
    """A pattern such as `*` stands for a whole label of the host or for part of one, but never for a port."""
    host, _, path = location.partition("/")
    (patterns, port), (labels, image_port) = _labels_and_port(host), _labels_and_port(image.registry)
    is_same_host = host == image.registry or (
        port == image_port and len(patterns) == len(labels) and all(map(fnmatchcase, labels, patterns))
    )
    return is_same_host and image.repository.startswith(path)


def _labels_and_port(host: str) -> tuple[list[str], str]:
    name, _, port = host.partition(":")
    return name.split("."), port


def _ask_helper(helper: str, server: str) -> Iterator[RegistryLogin]:
    program = f"docker-credential-{helper}"
    try:
        done = subprocess.run([program, "get"], input=server.encode(), capture_output=True, timeout=_HELPER_TIMEOUT)
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        raise ImageError(f"cannot run {program}, which Docker's config.json names: {error}") from None
    if b"credentials not found" in done.stdout:
        return
    with contextlib.suppress(ValueError):
        answer = msgspec.json.decode(done.stdout, type=_HelperAnswer)
        yield RegistryLogin("" if answer.username == "<token>" else answer.username, answer.secret)
        return
    # What it printed when it succeeded may be a secret.
    said = (
        (done.stderr or done.stdout).decode(errors="replace").strip() if done.returncode else "no login in its answer"
    )
    raise ImageError(f"{program}, which Docker's config.json names, failed: {said}")
