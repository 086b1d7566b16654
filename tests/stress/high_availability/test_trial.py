"""The short trial, and proof that its checkers can fail."""

import sys

import pytest

from tests.stress.high_availability import faulty
from tests.stress.high_availability.clients import busy_clients
from tests.stress.high_availability.linearizability import (
    CONFLICT,
    DONE,
    EXISTS,
    MISSING,
    UNKNOWN,
    Operation,
    is_linearizable,
)
from tests.stress.high_availability.replicas import running_replicas
from tests.stress.high_availability.trial import faults_in, run_trial
from tests.stress.high_availability.watches import Event, Stream, watch_faults
from tests.support.etcd import running_etcd
from tests.support.waiting import until


def test_clients_see_one_copy_while_replicas_and_members_are_killed_and_paused(tmp_path):
    def disrupt(trial):
        trial.kill(trial.replicas[0], trial.leading_member())
        trial.pause(trial.leading_member(), 1)
        trial.pause(trial.replicas[1], 1)

    counts = run_trial(tmp_path, disrupt)
    assert counts["operations checked"] > 300
    assert counts["watch events checked"] > 100


def test_each_checker_finds_the_fault_that_was_planted_for_it(tmp_path):
    command = [sys.executable, faulty.__file__]
    with (
        running_etcd() as etcd,
        running_replicas(tmp_path, etcd, 2, command=command) as replicas,
        busy_clients(replicas, seed=0) as record,
    ):
        until(lambda: len(record.acknowledged) > 150)
    assert {checker for checker, found in faults_in(record).items() if found} == {"linearizability", "watches"}


MADE = Operation("create", 0, 1, DONE, "a")


@pytest.mark.parametrize(
    ("verdict", "rest"),
    [
        (True, [("set", 2, 9, DONE, "b"), ("read", 3, 4, DONE, "a"), ("read", 5, 6, DONE, "b")]),
        (False, [("set", 2, 9, DONE, "b"), ("read", 3, 4, DONE, "b"), ("read", 5, 6, DONE, "a")]),
        (False, [("set", 2, 3, DONE, "b"), ("read", 4, 5, DONE, "a")]),
        (False, [("read", 2, 3, MISSING)]),
        (True, [("swap", 2, 5, CONFLICT, "b", "a"), ("swap", 3, 4, DONE, "c", "a")]),
        (False, [("swap", 2, 5, DONE, "b", "a"), ("swap", 3, 4, DONE, "c", "a")]),
        (False, [("swap", 2, 3, CONFLICT, "b", "a")]),
        (False, [("delete", 2, 3, DONE), ("create", 4, 5, EXISTS, "b")]),
        (True, [("set", 2, 3, UNKNOWN, "b"), ("read", 4, 5, DONE, "a"), ("read", 6, 7, DONE, "b")]),
        (False, [("read", 2, 3, DONE, "b"), ("set", 4, 5, UNKNOWN, "b")]),
        (False, [("delete", 2, 3, UNKNOWN), ("create", 4, 5, DONE, "b"), ("read", 6, 7, MISSING)]),
    ],
)
def test_the_verdict_on_a_small_history(verdict, rest):
    assert is_linearizable([MADE, *(Operation(*fields) for fields in rest)]) is verdict


@pytest.mark.parametrize(
    ("versions", "fault"),
    [([2, 3, 4], ""), ([2, 3], ""), ([2, 4], "missed"), ([2, 3, 3, 4], "came after"), ([3, 2, 4], "came after")],
)
def test_the_verdict_on_a_small_watch(versions, fault):
    written = {version: Event(version, "a", f"v{version}") for version in (2, 3, 4)}
    found = list(
        watch_faults(
            [Stream(1, {"a": "v1"}, [("MODIFIED", written[version]) for version in versions])], written.values()
        )
    )
    assert [fault in problem for problem in found] == [True] * bool(fault)
