"""A pod's admission and conversion webhook. The admission one notes how it was called, in the object's data."""

import base64
import json
import os
import ssl
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path


class Handler(BaseHTTPRequestHandler):
    """The answer to a review."""

    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        if review["kind"] == "ConversionReview":
            changes = {"apiVersion": request["desiredAPIVersion"], "convertedIn": "a pod"}
            answer = {
                "result": {"status": "Success"},
                "convertedObjects": [obj | changes for obj in request["objects"]],
            }
        else:
            patch = [{"op": "add", "path": "/data", "value": {"called": self.headers["Host"] + self.path}}]
            answer = {"allowed": True, "patchType": "JSONPatch"}
            answer["patch"] = base64.b64encode(json.dumps(patch).encode()).decode()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({**review, "response": {"uid": request["uid"], **answer}}).encode())


if __name__ == "__main__":
    Path("/tmp/pair").write_text(os.environ["PAIR"])
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("/tmp/pair")
    with HTTPServer(("", 9443), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.serve_forever()
