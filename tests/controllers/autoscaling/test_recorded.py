"""Our autoscaler does what kube-controller-manager's did, sync by sync."""

import json
from datetime import UTC, datetime, timedelta

import pytest

import kubeling
from tests.controllers.autoscaling.__main__ import RECORDED
from tests.controllers.autoscaling.cases import CASES, DEFINITIONS, Case

START = datetime(2030, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize("name", CASES)
def test_a_case_goes_as_it_was_recorded(name):
    with kubeling.Cluster(frozen_at=START) as cluster:
        client = cluster.client()
        for definition in DEFINITIONS if "custom" in name else ():
            client.create(definition)

        def wait_until(seconds):
            cluster.clock.advance(START + timedelta(seconds=seconds) - cluster.clock.now())

        cluster.settle()
        case = Case(cluster, client, name, wait_until)
        CASES[name](case)
        assert case.result() == json.loads((RECORDED / f"{name}.json").read_text())
