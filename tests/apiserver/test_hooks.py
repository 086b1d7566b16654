"""Request hooks on `LocalApi`. The test kit's tests cover them on HTTP."""

import contextlib

import pytest

from kubeling._apimachinery.errors import ConflictError, NotFoundError
from kubeling._apimachinery.identity import ADMIN
from kubeling._apimachinery.resources import CONFIG_MAPS, Ref
from kubeling._apiserver.hooks import RequestHook
from kubeling._apiserver.registry.local_api import LocalApi
from tests.support.objects import config_map

MAP, REF = config_map("a", namespace="default"), Ref(CONFIG_MAPS, "default", "a")


class Recorder(RequestHook):
    """Notes each call that it gets in a list that it shares with other hooks."""

    def __init__(self, name, calls):
        self.name, self.calls = name, calls

    async def before_request(self, request):
        self.calls.append((self.name, request.info.verb, request.name, request.user))

    async def after_request(self, request, reply):
        self.calls.append((self.name, reply.code))


class Refuser(RequestHook):
    async def before_request(self, request):
        raise ConflictError("refused")


class ReplyLoser(RequestHook):
    async def after_request(self, request, reply):
        reply.is_lost = True


class FirstEventOnly(RequestHook):
    async def watch_events(self, request, batches):
        async with contextlib.aclosing(batches):
            yield (await anext(batches))[:1]


@pytest.fixture
def run(cluster):
    """Runs a function of a `LocalApi` that has these hooks."""
    control_plane = cluster._host
    return lambda use, *hooks: control_plane.run(use(LocalApi(control_plane.plane.registry, ADMIN, "t", hooks=hooks)))


def test_hooks_nest_around_a_request(run):
    calls = []
    run(lambda api: api.create(CONFIG_MAPS, MAP), Recorder("outer", calls), Recorder("inner", calls))
    assert calls == [("outer", "create", "a", ADMIN), ("inner", "create", "a", ADMIN), ("inner", 200), ("outer", 200)]


def test_a_refused_write_is_not_carried_out(run):
    calls = []
    with pytest.raises(ConflictError):
        run(lambda api: api.create(CONFIG_MAPS, MAP), Refuser(), Recorder("inner", calls))
    assert calls == [("inner", 409)]
    with pytest.raises(NotFoundError):
        run(lambda api: api.get(REF))


def test_a_write_whose_reply_is_lost_is_committed(run):
    with pytest.raises(ConnectionError):
        run(lambda api: api.create(CONFIG_MAPS, MAP), ReplyLoser())
    assert run(lambda api: api.get(REF))["metadata"]["name"] == "a"


def test_a_hook_filters_and_ends_a_watch(run):
    async def watch(api):
        return [event async for events in api.watch(CONFIG_MAPS, since="") for event in events]

    run(lambda api: api.create(CONFIG_MAPS, MAP))
    assert [event.type for event in run(watch, FirstEventOnly())] == ["ADDED"]
