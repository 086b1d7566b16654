"""Kubernetes' own controller manager is explored as an operator, and raises no false alarm.

CI tries a few points of one test. `make explore` tries all points of each.
"""

import os
import re

import pytest

from tests.support.programs import program
from tests.testkit.run_pytest import run_pytest

RUNS = int(os.environ.get("KUBELING_EXPLORE_RUNS", 0))
# In 1.34 the Job controller adds up the status in its cache and the pods that still have its finalizer. If the Job is
# stale and the pods are not, a pod is in neither, and it runs one too many. kubernetes/kubernetes#137210 fixes that.
EXTRA_POD = r"its reads were stale after it updated job/work/status.*: pod/work-\* has 3 objects, not 2"
FEW_POINTS = [f"--kubeling-replay={fault}:create:pod/*:1" for fault in ("kill-after", "kill-before", "stale")]
ALL_POINTS = ["--kubeling-explore", "--kubeling-budget=1000"]


@pytest.mark.parametrize("test", ["replicas", "rollout", "claims", "job"] if RUNS else ["replicas"])
@pytest.mark.parametrize("_run", range(RUNS or 1))
def test_only_its_known_flaw_is_found(project, test, _run):
    program("kube-controller-manager")
    points, timeout = (ALL_POINTS, 3600) if RUNS else (FEW_POINTS, 300)
    _, printed = run_pytest(project, f"workloads.py::test_{test}", *points, timeout=timeout)
    has_flaw = test == "job"
    assert re.search(rf": {'1 finding' if has_flaw else 'no findings'} in [1-9]\d* trials", printed), printed
    assert bool(re.search(EXTRA_POD, printed)) == has_flaw, printed
