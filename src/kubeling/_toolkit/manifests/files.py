"""The files that a path names, and what a kustomization builds."""

from __future__ import annotations

import shutil
import stat
import subprocess
from collections.abc import Iterator
from pathlib import Path

from kubeling._toolkit.errors import ManifestError

_SUFFIXES = (".json", ".yaml", ".yml")
# Any other name may be a folder's, as `v1.2` and `conf.d` are.
_OTHER_FILES = (".log", ".md", ".rst", ".sh", ".txt")
# A mounted ConfigMap or Secret keeps each version in a folder named `..TIME`, and this link names the current one.
_MOUNTED = "..data"
_KUSTOMIZE_SECONDS = 300


def read_path(name: str, recursive: bool) -> dict[Path, bytes]:
    if "\n" in name or "\0" in name:
        raise ManifestError("a string is taken as a path: to pass YAML itself, wrap it in io.StringIO")
    if not name:
        raise ManifestError('"" is not a path')
    try:
        files = list(_files_in(Path(name), recursive)) if Path(name).is_dir() else [Path(name)]
        if not files:
            raise ManifestError(f"{name}: the folder has no {', '.join(_SUFFIXES)} file")
        return {file: file.read_bytes() for file in files}
    except OSError as error:
        raise ManifestError(f"{error.filename or name}: {error.strerror}") from None


def _files_in(root: Path, recursive: bool) -> Iterator[Path]:
    """Each manifest file once, however many links lead to it."""
    real_root = root.resolve()
    seen, links_upward = {real_root}, []

    # `rglob` and `os.walk` pass over what they cannot read, and its objects would be pruned.
    def walk(folder: Path) -> Iterator[Path]:
        for path in _entries(folder):
            is_manifest = path.suffix.lower() in _SUFFIXES
            if not is_manifest and not recursive:
                continue
            is_folder = _is_folder(path)
            if not (recursive if is_folder else is_manifest) or (real := path.resolve()) in seen:
                continue
            seen.add(real)
            if not is_folder:
                yield path
            elif real in real_root.parents:
                links_upward.append(path)
            else:
                yield from walk(path)

    yield from walk(root)
    # What lies beside the root, such as another environment, was hardly meant to be applied with it.
    for link in links_upward:
        if outside := next(walk(link), None):
            raise ManifestError(f"{link}: this links to a folder above {root}, and would bring in {outside.resolve()}")


def _entries(folder: Path) -> list[Path]:
    paths = sorted(folder.iterdir())
    if (current := folder / _MOUNTED) in paths:
        return [*(path for path in paths if not path.name.startswith("..")), current]
    return paths


def _is_folder(path: Path) -> bool:
    try:
        return stat.S_ISDIR(path.stat().st_mode)
    except OSError as error:
        if not path.is_symlink():
            raise
        if path.suffix.lower() in _OTHER_FILES:
            return False
        raise ManifestError(f"{path}: {error.strerror} (it is a link to {path.readlink()})") from None


def kustomized(folder: Path) -> bytes:
    commands = ([shutil.which("kustomize"), "build"], [shutil.which("kubectl"), "kustomize"])
    if not (command := next(([program, verb] for program, verb in commands if program and verb), None)):
        raise ManifestError(f"{folder}: building a kustomization needs kustomize or kubectl, and neither is in PATH")
    try:
        done = subprocess.run(
            [*command, folder.absolute()], stdin=subprocess.DEVNULL, capture_output=True, timeout=_KUSTOMIZE_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ManifestError(f"{folder}: {error}") from None
    if done.returncode:
        raise ManifestError(f"{folder}: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout
