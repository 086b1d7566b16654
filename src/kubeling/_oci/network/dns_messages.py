"""Answers one DNS message. It is imported at the first query, since dnspython takes 60 ms and 5 MB."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Awaitable, Callable

import dns.exception
import dns.flags
import dns.message
import dns.name
import dns.opcode
import dns.rcode
import dns.rdataclass
import dns.rdatatype
import dns.rrset

from kubeling._oci.network.dns_records import SOA, TTL_SECONDS, ZONE, DnsRecord, is_in_zone

Records = Callable[[str], list[DnsRecord] | None]
# Sends a query to the machine's resolver, and returns the reply. Raises `OSError`.
Upstream = Callable[[bytes], Awaitable[bytes]]

_MAX_ALIASES = 8
_PLAIN_UDP_BYTES, _UPSTREAM_BYTES, _MAX_BYTES = 512, 4096, 65507


async def respond(data: bytes, records_of: Records, upstream: Upstream | None, *, is_stream: bool) -> bytes | None:
    """Returns None for what is not a query."""
    try:
        query = dns.message.from_wire(data)
    except (dns.exception.DNSException, ValueError):
        return None
    if query.flags & dns.flags.QR:
        return None
    reply = dns.message.make_response(query, recursion_available=True)
    del reply.question[1:]
    if query.opcode() != dns.opcode.QUERY:
        reply.set_rcode(dns.rcode.NOTIMP)
    elif len(query.question) != 1:
        reply.set_rcode(dns.rcode.FORMERR)
    elif query.question[0].rdclass != dns.rdataclass.IN:
        reply.set_rcode(dns.rcode.REFUSED)
    else:
        try:
            await _resolve(query.question[0].name, query.question[0].rdtype, reply, records_of, upstream)
        except (OSError, dns.exception.DNSException):
            reply.set_rcode(dns.rcode.SERVFAIL)
    limit = _MAX_BYTES if is_stream else min(max(query.payload, _PLAIN_UDP_BYTES), _MAX_BYTES)
    return _encode(reply, limit)


async def _resolve(
    name: dns.name.Name,
    kind: dns.rdatatype.RdataType,
    reply: dns.message.Message,
    records_of: Records,
    upstream: Upstream | None,
) -> None:
    for _ in range(_MAX_ALIASES):
        records = records_of(text := name.to_text().lower())
        if records is None and upstream and not is_in_zone(text):
            outer = dns.message.from_wire(
                await upstream(dns.message.make_query(name, kind, use_edns=0, payload=_UPSTREAM_BYTES).to_wire())
            )
            reply.answer += outer.answer
            reply.authority += outer.authority
            reply.flags |= outer.flags & dns.flags.TC
            reply.set_rcode(outer.rcode())
            return
        reply.flags |= dns.flags.AA
        if records and records[0].type == "CNAME":
            reply.answer.append(_record_set(name, records))
            if kind == dns.rdatatype.CNAME:
                return
            name = dns.name.from_text(records[0].data)
        elif wanted := [record for record in records or () if record.type == dns.rdatatype.to_text(kind)]:
            reply.answer.append(_record_set(name, wanted))
            targets = dict.fromkeys(record.data.split()[-1] for record in wanted if record.type == "SRV")
            for target in targets:
                if addresses := [record for record in records_of(target) or () if record.type == "A"]:
                    reply.additional.append(_record_set(dns.name.from_text(target), addresses))
            return
        else:
            # An alias is an answer, even if its target is beyond the cluster and so unknown.
            if records is None and (is_in_zone(text) or not reply.answer):
                reply.set_rcode(dns.rcode.NXDOMAIN)
            if is_in_zone(text):
                reply.authority.append(_record_set(dns.name.from_text(ZONE), [SOA]))
            return
    reply.set_rcode(dns.rcode.SERVFAIL)


def _record_set(name: dns.name.Name, records: list[DnsRecord]) -> dns.rrset.RRset:
    data = [record.data for record in records]
    if records[0].type == "A":
        random.shuffle(data)
    return dns.rrset.from_text_list(name, TTL_SECONDS, "IN", records[0].type, data)


def _encode(reply: dns.message.Message, limit: int) -> bytes:
    """As many records as fit, since some C libraries never ask again over TCP."""
    while True:
        with contextlib.suppress(dns.exception.TooBig):
            return reply.to_wire(max_size=limit, want_shuffle=False)
        if reply.additional or reply.authority:
            reply.additional, reply.authority = [], []
            continue
        reply.flags |= dns.flags.TC
        last = reply.answer.pop()
        # No record is shorter than 16 bytes.
        if kept := list(last)[: min(len(last) * 7 // 8, limit // 16)]:
            reply.answer.append(dns.rrset.from_rdata_list(last.name, last.ttl, kept))
