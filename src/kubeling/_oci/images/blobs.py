"""Streams of bytes that may be compressed, and that must have a given digest."""

from __future__ import annotations

import bz2
import gzip
import hashlib
import io
import lzma
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

from kubeling._oci.images.errors import ImageError
from kubeling._oci.images.manifests import MAX_DOCUMENT_SIZE, Descriptor, check_digest

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

CHUNK_SIZE = 1 << 20

# Runtimes go by a blob's first bytes, since builders give wrong media types.
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
    # A zstd stream may also begin with a skippable frame.
    **{bytes([first]) + b"\x2a\x4d\x18": zstd.open for first in range(0x50, 0x60)},
    **{b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ\x00": lzma.open,
}
MAGIC_SIZE = max(map(len, _DECOMPRESSORS))


class _ChunkReader(io.RawIOBase):
    """A file that is read from an iterator of chunks."""

    def __init__(self, chunks: Iterable[bytes], head: bytes) -> None:
        self._chunks, self._rest = filter(None, chunks), memoryview(head)

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count

    def readable(self) -> bool:
        return True


def chunks_of(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(CHUNK_SIZE), b"")


def is_compressed(head: bytes) -> bool:
    return head.startswith(tuple(_DECOMPRESSORS))


def decompressed(chunks: Iterable[bytes]) -> Iterator[bytes]:
    chunks, head = iter(chunks), b""
    while len(head) < MAGIC_SIZE and (chunk := next(chunks, None)) is not None:
        head += chunk
    file = io.BufferedReader(_ChunkReader(chunks, head), CHUNK_SIZE)
    decompress = next((found for magic, found in _DECOMPRESSORS.items() if head.startswith(magic)), None)
    try:
        yield from chunks_of(decompress(file) if decompress else file)
    except (EOFError, OSError, lzma.LZMAError, zlib.error, zstd.ZstdError) as error:
        # gzip and bz2 report bad data as an OSError with no number.
        if isinstance(error, OSError) and error.errno:
            raise
        raise ImageError(f"the compressed data is damaged: {error}") from None


def verified(chunks: Iterable[bytes], digest: str, size: int | None = None) -> Iterator[bytes]:
    """Passes the chunks on, and raises at their end, or as soon as they are too long, unless they are as described."""
    algorithm = digest.partition(":")[0]
    hasher, count = hashlib.new(algorithm), 0
    for chunk in chunks:
        count += len(chunk)
        if size is not None and count > size:
            raise ImageError(f"{digest} is longer than the {size} bytes that its manifest gives")
        hasher.update(chunk)
        yield chunk
    if size is not None and count < size:
        raise ImageError(f"short read: expected {size} bytes but got {count}: unexpected EOF")
    check_digest(f"{algorithm}:{hasher.hexdigest()}", digest)


def described_by(descriptor: Descriptor, chunks: Iterable[bytes]) -> Iterator[bytes]:
    return verified(chunks, descriptor.digest, descriptor.size)


def read_document(chunks: Iterable[bytes]) -> bytes:
    data = bytearray()
    for chunk in chunks:
        data += chunk
        if len(data) > MAX_DOCUMENT_SIZE:
            raise ImageError(f"a manifest or config is larger than the limit of {MAX_DOCUMENT_SIZE >> 20} MiB")
    return bytes(data)
