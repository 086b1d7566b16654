"""Asks a server about cases. Neither server runs controllers, so a stored seed stays as it was written."""

import contextlib
import hashlib
import http.client
import json
import sqlite3
import ssl
import time
import zlib
from functools import cached_property
from urllib.parse import urlencode

import kubeling
from tests.differential.answers import DROPPED, answer_of
from tests.differential.seed_objects import APPLIES, NAMESPACE
from tests.parity.context import PATCH_TYPES, Server
from tests.support.programs import CACHE
from tests.support.reference import reference_cluster

# Raise this number when a change to the tester makes the cached answers stale.
CACHE_FORMAT = 3
# Some objects say who made them, and the two administrators have different names.
SAME_USER = {"Impersonate-User": "tester", "Impersonate-Group": "system:masters"}
JSON = "application/json"
TABLE = f"{JSON};as=Table;v=v1;g=meta.k8s.io"


def _verb_of(case):
    """The route, or the one that a case on `query` stands for, and the parameters."""
    return (case.value or ("get", {})) if case.route == "query" else (case.route, {})


def _start_of(case):
    """How the seed is stored when the case is sent."""
    verb, _ = _verb_of(case)
    return "absent" if verb in ("create", "table", "first-apply") else "applied" if verb == "apply" else "created"


def _request(case, path, stored):
    """The arguments of `Session._send`. Every write is a dry run."""
    (verb, parameters), collection = _verb_of(case), case.seed.collection
    if verb in APPLIES:
        manager = "parity" if verb in ("first-apply", "apply") else "rival"
        parameters = {"fieldManager": manager, **({"force": "true"} if verb == "forced-apply" else {}), **parameters}
    if verb in ("get", "list"):
        return "GET", f"{path if verb == 'get' else collection}?{urlencode(parameters)}"
    query = f"?dryRun=All&{urlencode(parameters)}"
    if verb in ("delete", "deletecollection"):
        return "DELETE", (path if verb == "delete" else collection) + query
    if verb in ("create", "table"):
        return "POST", collection + query, case.applied_to(stored), JSON, TABLE if verb == "table" else JSON
    if verb in APPLIES:
        return "PATCH", path + query, case.applied_to(case.seed.object), PATCH_TYPES["apply"]
    if verb in PATCH_TYPES:
        patch = case.value if case.route == verb and not case.is_unchanged else [] if verb == "json" else {}
        return "PATCH", path + query, patch, PATCH_TYPES[verb]
    return "PUT", (path if verb == "update" else f"{path}/{verb}") + query, case.applied_to(stored)


class Session:
    """A connection to one server, which sends cases and returns their answers."""

    def __init__(self, kubeconfig):
        self._server = Server(kubeconfig)
        self._connection = self._server.connect()
        self._send("POST", "/api/v1/namespaces", {"metadata": {"name": NAMESPACE}})
        self._send("POST", f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts", {"metadata": {"name": "default"}})

    def close(self):
        self._connection.close()

    def answers(self, cases):
        """The answers to the cases of one seed, in their order."""
        seed, answers = cases[0].seed, {}
        path = f"{seed.collection}/{seed.name}"
        for start in ("absent", "created", "applied"):
            if not (chosen := {index: case for index, case in enumerate(cases) if _start_of(case) == start}):
                continue
            with self._stored(seed, path, start) as stored:
                for index, case in chosen.items():
                    reply, stored = self._ask(case, path, stored) if stored[0] < 300 else (stored, stored)
                    answers[index] = answer_of(case, *reply)
        return [answers[index] for index in range(len(cases))]

    @contextlib.contextmanager
    def _stored(self, seed, path, start):
        """Yields the reply that holds the object."""
        if start == "absent":
            yield 200, json.dumps(seed.object), []
            return
        if start == "created":
            reply = self._send("POST", seed.collection, seed.object)
        else:
            reply = self._send("PATCH", f"{path}?fieldManager=parity", seed.object, PATCH_TYPES["apply"])
        try:
            yield self._established(path) if seed.kind == "CustomResourceDefinition" and reply[0] < 300 else reply
        finally:
            self._remove(path)

    def _established(self, path):
        """Waits until the API server has marked a CustomResourceDefinition as established."""
        for _ in range(600):
            reply = self._send("GET", path)
            conditions = json.loads(reply[1])["status"].get("conditions") or ()
            if any((condition["type"], condition["status"]) == ("Established", "True") for condition in conditions):
                return reply
            time.sleep(0.05)
        raise TimeoutError(f"{path} is not established")

    def _ask(self, case, path, stored):
        """The reply, and the stored object, which an API server's own loops may have edited."""
        for _ in range(5):
            reply = self._send(*_request(case, path, json.loads(stored[1])))
            if reply[0] != 409 or "has been modified" not in reply[1] or "resourceVersion" in str(case):
                break
            stored = self._send("GET", path)
        return reply, stored

    def _remove(self, path):
        self._send("DELETE", f"{path}?gracePeriodSeconds=0&propagationPolicy=Background")
        for _ in range(100):
            code, text, _ = self._send("GET", path)
            if code == 404:
                return
            remaining = json.loads(text)
            remaining["metadata"].pop("finalizers", None)
            if remaining["kind"] == "Namespace" and remaining.pop("spec", None):
                self._send("PUT", f"{path}/finalize", remaining)
            elif self._send("PUT", path, remaining)[0] >= 300:
                time.sleep(0.05)
        raise TimeoutError(f"{path} is still there")

    def _send(self, method, path, body=None, content_type=JSON, accept=JSON):
        headers = {**self._server.headers, "Content-Type": content_type, "Accept": accept, **SAME_USER}
        try:
            self._connection.request(method, path, None if body is None else json.dumps(body).encode(), headers)
            response = self._connection.getresponse()
            return response.status, response.read().decode(), response.headers.get_all("Warning") or []
        except (ConnectionResetError, http.client.IncompleteRead, ssl.SSLEOFError):
            # This is how Kubernetes ends a request whose handler has panicked. The next request connects again.
            self._connection.close()
            return DROPPED, json.dumps({"message": "the connection was dropped"}), []


@contextlib.contextmanager
def kubeling_session():
    with kubeling.Cluster(nodes=0, controllers="") as cluster, contextlib.closing(Session(cluster.kubeconfig)) as ours:
        yield ours


class Reference(contextlib.ExitStack):
    """Real Kubernetes, behind a cache on disk. The first answer that is missing starts an API server of its own."""

    def __init__(self, kubeconfig=None):
        super().__init__()
        self._running = kubeconfig
        (CACHE / "kubeling").mkdir(parents=True, exist_ok=True)
        self._cache = sqlite3.connect(CACHE / "kubeling" / f"differential-{CACHE_FORMAT}.db", timeout=600)
        self.callback(self._cache.close)
        self._cache.executescript(
            "PRAGMA journal_mode=WAL; CREATE TABLE IF NOT EXISTS answers (request BLOB PRIMARY KEY, answer BLOB)"
        )

    @cached_property
    def _kubeconfig(self):
        return self._running or self.enter_context(reference_cluster("none"))

    def answers(self, cases):
        seed = json.dumps(cases[0].seed.object)
        keys = [hashlib.sha256(json.dumps([seed, c.route, c.path, c.value]).encode()).digest() for c in cases]
        known = {key: self._cached(key) for key in keys}
        if missing := {key: case for key, case in zip(keys, cases, strict=True) if not known[key]}:
            with contextlib.closing(Session(self._kubeconfig)) as session:
                known.update(zip(missing, session.answers(list(missing.values())), strict=True))
            lasting = [key for key in missing if known[key]["code"] not in (429, 503, 504)]
            rows = [(key, zlib.compress(json.dumps(known[key]).encode())) for key in lasting]
            with self._cache:
                self._cache.executemany("INSERT OR REPLACE INTO answers VALUES (?, ?)", rows)
        return [known[key] for key in keys]

    def _cached(self, key):
        row = self._cache.execute("SELECT answer FROM answers WHERE request = ?", [key]).fetchone()
        return row and json.loads(zlib.decompress(row[0]))
