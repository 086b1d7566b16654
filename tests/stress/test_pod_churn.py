"""The short form of `make churn`."""

from tests.stress.pod_churn import leftovers
from tests.support.containers import require_containers


def test_real_pods_leave_nothing_behind():
    require_containers()
    assert leftovers(at_once=3, in_all=6) == {}
