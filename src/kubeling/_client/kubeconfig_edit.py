"""Writes an auth provider's new tokens back to the kubeconfig that they came from."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec

from kubeling._client.errors import KubeconfigError
from kubeling._client.kubeconfig import Origin, without_nulls
from kubeling._schema.serializer.yaml import YamlError, read_documents, write_document

_LOCK_SECONDS = 30


@contextlib.contextmanager
def editing_provider_config(origin: Origin) -> Iterator[dict[str, str]]:
    """The provider's config as the file now has it. Changes are saved even if the block fails."""
    if not origin.file.is_file():
        raise KubeconfigError(f"the kubeconfig {origin.file} is not a file that new tokens could be written to")
    try:
        with _locked(origin.file), origin.file.open("r+b") as file:
            try:
                documents = [document.value for document in read_documents(file.read())]
                [user] = [
                    entry["user"] for entry in documents[0]["users"] if entry and entry.get("name") == origin.user
                ]
                stored = user["auth-provider"]["config"]
                before = msgspec.convert(without_nulls(stored), dict[str, str])
            except (YamlError, LookupError, AttributeError, TypeError, ValueError, msgspec.ValidationError):
                raise KubeconfigError(f"the kubeconfig {origin.file} no longer has this user's auth-provider") from None
            config = dict(before)
            try:
                yield config
            finally:
                if config != before:
                    stored.update(config)
                    _overwrite(file, "---\n".join(map(write_document, documents)).encode())
    except OSError as error:
        raise KubeconfigError(f"cannot write {error.filename or origin.file}: {error.strerror}") from None


@contextlib.contextmanager
def _locked(kubeconfig: Path) -> Iterator[None]:
    """Holds the lock file that kubectl also takes."""
    lock, deadline = kubeconfig.with_name(f"{kubeconfig.name}.lock"), time.monotonic() + _LOCK_SECONDS
    while True:
        try:
            lock.touch(0o600, exist_ok=False)
            break
        except FileExistsError:
            if time.monotonic() > deadline:
                raise KubeconfigError(f"{lock} exists: remove it if nothing is writing the kubeconfig") from None
            time.sleep(0.05)
    try:
        yield
    finally:
        lock.unlink(missing_ok=True)


def _overwrite(file: BinaryIO, content: bytes) -> None:
    """Writes in place, as kubectl does, which keeps the file's owner, mode, links and mounts.

    The file first grows by blank lines, so that a full disk stops the write while the old content is still whole.
    """
    size = file.tell()
    file.write(b"\n" * (len(content) - size))
    file.flush()
    file.seek(0)
    file.write(content.ljust(size, b"\n"))
    file.truncate(len(content))
