"""A client on the standard library alone, and a loop that reconciles, so that an operator starts in milliseconds."""

import base64
import http.client
import json
import os
import queue
import re
import ssl
import threading
import time
from pathlib import Path
from urllib.parse import urlencode

# Each operator here has one flaw, and is its own mended twin if this is set.
MENDED = bool(os.environ.get("MENDED"))
FINALIZER = "example.com/cleanup"

_CONFIG = dict(
    re.findall(r'(server|certificate-authority-data|token): "?([^"\n]+)', Path(os.environ["KUBECONFIG"]).read_text())
)
_TLS = ssl.create_default_context(cadata=base64.b64decode(_CONFIG["certificate-authority-data"]).decode())
_local = threading.local()


class ApiError(Exception):
    def __init__(self, code):
        super().__init__(code)
        self.code = code


def _send(method, path, body=None, **query):
    root = "/apis/example.com/v1" if path.startswith("widgets") else "/api/v1"
    # The connection is used again only after an answer has been read in full.
    connection = vars(_local).pop("connection", None) or http.client.HTTPSConnection(
        _CONFIG["server"].removeprefix("https://"), context=_TLS
    )
    headers = {
        "Authorization": f"Bearer {_CONFIG['token']}",
        "Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json",
        "User-Agent": "widget-operator",
    }
    connection.request(
        method, f"{root}/namespaces/default/{path}?{urlencode(query)}", body and json.dumps(body), headers
    )
    response = connection.getresponse()
    answer = response if "watch" in query else json.load(response)
    _local.connection = None if "watch" in query else connection
    if response.status >= 400:
        raise ApiError(response.status)
    return answer


def call(method, path, body=None, *, allow=(), **query):
    """The answer, or None for a status code that is allowed."""
    try:
        return _send(method, path, body, **query)
    except ApiError as error:
        if error.code not in allow:
            raise


def find(path):
    return call("GET", path, allow=[404])


def ensure(plural, obj):
    return call("POST", plural, obj, allow=[409])


def name_of(obj):
    return obj["metadata"]["name"]


def owned_by(widget, **metadata):
    owner = {
        "apiVersion": "example.com/v1",
        "kind": "Widget",
        "name": name_of(widget),
        "uid": widget["metadata"]["uid"],
    }
    return {**metadata, "ownerReferences": [owner]}


def set_status(widget, **status):
    if not status.items() <= widget.get("status", {}).items():
        call("PATCH", f"widgets/{name_of(widget)}/status", {"status": status}, allow=[404])


def set_finalizers(widget, finalizers):
    if widget["metadata"].get("finalizers", []) != finalizers:
        metadata = {"finalizers": finalizers, "resourceVersion": widget["metadata"]["resourceVersion"]}
        call("PATCH", f"widgets/{name_of(widget)}", {"metadata": metadata}, allow=[404])


class Informer:
    """Lists and watches, and keeps the objects by name."""

    def __init__(self, plural, wake, first_version=""):
        self.objects, self.has_synced = {}, threading.Event()
        self._plural, self._wake, self._version = plural, wake, first_version
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self):
        while True:
            try:
                listed = call("GET", self._plural, resourceVersion=self._version)
                self.objects, self._version = {name_of(obj): obj for obj in listed["items"]}, ""
                self.has_synced.set()
                self._wake(None)
                for line in _send("GET", self._plural, watch=1, resourceVersion=listed["metadata"]["resourceVersion"]):
                    event = json.loads(line)
                    if event["type"] == "ERROR":
                        break
                    others = {name: obj for name, obj in self.objects.items() if name != name_of(event["object"])}
                    self.objects = others | (
                        {} if event["type"] == "DELETED" else {name_of(event["object"]): event["object"]}
                    )
                    self._wake(event)
            except (ApiError, OSError, http.client.HTTPException):
                time.sleep(0.02)


def run(reconcile, *, on_event=lambda event: None, first_version=""):
    """Reconciles every Widget after each event, and again after an error."""
    events = queue.Queue()
    informer = Informer("widgets", events.put, first_version)
    informer.has_synced.wait()
    while True:
        event = events.get()
        try:
            if event:
                on_event(event)
            for widget in informer.objects.values() if events.empty() else ():
                reconcile(widget)
        except (ApiError, OSError, http.client.HTTPException) as error:
            print("will try again after", repr(error))
            time.sleep(0.02)
            events.put(event)
