"""Explores one test: clean runs, a trial for each fault point, and replays of those that fail."""

from __future__ import annotations

import difflib
import re
import time
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple, TypeVar

from kubeling._apimachinery.errors import KubelingError
from kubeling._explore.clean_run import Baseline, CleanRun
from kubeling._explore.differences import Difference
from kubeling._explore.names import Vocabulary
from kubeling._explore.options import ExploreOptions
from kubeling._explore.points import FaultPoint, derive_points
from kubeling._explore.report import ExplorationReport, Finding
from kubeling._explore.run import ObservedRun
from kubeling._explore.trial import Patience, Trial
from kubeling._timeline.page import write_page
from kubeling._timeline.page_path import page_name

Run = TypeVar("Run", bound=ObservedRun)

# These seconds come on top of three times what the slowest step of a clean run took.
_FIRST_TRY_SECONDS, _REPLAY_SECONDS = 1, 10
# kopf tries a failed handler again after 60 s, and its peering lasts as long.
_BACKOFF_SECONDS = 75
# In a replay the test's own timeouts apply, if it has any.
_STUCK_TEST_SECONDS = 120
# How many clean runs must pass before a finding is believed: always, and once a failure has not come back in a replay.
_CLEAN_RUNS, _CLEAN_RUNS_IF_DOUBTED = 5, 12


class ExploredTest(NamedTuple):
    """A test, as pytest or the command line runs it."""

    name: str
    # Runs the test once, and sets the run's `failure` if it fails.
    run: Callable[[ObservedRun], object]
    # Gives the command that replays a point.
    replay_command: Callable[[str], str]
    show_progress: Callable[[str], None]


class _NotExplorableError(Exception):
    """A test that cannot be explored, and why."""


class Explorer:
    """The exploration of one test, which goes on from a first clean run that has started an operator."""

    _baseline: Baseline

    def __init__(self, test: ExploredTest, options: ExploreOptions, first: CleanRun) -> None:
        self._test, self._options, self._clean = test, options, [first]
        self._report, self._began = ExplorationReport(), time.monotonic()
        # The trial that has confirmed each finding, and the points with the same cause.
        self._confirmed: list[tuple[Trial, list[str]]] = []
        self._is_doubted = False

    def explore(self) -> ExplorationReport:
        try:
            self._explore()
        except _NotExplorableError as error:
            self._report = ExplorationReport(problem=str(error))
        self._report.seconds = time.monotonic() - self._began
        return self._report

    def _explore(self) -> None:
        first = self._clean[0]
        if first.failure:
            if self._run(CleanRun()).failure:
                raise _NotExplorableError(f"the test fails without faults: {first.failure}")
            raise _flaky(first, 2)
        self._add_clean_runs(3)
        points, budget = self._points(), self._options.budget
        for index, point in enumerate(points):
            if index >= budget.trials or time.monotonic() - self._began >= budget.seconds:
                self._report.untried = [*map(str, points[index:])]
                break
            self._try(point, f"trial {index + 1} of {len(points)}")
        if self._confirmed:
            self._add_clean_runs(_CLEAN_RUNS_IF_DOUBTED if self._is_doubted else _CLEAN_RUNS)
        if end := self._baseline.at_checkpoint(len(first.checkpoints) - 1):
            self._report.uneven = end.uneven()
        # The later clean runs may have shown that a difference does not count.
        self._report.findings = [self._finding(trial, alike) for trial, alike in self._confirmed if self._fails(trial)]

    def _run(self, run: Run) -> Run:
        with run.following():
            self._test.run(run)
        return run

    def _add_clean_runs(self, total: int, linger: float = 0) -> None:
        while len(self._clean) < total:
            self._test.show_progress(f"clean run {len(self._clean) + 1}")
            run = self._run(self._clean[0].paced(linger=linger))
            if run.failure:
                raise _flaky(run, len(self._clean) + 1)
            if not run.has_operator or run.host is self._clean[0].host:
                raise _NotExplorableError("its operator or its cluster outlives the test: make both anew for each test")
            self._clean.append(run)
        # Points are named by the first runs, and keep their names.
        vocabulary = Vocabulary([run.names for run in self._clean[:3]])
        self._baseline = Baseline(list(self._clean), vocabulary, self._options.ignore)

    def _points(self) -> list[FaultPoint]:
        first, vocabulary, options = self._clean[0], self._baseline.vocabulary, self._options
        # A paced run lets the operator react to every step, so it makes every write that it can.
        derived = [derive_points(run.requests, first.operators, vocabulary) for run in reversed(self._clean)]
        if not options.replay:
            self._report.equivalent = len(derived[0].equivalent)
            return [point for point in derived[0].distinct if not _matches(str(point), options.skip)]
        known = {str(point): point for points in derived for point in (*points.distinct, *points.equivalent)}
        chosen: dict[str, FaultPoint] = {}
        for pattern in options.replay:
            names = [pattern] if pattern in known else [name for name in known if _matches(name, [pattern])]
            if not names and "*" not in pattern:
                close = "".join(f". Did you mean {name}?" for name in difflib.get_close_matches(pattern, known, 1))
                raise _NotExplorableError(f"the clean runs have no point {pattern}{close}")
            chosen |= {name: known[name] for name in names}
        return list(chosen.values())

    def _try(self, point: FaultPoint, place: str) -> None:
        found = f", {len(self._confirmed)} found" if self._confirmed else ""
        self._test.show_progress(f"{place}{found}: {point}")
        trial = self._trial(point, self._patience(is_replay=False))
        if not trial.fault.has_fired:
            self._report.unreached.append(str(point))
            return
        self._report.tried += 1
        if not self._fails(trial) or self._joins_finding(trial):
            return
        self._test.show_progress(f"{place}{found}: replaying {point}")
        replay = self._replay(point)
        if replay is None:
            self._is_doubted = self._is_doubted or trial.has_test_failed
        elif not self._joins_finding(replay):
            if not self._confirmed:
                # What an operator does only after a while must not count against a trial that has waited.
                self._add_clean_runs(len(self._clean) + 1, linger=self._patience(is_replay=True).usual)
            if self._fails(replay):
                self._confirmed.append((replay, []))

    def _replay(self, point: FaultPoint) -> Trial | None:
        """The trial that confirms a failure, if one does."""
        replay = self._trial(point, self._patience(is_replay=True))
        if replay.fault.has_fired and self._fails(replay) and not replay.differences(self._baseline):
            # The state is right, so the test may only have looked too early.
            replay = self._trial(point, self._patience(is_replay=True, holds_test=True))
            if replay.was_recovering and not replay.differences(self._baseline):
                self._report.late.append(str(point))
                return None
        return replay if replay.fault.has_fired and self._fails(replay) else None

    def _trial(self, point: FaultPoint, patience: Patience) -> Trial:
        trial = self._run(Trial(point, self._baseline, patience))
        # A trial paces only a fault's own step, so its failure could also be one of timing.
        if trial.failure and not trial.fault.has_fired:
            raise _flaky(trial, len(self._clean) + len(self._report.unreached) + 1)
        return trial

    def _patience(self, *, is_replay: bool, holds_test: bool = False) -> Patience:
        slowness, given = 3 * self._baseline.longest_interval, self._options.recovery
        if not is_replay:
            seconds = slowness + min(_FIRST_TRY_SECONDS, given or _FIRST_TRY_SECONDS)
            return Patience(usual=seconds, longest=seconds, for_test=0)
        usual, longest = slowness + (given or _REPLAY_SECONDS), slowness + (given or _BACKOFF_SECONDS)
        return Patience(
            usual=usual, longest=longest, for_test=0 if given else _STUCK_TEST_SECONDS, holds_test=holds_test
        )

    def _fails(self, trial: Trial) -> bool:
        return trial.has_test_failed or bool(trial.differences(self._baseline))

    def _joins_finding(self, trial: Trial) -> bool:
        causes = self._causes(trial)
        for confirmed, alike in self._confirmed:
            if causes & self._causes(confirmed):
                alike.append(str(trial.point))
                return True
        return False

    def _causes(self, trial: Trial) -> set[object]:
        """The gravest differences, or else the test's error without its numbers. Sharing one means a common cause."""
        differences = trial.differences(self._baseline)
        gravest = (found for found in differences if found.severity == differences[0].severity)
        return {(found.severity, found.target, found.field) for found in gravest} or {
            re.sub(r"\w*\d\w*", "", trial.failure)
        }

    def _finding(self, trial: Trial, alike: list[str]) -> Finding:
        differences, point = trial.differences(self._baseline), str(trial.point)
        failure = "it was still waiting when the operator's time was up" if trial.is_abandoned else trial.failure
        sentence = f"{trial.sentence}: {differences[0].text if differences else f'the test failed: {failure}'}"
        finding = Finding(point, sentence, [found.text for found in differences], failure, alike, outputs=trial.outputs)
        finding.replay = self._test.replay_command(point)
        finding.timeline = self._write_timeline(trial, finding, differences)
        return finding

    def _write_timeline(self, trial: Trial, finding: Finding, differences: Sequence[Difference]) -> str:
        path = self._options.folder / page_name(f"{self._test.name}-{finding.point}")
        runs = {"Clean run": self._clean[1].recording, "Trial": trial.recording}
        notes = [line.strip() for line in finding.lines()]
        try:
            write_page(
                path,
                runs,
                title=self._test.name,
                notes=notes,
                highlight={key for found in differences for key in found.keys},
            )
        except KubelingError as error:
            return str(error)
        return str(path)


def _matches(name: str, patterns: Sequence[str]) -> bool:
    """The name of a fault alone stands for all of its points."""
    return any(fnmatchcase(name, pattern if ":" in pattern else f"{pattern}:*") for pattern in patterns)


def _flaky(run: ObservedRun, runs: int) -> _NotExplorableError:
    return _NotExplorableError(f"the test is flaky without faults: 1 of {runs} clean runs failed, with {run.failure}")
