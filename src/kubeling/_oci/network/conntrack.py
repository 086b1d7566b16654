"""Deletes the kernel's records of UDP flows that go where they no longer should.

A client that keeps its socket keeps its record, and so its first endpoint, for as long as it sends. This speaks
ctnetlink itself, since pyroute2 would add 13 MB and 130 ms to the node process for these two messages.
"""

from __future__ import annotations

import contextlib
import os
import socket
import struct
from collections.abc import Collection, Iterator, Mapping

SocketAddress = tuple[str, int]

_NETLINK_NETFILTER = 12
_ERROR, _DONE, _GET, _DELETE = 0x2, 0x3, 0x101, 0x102
_REQUEST, _ACK, _DUMP = 0x1, 0x4, 0x300
_NESTED, _TYPE_MASK = 0x8000, 0x3FFF
_HEADER, _ATTRIBUTE = struct.Struct("=IHHII"), struct.Struct("=HH")
_FAMILY = struct.pack("=BBH", socket.AF_INET, 0, 0)
# The attributes of a record, of one of its tuples, of a tuple's addresses and of its protocol.
_ORIGINAL, _REPLY = 1, 2
_ADDRESSES, _PROTOCOL = 1, 2
_SOURCE, _DESTINATION = 1, 2
_NUMBER, _SOURCE_PORT, _DESTINATION_PORT = 1, 2, 3


def clear_stale_flows(targets: Mapping[SocketAddress, Collection[SocketAddress]]) -> None:
    """Deletes each UDP flow to one of these frontends that ends at none of its targets, in this thread's namespace."""
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_NETFILTER) as netlink:
        for record in list(_ask(netlink, _GET, _DUMP)):
            tuples = _attributes(record)
            if not (original := _udp_ends(tuples[_ORIGINAL])) or not (reply := _udp_ends(tuples[_REPLY])):
                continue
            frontend, target = original[1], reply[0]
            if frontend in targets and target not in targets[frontend]:
                key = _ATTRIBUTE.pack(_ATTRIBUTE.size + len(tuples[_ORIGINAL]), _ORIGINAL | _NESTED) + tuples[_ORIGINAL]
                # The record may have expired since it was listed.
                with contextlib.suppress(FileNotFoundError):
                    list(_ask(netlink, _DELETE, _ACK, key))


def _ask(netlink: socket.socket, operation: int, flags: int, attributes: bytes = b"") -> Iterator[bytes]:
    body = _FAMILY + attributes
    netlink.send(_HEADER.pack(_HEADER.size + len(body), operation, _REQUEST | flags, 0, 0) + body)
    while True:
        messages = netlink.recv(65536)
        while messages:
            length, kind, *_ = _HEADER.unpack_from(messages)
            payload, messages = messages[_HEADER.size : length], messages[_aligned(length) :]
            if kind in (_DONE, _ERROR):
                if code := -struct.unpack_from("=i", payload)[0]:
                    raise OSError(code, os.strerror(code))
                return
            yield payload[len(_FAMILY) :]


def _udp_ends(flow: bytes) -> tuple[SocketAddress, SocketAddress] | None:
    """The source and the destination of one direction of a flow."""
    parts = _attributes(flow)
    addresses, protocol = _attributes(parts[_ADDRESSES]), _attributes(parts[_PROTOCOL])
    if protocol[_NUMBER][0] != socket.IPPROTO_UDP:
        return None
    return (
        (socket.inet_ntoa(addresses[_SOURCE]), int.from_bytes(protocol[_SOURCE_PORT])),
        (socket.inet_ntoa(addresses[_DESTINATION]), int.from_bytes(protocol[_DESTINATION_PORT])),
    )


def _attributes(data: bytes) -> dict[int, bytes]:
    found = {}
    while data:
        length, kind = _ATTRIBUTE.unpack_from(data)
        found[kind & _TYPE_MASK], data = data[_ATTRIBUTE.size : length], data[_aligned(length) :]
    return found


def _aligned(length: int) -> int:
    return (length + 3) & ~3
