"""Runs with no fault, and what they tell about a test."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Sequence

from kubeling._explore.differences import ExpectedState
from kubeling._explore.names import Vocabulary
from kubeling._explore.points import action_of
from kubeling._explore.requests import TEST, ObservedRequest
from kubeling._explore.run import ObservedRun
from kubeling._explore.state import ClusterState

# How long an operator must be silent to count as idle, before a step and at a checkpoint, and the longest wait.
_STEP_QUIET, _CHECKPOINT_QUIET, _LIMIT = 0.15, 0.5, 20
# The same in a trial, where the state that is expected is known. It grows with the operator's pauses.
_LEAST_QUIET, _MOST_QUIET = 0.04, 1.0


class CleanRun(ObservedRun):
    """A run with no fault.

    Args:
        step_quiet: If given, each step waits until the operator has been idle for this long, and the state is noted.
        linger: How long to wait at a checkpoint in any case, for what an operator does late.
    """

    def __init__(self, *, step_quiet: float = 0, linger: float = 0) -> None:
        super().__init__()
        self._step_quiet, self._linger = step_quiet, linger
        self.checkpoints: list[ClusterState] = []
        # Keyed by the number of steps that had been taken.
        self.before_step: dict[int, ClusterState] = {}
        # The longest time from one step to the next, or to the operator's last write after it.
        self.longest_interval = 0.0

    @property
    def quiet(self) -> float:
        return min(max(1.5 * self.activity.longest_pause, _LEAST_QUIET), _MOST_QUIET)

    def paced(self, *, linger: float = 0) -> CleanRun:
        """Another run, which is paced by what this one has seen."""
        return CleanRun(step_quiet=max(self.quiet, _STEP_QUIET), linger=linger)

    async def before(self, request: ObservedRequest) -> int:
        if request.is_step:
            if self._step_quiet:
                await self.until_idle(self._step_quiet, _LIMIT)
                self.before_step[len(self.steps)] = self.state()
            self._note_interval(time.monotonic())
        return 0

    async def reach_checkpoint(self, has_failed: bool) -> None:
        arrived = time.monotonic()
        if not self.checkpoints or self.checkpoints[-1].steps != len(self.steps):
            await asyncio.sleep(self._linger)
        await self.until_idle(max(self.quiet, self._step_quiet, _CHECKPOINT_QUIET), _LIMIT)
        self._note_interval(max(arrived, 0 if self._linger else self.activity.last_write))
        self.activity.last_step = time.monotonic()
        self.checkpoints.append(self.state())

    def _note_interval(self, end: float) -> None:
        self.longest_interval = max(self.longest_interval, end - self.activity.last_step)


class Baseline:
    """What clean runs of a test have in common. The first run is at the test's own pace."""

    def __init__(self, runs: Sequence[CleanRun], vocabulary: Vocabulary, ignored: Sequence[str]) -> None:
        self.runs, self.vocabulary, self._ignored = runs, vocabulary, ignored
        self.quiet = max(run.quiet for run in runs)
        self.longest_interval = max(run.longest_interval for run in runs)
        # Each request that an operator has had refused in a clean run, and so is known to cope with.
        self.usual_errors = {
            (action_of(request, vocabulary), request.code)
            for run in runs
            for request in run.requests
            if request.sender != TEST and request.code >= 400
        }
        self._steps = [action_of(step, vocabulary) for step in runs[-1].steps]
        self._expected: dict[tuple[bool, int], ExpectedState | None] = {}

    def at_checkpoint(self, index: int) -> ExpectedState | None:
        if (True, index) not in self._expected:
            states = [run.checkpoints[index] for run in self.runs if index < len(run.checkpoints)]
            self._expected[True, index] = self._agreement(states)
        return self._expected[True, index]

    def after_steps(self, steps: Sequence[ObservedRequest], checkpoint: int) -> ExpectedState | None:
        """The state for a test that has come this far, and no further."""
        taken, last = [action_of(step, self.vocabulary) for step in steps], self.runs[-1]
        is_early = checkpoint >= len(last.checkpoints) or len(taken) < last.checkpoints[checkpoint].steps
        if not is_early or taken != self._steps[: len(taken)]:
            return self.at_checkpoint(checkpoint)
        if (False, len(taken)) not in self._expected:
            states = [run.before_step[len(taken)] for run in self.runs if len(taken) in run.before_step]
            self._expected[False, len(taken)] = self._agreement(states)
        return self._expected[False, len(taken)]

    def _agreement(self, states: Sequence[ClusterState]) -> ExpectedState | None:
        """One state alone does not tell what is random."""
        return ExpectedState(states, self.vocabulary, self._ignored) if len(states) > 1 else None
