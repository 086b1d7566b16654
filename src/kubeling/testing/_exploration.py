"""The part of the pytest plugin that `--kubeling-explore` adds."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Generator
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import pytest
from _pytest.runner import runtestprotocol
from msgspec.structs import replace

from kubeling._explore.clean_run import CleanRun
from kubeling._explore.explorer import ExploredTest, Explorer
from kubeling._explore.options import DEFAULT_BUDGET, DEFAULT_FOLDER, ExploreBudget, ExploreOptions, parse_seconds
from kubeling._explore.progress import ProgressLine
from kubeling._explore.report import ExplorationReport
from kubeling._explore.run import ObservedRun

T = TypeVar("T")

# xdist carries a report's attributes from a worker to the process that prints the summary.
_ATTRIBUTE = "kubeling_exploration"


class ExplorationPlugin:
    """Runs each test that starts an operator again for each fault point, and reports it once."""

    def __init__(self, config: pytest.Config) -> None:
        if config.getoption("kubeling_kubeconfig") is not None:
            raise pytest.UsageError("an exploration needs the simulator: leave out --kubeling-kubeconfig")
        recovery = config.getoption("kubeling_recovery")
        self._options = ExploreOptions(
            budget=_parsed("budget", ExploreBudget.parse, config.getoption("kubeling_budget") or DEFAULT_BUDGET),
            recovery=None if recovery is None else _parsed("recovery", parse_seconds, recovery),
            replay=config.getoption("kubeling_replay"),
            ignore=config.getoption("kubeling_ignore"),
            folder=config.invocation_params.dir / Path(config.getoption("kubeling_timeline", None) or DEFAULT_FOLDER),
        )
        self._config = config
        self._run: ObservedRun | None = None
        self._reports: dict[str, ExplorationReport] = {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool:
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        with (first := CleanRun()).following():
            reports = self._run_once(item, first)
        is_expected = all(not report.skipped and not hasattr(report, "wasxfail") for report in reports)
        if first.has_operator and is_expected:
            self._add_result(reports, self._explore(item, first))
        # The fixtures of wider scopes have been kept so far, for the trials.
        ending = pytest.CallInfo.from_call(partial(item.session._setupstate.teardown_exact, nextitem), "teardown")
        if ending.excinfo:
            reports[-1] = item.ihook.pytest_runtest_makereport(item=item, call=ending)
        for report in reports:
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    # An operator that a fixture has started is still running here, and what the fixture cleans up must not hide a leak.
    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        if self._run and (call.when == "call" or (call.when == "setup" and call.excinfo)):
            self._run.checkpoint(has_failed=call.excinfo is not None)
        report = (yield).get_result()
        if self._run and report.failed and not self._run.failure:
            self._run.failure = _first_line(call)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if result := getattr(report, _ATTRIBUTE, None):
            self._reports[report.nodeid] = msgspec.convert(result, ExplorationReport)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        terminalreporter.section("Kubeling: exploration")
        if not self._reports:
            terminalreporter.line("No test has started an operator with run_operator, so nothing was explored.")
        for nodeid, report in self._reports.items():
            headline, *rest = report.summary_lines()
            terminalreporter.line(f"{nodeid}: {headline}", red=report.has_failed, green=not report.has_failed)
            for line in (*rest, *report.failure_lines()):
                terminalreporter.line(f"  {line}")

    def _run_once(self, item: pytest.Item, run: ObservedRun) -> list[pytest.TestReport]:
        self._run = run
        item._report_sections.clear()
        try:
            # Only the test's own fixtures are torn down when what comes next is its parent.
            return runtestprotocol(item, log=False, nextitem=item.parent)  # type: ignore[arg-type]
        finally:
            self._run = None

    def _explore(self, item: pytest.Item, first: CleanRun) -> ExplorationReport:
        try:
            options = self._options_for(item)
        except TypeError as error:
            return ExplorationReport(problem=str(error))
        # pytest-timeout's limit is for one run of a test.
        if cancel_timer := getattr(item.ihook, "pytest_timeout_cancel_timer", None):
            cancel_timer(item=item)
        progress = ProgressLine(f"{item.name}: ", shares_terminal=hasattr(self._config, "workerinput"))
        test = ExploredTest(
            item.nodeid, partial(self._run_once, item), partial(self._replay_command, item), progress.show
        )
        try:
            return Explorer(test, options, first).explore()
        finally:
            progress.clear()

    def _options_for(self, item: pytest.Item) -> ExploreOptions:
        patterns = {"ignore": [*self._options.ignore], "skip": []}
        for marker in item.iter_markers("kubeling_explore"):
            if marker.args or marker.kwargs.keys() - patterns.keys():
                raise TypeError("the marker kubeling_explore takes only the keywords ignore and skip")
            for keyword, value in marker.kwargs.items():
                given = value if isinstance(value, list | tuple | set) else [value]
                if not all(isinstance(pattern, str) for pattern in given):
                    raise TypeError(
                        f"kubeling_explore's {keyword} must be a string or a list of strings, not {value!r}"
                    )
                patterns[keyword] += given
        return replace(self._options, **patterns)

    def _replay_command(self, item: pytest.Item, point: str) -> str:
        path, name = os.path.relpath(item.path, self._config.invocation_params.dir), item.nodeid.partition("::")[2]
        words = ["pytest", f"{path}::{name}", f"--kubeling-replay={point}"]
        if recovery := self._config.getoption("kubeling_recovery"):
            words.append(f"--kubeling-recovery={recovery}")
        return shlex.join([*words, *(f"--kubeling-ignore={pattern}" for pattern in self._options.ignore)])

    @staticmethod
    def _add_result(reports: list[pytest.TestReport], result: ExplorationReport) -> None:
        """It goes into the report of the test's body, or of the set-up that failed before it."""
        report = reports[-2]
        setattr(report, _ATTRIBUTE, msgspec.to_builtins(result))
        if result.has_failed and report.passed:
            report.outcome, report.longrepr = "failed", "\n".join(result.failure_lines())
            report.sections = [
                (f"Kubeling: {title} at {finding.point}", text)
                for finding in result.findings
                for title, text in finding.outputs
            ]


def _parsed(flag: str, parse: Callable[[str], T], text: str) -> T:
    try:
        return parse(text)
    except ValueError as error:
        raise pytest.UsageError(f"--kubeling-{flag}: {error}") from None


def _first_line(call: pytest.CallInfo[None]) -> str:
    if not call.excinfo:
        return "an unexpected pass"
    return f"{call.excinfo.typename}: {call.excinfo.value}".strip().partition("\n")[0]
