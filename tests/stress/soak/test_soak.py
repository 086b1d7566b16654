"""The short form of `make soak`."""

import sys

import pytest

from tests.stress.soak.run import soak


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_churn_loses_nothing_and_what_was_deleted_is_forgotten(tmp_path):
    *_, last = soak(tmp_path, lambda rounds: rounds == 3, round_seconds=0)
    assert all(last["counts"].values())
    # A round has Events about some thirty objects, of which a few may come after the deletion.
    assert last["sizes"]["EventRecorder.histories"] < 30
    assert last["sizes"]["NonResourceHandler._openapi_cache"] == 1
