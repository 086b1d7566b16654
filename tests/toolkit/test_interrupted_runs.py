"""Runs on one set that are killed, that stall, or that overlap."""

import itertools
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import kubeling
from kubeling._toolkit.apply import applyset_lock
from tests.toolkit.objects import (
    KINDS,
    NAMESPACES,
    account,
    actions,
    config,
    everywhere,
    living,
    namespace,
    secret,
    thing,
)

pytestmark = everywhere

SHOP = {"applyset": "shop", "prune": True}


@pytest.mark.usefixtures("no_renewals")
@pytest.mark.parametrize("next_input", ["the same", "another"])
def test_a_run_killed_at_any_write_is_mended_by_the_next(request, client, relay, relayed, names, next_input):
    """Reads leave nothing behind, so dying at one is the same as dying at the next write."""
    far = client.create(namespace(names()))["metadata"]["name"]
    old = [config("stays"), config("goes"), account("robot", namespace=far)]
    new = [config("stays", {"new": "1"}), thing("v1", "LimitRange", "limits"), secret("token")]
    if next_input == "another":
        request.getfixturevalue("impatient")
    last, expected = (new, {"stays", "limits", "token"}) if next_input == "the same" else (old[:1], {"stays"})
    # On the reference CI tries every fourth write, and `make killed-releases` all of them.
    is_sample = request.node.callspec.params["kubeconfig"] == "reference" and not os.environ.get("KUBELING_EVERY_WRITE")
    for number in itertools.count(step=4 if is_sample else 1):
        client.apply(old, **SHOP)
        if not relay.kills_at(number, lambda: relayed.apply(new, **SHOP)):
            break
        client.apply(last, **SHOP)
        assert living(client, "cm,limits,secret") - {"shop"} == expected
        assert living(client, "sa", namespace=far) == set()
        annotations = client.get("secret/shop")["metadata"]["annotations"]
        assert (annotations[KINDS], annotations[NAMESPACES]) == (
            ",".join(sorted(manifest["kind"] for manifest in last)),
            "",
        )
        assert "kubeling.dev/run" not in annotations
    assert number >= 8


def test_the_first_run_and_a_deletion_can_be_killed_too(client, relay, relayed):
    members = [config("a"), account("robot")]
    for number in range(6):
        relay.kills_at(number, lambda: relayed.apply(members, **SHOP))
        client.apply(members, **SHOP)
        assert relay.kills_at(number, lambda: relayed.delete(applyset="shop"))
        client.delete(applyset="shop")
        assert living(client, "cm,sa,secret") == set()


def test_a_second_run_is_refused_while_the_first_is_alive(other, relay, relayed, monkeypatch):
    monkeypatch.setattr(applyset_lock, "RENEWAL_SECONDS", 0.05)
    refusals = []

    def second_run():
        with pytest.raises(kubeling.RefusedError, match="another run is changing the set") as refusal:
            other.apply(config("second"), **SHOP)
        refusals.append(refusal)

    relay.before("PATCH", "/first", second_run)
    relayed.apply([account("early"), config("first")], **SHOP)
    assert refusals
    assert living(other, "cm,sa") == {"early", "first"}


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize("stall", [("PATCH", "/a"), ("GET", "/configmaps"), ("DELETE", "/b")])
def test_a_stalled_run_does_not_prune_what_its_successor_applied(other, relay, relayed, stall):
    """The hard case is the last: the delete is on its way, and applying `b` again changes none of its fields."""
    other.apply([config("a"), config("b")], **SHOP)
    successor = partial(other.apply, [config("a"), config("b"), config("c")], **SHOP)
    # The run's first write takes the set.
    relay.before("PATCH", "/shop", lambda: relay.before(*stall, successor))
    with pytest.raises(kubeling.RefusedError, match="another run has taken over"):
        relayed.apply(config("a", {"key": "new"}), **SHOP)
    assert living(other, "cm") == {"a", "b", "c"}


@pytest.mark.usefixtures("impatient")
def test_what_a_stalled_run_applies_too_late_is_still_recorded(other, relay, relayed):
    relay.before("PATCH", "/late", lambda: other.apply(config("a"), **SHOP))
    with pytest.raises(kubeling.RefusedError):
        relayed.apply(account("late"), **SHOP)
    assert actions(other.apply(config("a"), **SHOP)) == {"ConfigMap/a": "unchanged", "ServiceAccount/late": "pruned"}


def test_of_two_runs_that_start_together_exactly_one_goes_ahead(relay, client):
    together, met = threading.Barrier(2, timeout=30), itertools.count()

    def answer(request):
        if request.is_dry_run:
            return
        if request.matches("POST", "/secrets") and next(met) < 2:
            together.wait()
        if request.matches("PATCH", ("/left", "/right")):
            loser_has_seen_it.wait(30)

    loser_has_seen_it = threading.Event()
    relay.answer = answer

    def progress(change):
        if change.action == "waiting":
            loser_has_seen_it.set()

    with (
        kubeling.connect(relay.kubeconfig, namespace=client.namespace, progress=progress) as shared,
        ThreadPoolExecutor() as pool,
    ):
        runs = {name: pool.submit(shared.apply, config(name), **SHOP) for name in ("left", "right")}
        [winner] = [name for name, run in runs.items() if not run.exception()]
    assert living(client, "cm") == {winner}
