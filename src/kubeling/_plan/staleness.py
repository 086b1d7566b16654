"""Whether a plan still holds: it is compared with a new one, in all that does not vary from rehearsal to rehearsal."""

from __future__ import annotations

from kubeling._apimachinery.objects import controller_of, dig, uid_of
from kubeling._plan.result import CREATED, DECLARED, PRUNED, Plan, fields_of
from kubeling._plan.turnover import is_turnover
from kubeling._toolkit.changes import Change, in_namespace, some_of
from kubeling._toolkit.errors import RefusedError


def refuse_if_stale(shown: Plan, fresh: Plan) -> None:
    then, now = _effects(shown), _effects(fresh)
    differing = sorted({place for (place, *_), _ in then.items() ^ now.items()})
    if fresh.error and not shown.error:
        cause = f"the run would now fail: {fresh.error}"
    elif differing:
        cause = f"it would now do otherwise to {some_of(differing)}: plan again"
    else:
        return
    raise RefusedError(f"nothing was applied, because the cluster has changed since the plan, and {cause}")


def _effects(plan: Plan) -> dict[tuple[str, str, bool], str]:
    """The input is the same, so equal old values mean equal new ones, but for those that the server draws at random."""
    listed = [(change, False) for change in plan.changes if _is_stable(change)]
    return {
        (_place(change), change.action, is_data): repr(
            [change.before and uid_of(change.before), *((field.name, field.old) for field in fields_of(change))]
        )
        for change, is_data in (*listed, *((change, True) for change in plan.data_at_risk))
    }


def _is_stable(change: Change) -> bool:
    """Pods come and go by themselves, and what follows from a creation may have a random name."""
    if change.cause in (DECLARED, PRUNED):
        return True
    is_owned_pod = change.kind == "Pod" and change.before and controller_of(change.before)
    return not (change.action == CREATED or is_owned_pod or is_turnover(change))


def _place(change: Change) -> str:
    stem = dig(change.after, "metadata", "generateName") if change.action == CREATED else None
    return in_namespace(change.target.removesuffix(change.name) + (stem or change.name), change.namespace)
