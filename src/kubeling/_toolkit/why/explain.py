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
_EXPLANATION_SECONDS = 15


async def why(op: OperationContext, found: ResourceObject) -> Explanation:
    await op.mapper.refresh()
    return await explain(ClusterReader(op), found)


async def explain(reader: ClusterReader, found: ResourceObject) -> Explanation:
    path, verdict = CausePath(reader, found), await informed_verdict(reader, found)
    if is_terminating(found.object):
        state, message, causes = DELETING, "", await why_held(path)
    elif causes := await _ownerless(path):
        state, message = DELETING, "all its owners are gone"
    elif causes := await _in_terminating_namespace(path):
        state, message = DELETING, "it goes with its namespace"
    elif verdict:
        state, message = READY, ""
    else:
        state, message, causes = NOT_READY, verdict.message, await why_unready(path)
    return Explanation._about(found.ref, state=state, message=message, causes=distinct(causes), unseen=reader.unseen)


def distinct(causes: Iterable[Cause]) -> tuple[Cause, ...]:
    """Each cause once, with the first chain that leads to it."""
    found: dict[tuple[str, ...], Cause] = {}
    for cause in causes:
        found.setdefault((cause.reason, cause.target, cause.namespace, cause.message), cause)
    return tuple(found.values())


async def _ownerless(path: CausePath) -> list[Cause]:
    discovery, owners = await path.reader.op.mapper.current(), owners_of(path.object)
    for owner in owners:
        if not (ref := owner_ref(discovery, owner, path.ref)):
            return []
        live = await path.reader.get(ref)
        if (live and live.uid == owner["uid"]) or path.reader.cannot_see(ref.resource, ref.namespace):
            return []
    if not owners:
        return []
    return await api_failures.refused_delete(path) or [api_failures.stalled(path, "garbage collector", "delete it")]


async def _in_terminating_namespace(path: CausePath) -> list[Cause]:
    home = await path.reader.get(Ref(NAMESPACES, "", path.ref.namespace)) if path.ref.namespace else None
    return await why_held(CausePath(path.reader, home)) if home and is_terminating(home.object) else []


async def after_timeout(op: OperationContext, objects: Sequence[ResourceObject]) -> list[str]:
    """Lines to add to a timeout's message. A failure to explain must not hide the timeout."""
    reader = ClusterReader(op)
    try:
        async with asyncio.timeout(_EXPLANATION_SECONDS):
            await op.mapper.refresh()
            causes = distinct(flatten([(await explain(reader, found)).causes for found in objects]))
    except (KubelingError, TimeoutError) as error:
        return [printable(f"The cause could not be looked for: {str(error) or 'that timed out too'}")]
    return [*cause_lines(causes), *unseen_lines(reader.unseen)] if causes else []
