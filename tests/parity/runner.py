"""Runs black-box scenarios on a cluster, and compares what they see with what real Kubernetes answered."""

import difflib
import json
import runpy
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.parity.context import Context

FOLDER = Path(__file__).parent
# These scenarios are recorded from the real node. Those named states* hold on simulated nodes too.
CONTAINERS = FOLDER / "containers"


def load(*texts, folder=FOLDER):
    """Every function named scenario_* in the folder's scenarios/, as file.name."""
    found = {
        f"{file.stem}.{name.removeprefix('scenario_')}": function
        for file in sorted((folder / "scenarios").glob("*.py"))
        for name, function in runpy.run_path(str(file)).items()
        if name.startswith("scenario_")
    }
    return {name: function for name, function in found.items() if any(text in name for text in texts or [""])}


def run(server, scenario):
    """What the scenario saw, and the error that stopped it, if any."""
    context = Context(server)
    try:
        with context:
            scenario(context)
    except Exception:
        return context.seen, traceback.format_exc(limit=-3)
    return context.seen, ""


def difference(expected, seen):
    lines = []
    for label in {**expected, **seen}:
        want, got = (
            json.dumps(side.get(label, "(not seen)"), indent=1, sort_keys=True).splitlines()
            for side in (expected, seen)
        )
        lines += difflib.unified_diff(want, got, f"{label}: Kubernetes", f"{label}: this cluster", lineterm="", n=2)
    return "\n".join(lines)


def runs_alone(name):
    """Whether the scenario changes its node, and so would disturb others."""
    return name.startswith("states_of_a_changed_node.")


def recording(name, scenario):
    return Path(scenario.__code__.co_filename).parents[1] / "recorded" / f"{name}.json"


def record(server, name, scenario):
    """Keeps only what repeats. Returns the problem, if any."""
    (first, error), (second, second_error) = run(server, scenario), run(server, scenario)
    problem = error or second_error or difference(first, second) or ("" if first else "it saw nothing")
    if not problem:
        recording(name, scenario).write_text(json.dumps(first, indent=1, ensure_ascii=False) + "\n")
    return problem


def check(server, name, scenario):
    """Returns the problem, if any."""
    if not recording(name, scenario).exists():
        return "no recording"
    seen, error = run(server, scenario)
    return error or difference(json.loads(recording(name, scenario).read_text()), seen)


def run_all(action, server, scenarios, at_once):
    """Does `check` or `record` for scenarios side by side, and yields the name and the problem of each."""
    together = [name for name in scenarios if not runs_alone(name)]
    with ThreadPoolExecutor(at_once) as pool:
        yield from zip(together, pool.map(lambda name: action(server, name, scenarios[name]), together), strict=True)
    for name in filter(runs_alone, scenarios):
        yield name, action(server, name, scenarios[name])
