"""Three replicas on three members of etcd, under kills and pauses. What their clients saw is then checked."""

import json
import time
from collections import Counter

from tests.stress.high_availability.clients import busy_clients
from tests.stress.high_availability.linearizability import UNKNOWN, is_linearizable
from tests.stress.high_availability.replicas import running_replicas
from tests.stress.high_availability.watches import watch_faults
from tests.support.etcd import running_etcd
from tests.support.objects import deployment
from tests.support.sessions import DEPLOYMENTS, has_rolled_out
from tests.support.waiting import until

# Compaction is so frequent that a long pause leaves a replica behind etcd's history.
_COMPACTION = "--etcd-compaction-interval", "3s"


class Trial:
    """The replicas and etcd members of a running trial, with the ways to disrupt them."""

    def __init__(self, etcd, replicas, record):
        self.etcd, self.replicas, self.counts, self._record = etcd, replicas, Counter(), record

    def leading_member(self):
        def find():
            statuses = json.loads(self.etcd.attempt("endpoint", "status", "-w", "json").stdout or "null") or ()
            return [
                status["Endpoint"]
                for status in statuses
                if status["Status"].get("leader") == status["Status"]["header"]["member_id"]
            ]

        return self.etcd.members[self.etcd.urls.index(until(find)[0])]

    def kill(self, *victims):
        for victim in victims:
            victim.kill()
            self.counts[f"{type(victim).__name__.lower()}s killed"] += 1
        self._await_progress_without(victims)
        for victim in victims:
            victim.start()
        self.await_recovery()

    def pause(self, victim, seconds):
        victim.pause()
        self.counts[f"{type(victim).__name__.lower()}s paused"] += 1
        try:
            time.sleep(seconds)
            self._await_progress_without([victim])
        finally:
            victim.resume()
        self.await_recovery()

    def await_recovery(self, replicas=None):
        """Waits until every replica answers again."""
        answered = self._record.answered
        before = {replica: answered[replica] for replica in (self.replicas if replicas is None else replicas)}
        until(lambda: all(answered[replica] >= count + 20 for replica, count in before.items()))

    def _await_progress_without(self, victims):
        if sum(victim in self.etcd.members for victim in victims) < 2:
            self.await_recovery([replica for replica in self.replicas if replica not in victims])


def faults_in(record):
    """Returns the faults in a record, keyed by the checker that found them."""
    histories = record.operations.items()
    return {
        "linearizability": [
            sorted(history, key=lambda it: it.began) for _, history in histories if not is_linearizable(history)
        ],
        "watches": list(watch_faults(record.streams, record.acknowledged)),
    }


def run_trial(folder, disrupt, seed=0):
    """Calls `disrupt` with the `Trial` while the clients work. Returns the counts."""
    with running_etcd(3) as etcd, running_replicas(folder, etcd, 3, *_COMPACTION) as replicas:
        with busy_clients(replicas, seed) as record:
            trial = Trial(etcd, replicas, record)
            trial.await_recovery()
            disrupt(trial)
        with replicas[-1].session() as call:
            until(lambda: call.attempt("POST", DEPLOYMENTS, deployment("web", 3)).code in (201, 409))
            until(
                lambda: (reply := call.attempt("GET", f"{DEPLOYMENTS}/web")).code == 200 and has_rolled_out(reply.body)
            )
    faults = faults_in(record)
    assert not any(faults.values()), {name: found[:1] for name, found in faults.items()}
    log = "".join(replica.log for replica in replicas)
    assert "Traceback" not in log, log
    outcomes = Counter(operation.outcome for history in record.operations.values() for operation in history)
    return {
        **trial.counts,
        "terms of a leader": log.count("runs the controllers"),
        "reloads after a compaction": log.count("compacted past"),
        "operations checked": outcomes.total(),
        "of unknown outcome": outcomes[UNKNOWN],
        "watch events checked": sum(len(stream.events) for stream in record.streams),
    }
