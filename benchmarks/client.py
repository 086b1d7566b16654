"""A light HTTPS client, so that the servers are measured and not the client."""

import asyncio
import collections
import json

import httptools

from tests.parity.context import Server

CONNECTIONS = 16


class Connection(asyncio.Protocol):
    """One HTTP/1.1 connection, with one request in flight at a time."""

    def __init__(self):
        self.parser = httptools.HttpResponseParser(self)
        self.parts, self.answer, self.on_chunk = [], None, None

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.parser.feed_data(data)

    def on_body(self, part):
        (self.on_chunk or self.parts.append)(part)

    def on_message_complete(self):
        body, self.parts = b"".join(self.parts), []
        if not self.answer.cancelled():
            self.answer.set_result((self.parser.get_status_code(), body))

    def send(self, request):
        self.answer = asyncio.get_running_loop().create_future()
        self.transport.write(request)
        return self.answer


class Client:
    """A pool of connections to the server of a kubeconfig."""

    def __init__(self, kubeconfig, fills_pool=True):
        self.server, self.connections, self.fills_pool = Server(kubeconfig), [], fills_pool

    async def __aenter__(self):
        self.pool = [await self.connect()]
        if self.fills_pool:
            await self.fill_pool()
        return self

    async def fill_pool(self):
        self.pool += [await self.connect() for _ in range(CONNECTIONS - len(self.pool))]

    async def __aexit__(self, *_):
        for connection in self.connections:
            connection.transport.abort()

    async def connect(self):
        url = self.server.url
        _, connection = await asyncio.get_running_loop().create_connection(
            Connection, url.hostname, url.port, ssl=self.server.tls
        )
        self.connections.append(connection)
        return connection

    def request(self, method, path, body=None, content_type="application/json"):
        data = b"" if body is None else json.dumps(body).encode()
        headers = {
            **self.server.headers,
            "Host": "localhost",
            "Content-Type": content_type,
            "Content-Length": len(data),
        }
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        return f"{method} {path} HTTP/1.1\r\n{lines}\r\n".encode() + data

    async def status(self, path):
        return (await self.pool[0].send(self.request("GET", path)))[0]

    async def call(self, method, path, body=None):
        return json.loads((await self.send_all([self.request(method, path, body)]))[0])

    async def send_all(self, requests):
        """Sends requests over all the connections at once. A refusal would spoil the measurement, and so raises."""
        pending, bodies = iter(requests), []

        async def drain(connection):
            for request in pending:
                code, body = await connection.send(request)
                if code >= 300:
                    raise RuntimeError(f"{code}: {body[:300]}")
                bodies.append(body)

        await asyncio.gather(*map(drain, self.pool))
        return bodies

    async def watch(self, path, events, on_events=None):
        """Starts a watch from the present. The future that it returns ends when this many events have come.

        `on_events` is given the count so far, whenever that grows.
        """
        version = (await self.call("GET", f"{path}?limit=1"))["metadata"]["resourceVersion"]
        connection, done, seen = await self.connect(), asyncio.get_running_loop().create_future(), 0
        latest = collections.deque(maxlen=16)

        def count(chunk):
            nonlocal seen
            latest.append(chunk)
            seen += (arrived := chunk.count(b"\n"))
            if arrived and on_events:
                on_events(seen)
            if seen >= events and not done.done():
                done.set_result(None)
                connection.transport.abort()

        def start(since):
            connection.send(self.request("GET", f"{path}?watch=true&resourceVersion={since}")).add_done_callback(resume)

        def resume(_):
            """Kubernetes ends a watch that falls behind for a moment, and a client goes on from its last event."""
            if not done.done():
                last = json.loads(b"".join(latest).splitlines()[-1])["object"] if latest else None
                start(last["metadata"]["resourceVersion"] if last else version)

        connection.on_chunk = count
        start(version)
        return done
