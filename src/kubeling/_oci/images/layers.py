"""Puts an image's layers in its folder: from other images that have them, or else from its source."""

from __future__ import annotations

import contextlib
import queue
import threading
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from kubeling._oci.images import blobs
from kubeling._oci.images.cache import write_file
from kubeling._oci.images.errors import ImageError
from kubeling._oci.images.source import Blob

# containerd's default for max_concurrent_downloads.
_AT_ONCE = 3


def layer_path(folder: Path, diff_id: str) -> Path:
    return folder / f"{diff_id.partition(':')[2]}.tar"


def store_layers(layers: Mapping[str, Blob], folder: Path, others: Iterable[Path]) -> None:
    """Raises at the first failure. Its threads are daemons, so that neither that nor Ctrl-C waits for a slow server."""
    others = list(others)
    missing = [diff_id for diff_id in layers if not _link(layer_path(folder, diff_id), others)]
    waiting, is_over = iter(missing), threading.Event()
    results: queue.Queue[BaseException | None] = queue.Queue(len(missing))

    def work() -> None:
        while not is_over.is_set() and (diff_id := next(waiting, None)):
            try:
                write_file(layer_path(folder, diff_id), _content(layers[diff_id], diff_id, is_over))
            except BaseException as error:
                results.put(error)
                return
            results.put(None)

    try:
        for _ in missing[:_AT_ONCE]:
            threading.Thread(target=work, name="kubeling-layers", daemon=True).start()
        for _ in missing:
            if error := results.get():
                raise error
    finally:
        is_over.set()


def _link(path: Path, others: Iterable[Path]) -> bool:
    for other in others:
        with contextlib.suppress(OSError):
            path.hardlink_to(other / path.name)
            return True
    return False


def _content(blob: Blob, diff_id: str, is_over: threading.Event) -> Iterator[bytes]:
    """Without the check, one image could put its own files under the ID of another."""
    with contextlib.closing(blob()) as chunks:
        for chunk in blobs.verified(blobs.decompressed(chunks), diff_id):
            if is_over.is_set():
                raise ImageError("context canceled")
            yield chunk
