"""One sync of one autoscaler: reads its target's scale and its metrics, sets the scale, and reports."""

from __future__ import annotations

from collections.abc import Sequence

from kubeling._apimachinery.api import Discovery
from kubeling._apimachinery.conditions import conditions_of, with_condition
from kubeling._apimachinery.errors import ConflictError, KubelingError
from kubeling._apimachinery.objects import Obj, edited, labels_of, version_of
from kubeling._apimachinery.resources import PODS, Ref
from kubeling._apimachinery.selector_keys import keys_selecting, selector_keys
from kubeling._apimachinery.selectors import Selector
from kubeling._controller_runtime.controller import ReconcileContext
from kubeling._controllers.horizontalpodautoscaling.adapter_client import AdapterClient
from kubeling._controllers.horizontalpodautoscaling.adapter_metrics import ADAPTER_TYPES, AdapterMetricReader
from kubeling._controllers.horizontalpodautoscaling.behavior import allowed_scale, longest_memory, longest_period
from kubeling._controllers.horizontalpodautoscaling.history import AutoscalerHistory
from kubeling._controllers.horizontalpodautoscaling.metrics import MetricFailure, MetricProposal, MetricReader
from kubeling._controllers.horizontalpodautoscaling.replica_calculator import is_initializing
from kubeling._controllers.horizontalpodautoscaling.target import ScaleTarget, read_target, write_replicas
from kubeling._controllers.util.controllerutil import condition, write_status
from kubeling._controllers.util.indexers import select
from kubeling._helpers.autoscalers import PathReader
from kubeling._util.multi_index import MultiIndex

_ABLE, _ACTIVE = "AbleToScale", "ScalingActive"


class _NoRecommendationError(Exception):
    """The metrics give no count to scale to."""


class AutoscalerSync:
    """One sync, which builds the autoscaler's next status as it goes (reconcileAutoscaler)."""

    def __init__(
        self,
        autoscaler: Obj,
        history: AutoscalerHistory,
        selectors: MultiIndex[Ref, Selector],
        ctx: ReconcileContext,
        read: PathReader | None,
    ) -> None:
        self._autoscaler, self._spec, self._ctx = autoscaler, autoscaler["spec"], ctx
        self._history, self._selectors, self._read = history, selectors, read
        self._status: Obj = {**autoscaler["status"]}
        self._pods: Sequence[Obj] = ()
        self._has_scaled = False

    async def run(self) -> bool:
        """Returns whether later syncs will do just the same, for as long as nothing else changes."""
        try:
            discovery = await self._ctx.api.discover()
            target = await read_target(self._autoscaler, discovery, self._ctx.api)
        except KubelingError as error:
            self._warn("FailedGetScale", str(error))
            message = f"the HPA controller was unable to get the target's current scale: {error}"
            self._set(_ABLE, False, "FailedGetScale", message)
        else:
            self._set(_ABLE, True, "SucceededGetScale", "the HPA controller was able to get the target's current scale")
            await self._scale(target, discovery)
        try:
            written = await write_status(self._autoscaler, self._status, self._ctx)
        except KubelingError as error:
            self._warn("FailedUpdateStatus", str(error))
            if isinstance(error, ConflictError):
                return False
            written = self._autoscaler
        if self._has_scaled or version_of(written) != version_of(self._autoscaler):
            return False
        return self._history.is_steady and not any(is_initializing(pod, self._ctx.clock.now()) for pod in self._pods)

    async def _scale(self, target: ScaleTarget, discovery: Discovery) -> None:
        current, least, most = target.replicas, self._spec["minReplicas"], self._spec["maxReplicas"]
        self._history.found_at(current)
        self._status = edited(self._status, currentReplicas=current or None) | {"currentMetrics": None}
        if current == 0 and least:
            message = "scaling is disabled since the replica count of the target is zero"
            self._set(_ACTIVE, False, "ScalingDisabled", message)
            desired, cause = 0, ""
        elif current > most:
            desired, cause = most, "Current number of replicas above Spec.MaxReplicas"
        elif current < least:
            desired, cause = least, "Current number of replicas below Spec.MinReplicas"
        else:
            try:
                proposal = await self._highest_proposal(target, discovery)
            except _NoRecommendationError as error:
                self._warn("FailedComputeMetricsReplicas", str(error))
                return
            desired = self._allowed(current, proposal.replicas)
            cause = f"{proposal.description} above target" if proposal.replicas > current else ""
            cause = "All metrics below target" if proposal.replicas < current else cause
        if desired == current or await self._rescale(target, desired, cause):
            self._status["desiredReplicas"] = desired

    def _allowed(self, current: int, recommended: int) -> int:
        self._history.recommend(recommended, longest_memory(self._spec))
        replicas, conditions = allowed_scale(self._spec, current, recommended, self._history)
        for new in conditions:
            self._put(new)
        return replicas

    async def _highest_proposal(self, target: ScaleTarget, discovery: Discovery) -> MetricProposal:
        selector, current = self._select_pods(target.selector), target.replicas
        resources = MetricReader(self._ctx, selector, self._pods, current)
        adapter = AdapterMetricReader(AdapterClient(self._read, discovery, self._ctx), target, self._pods, self._ctx)
        metrics = self._spec["metrics"]
        results = [await (adapter if metric["type"] in ADAPTER_TYPES else resources).read(metric) for metric in metrics]
        proposals = [result for result in results if isinstance(result, MetricProposal)]
        failures = [result for result in results if isinstance(result, MetricFailure)]
        self._status["currentMetrics"] = [
            result.status if isinstance(result, MetricProposal) else {"type": ""} for result in results
        ]
        for failure in failures:
            self._warn(failure.reason, failure.message)
        # Of equal proposals the first is named, unless all are for no replicas.
        highest = max(proposals, key=lambda proposal: proposal.replicas, default=None)
        highest = highest if highest is None or highest.replicas else proposals[-1]
        # A metric that cannot be read might be the one that needs the present count.
        if highest is None or (failures and highest.replicas < current):
            reason, message, summary = failures[0]
            self._set(_ACTIVE, False, reason, f"the HPA was unable to compute the replica count: {message}")
            count = f"{len(failures)} invalid out of {len(results)}"
            raise _NoRecommendationError(f"invalid metrics ({count}), first error is: {summary}")
        message = f"the HPA was able to successfully calculate a replica count from {highest.description}"
        self._set(_ACTIVE, True, "ValidMetricFound", message)
        return highest

    def _select_pods(self, selector: Selector) -> Selector:
        """Finds the target's pods, which no other autoscaler may select."""
        if not selector:
            self._warn("SelectorRequired", "selector is required")
            self._set(_ACTIVE, False, "InvalidSelector", "the HPA target's scale is missing a selector")
            raise _NoRecommendationError("selector is required")
        namespace, selectors = self._ctx.ref.namespace, self._selectors
        selectors.put(self._ctx.ref, selector, selector_keys(selector, namespace))
        self._pods = select(selector, namespace, self._ctx.informers[PODS])
        selecting = {
            f"{namespace}/{ref.name}"
            for labels in map(labels_of, self._pods)
            for key in keys_selecting(labels, namespace, selectors.count)
            for ref, other in selectors.find(key).items()
            if other.matches(labels)
        }
        if len(selecting) > 1:
            message = f"pods by selector {selector} are controlled by multiple HPAs: [{' '.join(sorted(selecting))}]"
            self._warn("AmbiguousSelector", message)
            self._set(_ACTIVE, False, "AmbiguousSelector", message)
            raise _NoRecommendationError(message)
        return selector

    async def _rescale(self, target: ScaleTarget, desired: int, cause: str) -> bool:
        """Returns whether the scale was set."""
        try:
            await write_replicas(target, desired, self._ctx.api)
        except KubelingError as error:
            self._warn("FailedRescale", f"New size: {desired}; reason: {cause}; error: {error}")
            self._set(
                _ABLE, False, "FailedUpdateScale", f"the HPA controller was unable to update the target scale: {error}"
            )
            return False
        self._has_scaled, self._status["lastScaleTime"] = True, self._ctx.clock.timestamp()
        if "behavior" in self._spec:
            direction = "scaleUp" if desired > target.replicas else "scaleDown"
            self._history.scaled_by(desired - target.replicas, longest_period(self._spec, direction))
        self._set(
            _ABLE, True, "SucceededRescale", f"the HPA controller was able to update the target scale to {desired}"
        )
        self._ctx.events.normal(self._autoscaler, "SuccessfulRescale", f"New size: {desired}; reason: {cause}")
        return True

    def _set(self, type_: str, is_true: bool, reason: str, message: str) -> None:
        self._put(condition(type_, is_true, reason, message))

    def _put(self, new: Obj) -> None:
        """A condition that is set twice in a sync is compared with the stored one, so that its time stays."""
        stored = [entry for entry in conditions_of(self._autoscaler) if entry["type"] == new["type"]]
        stamped = with_condition(stored, new, self._ctx.clock.timestamp())[0]
        by_type = {entry["type"]: entry for entry in self._status.get("conditions", ())}
        self._status["conditions"] = [*(by_type | {new["type"]: stamped}).values()]

    def _warn(self, reason: str, message: str) -> None:
        self._ctx.events.warning(self._autoscaler, reason, message)
