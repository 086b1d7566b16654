"""Calls to etcd over gRPC. It uses one endpoint at a time, and moves on to the next when that one fails."""

from __future__ import annotations

import asyncio
import os
import ssl
from collections.abc import AsyncGenerator
from pathlib import Path
from typing import Any

from kubeling._storage.backend import StorageError, UnknownOutcomeError
from kubeling._storage.etcd import messages
from kubeling._storage.etcd.options import EtcdOptions, target_of

# Without this, gRPC writes every failed handshake to standard error. The cause is in the error that we report.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
try:
    import grpc
except ImportError:
    raise StorageError("the etcd store needs another package: pip install grpcio") from None

# Long enough for etcd to elect a leader, twice over.
TIMEOUT_SECONDS = 6
# A member that is silent for this long is treated as stuck.
ATTEMPT_SECONDS = 1.5
_BULK_SECONDS = 30
# This makes a member that is cut off from the rest refuse a call, where it would otherwise hang.
_NEEDS_LEADER = (("hasleader", "true"),)
_CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
)
_REFUSALS = ("INVALID_ARGUMENT", "PERMISSION_DENIED", "UNAUTHENTICATED", "FAILED_PRECONDITION", "UNIMPLEMENTED")


class EtcdCompactedError(StorageError):
    """etcd no longer has the revision asked for. `oldest` is the first that it has, or 0 if it did not say."""

    def __init__(self, oldest: int = 0) -> None:
        super().__init__("etcd was compacted while it was being read")
        self.oldest = oldest


class NoSpaceError(StorageError):
    """etcd is at its quota, and takes only deletes until it is given room and its alarm is disarmed."""


class _EtcdEndpoint:
    """The gRPC channel to one member of etcd."""

    def __init__(self, url: str, tls: Any) -> None:
        self.url, (target, is_secure) = url, target_of(url)
        if is_secure:
            self.channel = grpc.aio.secure_channel(f"dns:///{target}", tls, _CHANNEL_OPTIONS)
        else:
            self.channel = grpc.aio.insecure_channel(f"dns:///{target}", _CHANNEL_OPTIONS)
        self.calls = {
            name: self.channel.unary_unary(f"/etcdserverpb.KV/{name}") for name in ("Range", "Txn", "Compact")
        }
        self.watch = self.channel.unary_stream("/etcdserverpb.Watch/Watch")


class EtcdClient:
    """A client of an etcd cluster. Every method raises `StorageError` on failure."""

    def __init__(self, options: EtcdOptions) -> None:
        tls = _tls(options)
        self._endpoints = [_EtcdEndpoint(url, tls) for url in options.endpoints]
        self._current = self._endpoints[0]
        self._watches: set[Any] = set()

    async def aclose(self) -> None:
        for endpoint in self._endpoints:
            await endpoint.channel.close()

    async def get(self, key: bytes) -> messages.KeyValue | None:
        return next(iter((await self.read(messages.range_request(key))).items), None)

    async def read(self, request: bytes) -> messages.RangeResponse:
        """Linearizable: it is no older than any write that was acknowledged before the call."""
        return messages.read_range(await self._call_with_retries("Range", request, ATTEMPT_SECONDS))

    async def page(self, start: bytes, end: bytes, limit: int, revision: int) -> messages.RangeResponse:
        request = messages.range_request(start, end, limit=limit, revision=revision)
        return messages.read_range(await self._call_with_retries("Range", request, _BULK_SECONDS))

    async def compact(self, revision: int) -> None:
        await self._call_with_retries("Compact", messages.compaction_request(revision), _BULK_SECONDS)

    async def transact_with_retries(self, request: bytes) -> messages.TxnResponse:
        """For a transaction that does no harm if it is applied twice."""
        return messages.read_txn(await self._call_with_retries("Txn", request, 2 * ATTEMPT_SECONDS))

    async def transact(self, request: bytes) -> messages.TxnResponse:
        """Sends it only once: a retry could not tell the first try from another writer, and would report a conflict."""
        if self._current.channel.get_state() != grpc.ChannelConnectivity.READY:
            await self.get(b"/")
        endpoint = self._current
        try:
            reply = await endpoint.calls["Txn"](request, timeout=TIMEOUT_SECONDS, metadata=_NEEDS_LEADER)
        except grpc.RpcError as error:
            _raise_if_refused(error)
            self._fail_over(endpoint)
            raise UnknownOutcomeError(f"etcd did not confirm the write ({error.details()})") from None
        return messages.read_txn(reply)

    async def watch(self, prefix: bytes, start: int) -> AsyncGenerator[list[messages.KeyValue], None]:
        """The changes from revision `start` on. It ends when the client moves to another endpoint."""
        endpoint = self._current
        call = endpoint.watch(messages.watch_request(prefix, start), metadata=_NEEDS_LEADER)
        self._watches.add(call)
        try:
            async for reply in call:
                response = messages.read_watch(reply)
                if response.compacted_at:
                    raise EtcdCompactedError(response.compacted_at)
                if response.is_cancelled:
                    raise StorageError(f"etcd refused the watch: {response.reason}")
                if response.items:
                    yield response.items
        except grpc.RpcError:
            self._fail_over(endpoint)
        except asyncio.CancelledError:
            # gRPC reports a call that was cancelled as if its task had been.
            if (task := asyncio.current_task()) and task.cancelling():
                raise
        finally:
            self._watches.discard(call)
            call.cancel()

    def next_endpoint(self) -> None:
        self._current = self._endpoints[(self._endpoints.index(self._current) + 1) % len(self._endpoints)]
        for call in list(self._watches):
            call.cancel()

    def _fail_over(self, endpoint: _EtcdEndpoint) -> None:
        """Of the many calls that fail together, only the first changes the endpoint."""
        if endpoint is self._current:
            self.next_endpoint()

    async def _call_with_retries(self, method: str, request: bytes, timeout: float) -> bytes:
        now, causes = asyncio.get_running_loop().time, {}
        deadline = now() + TIMEOUT_SECONDS
        while True:
            endpoint = self._current
            try:
                reply: bytes = await endpoint.calls[method](request, timeout=timeout, metadata=_NEEDS_LEADER)
                return reply
            except grpc.RpcError as error:
                _raise_if_refused(error)
                causes[endpoint.url] = str(error.details()).rpartition("last error: ")[2]
            self._fail_over(endpoint)
            if self._current.url in causes:
                if now() > deadline:
                    raise StorageError(f"cannot reach etcd at {'; '.join(map(': '.join, causes.items()))}")
                await asyncio.sleep(0.05)


def _raise_if_refused(error: Any) -> None:
    """Raises the errors that another member would give too, for which a retry is pointless."""
    code, details = error.code().name, str(error.details())
    if code == "OUT_OF_RANGE" and "compacted" in details:
        raise EtcdCompactedError from None
    if "database space exceeded" in details:
        raise NoSpaceError(f"etcd is full: {details}") from None
    if code in _REFUSALS or "larger than max" in details:
        raise StorageError(f"etcd refused the request: {details}") from None


def _tls(options: EtcdOptions) -> Any:
    authority, certificate, key = map(_read, (options.authority, options.certificate, options.key))
    # gRPC would only say that it cannot connect.
    context, subject = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), f"{options.authority} is not a certificate in PEM"
    try:
        if options.authority:
            context.load_verify_locations(options.authority)
        if options.certificate:
            subject = f"{options.certificate} and {options.key} are not a certificate and its unencrypted key in PEM"
            context.load_cert_chain(options.certificate, options.key, password=b"")
    except OSError:
        raise StorageError(subject) from None
    return grpc.ssl_channel_credentials(authority, key, certificate)


def _read(path: Path | None) -> bytes | None:
    try:
        return path.read_bytes() if path else None
    except OSError as error:
        raise StorageError(f"cannot read {path}: {error.strerror}") from None
