"""Explains an object's state by its root causes."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Sequence

from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.objects import is_terminating, owners_of
from kubeling._apimachinery.resources import NAMESPACES, Ref
from kubeling._apimachinery.text import printable
from kubeling._toolkit.operation import OperationContext, ResourceObject
from kubeling._toolkit.owners import owner_ref
from kubeling._toolkit.why import api_failures
from kubeling._toolkit.why.findings import DELETING, NOT_READY, READY, Cause, Explanation, cause_lines, unseen_lines
from kubeling._toolkit.why.path import CausePath
from kubeling._toolkit.why.reader import ClusterReader
from kubeling._toolkit.why.stuck_deletion import why_held
from kubeling._toolkit.why.unready import informed_verdict, why_unready
from kubeling._util.concurrency import flatten

# A caller whose time is up is not kept waiting much longer.
_AFTERTHOUGHT_SECONDS = 15


async def why(op: OperationContext, found: ResourceObject) -> Explanation:
    await op.catalog.refresh()
    return await explain(ClusterReader(op), found)


async def explain(survey: ClusterReader, found: ResourceObject) -> Explanation:
    lead, verdict = CausePath(survey, found), await informed_verdict(survey, found)
    if is_terminating(found.object):
        state, message, causes = DELETING, "", await why_held(lead)
    elif causes := await _abandoned(lead):
        state, message = DELETING, "all its owners are gone"
    elif causes := await _in_ending_namespace(lead):
        state, message = DELETING, "it goes with its namespace"
    elif verdict:
        state, message = READY, ""
    else:
        state, message, causes = NOT_READY, verdict.message, await why_unready(lead)
    return Explanation._about(found.ref, state=state, message=message, causes=distinct(causes), unseen=survey.unseen)


def distinct(causes: Iterable[Cause]) -> tuple[Cause, ...]:
    """Many chains may end at one cause. The first stands for them all."""
    found: dict[tuple[str, ...], Cause] = {}
    for each in causes:
        found.setdefault((each.reason, each.target, each.namespace, each.message), each)
    return tuple(found.values())


async def _abandoned(lead: CausePath) -> list[Cause]:
    discovery, owners = await lead.survey.op.catalog.current(), owners_of(lead.object)
    for owner in owners:
        if not (ref := owner_ref(discovery, owner, lead.ref)):
            return []
        live = await lead.survey.get(ref)
        if (live and live.uid == owner["uid"]) or lead.survey.cannot_see(ref.resource, ref.namespace):
            return []
    if not owners:
        return []
    return await api_failures.refused_delete(lead) or [api_failures.stalled(lead, "garbage collector", "delete it")]


async def _in_ending_namespace(lead: CausePath) -> list[Cause]:
    home = await lead.survey.get(Ref(NAMESPACES, "", lead.ref.namespace)) if lead.ref.namespace else None
    return await why_held(CausePath(lead.survey, home)) if home and is_terminating(home.object) else []


async def after_timeout(op: OperationContext, objects: Sequence[ResourceObject]) -> list[str]:
    """Lines to add to a timeout's message. A failure to explain must not hide the timeout."""
    survey = ClusterReader(op)
    try:
        async with asyncio.timeout(_AFTERTHOUGHT_SECONDS):
            await op.catalog.refresh()
            causes = distinct(flatten([(await explain(survey, each)).causes for each in objects]))
    except (KubelingError, TimeoutError) as error:
        return [printable(f"The cause could not be looked for: {str(error) or 'that timed out too'}")]
    return [*cause_lines(causes), *unseen_lines(survey.unseen)] if causes else []
