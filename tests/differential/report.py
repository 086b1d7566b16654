"""Counts agreement, and groups what disagrees by its likely cause."""

import re
from collections import Counter, defaultdict

from tests.differential.answers import DROPPED, difference, difference_in_words


def _signature(lines, words=()):
    """A key that groups one fault in different places: the first cause, cut to the last two names of its field."""
    line = lines[1] if len(lines) > 1 and lines[0].startswith("Kubernetes") else " ".join([lines[0], *words[:1]])
    line = re.sub(r'\[[^]]*]|"[^"]*"|: Kubernetes .*', "", line)
    return re.sub(r"(?:\w+\.)+(\w+\.\w+)", r"\1", line)[:100]


def _shortened(text):
    return re.sub("a{12,}", lambda run: f"a*{len(run[0])}", text)


class Report:
    """The tally of compared cases, and the lines that print it."""

    def __init__(self):
        self.cases, self.agreed, self.same_words = Counter(), Counter(), Counter()
        self.accepted, self.routes, self.refused_seeds = 0, Counter(), []
        self.unanswered, self.server_errors = [], 0
        self.disagreements, self.other_words = defaultdict(list), defaultdict(list)

    def add(self, case, theirs, ours):
        if theirs["code"] == DROPPED != ours["code"]:
            self.unanswered.append(case)
            return
        kind, words = case.seed.kind, difference_in_words(theirs, ours)
        self.cases[kind] += 1
        self.routes[case.route] += 1
        self.server_errors += theirs["code"] != ours["code"] == 500
        self.accepted += theirs["code"] < 300
        if lines := difference(theirs, ours):
            self.disagreements[_signature(lines, words)].append((case, [*lines[:4], *(f"({w})" for w in words[:3])]))
            return
        self.agreed[kind] += 1
        if words:
            self.other_words[_signature(words)].append((case, words[:4]))
        else:
            self.same_words[kind] += 1

    def lines(self, verbosity, most):
        yield from (f"Kubernetes refuses the seed: {seed}" for seed in self.refused_seeds)
        yield from (
            f"Not counted, since Kubernetes gives no answer: {_shortened(str(case))}" for case in self.unanswered
        )
        yield from _groups("Disagreements", self.disagreements, verbosity, most)
        if verbosity:
            yield from _groups("Other words", self.other_words, verbosity, most)
        for kind, count in sorted(self.cases.items()):
            if self.same_words[kind] < count:
                yield f"{kind:34} {count:6} cases {count - self.agreed[kind]:5} disagree " + (
                    f"{self.agreed[kind] - self.same_words[kind]:5} in words only"
                )
        total, agreed, same_words = self.cases.total(), self.agreed.total(), self.same_words.total()
        routes = ", ".join(f"{count} {route}" for route, count in self.routes.most_common())
        yield f"{total} cases of {len(self.cases)} kinds ({routes}); Kubernetes accepts {self.accepted}"
        yield f"{self.server_errors} get a 500 from Kubeling alone"
        if total:
            yield f"{agreed} agree ({agreed / total:.2%}); {same_words} in messages too ({same_words / total:.2%})"


def _groups(title, groups, verbosity, most):
    if groups:
        yield f"== {title}: {len(groups)} groups"
    for examples in sorted(groups.values(), key=len, reverse=True)[:most]:
        for case, lines in examples[: 3 if verbosity > 1 else 1]:
            yield f"{len(examples)}x {_shortened(str(case))}"
            yield from (f"      {_shortened(line)[: 2000 if verbosity > 1 else 260]}" for line in lines)
