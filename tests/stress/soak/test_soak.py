"""The short form of `make soak`."""

import sys

import pytest

from tests.stress.soak.run import soak


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_round_of_churn_loses_nothing(tmp_path):
    [measurement] = soak(tmp_path, lambda rounds: rounds == 1, round_seconds=0)
    assert all(measurement["counts"].values())
