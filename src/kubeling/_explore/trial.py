"""A run of a test with one fault, which gives the operator time to come to the clean runs' state."""

from __future__ import annotations

import asyncio
import time
from collections import Counter
from collections.abc import Set

from msgspec import Struct

from kubeling._apimachinery.errors import ForbiddenError
from kubeling._apiserver.hooks import EventBatches
from kubeling._explore.clean_run import Baseline
from kubeling._explore.differences import Difference, ExpectedState
from kubeling._explore.faults import FAULTS
from kubeling._explore.points import FaultPoint, RequestAction, action_of, shown_target
from kubeling._explore.requests import TEST, ObservedRequest
from kubeling._explore.run import TICK, ObservedRun
from kubeling._explore.state import ClusterState

_MONITOR_SECONDS = 0.05


class Patience(Struct, frozen=True, kw_only=True):
    """How long a trial waits for its operator, in seconds from the fault or from the test's latest step."""

    usual: float
    # While the operator has had an error and has not tried again, or has not opened its watches again.
    longest: float
    # A test that is still waiting this long after the operator's time is up is ended.
    for_test: float
    # Whether the test's requests wait until the operator has recovered, so that the test cannot see it half done.
    holds_test: bool = False


class Outcome(Struct, frozen=True):
    """The state at one of a trial's checkpoints."""

    state: ClusterState
    checkpoint: int
    # The steps so far, if the test had failed there.
    failed_after: list[ObservedRequest] | None

    def expected(self, baseline: Baseline) -> ExpectedState | None:
        if self.failed_after is None:
            return baseline.at_checkpoint(self.checkpoint)
        return baseline.after_steps(self.failed_after, self.checkpoint)


class Trial(ObservedRun):
    """The run for one fault point."""

    def __init__(self, point: FaultPoint, baseline: Baseline, patience: Patience) -> None:
        super().__init__()
        self.point, self._baseline, self._patience = point, baseline, patience
        self.fault = FAULTS[point.fault](self, point.operator, self._until_operator_is_idle)
        self.sentence = point.sentence(point.action.target)
        self.outcomes: list[Outcome] = []
        # Whether the operator was still making progress after the test had failed.
        self.was_recovering = False
        self._occurrences: Counter[RequestAction] = Counter()
        self._attempts: set[ObservedRequest] = set()
        # The operator's requests that have failed since the fault, with how often and since when.
        self._errors: dict[RequestAction, tuple[int, float]] = {}
        self._fired_at = self._hoped_at = 0.0
        self._has_recovered = self._is_concluded = self.is_abandoned = False

    def differences(self, baseline: Baseline) -> list[Difference]:
        """Those of the first checkpoint that has any."""
        expected = ((outcome.expected(baseline), outcome.state) for outcome in self.outcomes)
        return next((found for wanted, state in expected if wanted and (found := wanted.differences(state))), [])

    @property
    def has_test_failed(self) -> bool:
        return bool(self.failure) or self.is_abandoned

    async def before(self, request: ObservedRequest) -> int:
        if request.sender == TEST:
            await self._admit_test()
        action = action_of(request, self._baseline.vocabulary)
        if (
            not self.fault.has_fired
            and action == self.point.action
            and self._occurrences[action] == self.point.occurrence - 1
        ):
            self._attempts.add(request)
            try:
                await self.fault.before(request)
            finally:
                self._note_firing(request)
        is_its_read = request.sender == self.point.operator and not request.is_write
        return self.fault.stale_revision(request) if is_its_read else 0

    async def after(self, request: ObservedRequest) -> bool:
        action, is_lost = action_of(request, self._baseline.vocabulary), False
        self._occurrences[action] += request.has_effect
        if request in self._attempts:
            is_lost = await self.fault.after(request)
            self._note_firing(request)
            self._attempts = set() if self.fault.has_fired else self._attempts - {request}
        if request.sender != TEST and self.fault.has_fired:
            is_error = request.code >= 400 and (action, request.code) not in self._baseline.usual_errors
            count, _ = self._errors.pop(action, (0, 0.0))
            if is_lost or (is_error and request.verb != "watch" and not request.has_effect):
                self._errors[action] = count + 1, time.monotonic()
        return is_lost

    def filter_events(self, request: ObservedRequest, batches: EventBatches) -> EventBatches:
        return self.fault.filter_events(request, batches) if request.sender == self.point.operator else batches

    def ends_wait(self, has_timed_out: bool) -> bool:
        return self.is_abandoned or (has_timed_out and (not self._fired_at or time.monotonic() > self._deadline()))

    async def reach_checkpoint(self, has_failed: bool) -> None:
        if self._is_concluded:
            return
        arrived = time.monotonic()
        if not has_failed:
            await self.fault.at_checkpoint()
            self._note_firing(None)
            # A test may have slept, and a fault may come while the operator finishes.
            self._hoped_at = max(self._hoped_at, arrived)
        outcome, revision, is_different = self._outcome(has_failed), 0, True
        expected = outcome.expected(self._baseline)
        while time.monotonic() < self._deadline():
            if (
                await self._is_settled(expected.watches if expected else frozenset())
                and revision != self.store.revision
            ):
                outcome, revision = self._outcome(has_failed), self.store.revision
                if not (is_different := bool(expected and expected.differences(outcome.state))):
                    break
            await asyncio.sleep(TICK)
        else:
            outcome = self._outcome(has_failed)
            is_different = bool(expected and expected.differences(outcome.state))
        self.outcomes.append(outcome)
        self.was_recovering = has_failed and self.activity.last_write > arrived
        self._is_concluded = is_different or has_failed

    def _outcome(self, has_failed: bool) -> Outcome:
        return Outcome(self.state(), len(self.outcomes), list(self.steps) if has_failed else None)

    def _note_firing(self, request: ObservedRequest | None) -> None:
        if self.fault.has_fired and not self._fired_at:
            self._fired_at = time.monotonic()
            self.activity.note_disturbance()
            if request:
                self.sentence = self.point.sentence(shown_target(request))
            self.host.mark("fault", self.sentence, request.key if request and request.key.name else None)
            self.host.plane.environment.tasks.spawn(self._monitor())

    def _deadline(self) -> float:
        return max(self._fired_at, self.activity.last_step, self._hoped_at) + self._patience.usual

    async def _monitor(self) -> None:
        """Puts the deadline off while there is reason to, and ends a test that waits for what will not come."""
        while not self._is_concluded:
            now, began = time.monotonic(), max(self._fired_at, self.activity.last_step)
            if self.fault.is_active or (
                now - began + self._patience.usual < self._patience.longest and self._may_yet_act()
            ):
                self._hoped_at = now
            is_test_stuck = now > self._deadline() + self._patience.for_test and not self.is_at_checkpoint
            if is_test_stuck and self.host.operators.running:
                self.outcomes.append(self._outcome(has_failed=True))
                self._is_concluded = self.is_abandoned = True
                self.host.faults.drop_watches({})
                self.interrupt_test()
            await asyncio.sleep(_MONITOR_SECONDS)

    def _may_yet_act(self) -> bool:
        """An operator may be backing off, or waiting for the Lease that it held before it was killed."""
        started = max((supervisor.started_at for supervisor in self.fault.supervisors), default=0)
        is_backing_off = any(count == 1 and since > started for count, since in self._errors.values())
        return is_backing_off or self.lacks_watches(self._watches_by_now())

    def _watches_by_now(self) -> Set[tuple[str, str]]:
        expected = self._baseline.after_steps(self.steps, len(self.outcomes))
        return expected.watches if expected else frozenset()

    async def _is_settled(self, watches: Set[tuple[str, str]]) -> bool:
        return not self.fault.is_active and not self.lacks_watches(watches) and await self.is_idle(self._baseline.quiet)

    async def _until_operator_is_idle(self) -> None:
        await self.until_idle(self._baseline.quiet, self._patience.usual, self._watches_by_now())

    async def _admit_test(self) -> None:
        while self._patience.holds_test and self._fired_at and not self.fault.is_active and not self._has_recovered:
            is_done = not self._may_yet_act() and await self._is_settled(self._watches_by_now())
            self._has_recovered = is_done or time.monotonic() > self._deadline()
            await asyncio.sleep(TICK)
        if self.is_abandoned:
            raise ForbiddenError("the exploration has ended this trial, since the operator has not recovered")
