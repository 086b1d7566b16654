"""The list-and-watch loop, against a server that follows a script."""

import asyncio
import contextlib

import pytest

from kubeling._apimachinery.api import ApiWatchEvent, EventType, Listing
from kubeling._apimachinery.errors import GoneError, TransportError
from kubeling._apimachinery.resources import PODS
from kubeling._client.reflector import list_and_watch, relist_events


def pod(uid, version):
    return {"metadata": {"uid": uid, "resourceVersion": str(version)}}


def added(version):
    return [ApiWatchEvent(EventType.ADDED, pod("a", version))]


class ScriptedApi:
    """Each list gives the next listing. Each watch gives the next batches, and raises any error among them."""

    def __init__(self, listings, watches):
        self._listings, self._watches, self.watched_since = iter(listings), iter(watches), []

    async def list(self, *_, **__):
        return next(self._listings)

    async def watch(self, *_, since, **__):
        self.watched_since.append(since)
        for step in next(self._watches):
            if isinstance(step, Exception):
                raise step
            yield step


def first_updates(count, api, on_error=lambda *_: None, **options):
    async def read():
        async with contextlib.aclosing(list_and_watch(api, PODS, on_error=on_error, **options)) as updates:
            return [await anext(updates) for _ in range(count)]

    return asyncio.run(read())


@pytest.mark.parametrize("ending", [[], [TransportError("lost")]], ids=["ends", "breaks"])
def test_a_watch_resumes_after_its_last_event(ending):
    api = ScriptedApi([Listing([], "1")], [[added(2), *ending], [added(3)]])
    assert first_updates(3, api) == [Listing([], "1"), added(2), added(3)]
    assert api.watched_since == ["1", "2"]


def test_expired_history_leads_to_a_new_list():
    api = ScriptedApi([Listing([], "7")], [[GoneError("too old")], [added(8)]])
    assert first_updates(2, api, since="1") == [Listing([], "7"), added(8)]
    assert api.watched_since == ["1", "7"]


def test_the_retry_policy_counts_failures_in_a_row_and_may_give_up():
    lost, counts = TransportError("lost"), []

    def give_up_at_two(error, failures):
        counts.append(failures)
        if failures == 2:
            raise error

    with pytest.raises(TransportError, match="lost"):
        first_updates(2, ScriptedApi([], [[lost], [added(2)], [lost], [lost]]), give_up_at_two, since="1")
    assert counts == [1, 1, 2]


def test_a_new_list_becomes_the_events_that_were_missed():
    known, listed = (
        [pod("same", 1), pod("changed", 2), pod("gone", 3)],
        [pod("same", 1), pod("changed", 4), pod("new", 5)],
    )
    assert relist_events(known, listed) == [("DELETED", known[2]), ("MODIFIED", listed[1]), ("ADDED", listed[2])]
