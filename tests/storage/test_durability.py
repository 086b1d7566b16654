"""A server on SQLite, under kills and on a disk that fails."""

import resource
import signal
from functools import partial

import pytest

from tests.stress.sqlite_kills import survive_kills
from tests.support.objects import config_map
from tests.support.processes import run_kubeling, up
from tests.support.sessions import MAPS, Session
from tests.support.waiting import until


def test_kills_under_load_lose_nothing(tmp_path):
    assert survive_kills(tmp_path, lambda counts: counts["kills under load"] == 2)["acknowledged writes"]


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux can limit a running process")
def test_a_full_disk_refuses_writes_until_there_is_room(tmp_path):
    def limit_files(size):
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    def create(name):
        return call.attempt("POST", MAPS, config_map(name, {"text": "x" * 200_000}, labels={"mine": "yes"}))

    def stored():
        return {item["metadata"]["name"] for item in call("GET", MAPS, labelSelector="mine")["items"]}

    with up(tmp_path) as server, Session(server.kubeconfig) as call:
        limit_files((tmp_path / "kubeling.db-wal").stat().st_size + 500_000)
        codes = {name: create(name).code for name in (f"map-{number}" for number in range(20))}
        acknowledged = {name for name, code in codes.items() if code == 201}
        assert set(codes.values()) == {201, 500}

        limit_files(1024)
        assert "cannot write to the database" in create("refused").body["message"]
        assert (call.code("/readyz"), call.code("/livez"), stored()) == (500, 200, acknowledged)

        limit_files(resource.RLIM_INFINITY)
        until(lambda: call.code("/readyz") == 200)
        assert create("later").code == 201
        _, log = server.stop(signal.SIGKILL)
    assert "the database takes writes again" in log
    assert "Traceback" not in log
    no_room = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (0, 0))
    refusal = run_kubeling("up", "--data-dir", tmp_path, preexec_fn=no_room)
    assert (
        refusal.stderr == f"Error: cannot use the data folder {tmp_path}: File too large. Choose another --data-dir\n"
    )
    with up(tmp_path) as server, Session(server.kubeconfig) as call:
        assert stored() == acknowledged | {"later"}
