"""Clients that work on a few ConfigMaps through any replica, and note all that they see."""

import contextlib
import itertools
import random
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from tests.stress.high_availability.linearizability import CONFLICT, DONE, EXISTS, MISSING, UNKNOWN, Operation
from tests.stress.high_availability.watches import Event, Stream
from tests.support.objects import config_map
from tests.support.sessions import MAPS, NOT_SENT, UNANSWERED, version_of
from tests.support.waiting import until

_WRITERS, _WATCHERS = 6, 3
# Clients move on to fresh objects, so that each object's history is short enough to search.
_OPERATIONS_PER_OBJECT = 100
_VERBS = {"get": 3, "list": 1, "no-op": 1, "create": 2, "set": 2, "swap": 3, "delete": 1}
_REFUSALS = {"NotFound": MISSING, "AlreadyExists": EXISTS, "Conflict": CONFLICT}
_PATIENCE_SECONDS = 3
_LAST = "the-end"


def _value(obj):
    return obj.get("data", {}).get("value", "other")


class Record:
    """All that the clients did and saw."""

    def __init__(self):
        self.operations, self.acknowledged, self.streams = defaultdict(list), [], []
        # The operations that each replica has answered.
        self.answered, self.numbers = defaultdict(int), itertools.count()
        self.is_over = threading.Event()


@contextlib.contextmanager
def _sessions(replicas):
    with contextlib.ExitStack() as stack:
        yield {replica: stack.enter_context(replica.session(timeout=_PATIENCE_SECONDS)) for replica in replicas}


def _request(verb, name, value, seen):
    path, obj = f"{MAPS}/{name}", config_map(name, {"value": value})
    return {
        "get": ("GET", path, None, {}),
        "list": ("GET", MAPS, None, {"fieldSelector": f"metadata.name={name}"}),
        "no-op": ("PATCH", path, {}, {}),
        "create": ("POST", MAPS, obj, {}),
        "set": ("PATCH", path, {"data": obj["data"]}, {}),
        "swap": ("PUT", path, obj | {"metadata": {"name": name, "resourceVersion": str(seen and seen.version)}}, {}),
        "delete": ("DELETE", path, None, {}),
    }[verb]


def _operate(record, call, verb, name, value, seen):
    """Returns whether it was answered, and the object's version if that was shown."""
    method, path, body, query = _request(verb, name, value, seen)
    began = time.monotonic()
    reply = call.attempt(method, path, body, **query)
    ended, is_read = time.monotonic(), verb in ("get", "list", "no-op")
    shown = None
    # A 503 claims that nothing was done, so the checker treats the operation as never applied.
    if reply.code in (NOT_SENT, 503) or (is_read and reply.code == UNANSWERED):
        return False, None
    if reply.code in (UNANSWERED, 500, 504):
        outcome = UNKNOWN
    elif reply.code >= 300:
        outcome = _REFUSALS[reply.body["reason"]]
    elif verb == "delete":
        outcome = DONE
    else:
        obj = next(iter(reply.body["items"]), None) if verb == "list" else reply.body
        outcome, shown = (DONE, Event(version_of(obj), name, _value(obj))) if obj else (MISSING, None)
    if is_read:
        verb, value = "read", shown and shown.value
    elif shown:
        record.acknowledged.append(shown._replace(value=value))
    record.operations[name].append(Operation(verb, began, ended, outcome, value, seen and seen.value))
    return outcome != UNKNOWN, shown


def _write(record, replicas, choose):
    seen, shunned_until = {}, dict.fromkeys(replicas, 0)
    with _sessions(replicas) as sessions:
        while not record.is_over.is_set():
            number = next(record.numbers)
            name = f"r{number // (2 * _OPERATIONS_PER_OBJECT)}-{choose.randrange(2)}"
            [verb] = choose.choices(list(_VERBS), list(_VERBS.values()))
            verb = "get" if verb == "swap" and name not in seen else verb
            replica = choose.choice(
                [candidate for candidate in replicas if shunned_until[candidate] < time.monotonic()] or replicas
            )
            is_answered, shown = _operate(record, sessions[replica], verb, name, f"v{number}", seen.get(name))
            if shown:
                seen[name] = shown
            if is_answered:
                record.answered[replica] += 1
            else:
                shunned_until[replica] = time.monotonic() + choose.uniform(0, 2 * _PATIENCE_SECONDS)
                time.sleep(0.05)


def _watch(record, replicas, choose):
    """Resumes on any replica, a second at a time, until it has seen the last write of the run."""
    stream, attempts_left = None, 60
    with _sessions(replicas) as sessions:
        while not (stream and _LAST in {*stream.listed, *(event.name for _, event in stream.events[-100:])}):
            attempts_left -= record.is_over.is_set()
            assert attempts_left, "a watch never reached the end"
            call = sessions[choose.choice(replicas)]
            if stream:
                stream = _follow(call, stream)
            elif (reply := call.attempt("GET", MAPS)).code == 200:
                listed = {item["metadata"]["name"]: _value(item) for item in reply.body["items"]}
                record.streams.append(stream := Stream(version_of(reply.body), listed))
            time.sleep(0.05)


def _follow(call, stream):
    for event in call.watch(MAPS, stream.end, seconds=1):
        type_, obj = event["type"], event["object"]
        if type_ == "ERROR":
            assert obj["code"] == 410, obj
            return None
        value = None if type_ == "DELETED" else _value(obj)
        stream.events.append((type_, Event(version_of(obj), obj["metadata"]["name"], value)))
    return stream


@contextlib.contextmanager
def busy_clients(replicas, seed):
    """Runs the clients during the block. The replicas must be healthy when it ends."""
    record, choose = Record(), random.Random(seed)
    with ThreadPoolExecutor(_WRITERS + _WATCHERS) as pool:
        writers, watchers = (
            [pool.submit(work, record, replicas, random.Random(choose.random())) for _ in range(count)]
            for work, count in ((_write, _WRITERS), (_watch, _WATCHERS))
        )
        try:
            yield record
        finally:
            record.is_over.set()
        for writer in writers:
            writer.result()
        with replicas[0].session() as call:
            until(lambda: call.attempt("POST", MAPS, config_map(_LAST, {"value": _LAST})).code in (201, 409))
        for watcher in watchers:
            watcher.result()
