"""Finds devices on one node for all of a pod's requests (structured.Allocator).

The search backtracks, and takes the first answer in the order of requests, options and devices. Its steps are counted
and not timed, so that a seeded run repeats.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from kubeling._apimachinery.objects import dig
from kubeling._scheduler.devices.inventory import Device, DeviceId, Pool
from kubeling._scheduler.devices.requests import AllocationError, ChosenDevice, RequestOption
from kubeling._schema.cel.ast import CompileError
from kubeling._schema.cel.device_env import selects
from kubeling._schema.cel.values import CostLimitError, CostTracker, EvaluationError

_MAX_RESULTS = 32
_MAX_VERDICTS = 64

# An error stands in the place of the device or pool that caused it, and counts only if the search gets that far.
_Candidate = Device | AllocationError


class SearchLimitError(Exception):
    """The search has used up its steps."""


class Allocator:
    """One search, on one node."""

    def __init__(self, pools: Sequence[Pool], is_in_use: Callable[[DeviceId], bool], steps: int) -> None:
        self._pools, self._is_in_use, self._steps_left = pools, is_in_use, steps
        self._candidates: dict[RequestOption, list[_Candidate]] = {}
        self._counts: dict[RequestOption, int] = {}
        self._chosen: list[ChosenDevice] = []

    def allocate(self, requests: Sequence[Sequence[RequestOption]]) -> list[ChosenDevice] | None:
        """Each request is given as its options. Raises `AllocationError` or `SearchLimitError`."""
        for option in (option for options in requests for option in options):
            self._find_candidates(option)
        self._check_sizes(requests)
        if self._are_too_few(requests):
            return None
        # For each request so far, the ways to meet it that are yet to be tried.
        stack: list[Iterator[bool]] = []
        while len(stack) < len(requests):
            stack.append(self._ways_to_meet(requests[len(stack)]))
            while not next(stack[-1], False):
                stack.pop()
                if not stack:
                    return None
        return self._chosen

    def _find_candidates(self, option: RequestOption) -> None:
        if option.wants_all:
            self._require_whole_pools(option)
        devices = (device for pool in self._pools if not pool.duplicate for device in pool.devices)
        free = (device for device in devices if option.wants_all or option.is_admin or not self._is_in_use(device.id))
        found = self._candidates[option] = [verdict for device in free if (verdict := self._select(option, device))]
        if option.wants_all:
            _raise_first(found)
        for pool in self._pools:
            if pool.duplicate:
                found.append(AllocationError(f"pool {pool.name} is invalid: duplicate device name {pool.duplicate}"))
        self._counts[option] = len(found) if option.wants_all else option.spec["count"]

    def _require_whole_pools(self, option: RequestOption) -> None:
        for pool in self._pools:
            if pool.duplicate or not pool.is_complete:
                raise AllocationError(
                    f"claim {option.claim_name}, request {option.name}: asks for all devices, but resource pool "
                    f"{pool.driver}/{pool.name} is currently {'invalid' if pool.is_complete else 'being updated'}"
                )

    def _select(self, option: RequestOption, device: Device) -> _Candidate | None:
        for place, expression in option.selectors():
            if expression not in device.verdicts:
                if len(device.verdicts) >= _MAX_VERDICTS:
                    device.verdicts.clear()
                device.verdicts[expression] = self._evaluate(expression, device)
            if (verdict := device.verdicts[expression]) is not True:
                return AllocationError(f"{place}: {verdict}") if verdict else None
        return device

    def _evaluate(self, expression: str, device: Device) -> bool | str:
        tracker = CostTracker(self._steps_left)
        try:
            return selects(expression, device.id.driver, device.entry, tracker)
        except CostLimitError:
            raise SearchLimitError from None
        except CompileError as error:
            return f"CEL compile error: {error}"
        except EvaluationError as error:
            return f"CEL runtime error: {error}"
        finally:
            self._spend(tracker.spent)

    def _least(self, options: Sequence[RequestOption]) -> int:
        return min(self._counts[option] for option in options)

    def _check_sizes(self, requests: Sequence[Sequence[RequestOption]]) -> None:
        totals: dict[str, int] = {}
        for options in requests:
            totals[options[0].claim_name] = totals.get(options[0].claim_name, 0) + self._least(options)
        for name, total in totals.items():
            if total > _MAX_RESULTS:
                raise AllocationError(
                    f"claim {name}: number of requested devices {total} exceeds the claim limit of {_MAX_RESULTS}"
                )

    def _are_too_few(self, requests: Sequence[Sequence[RequestOption]]) -> bool:
        """Spares the search from trying nine requests on eight devices in every order."""
        exclusive = [options for options in requests if not options[0].is_admin]
        found = {candidate for options in exclusive for option in options for candidate in self._candidates[option]}
        return all(isinstance(entry, Device) for entry in found) and len(found) < sum(map(self._least, exclusive))

    def _ways_to_meet(self, options: Sequence[RequestOption]) -> Iterator[bool]:
        """Yields with each way's devices added to those chosen, and takes them back when it is resumed."""
        room = _MAX_RESULTS - sum(chosen.option.claim is options[0].claim for chosen in self._chosen)
        for option in options:
            if 0 < self._counts[option] <= room:
                candidates = self._candidates[option]
                yield from self._all_of(option) if option.wants_all else self._some_of(option, candidates)

    def _some_of(self, option: RequestOption, candidates: Sequence[_Candidate], taken: int = 0) -> Iterator[bool]:
        if not (needed := self._counts[option] - taken):
            yield True
            return
        self._spend(len(candidates) + len(self._chosen))
        is_free, is_allowed = self._free_test(option), self._constraint_test(option)
        usable = [one for one in candidates if not isinstance(one, Device) or (is_free(one) and is_allowed(one))]
        for index, candidate in enumerate(usable):
            if not isinstance(candidate, Device) or len(usable) - index < needed:
                _raise_first(usable[index:])
                return
            self._chosen.append(ChosenDevice(option, candidate))
            yield from self._some_of(option, usable[index + 1 :], taken + 1)
            self._chosen.pop()

    def _all_of(self, option: RequestOption) -> Iterator[bool]:
        before, is_free = len(self._chosen), self._free_test(option)
        for device in (candidate for candidate in self._candidates[option] if isinstance(candidate, Device)):
            self._spend(1 + len(self._chosen))
            if not is_free(device) or (not option.is_admin and self._is_in_use(device.id)):
                break
            if not self._constraint_test(option)(device):
                raise AllocationError(
                    f"claim {option.claim_name}, request {option.name}: cannot add device {'/'.join(device.id)} "
                    "because a claim constraint would not be satisfied"
                )
            self._chosen.append(ChosenDevice(option, device))
        else:
            yield True
        del self._chosen[before:]

    def _free_test(self, option: RequestOption) -> Callable[[Device], bool]:
        """Admin access may share a device with another claim, but no claim has one twice."""
        taken = {device for other, device in self._chosen if not option.is_admin or other.claim is option.claim}
        return lambda device: device not in taken

    def _constraint_test(self, option: RequestOption) -> Callable[[Device], bool]:
        """A device must have each matched attribute, with the value of the first device that was chosen under it."""
        wanted = []
        for constraint in dig(option.claim, "spec", "devices", "constraints", default=()):
            if (name := constraint.get("matchAttribute")) and option.is_named_by(constraint):
                earlier = (
                    d for other, d in self._chosen if other.claim is option.claim and other.is_named_by(constraint)
                )
                wanted.append((name, next((device.attribute(name) for device in earlier), None)))
        return lambda device: all((own := device.attribute(name)) and value in (None, own) for name, value in wanted)

    def _spend(self, steps: int) -> None:
        self._steps_left -= steps
        if self._steps_left < 0:
            raise SearchLimitError


def _raise_first(candidates: Sequence[_Candidate]) -> None:
    for candidate in candidates:
        if isinstance(candidate, AllocationError):
            raise candidate
