"""Takes a set back to an earlier revision: on request, or after a release has failed."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence, Set
from dataclasses import replace

from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.objects import Obj, labels_of, name_of, namespace_of
from kubeling._toolkit.apply.applyset import PART_OF
from kubeling._toolkit.apply.delete_set import delete_set
from kubeling._toolkit.apply.options import ApplyOptions
from kubeling._toolkit.apply.prune_plan import identity
from kubeling._toolkit.apply.release import WayBack
from kubeling._toolkit.apply.run import ApplyRun
from kubeling._toolkit.apply.sender import REPLACED
from kubeling._toolkit.changes import Change, describe, some_of
from kubeling._toolkit.errors import RefusedError, UnknownKindError
from kubeling._toolkit.history.content import Content, Identity, first_of_each, identity_of
from kubeling._toolkit.history.history import Entry, History, Status
from kubeling._toolkit.history.rollback_limits import sparing_data
from kubeling._toolkit.hooks import Action
from kubeling._toolkit.manifests.read import Manifest
from kubeling._toolkit.operation import OperationContext
from kubeling._toolkit.resource_builder import placed
from kubeling._util.concurrency import for_each


async def undo_set(op: OperationContext, to_revision: int | None, how: ApplyOptions) -> list[Change]:
    """The last change is that of the set's parent, and says which revision the set went back to."""
    history = await History.open(op, how.applyset or "")
    target = _numbered(history, to_revision) if to_revision else await _previous(history)
    parent = history.lock.ref
    content = await _whole_content(history, target)
    present = await history.content(history.last) if history.last == history.deployed else None
    if present and present.declares_same(content):
        return [op.report("unchanged", parent, f"its manifests are already those of revision {target.revision}")]
    changes = await _go_back(history, target, replace(how, field_manager=target.field_manager or how.field_manager))
    return [*changes, op.report("rolled back", parent, f"to revision {target.revision}")]


async def take_back(failed: ApplyRun, cause: str) -> str:
    """Undoes a run that added a revision and did not finish. Returns what became of the set, in a sentence."""
    assert failed.input.history
    op, parent = failed.op.restarted(), failed.input.history.lock.ref
    how = replace(failed.how, atomic=False, prune=True, confirm_prune=False, replace=False)
    replaced = {identity(ref) for ref, sent in failed.applier.checked.items() if sent.action == REPLACED}
    op.report("warning", parent, f"{cause}, and is being taken back")
    try:
        history = await History.open(op, how.applyset or "")
        history.contents |= failed.input.history.contents
        if not history.last or history.last.revision < failed.revision:
            return "The release had changed nothing."
        if history.last.revision > failed.revision or failed.input.history.lock.is_lost:
            return "The release was not taken back, since another run has changed the set."
        if (target := history.deployed) and await history.content(target):
            await _whole_content(history, target)
            await _go_back(history, target, how, replaced)
            op.report("rolled back", parent, f"to revision {target.revision}")
            return f"The set was rolled back to revision {target.revision}."
        installs = (entry for entry in history.entries if entry.action is Action.INSTALL)
        is_new = history.is_installing and all(entry.atomic for entry in installs)
        await _go_back(history, None, replace(how, prune=not is_new), replaced)
        if not is_new:
            op.report("rolled back", parent, "to its state before the release")
            return "The set was rolled back to its state before the release."
        changes = await delete_set(op, how.applyset or "", how.deletion, no_hooks=how.no_hooks, known=history.contents)
        kept = [change.target for change in changes if change.action == "kept"]
        return f"The set was deleted again{f', but for {some_of(kept)}' if kept else ''}."
    except KubelingError as error:
        return f"Taking the release back failed too: {error}"


def _numbered(history: History, number: int) -> Entry:
    if entry := next((entry for entry in history.entries if entry.revision == number), None):
        return entry
    known = ", ".join(str(entry.revision) for entry in history.entries) or "none"
    raise RefusedError(f"the set {describe(history.lock.ref)} has no revision {number!r}: its history has {known}")


async def _previous(history: History) -> Entry:
    """The newest revision that succeeded and differs from the present one. A rollback that was cut short goes on."""
    last = history.last
    if last and last.is_unfinished and last.restores:
        return _numbered(history, last.restores)
    present = await history.content(last) if last == history.deployed else None
    for entry in reversed(history.entries[:-1]):
        if entry.status is Status.DEPLOYED:
            content = await history.content(entry)
            if not (present and content and content.declares_same(present)):
                return entry
    raise RefusedError(f"the set {describe(history.lock.ref)} has no earlier revision that succeeded")


async def _whole_content(history: History, entry: Entry) -> Content:
    content = await history.content(entry)
    if content and not content.withheld:
        return content
    if content:
        cause = f"its Secrets are kept in their own namespaces, and those in {some_of(content.withheld)} cannot be read"
    elif entry.secret:
        cause = f"its manifests, in {describe(entry.first_secret)}, are gone or damaged, or may not be read"
    else:
        cause = "its manifests were not stored"
    raise RefusedError(
        f"the set {describe(history.lock.ref)} cannot be rolled back to revision {entry.revision}: {cause}. "
        "Apply the manifests of that revision instead"
    )


async def _go_back(
    history: History, target: Entry | None, how: ApplyOptions, replaced: Set[Identity] = frozenset()
) -> list[Change]:
    """Applies the target's manifests, and restores what later revisions found. Only what they added is pruned.

    `replaced` are the objects that a failed run was allowed to replace, and that may so be replaced again.
    """
    content = await history.content(target) or Content()
    later = [entry for entry in history.entries if entry.revision > target.revision] if target else _undone(history)
    seen: set[Identity] = set(content.identities)
    added: set[Identity] = set()
    found: list[Obj] = []
    adopted: list[Obj] = []
    for revision in filter(None, await for_each(later, history.content)):
        found += first_of_each(revision.whole(revision.found), seen)
        adopted += first_of_each(revision.whole(revision.adopted), seen)
        seen.update(map(identity_of, (*revision.found, *revision.adopted)))
        # With no revision to go back to, nothing tells which hooks were there before.
        added |= (revision.identities if target else set(map(identity_of, revision.objects))) - seen
        seen |= revision.identities
    adopted = await _still_members(history, adopted)
    origin = f"revision {target.revision}" if target else "the state before the release"
    appliers = {how.field_manager, *history.lock.record.appliers}
    objects = [*content.objects, *found, *adopted]
    objects = await sparing_data(history.op, objects, appliers, delete_data=how.deletion.delete_data)
    manifests = [Manifest(obj, origin) for obj in (*objects, *content.hooks)]
    if not manifests and not how.prune:
        return []
    if replaced:
        declared = replaced & {identity_of(manifest.object) for manifest in manifests}
        how = replace(how, replace=[f"{kind}/{name}" for kind, _, name in declared])
    way_back = WayBack(target.revision if target else 0, added, set(map(identity_of, adopted)))
    return await (await ApplyRun.prepare(history.op, manifests, how, way_back, history.contents)).run()


def _undone(history: History) -> list[Entry]:
    """With no revision to go back to: the last run, and those before it that were killed while they were atomic."""
    unfinished = history.unfinished
    plain = max(
        (entry.revision for entry in unfinished if not entry.atomic and entry.action is not Action.DELETE), default=0
    )
    return [entry for entry in unfinished if entry.revision > plain]


async def _still_members(history: History, manifests: Sequence[Obj]) -> list[Obj]:
    async def is_member(obj: Obj) -> bool:
        with contextlib.suppress(UnknownKindError):
            resource = await history.op.mapper.for_kind(obj["apiVersion"], obj["kind"])
            live = await history.op.find(placed(resource, namespace_of(obj), name_of(obj)))
            return bool(live and labels_of(live).get(PART_OF) == history.lock.id)
        return False

    return [obj for obj, stays in zip(manifests, await for_each(manifests, is_member), strict=True) if stays]
