"""Images that stand for this machine's own programs and a Python environment, all read-only."""

from __future__ import annotations

import hashlib
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from kubeling._helpers.image_reference import parse_image_reference
from kubeling._oci.images.manifests import ImageConfig
from kubeling._oci.node import containers
from kubeling._oci.node.containers import ContainerMount
from kubeling._oci.node.filesystem import NodeMount
from kubeling._oci.node.process import NodeProcess, with_system
from kubeling._oci.node.volumes import VolumeSource
from kubeling._oci.options import OciOptions, RuntimeOptionError
from kubeling._oci.root_image import RootImage

_ROOT, _MOUNTS = Path("/run/local/root"), Path("/run/local/mounts")
_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_PASSWD = "root:x:0:0:root:/root:/bin/sh\nnobody:x:65534:65534:nobody:/nonexistent:/bin/false\n"
_GROUP = "root:x:0:\nnogroup:x:65534:\n"
# A prefix may be ~/.local, whose other folders are private.
_PARTS_OF_A_PREFIX = ("bin", "lib", "lib64", "ssl", "pyvenv.cfg")
# A project that is installed as editable is on sys.path, or else found by a hook that only its record tells of.
_ASK_PYTHON = """
import glob, json, os, sys, urllib.parse
paths = list(sys.path)
for record in (file for path in sys.path for file in glob.glob(glob.escape(path) + "/*.dist-info/direct_url.json")):
    origin = json.load(open(record, "rb"))
    project = urllib.parse.unquote(urllib.parse.urlsplit(origin["url"]).path)
    if origin.get("dir_info", {}).get("editable") and project + "/src" not in paths:
        paths.append(project)
base = os.path.dirname(os.path.dirname(sys._base_executable))
print(json.dumps([[sys.prefix, sys.base_prefix, base], paths]))
"""


class LocalImages:
    """The local images of one cluster. With none named, it holds only the system's programs, for the runtime's use."""

    def __init__(self, options: OciOptions) -> None:
        self._options = options
        paths = [*_python_paths(options.python), *options.local_folders] if options.local_images else []
        places = with_system(paths)
        self.node_mounts = [
            NodeMount(place, _MOUNTS / str(index), keeps_owner=is_users)
            for index, (place, is_users) in enumerate(places)
        ]
        mounts = [ContainerMount(str(mount.source), VolumeSource(mount.target), True) for mount in self.node_mounts]
        system = [mount for mount, (_, is_users) in zip(mounts, places, strict=True) if not is_users]
        self.system = RootImage("", _ROOT, ImageConfig(env=[f"PATH={_SYSTEM_PATH}"]), _PASSWD, _GROUP, system)
        self._mounts = mounts

    async def prepare(self, node: NodeProcess) -> None:
        await node.call(containers.make_bare_root, _ROOT, {"etc/passwd": _PASSWD, "etc/group": _GROUP})

    def find(self, image: str) -> RootImage | None:
        reference, images, folders = (
            parse_image_reference(image),
            self._options.local_images,
            self._options.local_folders,
        )
        if not (name := next((name for name in (str(reference), reference.name) if name in images), None)):
            return None
        env = [f"PATH={Path(self._options.python).parent}:{_SYSTEM_PATH}", "PYTHONUNBUFFERED=1", "LANG=C.UTF-8"]
        env += [f"PYTHONPATH={os.pathsep.join(map(str, folders))}"] if folders else []
        env += [f"{name}={os.environ[name]}" for name in ("LD_LIBRARY_PATH",) if name in os.environ]
        config = ImageConfig(entrypoint=list(images[name]), env=env, working_dir=str(folders[0]) if folders else None)
        id_ = f"sha256:{hashlib.sha256(name.encode()).hexdigest()}"
        return replace(self.system, id=id_, config=config, mounts=self._mounts)


def _python_paths(python: str) -> Iterator[Path]:
    try:
        answer = subprocess.run([python, "-I", "-c", _ASK_PYTHON], capture_output=True, check=True, timeout=60).stdout
        prefixes, paths = msgspec.json.decode(answer.splitlines()[-1], type=tuple[list[str], list[str]])
    except (OSError, subprocess.SubprocessError, msgspec.DecodeError, IndexError) as error:
        cause = getattr(error, "strerror", None) or "it failed"
        raise RuntimeOptionError(f"local images have the environment of {python}, which cannot run: {cause}") from None
    yield from (Path(prefix, part) for prefix in prefixes for part in _PARTS_OF_A_PREFIX)
    # An entry that holds the whole home folder was hardly meant for containers. It can be named as a local folder.
    yield from (path for path in map(Path, paths) if not Path.home().is_relative_to(path))
