"""A sample of cases with the reference's answers, one file for each file of seeds.

A recording is JSON lines: a seed, then its cases. It needs nothing else, so seeds and the tester can change freely.
An accepted object is kept as its difference from the unchanged seed's.
"""

import json
import re
from pathlib import Path

from tests.differential.answers import digest, flattened
from tests.differential.cases import Case
from tests.differential.seed_objects import Seed

FOLDER = Path(__file__).with_name("recorded")
# A few cases are dozens of times as long as the others, and are not recorded.
LONGEST_CASE = 900


def _line(value):
    text = json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    return re.sub("a{12,}", lambda run: f"<{len(run[0])} a>", text)


def _parsed(line):
    return json.loads(re.sub(r"<(\d+) a>", lambda run: "a" * int(run[1]), line))


def _packed(answer, before):
    if "object" not in answer:
        return answer
    fields = answer["object"]
    changed = {path: value for path, value in fields.items() if repr(value) != repr(before.get(path, ...))}
    owners = {"owners": digest(answer["owners"])} if "owners" in answer else {}
    return {**answer, **owners, "object": [changed, [path for path in before if path not in fields]]}


def _unpacked(answer, before):
    if "object" not in answer:
        return answer
    changed, removed = answer["object"]
    return {**answer, "object": {path: value for path, value in before.items() if path not in removed} | changed}


class _Baselines(dict):
    """The fields that a route answers with for the unchanged seed, as far as they are known."""

    def __init__(self, seed):
        super().__init__(create=flattened(seed.object), table={})

    def __missing__(self, route):
        return self["create"]

    def learn(self, case, answer):
        if case.is_unchanged and "object" in answer:
            self[case.route] = answer["object"]


def write(name, answered):
    """`answered` has, for each seed, pairs of a case and its answer."""
    lines = []
    for seed, pairs in answered.items():
        lines.append(_line(seed.object))
        baselines = _Baselines(seed)
        for case, answer in pairs:
            line = _line([*case[1:], _packed(answer, baselines[case.route])])
            if case.is_unchanged or len(line) <= LONGEST_CASE:
                lines.append(line)
                baselines.learn(case, answer)
    FOLDER.mkdir(exist_ok=True)
    (FOLDER / f"{name}.jsonl").write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def read(file):
    answered = {}
    for entry in map(_parsed, file.read_text(encoding="utf-8").splitlines()):
        if type(entry) is dict:
            seed = Seed(entry, file.stem)
            baselines, answered[seed] = _Baselines(seed), []
            continue
        route, change, path, value, packed = entry
        case, answer = Case(seed, route, change, tuple(path), value), _unpacked(packed, baselines[route])
        baselines.learn(case, answer)
        answered[seed].append((case, answer))
    return answered
