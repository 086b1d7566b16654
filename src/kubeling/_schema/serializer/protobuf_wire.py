"""Protobuf's wire format, with no schema: numbered fields that hold integers or bytes."""

from __future__ import annotations

from typing import Any

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5

# A message's values by field number: integers for varints, and bytes for the rest.
Message = dict[int, list[Any]]


def field(number: int, content: bytes | str | int) -> bytes:
    if isinstance(content, int):
        return _as_varint(number << 3 | _VARINT) + _as_varint(content)
    data = content.encode() if isinstance(content, str) else content
    return _as_varint(number << 3 | _DELIMITED) + _as_varint(len(data)) + data


def fixed64_field(number: int, content: bytes) -> bytes:
    return _as_varint(number << 3 | _FIXED64) + content


def _as_varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _as_varint(number >> 7)


def split(data: bytes) -> Message:
    """Raises ValueError, or IndexError if the data ends too soon."""
    message: Message = {}
    at = 0
    while at < len(data):
        tag, at = varint(data, at)
        value: Any
        if tag & 7 == _VARINT:
            value, at = varint(data, at)
        else:
            if tag & 7 not in (_DELIMITED, _FIXED64, _FIXED32):
                raise ValueError(f"proto: illegal wireType {tag & 7}")
            size, at = varint(data, at) if tag & 7 == _DELIMITED else (8 if tag & 7 == _FIXED64 else 4, at)
            value, at = data[at : at + size], at + size
            if at > len(data):
                raise IndexError
        message.setdefault(tag >> 3, []).append(value)
    return message


def varint(data: bytes, at: int) -> tuple[int, int]:
    """The number, and where it ends."""
    number = 0
    for shift in range(0, 70, 7):
        byte, at = data[at], at + 1
        number |= (byte & 127) << shift
        if byte < 128:
            return number, at
    raise ValueError("proto: integer overflow")


def last(message: Message, number: int, default: Any) -> Any:
    return message[number][-1] if number in message else default
