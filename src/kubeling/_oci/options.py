"""What real containers are given of this machine. It is checked before anything starts, and imports little."""

from __future__ import annotations

import os
import posixpath
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct, field

from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.text import quote
from kubeling._helpers.image_reference import InvalidImageNameError, parse_image_reference
from kubeling._oci.network.service_names import ServicePortName, published_ports

RUNTIMES = ("simulated", "oci")


class RuntimeOptionError(KubelingError, ValueError):
    """An option of real containers that is not valid, or that cannot work here."""


class SharedFolder(Struct, frozen=True):
    """A folder of this machine, and the path at which hostPath volumes find it."""

    folder: Path
    path: str
    is_writable: bool

    @staticmethod
    def parse(given: str | os.PathLike[str]) -> SharedFolder:
        """Reads `FOLDER[:PATH][:rw]`. A path object is only a folder."""
        parts = given.split(":") if isinstance(given, str) else [os.fspath(given)]
        mode = parts.pop() if len(parts) > 1 and parts[-1] in ("ro", "rw") else "ro"
        if len(parts) > 2 or not all(part.startswith("/") for part in parts[1:]):
            raise RuntimeOptionError(f"{quote(str(given))} is not FOLDER[:PATH][:rw], where PATH begins with /")
        folder = _existing(parts[0])
        path = posixpath.normpath("/" + (parts[1] if parts[1:] else folder.as_posix()).lstrip("/"))
        if path == "/":
            raise RuntimeOptionError(f"a folder cannot be shared as the node's root: write {parts[0]}:/PATH")
        return SharedFolder(folder, path, mode == "rw")


class OciOptions(Struct, frozen=True, kw_only=True):
    """The options of `--runtime oci`."""

    shared: Sequence[SharedFolder] = ()
    # The entrypoint of each image that stands for this machine's programs. A name with no tag has every tag.
    local_images: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # What those containers see besides: folders of the user's code, and the environment of this Python.
    local_folders: Sequence[Path] = ()
    python: str = sys.executable
    allows_egress: bool = False
    # The Services to serve on the machine's loopback, by the port there.
    published: Mapping[int, ServicePortName] = field(default_factory=dict)


def oci_options(
    runtime: str,
    *,
    share: Sequence[str | os.PathLike[str]],
    local_images: Mapping[str, str | Sequence[str]] | None,
    local_folders: Sequence[str | os.PathLike[str]],
    python: str = sys.executable,
    allow_egress: bool = False,
    publish: Sequence[str] = (),
) -> OciOptions | None:
    """Checks what a user gave. A simulated cluster has no options."""
    if runtime not in RUNTIMES:
        raise RuntimeOptionError(f'runtime must be "simulated" or "oci", not {runtime!r}')
    for name, folders_given in (("share", share), ("local_folders", local_folders)):
        if not isinstance(folders_given, list | tuple) or not all(
            isinstance(path, str | os.PathLike) for path in folders_given
        ):
            raise TypeError(f"{name} must be a list of folders, not {folders_given!r}")
    local_images = {} if local_images is None else local_images
    if not isinstance(local_images, Mapping) or not all(isinstance(name, str) for name in local_images):
        raise TypeError(f'local_images must be a dict, such as {{"app": "python -m app"}}, not {local_images!r}')
    if not isinstance(allow_egress, bool):
        raise TypeError(f"allow_egress must be True or False, not {allow_egress!r}")
    if runtime == "simulated":
        if allow_egress or publish:
            raise RuntimeOptionError("egress and published Services are for real containers: choose the runtime oci")
        if share or local_images or local_folders:
            raise RuntimeOptionError("shared folders and local images are for real containers: choose the runtime oci")
        return None
    if sys.platform != "linux":
        raise RuntimeOptionError("real containers need Linux: use a Linux virtual machine or WSL 2, or simulate them")
    shared, folders = [SharedFolder.parse(given) for given in share], [_existing(given) for given in local_folders]
    paths = [entry.path for entry in shared]
    if twice := [path for path in paths if paths.count(path) > 1]:
        raise RuntimeOptionError(f"two folders are shared as {twice[0]}")
    if folders and not local_images:
        raise RuntimeOptionError("a local folder is seen only by the containers of a local image, and none is named")
    if any(folder == folder.parent for folder in folders):
        raise RuntimeOptionError("a local folder cannot be the root")
    images = {_full_name(name): _words(name, command) for name, command in local_images.items()}
    return OciOptions(
        shared=shared,
        local_images=images,
        local_folders=folders,
        python=python,
        allows_egress=allow_egress,
        published=published_ports(publish),
    )


def _existing(given: str | os.PathLike[str]) -> Path:
    folder = Path(os.path.abspath(os.path.expanduser(given)))  # noqa: PTH100, PTH111  (pathlib keeps `..`)
    if not os.fspath(given) or not os.path.isdir(folder):  # noqa: PTH112  (pathlib raises for a closed parent)
        raise RuntimeOptionError(f"{quote(os.fspath(given))} is not a folder")
    return folder


def _full_name(name: str) -> str:
    try:
        reference = parse_image_reference(name)
    except InvalidImageNameError as error:
        raise RuntimeOptionError(f"{quote(name)} is not the name of an image: {error}") from None
    return str(reference) if ":" in name.rpartition("/")[2] else reference.name


def _words(name: str, command: str | Sequence[str]) -> list[str]:
    try:
        return shlex.split(command) if isinstance(command, str) else [os.fspath(word) for word in command]
    except (ValueError, TypeError) as error:
        raise RuntimeOptionError(f"the command of the local image {quote(name)} is not valid: {error}") from None
