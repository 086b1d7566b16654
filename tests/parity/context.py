"""What a scenario works with: a plain HTTPS client, kubectl, and a notebook of what it saw."""

from __future__ import annotations

import base64
import http.client
import json
import os
import re
import secrets
import ssl
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

import yaml

from tests.support.programs import program

PATCH_TYPES = {
    "json": "application/json-patch+json",
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "apply": "application/apply-patch+yaml",
}
VOLATILE_TEXT = [
    (re.compile(r"\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"), "$UID"),
    (re.compile(r"\b20[2-9]\d-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z"), "$TIME"),
    (re.compile(r"kube-api-access-\w{5}"), "kube-api-access-$RANDOM"),
    (re.compile(r"https://127\.0\.0\.1:\d+"), "$SERVER"),
]
VOLATILE_KEYS = {"resourceVersion": "$RV", "continue": "$CONTINUE"}


@dataclass
class Reply:
    code: int
    body: Any
    warnings: list[str]


@dataclass
class Output:
    exit: int
    out: str
    err: str


class Server:
    """The address and credentials of a kubeconfig's only cluster and user."""

    def __init__(self, kubeconfig: str, sleep: Callable[[float], None] = time.sleep) -> None:
        """`sleep` lets the cluster's time pass between two polls."""
        self.sleep = sleep
        self.kubeconfig = str(Path(kubeconfig).resolve())
        self.scratch = tempfile.TemporaryDirectory(prefix="parity-")
        config = yaml.safe_load(Path(kubeconfig).read_text())
        cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
        self.url = urlsplit(cluster["server"])
        if self.url.hostname not in ("127.0.0.1", "localhost", "::1"):
            raise SystemExit("parity: scenarios create and delete objects, so they run only on a loopback cluster")
        authority = base64.b64decode(cluster.get("certificate-authority-data", "")).decode()
        self.tls = ssl.create_default_context(cafile=cluster.get("certificate-authority"), cadata=authority or None)
        self.headers = {"User-Agent": "parity", "Accept": "application/json"}
        if "token" in user:
            self.headers["Authorization"] = f"Bearer {user['token']}"
        else:
            pair = Path(self.scratch.name, "client.pem")
            pair.write_bytes(b"\n".join(base64.b64decode(user[f"client-{p}-data"]) for p in ("certificate", "key")))
            self.tls.load_cert_chain(pair)

    def connect(self) -> http.client.HTTPSConnection:
        return http.client.HTTPSConnection(self.url.hostname or "", self.url.port, context=self.tls, timeout=30)


class Context:
    """What a scenario gets: a namespace of its own (`ns`), clients, and `see`."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self.ns = f"p{secrets.token_hex(5)}"
        self.seen: dict[str, Any] = {}
        self._aliases = {self.ns: "$NS"}
        self._cleanup = [f"/api/v1/namespaces/{self.ns}"]

    def path(self, api_version: str, plural: str, *rest: str) -> str:
        """path("apps/v1", "deployments", "web", "scale"), inside this scenario's namespace."""
        root = "/api/v1" if api_version == "v1" else f"/apis/{api_version}"
        return "/".join([root, "namespaces", self.ns, plural, *rest])

    def call(
        self, method: str, path: str, body: Any = None, headers: dict[str, str] | None = None, **query: Any
    ) -> Reply:
        """One request. A body of bytes goes as it is; anything else as JSON."""
        sent = {
            **self.server.headers,
            **({} if body is None else {"Content-Type": "application/json"}),
            **(headers or {}),
        }
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        connection = self.server.connect()
        try:
            connection.request(method, path + (f"?{urlencode(query)}" if query else ""), data, sent)
            response = connection.getresponse()
            text = response.read().decode(errors="replace")
        finally:
            connection.close()
        parsed: Any = text
        if "json" in response.headers.get("Content-Type", ""):
            streamed = query.get("watch") and response.status == 200
            parsed = [json.loads(line) for line in text.splitlines()] if streamed else json.loads(text)
        return Reply(response.status, parsed, response.headers.get_all("Warning") or [])

    def get(self, path: str, **query: Any) -> Reply:
        return self.call("GET", path, **query)

    def post(self, path: str, body: Any, **query: Any) -> Reply:
        return self.call("POST", path, body, **query)

    def put(self, path: str, body: Any, **query: Any) -> Reply:
        return self.call("PUT", path, body, **query)

    def patch(self, path: str, body: Any, kind: str = "merge", **query: Any) -> Reply:
        return self.call("PATCH", path, body, {"Content-Type": PATCH_TYPES[kind]}, **query)

    def delete(self, path: str, options: Any = None, **query: Any) -> Reply:
        return self.call("DELETE", path, options, **query)

    def create(self, path: str, body: Any) -> Any:
        """A POST that must succeed; returns the object."""
        reply = self.post(path, body)
        if reply.code != 201:
            raise AssertionError(f"POST {path}: {reply.code} {reply.body}")
        return reply.body

    def watch(self, path: str, seconds: int = 1, **query: Any) -> Reply:
        """The events that arrive within `seconds`, as a list."""
        return self.get(path, watch="true", timeoutSeconds=seconds, **query)

    def kubectl(self, *args: str, stdin: Any = None, env: dict[str, str] | None = None) -> Output:
        """Runs the real kubectl in this scenario's namespace. `stdin` is text, or an object sent as JSON."""
        with tempfile.TemporaryDirectory(dir=self.server.scratch.name) as cache:
            done = subprocess.run(
                [
                    program("kubectl"),
                    "--kubeconfig",
                    self.server.kubeconfig,
                    "--cache-dir",
                    cache,
                    "-n",
                    self.ns,
                    *args,
                ],
                input=stdin if isinstance(stdin, str) else json.dumps(stdin) if stdin else "",
                capture_output=True,
                text=True,
                timeout=90,
                env={**os.environ, **(env or {})},
                check=False,
            )
        return Output(done.returncode, done.stdout, done.stderr)

    def until(self, probe: Callable[[], Any], seconds: float = 30) -> Any:
        """Polls until `probe` returns something true, and returns that."""
        deadline = time.monotonic() + seconds * float(os.environ.get("PARITY_PATIENCE", "1"))
        pause = 0.05
        while not (value := probe()):
            if time.monotonic() > deadline:
                raise TimeoutError(f"still false after {seconds} s")
            self.server.sleep(pause)
            # Each poll is a TLS handshake. On a busy machine they would starve the controllers that they wait for.
            pause = min(1.5 * pause, 0.5)
        return value

    def lasting(self, probe: Callable[[], Any]) -> Any:
        """As `until`, for a state that must hold. The pause only gives a step too many the time to show."""
        self.until(probe)
        time.sleep(0.2)
        return self.until(probe)

    def gone(self, path: str, seconds: float = 30) -> None:
        self.until(lambda: self.get(path).code == 404, seconds)

    def alias(self, text: str, name: str) -> None:
        """From now on `text` (a generated name, a hash, an address) is seen as `name`."""
        self._aliases[text] = name

    def later_delete(self, path: str) -> None:
        """Deletes a cluster-scoped object when the scenario ends. Put `ns` in its name."""
        self._cleanup.append(path)

    def see(self, label: str, value: Any, managed_fields: bool = False) -> None:
        """Notes a value that must be the same on every cluster, ids and times aside."""
        if label in self.seen:
            raise ValueError(f"label used twice: {label}")
        self.seen[label] = self._steady(value, managed_fields)

    def _steady(self, value: Any, managed_fields: bool) -> Any:
        if isinstance(value, (Reply, Output)):
            value = vars(value)
        if isinstance(value, dict):
            return {
                self._steady(key, managed_fields): (
                    VOLATILE_KEYS[key]
                    if key in VOLATILE_KEYS and item and isinstance(item, str)
                    else self._steady(item, managed_fields)
                )
                for key, item in value.items()
                if managed_fields or key != "managedFields"
            }
        if isinstance(value, (list, tuple)):
            return [self._steady(item, managed_fields) for item in value]
        if isinstance(value, str):
            for text in sorted(self._aliases, key=len, reverse=True):
                value = value.replace(text, self._aliases[text])
            for pattern, name in VOLATILE_TEXT:
                value = pattern.sub(name, value)
        return value

    def __enter__(self) -> Context:
        self.create("/api/v1/namespaces", {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.ns}})
        self.until(lambda: self.get(self.path("v1", "serviceaccounts", "default")).code == 200)
        self.until(lambda: self.get(self.path("v1", "configmaps", "kube-root-ca.crt")).code == 200)
        return self

    def __exit__(self, *_: object) -> None:
        for path in reversed(self._cleanup):
            self.delete(path)
