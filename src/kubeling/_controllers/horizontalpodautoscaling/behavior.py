"""From a recommendation to the count that may be set now: stabilisation windows, policies, and the replica range."""

from __future__ import annotations

import math
from typing import NamedTuple

from kubeling._apimachinery.objects import Obj, dig
from kubeling._controllers.horizontalpodautoscaling.history import AutoscalerHistory
from kubeling._controllers.util.controllerutil import condition

_DEFAULT_WINDOWS = {"scaleUp": 0, "scaleDown": 300}
_MESSAGES = {
    "ReadyForNewScale": "recommended size matches current size",
    "ScaleUpStabilized": (
        "recent recommendations were lower than current one, applying the lowest recent recommendation"
    ),
    "ScaleDownStabilized": (
        "recent recommendations were higher than current one, applying the highest recent recommendation"
    ),
    "DesiredWithinRange": "the desired count is within the acceptable range",
    "ScaleUpLimit": "the desired replica count is increasing faster than the maximum scale rate",
    "ScaleDownLimit": "the desired replica count is decreasing faster than the maximum scale rate",
    "TooManyReplicas": "the desired replica count is more than the maximum replica count",
    "TooFewReplicas": "the desired replica count is less than the minimum replica count",
}


class AllowedScale(NamedTuple):
    """The count to set, and the conditions that explain how it differs from the recommendation."""

    replicas: int
    conditions: tuple[Obj, Obj]


def allowed_scale(spec: Obj, current: int, recommended: int, history: AutoscalerHistory) -> AllowedScale:
    """The history must already have the recommendation. `current` is within the replica range."""
    lowest = min(history.recommendations(_window(spec, "scaleUp")))
    highest = max(history.recommendations(_window(spec, "scaleDown")))
    if behavior := spec.get("behavior"):
        stable = min(max(current, lowest), highest)
        held = "ScaleUpStabilized" if recommended >= current else "ScaleDownStabilized"
        floor = min(current, _rate_limit(behavior["scaleDown"], -1, current, history))
        ceiling = max(current, _rate_limit(behavior["scaleUp"], +1, current, history))
    else:
        stable, held, floor, ceiling = highest, "ScaleDownStabilized", 0, max(2 * current, 4)

    least, most = spec["minReplicas"], spec["maxReplicas"]
    replicas = min(max(stable, least, floor), most, ceiling)
    if replicas < stable:
        limit = "TooManyReplicas" if replicas == most else "ScaleUpLimit"
    elif replicas > stable:
        limit = "TooFewReplicas" if replicas == least else "ScaleDownLimit"
    else:
        limit = "DesiredWithinRange"
    pace = "ReadyForNewScale" if stable == recommended else held
    able = condition("AbleToScale", True, pace, _MESSAGES[pace])
    return AllowedScale(replicas, (able, condition("ScalingLimited", replicas != stable, limit, _MESSAGES[limit])))


def longest_memory(spec: Obj) -> int:
    """How many seconds back the windows and the policies look."""
    return max(max(_window(spec, direction), longest_period(spec, direction)) for direction in _DEFAULT_WINDOWS)


def longest_period(spec: Obj, direction: str) -> int:
    policies = dig(spec, "behavior", direction, "policies", default=())
    return max((policy["periodSeconds"] for policy in policies), default=0)


def _window(spec: Obj, direction: str) -> int:
    return int(dig(spec, "behavior", direction, "stabilizationWindowSeconds", default=_DEFAULT_WINDOWS[direction]))


def _rate_limit(rules: Obj, sign: int, current: int, history: AutoscalerHistory) -> int:
    """How far the policies let the count go, upwards for the sign +1 and downwards for -1."""
    if rules["selectPolicy"] == "Disabled":
        return current

    def reach(policy: Obj) -> int:
        start, step = current - history.change_within(policy["periodSeconds"]), sign * int(policy["value"])
        if policy["type"] == "Pods":
            return start + step
        # A percentage is rounded towards the greater change, in floating point as Kubernetes does it.
        return (math.ceil if sign > 0 else math.floor)(start * (1 + step / 100))

    select = min if rules["selectPolicy"] == "Min" else max
    return select(map(reach, rules["policies"]), key=lambda replicas: sign * replicas)
