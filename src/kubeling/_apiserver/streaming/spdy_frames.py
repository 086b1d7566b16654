"""The frames of SPDY/3.1 that Kubernetes' clients use, to and from bytes. It does no I/O."""

from __future__ import annotations

import struct
import zlib
from collections.abc import Iterator

from msgspec import Struct

_CONTROL = 0x8003
_SYN_STREAM, _SYN_REPLY, _RST_STREAM, _PING, _GOAWAY, _HEADERS = 1, 2, 3, 6, 7, 8
_FIN = 1
PROTOCOL_ERROR, REFUSED_STREAM, CANCEL = 1, 3, 5
# The limit on a control frame, and on its headers once they are inflated.
_MAX_CONTROL_BYTES = 64 * 1024

# The specification's preset dictionary for compressing headers: words behind their lengths, and then plain text.
_WORDS = (
    "options,head,post,put,delete,trace,accept,accept-charset,accept-encoding,accept-language,accept-ranges,age,allow,"
    "authorization,cache-control,connection,content-base,content-encoding,content-language,content-length,"
    "content-location,content-md5,content-range,content-type,date,etag,expect,expires,from,host,if-match,"
    "if-modified-since,if-none-match,if-range,if-unmodified-since,last-modified,location,max-forwards,pragma,"
    "proxy-authenticate,proxy-authorization,range,referer,retry-after,server,te,trailer,transfer-encoding,upgrade,"
    "user-agent,vary,via,warning,www-authenticate,method,get,status,200 OK,version,HTTP/1.1,url,public,set-cookie,"
    "keep-alive,origin"
)
DICTIONARY = b"".join(len(word).to_bytes(4) + word.encode() for word in _WORDS.split(",")) + (
    b"100101201202205206300302303304305306307402405406407408409410411412413414415416417502504505"
    b"203 Non-Authoritative Information204 No Content301 Moved Permanently400 Bad Request401 Unauthorized"
    b"403 Forbidden404 Not Found500 Internal Server Error501 Not Implemented503 Service Unavailable"
    b"Jan Feb Mar Apr May Jun Jul Aug Sept Oct Nov Dec 00:00:00 Mon, Tue, Wed, Thu, Fri, Sat, Sun, GMT"
    b"chunked,text/html,image/png,image/jpg,image/gif,application/xml,application/xhtml+xml,text/plain,"
    b"text/javascript,publicprivatemax-age=gzip,deflate,sdchcharset=utf-8charset=iso-8859-1,utf-,*,enq=0."
)


class SpdyError(Exception):
    """Bytes that are not SPDY/3.1, or a frame that is over the limit."""


class StreamOpened(Struct, frozen=True):
    """A SYN_STREAM frame. The names of its headers are in lower case."""

    stream: int
    headers: dict[str, str]


class StreamData(Struct, frozen=True):
    """A part of a DATA frame."""

    stream: int
    data: bytes


class StreamEnded(Struct, frozen=True):
    """The end of what the client sends on a stream. After a reset it takes nothing more either."""

    stream: int
    is_reset: bool = False


class Ping(Struct, frozen=True):
    """A PING frame. A client's has an odd ID."""

    id: int


SpdyEvent = StreamOpened | StreamData | StreamEnded | Ping


class SpdyCodec:
    """The server's side of one connection. Headers are compressed in one sequence, so frames must keep their order."""

    def __init__(self) -> None:
        self._inflater, self._deflater = zlib.decompressobj(zdict=DICTIONARY), zlib.compressobj(zdict=DICTIONARY)
        self._unread = bytearray()
        # The DATA frame in progress. One may have 16 MiB, so its parts are passed on as they arrive.
        self._stream = self._flags = self._bytes_due = 0

    def receive(self, data: bytes) -> Iterator[SpdyEvent]:
        """Raises `SpdyError`."""
        unread = self._unread
        unread += data
        while len(unread) >= (1 if self._bytes_due else 8):
            if self._bytes_due:
                part = self._take(min(self._bytes_due, len(unread)))
                self._bytes_due -= len(part)
                yield StreamData(self._stream, part)
            else:
                first, flags, length = int.from_bytes(unread[:4]), unread[4], int.from_bytes(unread[5:8])
                if first >> 31:
                    if first >> 16 != _CONTROL or length > _MAX_CONTROL_BYTES:
                        raise SpdyError("a control frame is too long, or not of version 3")
                    if len(unread) < 8 + length:
                        return
                    yield from self._control_events(first & 0xFFFF, flags, self._take(8 + length)[8:])
                    continue
                del unread[:8]
                self._stream, self._flags, self._bytes_due = first, flags, length
            if not self._bytes_due and self._flags & _FIN:
                yield StreamEnded(self._stream)

    def reply(self, stream: int) -> bytes:
        no_headers = self._deflater.compress(bytes(4)) + self._deflater.flush(zlib.Z_SYNC_FLUSH)
        return _control_frame(_SYN_REPLY, stream.to_bytes(4) + no_headers)

    def _take(self, size: int) -> bytes:
        taken = bytes(self._unread[:size])
        del self._unread[:size]
        return taken

    def _control_events(self, type_: int, flags: int, body: bytes) -> Iterator[SpdyEvent]:
        """Kubernetes' SPDY has no flow control, so SETTINGS and WINDOW_UPDATE mean nothing."""
        number = int.from_bytes(body[:4])
        stream = number & 0x7FFFFFFF
        if type_ == _PING:
            yield Ping(number)
        elif type_ == _RST_STREAM:
            yield StreamEnded(stream, is_reset=True)
        elif type_ in (_SYN_STREAM, _SYN_REPLY, _HEADERS):
            headers = self._headers(body[10 if type_ == _SYN_STREAM else 4 :])
            if type_ == _SYN_STREAM:
                yield StreamOpened(stream, headers)
            if flags & _FIN:
                yield StreamEnded(stream)

    def _headers(self, block: bytes) -> dict[str, str]:
        try:
            text = self._inflater.decompress(block, _MAX_CONTROL_BYTES)
            texts, at = [], 4
            for _ in range(2 * int.from_bytes(text[:4])):
                (length,) = struct.unpack_from("!I", text, at)
                texts.append(text[at + 4 : at + 4 + length].decode(errors="replace"))
                at += 4 + length
        except (zlib.error, struct.error):
            raise SpdyError("a frame's headers are malformed") from None
        if at != len(text) or self._inflater.unconsumed_tail or self._inflater.eof:
            raise SpdyError("a frame's headers are malformed, or too long")
        return {name.lower(): value.partition("\0")[0] for name, value in zip(texts[::2], texts[1::2], strict=True)}


def data_frame(stream: int, data: bytes, *, is_last: bool = False) -> bytes:
    return struct.pack("!II", stream, is_last << 24 | len(data)) + data


def reset_frame(stream: int, status: int) -> bytes:
    return _control_frame(_RST_STREAM, struct.pack("!II", stream, status))


def ping_frame(id_: int) -> bytes:
    return _control_frame(_PING, id_.to_bytes(4))


def goaway_frame(last_stream: int) -> bytes:
    return _control_frame(_GOAWAY, struct.pack("!II", last_stream, 0))


def _control_frame(type_: int, body: bytes) -> bytes:
    return struct.pack("!HHI", _CONTROL, type_, len(body)) + body
