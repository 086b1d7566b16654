"""Small servers on loopback: one that answers as a test says, and one that passes requests on to a cluster."""

import contextlib
import http.client
import itertools
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

import kubeling
from kubeling._client.kubeconfig import load_access

DROP = object()


class Request(NamedTuple):
    method: str
    path: str
    query: dict
    headers: http.client.HTTPMessage
    body: object

    @property
    def is_dry_run(self):
        return "dryRun" in f"{self.query}{self.body}"

    def matches(self, method, ending):
        return self.method == method and self.path.endswith(ending)


def status(code, reason="", **headers):
    return code, {"kind": "Status", "code": code, "reason": reason, "message": f"refused with {code}"}, headers


def write_kubeconfig(path, cluster, user=None, **context):
    config = {
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user or {}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", **context}}],
    }
    path.write_text(json.dumps(config))
    return path


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    upstream = None

    def handle(self):
        with contextlib.suppress(OSError, http.client.HTTPException):
            super().handle()
        if self.upstream:
            self.upstream.close()

    def serve(self):
        content, url = self.rfile.read(int(self.headers.get("Content-Length", 0))), urlsplit(self.path)
        request = Request(
            self.command, url.path, dict(parse_qsl(url.query)), self.headers, json.loads(content or "null")
        )
        self.server.requests.append(request)
        answer = self.server.answer(request)
        if answer is DROP:
            self.close_connection = True
        elif answer is None:
            self.server.pass_on(self, content)
        else:
            code, body, headers = answer
            self.reply(code, headers, [body if isinstance(body, bytes) else json.dumps(body).encode()])

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = serve  # noqa: N815

    def reply(self, code, headers, chunks):
        self.send_response(code)
        for name, value in {**headers, "Transfer-Encoding": "chunked"}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        for chunk in filter(None, chunks):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """`answer(request)` gives a code, a body and headers; or DROP, to hang up."""

    request_queue_size = 128

    def __init__(self, answer, handler=Handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.answer, self.requests = answer, []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Relay(Server):
    """Passes on every request for which `answer` returns None."""

    def __init__(self, upstream, kubeconfig):
        super().__init__(lambda _: None)
        self._access = load_access(upstream)
        server = self._access.server
        self._tls = ssl.create_default_context(
            cafile=server.certificate_authority or None, cadata=server.certificate_authority_data.decode() or None
        )
        self._tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        self.kubeconfig = write_kubeconfig(kubeconfig, {"server": f"http://127.0.0.1:{self.server_port}"})

    @property
    def writes(self):
        return [sent for sent in self.requests if sent.method != "GET" and not sent.is_dry_run]

    def before(self, method, ending, action):
        """Holds the first such request, other than a dry run, until `action` has run."""
        pending = [action]

        def answer(request):
            if request.matches(method, ending) and not request.is_dry_run and pending:
                pending.pop()()

        self.answer = answer

    def kills_at(self, number, run):
        """Lets no request through from this write on, not even to clean up. False if the run ended before it."""
        writes, dead = itertools.count(), threading.Event()

        def answer(request):
            if request.method != "GET" and not request.is_dry_run and next(writes) >= number:
                dead.set()
            return DROP if dead.is_set() else None

        self.answer = answer
        try:
            run()
        except kubeling.KubelingError:
            if not dead.is_set():
                raise
        return dead.is_set()

    def pass_on(self, handler, content):
        # A handshake for each request would cost more than all the rest.
        if handler.upstream is None:
            address = urlsplit(self._access.server.server).netloc
            handler.upstream = http.client.HTTPSConnection(address, context=self._tls, timeout=60)
        headers = {**handler.headers, "Authorization": f"Bearer {self._access.user.token}"}
        handler.upstream.request(handler.command, handler.path, content, headers)
        with handler.upstream.getresponse() as response:
            handler.reply(response.status, {}, self.relayed(handler, iter(response.read1, b"")))

    def relayed(self, handler, chunks):
        """What the client gets of an answer's body."""
        return chunks
