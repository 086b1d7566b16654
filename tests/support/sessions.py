"""Plain requests over one connection, never retried, to a server that may die at any moment."""

import contextlib
import http.client
import json
from urllib.parse import urlencode

from tests.parity.context import PATCH_TYPES, Reply, Server

MAPS = "/api/v1/namespaces/default/configmaps"
DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments"
# These stand in for a status code when there is no response.
NOT_SENT, UNANSWERED = -1, 0


class Session:
    """One connection to a server, which is opened again after it breaks."""

    def __init__(self, kubeconfig, *, timeout=30, token=None):
        self._server, self._timeout, self._connection = Server(kubeconfig), timeout, None
        self._headers = self._server.headers | ({"Authorization": f"Bearer {token}"} if token else {})

    def attempt(self, method, path, body=None, **query):
        try:
            self._connection = self._connection or self._connect()
        except OSError:
            return Reply(NOT_SENT, None, [])
        try:
            response = self._send(self._connection, method, path, body, query)
            text = response.read()
        except (OSError, http.client.HTTPException):
            self._drop_connection()
            return Reply(UNANSWERED, None, [])
        is_json = "json" in response.headers.get("Content-Type", "")
        return Reply(response.status, json.loads(text) if is_json else text.decode(), [])

    def __call__(self, method, path, body=None, **query):
        """Sends a request that must succeed, and returns its body."""
        reply = self.attempt(method, path, body, **query)
        assert 200 <= reply.code < 300, reply
        return reply.body

    def code(self, path):
        return self.attempt("GET", path).code

    def watch(self, path, version, seconds=30):
        """Events as they come, until the watch ends or breaks."""
        query = {"watch": "true", "resourceVersion": version, "timeoutSeconds": seconds}
        with contextlib.suppress(OSError, http.client.HTTPException), contextlib.closing(self._connect()) as connection:
            response = self._send(connection, "GET", path, None, query)
            while response.status == 200 and (line := response.readline()).endswith(b"\n"):
                yield json.loads(line)

    def close(self):
        self._drop_connection()
        self._server.scratch.cleanup()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _drop_connection(self):
        if self._connection:
            self._connection.close()
        self._connection = None

    def _connect(self):
        connection = self._server.connect()
        connection.timeout = self._timeout
        connection.connect()
        return connection

    def _send(self, connection, method, path, body, query):
        content_type = PATCH_TYPES["merge"] if method == "PATCH" else "application/json"
        data = None if body is None else json.dumps(body).encode()
        connection.request(method, f"{path}?{urlencode(query)}", data, self._headers | {"Content-Type": content_type})
        return connection.getresponse()


def version_of(obj):
    return int(obj["metadata"]["resourceVersion"])


def has_rolled_out(deployment):
    status, wanted = deployment.get("status", {}), deployment["spec"]["replicas"]
    counts = {status.get(count) for count in ("replicas", "updatedReplicas", "availableReplicas")}
    return status.get("observedGeneration") == deployment["metadata"]["generation"] and counts == {wanted}
