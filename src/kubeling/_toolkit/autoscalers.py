"""What the toolkit says of HorizontalPodAutoscalers: that one will undo a scale, and why one is not scaling."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Sequence

from kubeling._apimachinery.errors import ForbiddenError, NotFoundError
from kubeling._apimachinery.objects import Obj
from kubeling._helpers.autoscalers import AUTOSCALERS, names_kind
from kubeling._toolkit.changes import target_of
from kubeling._toolkit.operation import OperationContext, ResourceObject
from kubeling._toolkit.wait.readiness import conditions_of, in_words

# By the reason of the condition.
_ADVICE = {
    "FailedGetScale": "correct its scaleTargetRef, or create that object",
    "FailedUpdateScale": "let the controller manager change its target's scale",
    "InvalidSelector": "give its target's scale subresource a labelSelectorPath",
    "AmbiguousSelector": "keep one autoscaler for these pods, or give each workload labels of its own",
}


async def warn_of_autoscalers(op: OperationContext, scaled: Sequence[ResourceObject], replicas: int) -> None:
    """An autoscaler leaves a target with no replicas alone, and may change any other count."""
    by_name = defaultdict(list)
    for workload in scaled:
        by_name[workload.ref.namespace, workload.ref.name].append(workload.ref)
    for namespace in sorted({namespace for namespace, _ in by_name if replicas} - {""}):
        with contextlib.suppress(ForbiddenError, NotFoundError):
            for autoscaler in await op.list(AUTOSCALERS, namespace):
                spec = autoscaler.object["spec"]
                for ref in by_name[namespace, spec["scaleTargetRef"]["name"]]:
                    if names_kind(autoscaler.object, ref.resource):
                        span = f"from {spec.get('minReplicas', 1)} to {spec['maxReplicas']}"
                        op.report("warning", ref, f"{target_of(autoscaler.ref)} sets its replicas too, {span}")


def autoscaler_fault(found: ResourceObject) -> tuple[str, str] | None:
    """The condition that keeps an autoscaler from scaling, in words, and advice. A target at zero is no fault."""
    if str(found.resource) != str(AUTOSCALERS):
        return None
    for condition in conditions_of(found.object):
        is_failing = condition["type"] in ("AbleToScale", "ScalingActive") and condition["status"] == "False"
        if is_failing and condition.get("reason") != "ScalingDisabled":
            return in_words(condition), _advice(condition)
    return None


def _advice(condition: Obj) -> str:
    if "missing request for" in condition.get("message", ""):
        return "give every container of its pods a request for that resource"
    return _ADVICE.get(condition.get("reason", ""), "see that its pods are ready, and that its metrics are served")
