"""What the exploration of one test has found, as plain data and as text."""

from __future__ import annotations

from collections import Counter

from msgspec import Struct, field

from kubeling._apimachinery.text import printable

_MOST_LINES, _MOST_NAMES = 8, 5


class Finding(Struct):
    """A failure that a replay has confirmed."""

    point: str
    sentence: str
    differences: list[str]
    # How the test failed, if it did.
    failure: str
    # The points whose trials ended with the same difference. They were not replayed.
    alike: list[str] = field(default_factory=list)
    replay: str = ""
    timeline: str = ""
    outputs: list[tuple[str, str]] = field(default_factory=list)

    def lines(self) -> list[str]:
        details = self.differences[:_MOST_LINES] if len(self.differences) > 1 else []
        if len(self.differences) > _MOST_LINES:
            details.append(f"and {len(self.differences) - _MOST_LINES} more differences")
        labelled = {
            "the test failed": self.failure if self.differences else "",
            "the same at": _some(self.alike),
            "replay": self.replay,
            "timeline": self.timeline,
        }
        details += [f"{label}: {text}" for label, text in labelled.items() if text]
        return [printable(self.sentence), *(f"    {printable(line)}" for line in details)]


class ExplorationReport(Struct):
    """The result for one test. The lists hold names of points."""

    findings: list[Finding] = field(default_factory=list)
    # Why the test could not be explored, such as that it is flaky.
    problem: str = ""
    tried: int = 0
    equivalent: int = 0
    # The operator did not make the point's request in its trial.
    unreached: list[str] = field(default_factory=list)
    # The operator recovered, but only after the test had given up.
    late: list[str] = field(default_factory=list)
    untried: list[str] = field(default_factory=list)
    # These are objects. The clean runs ended with different numbers of each, which may show a race that needs no fault.
    uneven: list[str] = field(default_factory=list)
    seconds: float = 0

    @property
    def has_failed(self) -> bool:
        return bool(self.findings or self.problem)

    def failure_lines(self) -> list[str]:
        return (
            [printable(self.problem)] if self.problem else [line for found in self.findings for line in found.lines()]
        )

    def summary_lines(self) -> list[str]:
        if self.problem:
            return ["not explored"]
        findings = _counted(len(self.findings), "finding") if self.findings else "no findings"
        skipped = f"; {self.equivalent} skipped as equivalent" if self.equivalent else ""
        lines = [f"{findings} in {_counted(self.tried, 'trial')}, {self.seconds:.0f} s{skipped}"]
        if self.untried:
            kinds = Counter(point.partition(":")[0] for point in self.untried)
            lines.append(
                f"{len(self.untried)} left untried by the budget: "
                + ", ".join(f"{count} {kind}" for kind, count in kinds.items())
            )
        if self.unreached:
            lines.append(
                f"{len(self.unreached)} not reached, since the request did not come again: {_some(self.unreached)}"
            )
        if self.late:
            lines.append(f"{len(self.late)} recovered only after the test had given up: {_some(self.late)}")
        if self.uneven:
            lines.append(f"not compared, since their number differs with no fault: {_some(self.uneven)}")
        return [printable(line) for line in lines]


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _some(names: list[str]) -> str:
    return ", ".join(names[:_MOST_NAMES]) + (
        f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
    )
