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

import kubeling
from tests.differential.answers import DROPPED, answer_of
from tests.differential.seed_objects import NAMESPACE
from tests.parity.context import Server
from tests.support.programs import CACHE
from tests.support.reference import reference_cluster

# Raise this number when a change to the tester makes the cached answers stale.
CACHE_FORMAT = 2
# Some objects say who made them, and the two administrators have different names.
SAME_USER = {"Impersonate-User": "tester", "Impersonate-Group": "system:masters"}
JSON = "application/json"
TABLE = f"{JSON};as=Table;v=v1;g=meta.k8s.io"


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
        for index, case in enumerate(cases):
            if case.route in ("create", "table"):
                accept = TABLE if case.route == "table" else JSON
                reply = self._send("POST", f"{seed.collection}?dryRun=All", case.applied_to(seed.object), accept)
                answers[index] = answer_of(case, *reply)
        if len(answers) < len(cases):
            path = f"{seed.collection}/{seed.name}"
            created = self._send("POST", seed.collection, seed.object)
            try:
                if seed.kind == "CustomResourceDefinition" and created[0] < 300:
                    created = self._established(path)
                for index, case in enumerate(cases):
                    if index not in answers:
                        reply, created = self._update(case, path, created) if created[0] < 300 else (created, created)
                        answers[index] = answer_of(case, *reply)
            finally:
                self._remove(path)
        return [answers[index] for index in range(len(cases))]

    def _established(self, path):
        """Waits until the API server has marked a CustomResourceDefinition as established."""
        for _ in range(600):
            reply = self._send("GET", path)
            conditions = json.loads(reply[1])["status"].get("conditions") or ()
            if any((condition["type"], condition["status"]) == ("Established", "True") for condition in conditions):
                return reply
            time.sleep(0.05)
        raise TimeoutError(f"{path} is not established")

    def _update(self, case, path, stored):
        """The reply, and the stored object, which an API server's own loops may have edited."""
        target = path if case.route == "update" else f"{path}/{case.route}"
        for _ in range(5):
            reply = self._send("PUT", f"{target}?dryRun=All", case.applied_to(json.loads(stored[1])))
            if reply[0] != 409 or "has been modified" not in reply[1]:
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

    def _send(self, method, path, body=None, accept=JSON):
        headers = {**self._server.headers, "Content-Type": JSON, "Accept": accept, **SAME_USER}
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
