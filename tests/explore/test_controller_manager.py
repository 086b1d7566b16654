"""Kubernetes' own controller manager is explored as an operator, and raises no false alarm.

CI tries a few points of one test. `make explore` tries all points of each.
"""

import os
import re

import pytest

from tests.support.programs import program
from tests.testkit.run_pytest import run_pytest

RUNS = int(os.environ.get("KUBELING_EXPLORE_RUNS", 0))
FEW_POINTS = [f"--kubeling-replay={fault}:create:pod/*:1" for fault in ("kill-after", "kill-before", "stale")]
ALL_POINTS = ["--kubeling-explore", "--kubeling-budget=1000"]

# In 1.34 the Job controller adds up the status in its cache and the pods that still have its finalizer. If the Job is
# stale and the pods are not, a pod is in neither, and it runs one too many. kubernetes/kubernetes#137210 fixes that.
EXTRA_POD = "pod/work-* has 3 objects, not 2"
# The StatefulSet controller skips a claim that its cache lacks, and deletes the pod that should have come to own it.
# That shows only if the test scales down while the cache is stale.
LEAKED_CLAIM = "persistentvolumeclaim/data-db-1 was left behind"
# The findings that each test may end with.
OUTCOMES = {"replicas": [[]], "rollout": [[]], "claims": [[], [LEAKED_CLAIM]], "job": [[EXTRA_POD]]}


@pytest.mark.parametrize("test", OUTCOMES if RUNS else ["replicas"])
@pytest.mark.parametrize("_run", range(RUNS or 1))
def test_only_its_known_flaws_are_found(project, test, _run):
    program("kube-controller-manager")
    points, timeout = (ALL_POINTS, 3600) if RUNS else (FEW_POINTS, 300)
    _, printed = run_pytest(project, f"workloads.py::test_{test}", *points, timeout=timeout)
    summary = re.search(r": (no|\d+) findings? in [1-9]\d* trials", printed)
    assert summary, printed
    known = [flaw for flaw in (EXTRA_POD, LEAKED_CLAIM) if flaw in printed]
    assert known in OUTCOMES[test], printed
    assert summary[1] == str(len(known) or "no"), printed
