"""The table of the conformance tests that are newer than the suite that can be built."""

import pytest
import yaml

from tests.parity import runner
from tests.support.programs import ROOT

TABLE = yaml.safe_load((runner.FOLDER / "newer_conformance.yaml").read_text())


def named(field):
    return sorted({name for entry in TABLE.values() for name in entry.get(field, ())})


def test_each_has_scenarios_or_else_a_reason():
    assert [name for name, entry in TABLE.items() if ("scenarios" in entry) == ("reason" in entry)] == []


def test_every_scenario_that_it_names_exists_and_is_recorded():
    scenarios = runner.load() | runner.load(folder=runner.CONTAINERS)
    recorded = {name for name, scenario in scenarios.items() if runner.recording(name, scenario).exists()}
    assert [name for name in named("scenarios") if name not in recorded] == []


@pytest.mark.parametrize("test", named("tests"))
def test_every_test_that_it_names_exists(test):
    path, name = test.split("::")
    assert f"def {name}(" in (ROOT / path).read_text()
