"""Whole requests with mutated objects of every kind, on a cluster whose controllers then work on what was stored."""

import contextlib
import json
import logging
from datetime import timedelta
from random import Random
from urllib.parse import urlencode

import kubeling
from tests.differential import seed_objects
from tests.parity.context import PATCH_TYPES, Server
from tests.stress.fuzz.mutations import ODD_TEXTS, mutated_value
from tests.support.wire import Wire, request

TABLE = "application/json;as=Table;g=meta.k8s.io;v=v1"
PARAMETERS = ("resourceVersion", "limit", "continue", "labelSelector", "fieldSelector", "gracePeriodSeconds", "dryRun")
# A stored object of these kinds could make the server dial a mutated address, or refuse all that follows.
DRY_RUN_ONLY = {*seed_objects.NEVER_STORED, "CustomResourceDefinition", "ResourceQuota", "LimitRange"}
# A mutated count in these fields could have a controller make two billion objects.
COUNTS = ("replicas", "parallelism", "completions")


class TracebackCollector(logging.Handler):
    """A log handler that collects tracebacks, whether a request or a controller caused them."""

    def __init__(self):
        super().__init__(logging.ERROR)
        self.examples, self.last_request = {}, ""

    def emit(self, record):
        text = self.format(record)
        self.examples.setdefault(tuple(text.splitlines()[-4:-1]), f"{text[-900:]}\nafter {self.last_request:.300}")


def fuzz_requests(count, seed=0):
    """Returns how many requests succeeded, and the faults."""
    random, seeds, faults, accepted = Random(seed), seed_objects.load(), TracebackCollector(), 0
    with contextlib.ExitStack() as stack:
        logging.getLogger("kubeling").addHandler(faults)
        stack.callback(logging.getLogger("kubeling").removeHandler, faults)
        cluster = stack.enter_context(kubeling.Cluster())
        cluster.client().create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": seed_objects.NAMESPACE}})
        server = Server(cluster.kubeconfig)
        wire = stack.enter_context(Wire(server.url.port))
        while count > 0:
            for method, target, body, content_type in _lifecycle_requests(random, random.choice(seeds)):
                faults.last_request, count = f"{method} {target}", count - 1
                headers = {"Authorization": server.headers["Authorization"], "Content_Type": content_type}
                data = b"" if body is None else json.dumps(body).encode()
                accepted += wire.send(request(method, target, data, Accept=TABLE, **headers)).answer().code < 300
                if method != "GET":
                    cluster.clock.advance(timedelta(seconds=random.choice((0, 0, 0, 40))))
    return accepted, list(faults.examples.values())


def _lifecycle_requests(random, seed):
    def mutated():
        changed = mutated_value(random, seed.object)
        return mutated() if _asks_for_many(changed) else changed

    dry = {"dryRun": "All"} if seed.kind in DRY_RUN_ONLY else {}
    one, writing = f"{seed.collection}/{seed.name}", f"?{urlencode({'fieldManager': 'fuzz', **dry})}"
    odd_query = f"?{urlencode({random.choice(PARAMETERS): random.choice(ODD_TEXTS)})}"
    yield "POST", seed.collection + writing, mutated(), "application/json"
    yield "POST", seed.collection + writing, seed.object, "application/json"
    for _ in range(5):
        content_type = random.choice(
            ["application/json", *(PATCH_TYPES[type_] for type_ in ("merge", "strategic", "apply"))]
        )
        target = one + random.choice(("", "", "/status")) + writing
        yield "PUT" if content_type == "application/json" else "PATCH", target, mutated(), content_type
    yield "GET", seed.collection + odd_query, None, None
    yield "DELETE", one + odd_query, None, None
    yield "PATCH", one + writing, {"metadata": {"finalizers": None}}, PATCH_TYPES["merge"]
    yield "DELETE", f"{one}?gracePeriodSeconds=0", None, None


def _asks_for_many(value):
    if not isinstance(value, dict):
        return False
    counts = (value.get(key) for key in COUNTS)
    return any(isinstance(count, int) and count > 100 for count in counts) or any(map(_asks_for_many, value.values()))
