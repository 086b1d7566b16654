"""A registry on loopback for one scenario. Its only image is `present:1`, which is busybox."""

import contextlib
import functools
import hashlib
import json
import subprocess
import tarfile
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.support.programs import ROOT

MANIFEST = "application/vnd.oci.image.manifest.v1+json"


@functools.cache
def busybox():
    """The image's manifest, and its blobs by digest."""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([ROOT / "tools" / "reference-node", "image", path := Path(folder, "busybox.tar")], check=True)
        with tarfile.open(path) as archive:
            config, layer = (archive.extractfile(name).read() for name in ("config.json", "layer.tar"))
    # With busybox's own ID, the image would lend its name to the statuses of other scenarios.
    config = json.dumps({**json.loads(config), "author": "present"}).encode()

    def described(blob, kind):
        return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": digest(blob), "size": len(blob)}

    parts = {"config": described(config, "config.v1+json"), "layers": [described(layer, "layer.v1.tar")]}
    manifest = json.dumps({"schemaVersion": 2, "mediaType": MANIFEST, **parts}).encode()
    return manifest, {digest(blob): blob for blob in (manifest, config, layer)}


def digest(blob):
    return f"sha256:{hashlib.sha256(blob).hexdigest()}"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body, last = b"" if self.path == "/v2/" else None, self.path.partition("?")[0].rpartition("/")[2]
        if self.path.startswith("/v2/present/"):
            manifest, blobs = busybox()
            body = manifest if last == "1" else blobs.get(last)
        self.send_response(404 if body is None else 200)
        self.send_header("Content-Type", MANIFEST if "/manifests/" in self.path else "application/octet-stream")
        self.send_header("Content-Length", str(len(body or b"")))
        self.send_header("Docker-Content-Digest", digest(body or b""))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body or b"")

    do_HEAD = do_GET  # noqa: N815

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def registry(c):
    """Yields its address, which is seen as $REGISTRY."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        address = f"127.0.0.1:{server.server_port}"
        c.alias(address, "$REGISTRY")
        try:
            yield address
        finally:
            server.shutdown()
