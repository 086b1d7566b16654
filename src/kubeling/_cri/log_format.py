"""CRI's log format: each entry is a line of `TIME STREAM TAG TEXT`, whose tag is F for a full line and P for a part."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Literal

from kubeling._apimachinery.times import EPOCH, format_time

LogStream = Literal["stdout", "stderr"]
# The text of a line or of a part of one, and whether the line ends there.
LogEntry = tuple[bytes, bool]

# containerd cuts a line into parts of this size, and notices that it must only after its next 4 KiB.
_MAX_TEXT_BYTES, _MAX_HELD_BYTES = 16 * 1024, 20 * 1024
_STAMP_END, _TAG, _TEXT = len("2006-01-02T15:04:05.000000000Z "), 38, 40
_SECOND, _MICROSECOND = 10**9, 1000


def split_entries(output: bytes) -> tuple[list[LogEntry], bytes]:
    """The entries that this output completes, and the rest, which waits for its newline."""
    *lines, rest = output.replace(b"\r\n", b"\n").split(b"\n")
    entries = []
    for line in lines:
        if len(line) <= _MAX_TEXT_BYTES:
            entries.append((line, True))
        else:
            *parts, (last, _) = unfinished_entries(line)
            entries += [*parts, (last, True)]
    while len(rest) >= _MAX_HELD_BYTES:
        entries.append((rest[:_MAX_TEXT_BYTES], False))
        rest = rest[_MAX_TEXT_BYTES:]
    return entries, rest


def unfinished_entries(text: bytes) -> list[LogEntry]:
    return [(text[start : start + _MAX_TEXT_BYTES], False) for start in range(0, len(text), _MAX_TEXT_BYTES)]


def next_stamps(last: int, now: datetime, count: int) -> range:
    """Rising times in nanoseconds, from the present or from just after the last.

    They are a microsecond apart, which Python can tell, until a flood has put them half a second ahead of the clock.
    """
    present = (now - EPOCH) // timedelta(microseconds=1) * _MICROSECOND
    step = _MICROSECOND if last - present < _SECOND // 2 else 1
    first = max(present, last + step)
    return range(first, first + count * step, step)


def encode_entries(entries: Sequence[LogEntry], stream: LogStream, stamps: range) -> bytes:
    layouts = {
        second: f"{format_time(EPOCH + timedelta(seconds=second))[:-1]}.%09dZ {stream} %b %b\n".encode()
        for second in range(stamps[0] // _SECOND, stamps[-1] // _SECOND + 1)
    }
    return b"".join(
        [
            layouts[stamp // _SECOND] % (stamp % _SECOND, b"F" if is_full else b"P", text)
            for stamp, (text, is_full) in zip(stamps, entries, strict=True)
        ]
    )


class LogDecoder:
    """Turns entries back into output, as the kubelet's ReadLogs does. Only the first part of a line gets a stamp."""

    def __init__(self, since: datetime | None = None, *, has_timestamps: bool = False) -> None:
        # An API server passes whole seconds on to the kubelet. Stamps sort as their text does.
        self._since = format_time(max(since, EPOCH))[:-1].encode() if since else b""
        self._stamp_end, self._is_new_line = _STAMP_END if has_timestamps else 0, True

    def decode(self, entries: bytes) -> bytes:
        output = []
        for entry in entries.split(b"\n")[:-1]:
            is_full = entry[_TAG:_TEXT] == b"F "
            if entry >= self._since:
                stamp = entry[: self._stamp_end] if self._is_new_line else b""
                output.append(stamp + entry[_TEXT:] + b"\n" if is_full else stamp + entry[_TEXT:])
            self._is_new_line = is_full
        return b"".join(output)
