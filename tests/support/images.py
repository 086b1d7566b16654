"""Images that tests build out of Debian's packages, and keep beside the reference's programs."""

import fcntl
import hashlib
import io
import json
import os
import platform
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

import pytest

from tests.support.programs import BIN

ARCHIVES = BIN.parent / "archives"
ARCHITECTURE = {"aarch64": "arm64", "arm64": "arm64"}.get(platform.machine(), "amd64")


def confine_images():
    """Keeps this process and its children from every registry but those on loopback, and from the user's own cache."""
    os.environ["KUBELING_OFFLINE"] = "1"
    os.environ["KUBELING_IMAGE_CACHE"] = str(BIN.parent / "image-cache")
    os.environ["DOCKER_CONFIG"] = os.devnull


def busybox_archive():
    """The archive of `busybox:1`. With no command it sleeps."""
    return cached_archive("busybox:1", _build_busybox, {"Env": ["PATH=/bin"], "Cmd": ["sleep", "inf"]})


def load_busybox():
    from kubeling._oci.images.store import ImageStore

    store = ImageStore()
    return store.find("busybox:1") or store.load(busybox_archive())[0]


def _build_busybox(root):
    with tempfile.TemporaryDirectory() as packages:
        extract_packages(["busybox-static"], Path(packages))
        for folder in ("bin", "etc", "tmp"):
            (root / folder).mkdir()
        shutil.copy(next(Path(packages).glob("**/bin/busybox")), root / "bin")
    (root / "tmp").chmod(0o1777)
    for name in set(subprocess.check_output([root / "bin" / "busybox", "--list"], text=True).split()) - {"busybox"}:
        (root / "bin" / name).symlink_to("busybox")


def cached_archive(name, build, config):
    """Has `build` fill a folder, unless that was done for this name and config, and returns the image's archive."""
    recipe = hashlib.sha256(repr((name, config)).encode()).hexdigest()[:12]
    path = ARCHIVES / f"{name.partition(':')[0]}-{recipe}.tar"
    ARCHIVES.mkdir(parents=True, exist_ok=True)
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            with tempfile.TemporaryDirectory() as root:
                Path(root).chmod(0o755)
                build(Path(root))
                path.with_suffix(".new").write_bytes(docker_archive(name, [layer_of(root)], config))
            path.with_suffix(".new").rename(path)
    return path


def extract_packages(packages, root):
    """Puts the files of Debian's packages in a folder, and installs nothing."""
    if not shutil.which("apt-get"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("images are built out of Debian's packages")
    with tempfile.TemporaryDirectory() as downloads:
        # apt downloads as a user of its own.
        Path(downloads).chmod(0o777)
        subprocess.run(["apt-get", "-qq", "download", *packages], cwd=downloads, check=True, timeout=300)
        for package in sorted(Path(downloads).glob("*.deb")):
            subprocess.run(["dpkg-deb", "-x", package, root], check=True)


def layer_of(folder):
    return subprocess.check_output(["tar", "-C", folder, "--owner=0", "--group=0", "--numeric-owner", "-c", "."])


def tar_of(*entries):
    """An entry is a name with bytes, or a name with the attributes of a `TarInfo`, of which `data` may be one."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, content in entries:
            attributes = {"data": content} if isinstance(content, bytes) else dict(content)
            info, data = tarfile.TarInfo(name), attributes.pop("data", b"")
            for key, value in {"size": len(data), **attributes}.items():
                setattr(info, key, value)
            tar.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def sha256(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def config_blob(layers, config=None, **more):
    rootfs = {"type": "layers", "diff_ids": [sha256(layer) for layer in layers]}
    return json.dumps(
        {"architecture": ARCHITECTURE, "os": "linux", "config": config, "rootfs": rootfs, **more}
    ).encode()


def docker_archive(name, layers, config=None):
    """The bytes that `docker save` wrote before Docker 25, for layers that `tar_of` or `layer_of` made."""
    blob = config_blob(layers, config)
    files = {f"{sha256(layer)[7:]}/layer.tar": layer for layer in layers}
    paths = [f"{sha256(layer)[7:]}/layer.tar" for layer in layers]
    manifest = [{"Config": f"{sha256(blob)[7:]}.json", "RepoTags": [name] if name else None, "Layers": paths}]
    return tar_of(*files.items(), (manifest[0]["Config"], blob), ("manifest.json", json.dumps(manifest).encode()))


def busybox_with(name, *entries, config=None):
    """Loads an image that is busybox and one more layer of `tar_of`'s entries. Its name must be the caller's alone."""
    from kubeling._oci.images.store import ImageStore

    layers = [load_busybox().layers[0].read_bytes(), tar_of(*entries)]
    return ImageStore().load(io.BytesIO(docker_archive(name, layers, {"Env": ["PATH=/bin"], **(config or {})})))[0]
