"""Reads the struct layouts that the Go compiler leaves in a 64-bit ELF program for reflection.

OpenAPI does not say which fields are pointers, which are left out when empty, or what their protobuf numbers are.
All three decide what a client reads back, and the struct tags in kube-apiserver hold them.
"""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

MAP, POINTER, SLICE, STRUCT = 21, 22, 23, 25
HEADER_SIZE = 48


@dataclass(frozen=True)
class GoField:
    """One field of a Go struct."""

    type: int
    tags: dict[str, str]


class GoProgram:
    """A Go program's types. A type is identified by its address in the program's image."""

    def __init__(self, path: Path) -> None:
        self._file = path.read_bytes()
        self._sections = dict(self._read_sections())
        _, offset, size = self._sections[".rela"]
        relocations = struct.iter_unpack("<QQQ", self._file[offset : offset + size])
        self._pointers = {address: target for address, _, target in relocations}
        self._base, base_offset, _ = self._sections[".data.rel.ro"]
        self._shift = self._base - base_offset

    def structs(self) -> dict[str, int]:
        """Every named struct, by its import path and name."""
        _, offset, size = self._sections[".data.rel.ro.typelink"]
        linked = (self._base + relative for (relative,) in struct.iter_unpack("<i", self._file[offset : offset + size]))
        targets = (self.element(pointer) for pointer in linked if self.kind(pointer) == POINTER)
        return {self.full_name(target): target for target in targets if self.kind(target) == STRUCT}

    def kind(self, type_: int) -> int:
        return self._unpack("B", type_ + 23) & 31

    def element(self, type_: int) -> int:
        return self._pointers[type_ + HEADER_SIZE + (8 if self.kind(type_) == MAP else 0)]

    def name(self, type_: int) -> str:
        """The name as Go prints it, such as v1.Pod."""
        text, _ = self._text(self._base + self._unpack("<i", type_ + 40) + 1)
        return text[1:] if self._unpack("B", type_ + 20) & 2 else text

    def full_name(self, type_: int) -> str:
        if not self._unpack("B", type_ + 20) & 1:
            return ""
        package_offset = self._unpack("<i", type_ + HEADER_SIZE + 32)
        package, _ = self._text(self._base + package_offset + 1)
        return f"{package}.{self.name(type_).partition('.')[2]}"

    def fields(self, type_: int) -> Iterator[GoField]:
        count = self._unpack("<Q", type_ + HEADER_SIZE + 16)
        for index in range(count):
            at = self._pointers[type_ + HEADER_SIZE + 8] + 24 * index
            name_at = self._pointers[at]
            _, tag_at = self._text(name_at + 1)
            tags = self._text(tag_at)[0] if self._unpack("B", name_at) & 2 else ""
            yield GoField(self._pointers[at + 8], dict(re.findall(r'(\w+):"([^"]*)"', tags)))

    def _read_sections(self) -> Iterator[tuple[str, tuple[int, int, int]]]:
        (start,) = struct.unpack_from("<Q", self._file, 0x28)
        size, count, names_index = struct.unpack_from("<HHH", self._file, 0x3A)
        headers = [struct.unpack_from("<IIQQQQ", self._file, start + size * index) for index in range(count)]
        names = headers[names_index][4]
        for name_at, _, _, address, offset, length in headers:
            name = self._file[names + name_at : self._file.index(0, names + name_at)]
            yield name.decode(), (address, offset, length)

    def _unpack(self, layout: str, address: int) -> int:
        return int(struct.unpack_from(layout, self._file, address - self._shift)[0])

    def _text(self, address: int) -> tuple[str, int]:
        """A length-prefixed string, and the address after it."""
        length = shift = 0
        while True:
            byte = self._unpack("B", address)
            address, length, shift = address + 1, length | (byte & 127) << shift, shift + 7
            if byte < 128:
                start = address - self._shift
                return self._file[start : start + length].decode(), address + length
