"""A small extension API server. It keeps Widgets, whose resource versions are not numbers.

It needs only the standard library, so that it also runs in a pod: `python -m extension_server GROUP`.
"""

import contextlib
import json
import os
import secrets
import socket
import ssl
import sys
import tempfile
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote

VERBS = ["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"]
WIDGETS = {"name": "widgets", "singularName": "widget", "namespaced": True, "kind": "Widget", "verbs": VERBS}
ECHO = {"name": "widgets/echo", "singularName": "", "namespaced": True, "kind": "Echo", "verbs": ["get"]}


class ExtensionServer(ThreadingHTTPServer):
    """Serves one group. `answers` holds fixed answers by path: JSON, or a status code, headers and a body."""

    def __init__(self, group, pair, client_authority, address=("127.0.0.1", 0)):
        super().__init__(address, _Handler)
        self.group, self.answers, self.requests, self.is_down = group, {}, [], False
        self.objects, self.history, self.changed = {}, [("start", None, None)], threading.Condition()
        # How long a watch holds each event back.
        self.watch_delay = 0
        # Each open connection, with the path of its latest request.
        self.connections, self._tls = {}, None
        if pair:
            self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self._tls.verify_mode = ssl.CERT_REQUIRED
            self._tls.load_verify_locations(cadata=client_authority)
            with tempfile.TemporaryDirectory() as folder:
                Path(folder, "pair").write_bytes(pair)
                self._tls.load_cert_chain(Path(folder, "pair"))

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.go_down()
        self.server_close()

    def go_down(self):
        """Hangs up on everyone, and answers 500 until `is_down` is cleared."""
        with self.changed:
            self.is_down = True
            self.changed.notify_all()
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)

    def finish_request(self, request, client_address):
        with (
            contextlib.suppress(OSError),
            self._tls.wrap_socket(request, server_side=True) if self._tls else request as connection,
        ):
            self.connections[connection] = ""
            try:
                super().finish_request(connection, client_address)
            finally:
                del self.connections[connection]

    def store(self, obj, type_="MODIFIED"):
        """A terminating object that has no finalizer is removed."""
        with self.changed:
            metadata = {**obj["metadata"], "resourceVersion": f"v-{secrets.token_hex(4)}"}
            obj, key = {**obj, "metadata": metadata}, (metadata["namespace"], metadata["name"])
            self.objects[key] = obj
            if metadata.get("deletionTimestamp") and not metadata.get("finalizers"):
                type_ = "DELETED"
                del self.objects[key]
            self.history.append((metadata["resourceVersion"], type_, obj))
            self.changed.notify_all()
            return obj


def _merged(old, patch):
    if not isinstance(patch, dict):
        return patch
    old = old if isinstance(old, dict) else {}
    return {key: _merged(old.get(key), value) for key, value in {**old, **patch}.items() if value is not None}


class _Handler(BaseHTTPRequestHandler):
    """Answers one connection's requests."""

    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def serve(self):
        server, (path, _, query) = self.server, self.path.partition("?")
        self.query, path = dict(parse_qsl(query)), unquote(path)
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server.requests.append((self.command, path, self.query, self.headers))
        server.connections[self.connection] = path
        if server.is_down:
            return self.refuse(500, "InternalError")
        if answer := server.answers.get(path):
            return self.send(*answer) if isinstance(answer, tuple) else self.reply(200, answer)
        match path.strip("/").split("/"):
            case ["apis", server.group, version]:
                listed = {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": f"{server.group}/{version}"}
                return self.reply(200, {**listed, "resources": [{**WIDGETS, "shortNames": ["wd"]}, ECHO]})
            case ["apis", server.group, _, "namespaces", _, "widgets", _, "echo", *_]:
                return self.echo()
            case ["apis", server.group, _, "widgets"]:
                return self.collection("")
            case ["apis", server.group, _, "namespaces", namespace, "widgets"]:
                return self.collection(namespace)
            case ["apis", server.group, _, "namespaces", namespace, "widgets", name]:
                with server.changed:
                    return self.one(namespace, name)
        return self.send(404, {"Content-Type": "text/plain"}, b"404 page not found\n")

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = serve  # noqa: N815

    def echo(self):
        if self.headers.get("Upgrade"):
            self.send(101, {"Connection": "Upgrade", "Upgrade": self.headers["Upgrade"]})
            self.wfile.write(f"hello {self.headers['X-Remote-User']}\n".encode())
            for line in self.rfile:
                self.wfile.write(line.upper())
            self.close_connection = True
            return
        headers = {name.lower(): self.headers.get_all(name) for name in self.headers}
        peer = self.connection.getpeercert()["subject"] if isinstance(self.connection, ssl.SSLSocket) else ()
        seen = {"method": self.command, "path": unquote(self.path.partition("?")[0]), "query": self.query}
        self.reply(200, {**seen, "body": self.body.decode(), "headers": headers, "client": [name for (name,) in peer]})

    def collection(self, namespace):
        server = self.server
        if self.query.get("watch") in ("true", "1"):
            return self.watch(namespace)
        with server.changed:
            if self.command == "POST":
                return self.create(namespace, json.loads(self.body))
            items = [obj for key, obj in sorted(server.objects.items()) if self.is_selected(namespace, *key)]
            if self.command == "DELETE":
                items = [self.delete(obj, {}) for obj in items]
            listed = {"apiVersion": f"{server.group}/v1", "kind": "WidgetList", "items": list(map(self.shown, items))}
            return self.reply(200, self.shown({**listed, "metadata": {"resourceVersion": server.history[-1][0]}}))

    def is_selected(self, wanted, namespace, name):
        return wanted in ("", namespace) and self.query.get("fieldSelector") in (None, f"metadata.name={name}")

    def create(self, namespace, obj):
        if (namespace, name := obj["metadata"]["name"]) in self.server.objects:
            return self.refuse(409, "AlreadyExists", name)
        own = {"namespace": namespace, "uid": str(uuid.uuid4()), "creationTimestamp": "2025-01-01T00:00:00Z"}
        return self.write(201, _merged(obj, {"metadata": own}), "ADDED")

    def write(self, code, obj, type_="MODIFIED"):
        self.reply(code, self.shown(obj if "dryRun" in self.query else self.server.store(obj, type_)))

    def one(self, namespace, name):
        old, sent = self.server.objects.get((namespace, name)), json.loads(self.body or "{}")
        if is_apply := "apply" in self.headers.get("Content-Type", ""):
            # Of an applier's fields, only its labels are tracked.
            labels = {f"f:{key}": {} for key in sent["metadata"].get("labels", ())}
            entry = {"manager": self.query["fieldManager"], "operation": "Apply", "apiVersion": sent["apiVersion"]}
            sent["metadata"]["managedFields"] = [{**entry, "fieldsV1": {"f:metadata": {"f:labels": labels}}}]
        if old is None:
            return self.create(namespace, sent) if is_apply else self.refuse(404, "NotFound", name)
        if "strategic" in self.headers.get("Content-Type", ""):
            return self.refuse(415, "UnsupportedMediaType", name)
        wanted = sent.get("preconditions") or sent.get("metadata") or {}
        if any(wanted.get(key) not in (None, old["metadata"][key]) for key in ("uid", "resourceVersion")):
            return self.refuse(409, "Conflict", name)
        if self.command == "PUT":
            return self.write(200, _merged(sent, {"metadata": {"uid": old["metadata"]["uid"]}}))
        if self.command == "PATCH":
            return self.write(200, _merged(old, sent))
        return self.reply(200, self.shown(self.delete(old, sent) if self.command == "DELETE" else old))

    def delete(self, obj, options):
        added = {"Foreground": ["foregroundDeletion"], "Orphan": ["orphan"]}.get(options.get("propagationPolicy"), [])
        finalizers = list(dict.fromkeys([*obj["metadata"].get("finalizers", ()), *added])) or None
        obj = _merged(obj, {"metadata": {"deletionTimestamp": "2025-01-02T00:00:00Z", "finalizers": finalizers}})
        return obj if options.get("dryRun") else self.server.store(obj)

    def watch(self, namespace):
        server = self.server
        versions = [version for version, *_ in server.history]
        if "sendInitialEvents" in self.query:
            return self.refuse(422, "Invalid")
        if self.query.get("resourceVersion") not in versions:
            return self.refuse(410, "Expired")
        self.send(200, {"Content-Type": "application/json", "Transfer-Encoding": "chunked"})
        position, self.close_connection = versions.index(self.query["resourceVersion"]) + 1, True
        while True:
            with server.changed:
                server.changed.wait_for(lambda at=position: server.is_down or at < len(server.history))
                if server.changed.wait_for(lambda: server.is_down, server.watch_delay):
                    return None
            (_, type_, obj), position = server.history[position], position + 1
            if self.is_selected(namespace, obj["metadata"]["namespace"], obj["metadata"]["name"]):
                line = json.dumps({"type": type_, "object": self.shown(obj)}).encode() + b"\n"
                self.wfile.write(b"%x\r\n%b\r\n" % (len(line), line))

    def shown(self, obj):
        if "as=PartialObjectMetadata" not in self.headers.get("Accept", ""):
            return obj
        kind = "PartialObjectMetadataList" if "items" in obj else "PartialObjectMetadata"
        kept = {key: obj[key] for key in ("metadata", "items") if key in obj}
        return {"apiVersion": "meta.k8s.io/v1", "kind": kind, **kept}

    def refuse(self, code, reason, name=""):
        status = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "message": f"{name}: {reason}"}
        self.reply(code, {**status, "reason": reason, "details": {"name": name, "kind": "widgets"}, "code": code})

    def reply(self, code, value):
        self.send(code, {"Content-Type": "application/json"}, json.dumps(value).encode())

    def send(self, code, headers, body=None):
        self.send_response(code)
        for name, value in {**headers, **({} if body is None else {"Content-Length": len(body)})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body or b"")

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    ExtensionServer(sys.argv[1], os.environ["PAIR"].encode(), os.environ["AUTHORITY"], ("", 8443)).serve_forever()
