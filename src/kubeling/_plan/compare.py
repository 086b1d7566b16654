"""The difference between a run with the change and one without, and the cause of each part of it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from kubeling._apimachinery import resources
from kubeling._apimachinery.objects import Obj, controller_of, dig, is_terminating, labels_of, owners_of, same, uid_of
from kubeling._apimachinery.resources import CUSTOM_RESOURCE_DEFINITIONS, NAMESPACES, PERSISTENT_VOLUMES, PODS, Ref
from kubeling._plan import result
from kubeling._plan.cluster_copy import ClusterCopy
from kubeling._plan.order import is_hook_clean_up, is_hook_run
from kubeling._plan.result import DECLARED, PRUNED, Rollout
from kubeling._plan.sandbox import SimulatedRun
from kubeling._toolkit.apply.applyset import ID, ApplySetRecord
from kubeling._toolkit.apply.hook_runner import HOLDS_DATA
from kubeling._toolkit.apply.prune_plan import is_history
from kubeling._toolkit.apply.sender import REPLACED
from kubeling._toolkit.changes import Change, change_to, essence, masked, target_of
from kubeling._toolkit.operation import ResourceObject
from kubeling._toolkit.wait.readiness import count, wanted_replicas
from kubeling._toolkit.why.unready import verdict_on
from kubeling._util.concurrency import flatten

Objects = Mapping[str, ResourceObject]

_ROLLING = (resources.DEPLOYMENTS, resources.STATEFUL_SETS, resources.DAEMON_SETS)
_CAUSES = {"created": DECLARED, "configured": DECLARED, "deleted": DECLARED, "pruned": PRUNED}


class Comparison:
    """A run set against `start`, which is the settled copy, and `baseline`, which it would have become anyway."""

    def __init__(self, copy: ClusterCopy, start: Objects, baseline: Objects, run: SimulatedRun) -> None:
        self._copy, self._start, self._baseline, self.run = copy, start, baseline, run
        self._reported = {
            uid_of(obj): change
            for change in flatten(map(_as_single_writes, run.reported))
            if change.action in _CAUSES and not is_hook_clean_up(change) and (obj := change.before or change.after)
        }
        self._hooks = {(change.namespace, change.target) for change in run.reported if is_hook_run(change)}
        self._namespaces_and_crds = {
            (entry.resource, entry.ref.name): uid
            for uid, entry in start.items()
            if entry.resource in (NAMESPACES, CUSTOM_RESOURCE_DEFINITIONS)
        }
        self.removed = self._removed()

    def changes(self) -> Iterator[Change]:
        # Names are random, so what would be made anyway is told by its kind and owner.
        anyway = Counter(_stable_identity(entry) for uid, entry in self._baseline.items() if uid not in self._start)
        for uid, after in self.run.objects.items():
            before = self._baseline.get(uid) or self._start.get(uid)
            if is_history(after):
                continue
            if before is None and anyway[_stable_identity(after)] and uid not in self._reported:
                anyway[_stable_identity(after)] -= 1
            elif before is None:
                yield self._change(result.CREATED, after, None, after.object)
            elif uid not in self.removed and uid in self._copy.objects and _differ(before.object, after.object):
                yield self._change(result.CHANGED, after, before.object, after.object)
        for uid, reported in self._reported.items():
            if reported.before is None and uid not in self.run.objects:
                note = f"{reported.note if is_hook_run(reported) else DECLARED}, and soon deleted again"
                _, created = masked(None, reported.after)
                yield replace(reported, action=result.CREATED, cause=DECLARED, note=note, after=created)
        yield from self.deletions()

    def deletions(self) -> Iterator[Change]:
        """The deletions of objects that the real cluster has, and not of placeholders or what the sandbox made."""
        for uid, before in self.removed.items():
            if uid in self._copy.objects and not is_history(before) and not self._is_earlier_hook(before):
                left = self.run.objects.get(uid)
                yield self._change(result.HELD if left else result.DELETED, before, before.object, left and left.object)

    def kept(self) -> Iterator[Change]:
        for change in self.run.reported:
            if change.action in (result.KEPT, result.SKIPPED):
                before, after = masked(change.before, change.after)
                yield replace(change, before=before, after=after)

    def data_at_risk(self) -> Iterator[Change]:
        copied, removed = self._copy.objects.values(), self.removed.values()
        claims = {entry.uid: entry for entry in removed if entry.resource == resources.PERSISTENT_VOLUME_CLAIMS}
        volumes = {entry.ref.name: entry for entry in copied if entry.resource == PERSISTENT_VOLUMES}
        for change in self.deletions() if claims else ():
            if change.before and uid_of(change.before) in claims:
                name = change.before["spec"].get("volumeName")
                latest = self._latest(volumes.get(name))
                outcome = f"its volume {name} {_volume_outcome(latest)}" if name else "it has no volume"
                yield replace(change, note=f"{change.note}; {outcome}")
        for volume in volumes.values():
            latest = self._latest(volume)
            claim = claims.get(dig(volume.object, "spec", "claimRef", "uid"))
            was_retained = _policy(volume.object) == "Retain" and dig(latest, "status", "phase") in (
                "Released",
                "Failed",
            )
            if _policy(latest) != "Retain" and (claim or was_retained or volume.uid in self.removed):
                change = self._change(result.DELETED, volume, volume.object, None)
                reason = f"its claim {claim.ref.namespace}/{claim.ref.name} is deleted" if claim else change.note
                yield replace(change, note=f"{reason}, and its reclaim policy is {_policy(latest)}")

    def unread_data(self, removed: Iterable[ResourceObject]) -> Iterator[Change]:
        """One change for each namespace in which the claims could not be read, and might be deleted."""
        claims = resources.PERSISTENT_VOLUME_CLAIMS
        at_stake = set()
        for entry in removed:
            is_pod_of_set = dig(controller_of(entry.object), "kind") == resources.STATEFUL_SETS.kind
            if entry.uid in self._reported or is_pod_of_set:
                at_stake.add(entry.ref.name if entry.resource == NAMESPACES else entry.ref.namespace)
        for parent in (entry for entry in self._start.values() if entry.ref == self._copy.scope.pruned_set):
            if claims.kind in (record := ApplySetRecord.read(parent.object)).kinds:
                at_stake |= {parent.ref.namespace, *record.namespaces}
        for namespace in sorted(at_stake):
            if self._copy.failure(claims, namespace) and not self._copy.has_all(claims, namespace):
                note = "the claims could not be read, so any of them may be deleted"
                yield change_to(Ref(claims, namespace, ""), result.THREATENED, note, None, None)

    def rollouts(self) -> Iterator[Rollout]:
        replaced = Counter(root_of(entry, self._start).uid for entry in self.removed.values() if entry.resource == PODS)
        for uid, after in self.run.objects.items():
            before = self._baseline.get(uid) if after.resource in _ROLLING else None
            if before and not same(*(side.object["spec"]["template"] for side in (before, after))):
                workload, is_daemon_set = after.object, after.resource == resources.DAEMON_SETS
                replicas = count(workload, "desiredNumberScheduled") if is_daemon_set else wanted_replicas(workload)
                yield Rollout._about(
                    after.ref,
                    replicas=replicas,
                    replaced=min(replaced[uid], replicas),
                    lowest_available=self.run.lowest.get(uid, 0),
                    complete=bool(verdict_on(after)),
                )

    def _latest(self, entry: ResourceObject | None) -> Obj | None:
        """The object as the change left it, even if it was deleted after that."""
        if entry is None:
            return None
        if entry.uid in self.run.objects:
            return self.run.objects[entry.uid].object
        reported = self._reported.get(entry.uid)
        return (reported and reported.after) or entry.object

    def _removed(self) -> dict[str, ResourceObject]:
        """What would have gone anyway counts only if the change deletes it, or something that takes it along."""
        ending = {uid: entry for uid, entry in self._start.items() if not _lives(self.run.objects, uid)}
        removed = {
            uid: entry
            for uid, entry in ending.items()
            if uid in self._reported
            or _lives(self._baseline, uid)
            or (uid in self._baseline and uid not in self.run.objects)
        }
        while along := {
            uid: entry for uid, entry in ending.items() if uid not in removed and self._taken_along(entry, removed)
        }:
            removed |= along
        return removed

    def _taken_along(self, entry: ResourceObject, removed: Objects) -> tuple[str, str] | None:
        if self._namespaces_and_crds.get((NAMESPACES, entry.ref.namespace)) in removed:
            return result.NAMESPACE, "inside a deleted namespace"
        if self._namespaces_and_crds.get((CUSTOM_RESOURCE_DEFINITIONS, str(entry.resource))) in removed:
            return result.DEFINITION, "an object of a deleted CRD"
        owners = (removed[owner["uid"]] for owner in owners_of(entry.object) if owner["uid"] in removed)
        return next(((result.OWNED, f"owned by {target_of(owner.ref)}") for owner in owners), None)

    def _is_earlier_hook(self, entry: ResourceObject) -> bool:
        """Whether it is what an earlier run left of a hook that runs again, or a pod of that."""
        ref = (root_of(entry, self._start) if entry.resource == PODS else entry).ref
        return (ref.namespace, target_of(ref)) in self._hooks and entry.resource not in HOLDS_DATA

    def _change(self, action: str, entry: ResourceObject, before: Obj | None, after: Obj | None) -> Change:
        reported, is_deletion = self._reported.get(entry.uid), action not in (result.CREATED, result.CHANGED)
        if reported and is_deletion == (reported.after is None):
            cause = _CAUSES[reported.action]
            note = reported.note if is_hook_run(reported) or reported.note.startswith(REPLACED) else cause
        elif is_deletion and (along := self._taken_along(entry, self.removed)):
            cause, note = along
        elif ID in labels_of(entry.object):
            cause, note = DECLARED, "the set's parent"
        else:
            root = root_of(entry, self._start if is_deletion else self.run.objects)
            cause, note = result.CONTROLLER, "by the control plane" if root is entry else f"for {target_of(root.ref)}"
        return change_to(entry.ref, action, note, *masked(before, after), cause)


def root_of(entry: ResourceObject, objects: Objects) -> ResourceObject:
    """The topmost controller of the object, or else the object itself."""
    seen = {entry.uid}
    while (uid := dig(controller_of(entry.object), "uid")) in objects and uid not in seen:
        entry = objects[uid]
        seen.add(uid)
    return entry


def _as_single_writes(change: Change) -> list[Change]:
    """A replacement is the deletion of one object and the creation of another."""
    if change.action != REPLACED:
        return [change]
    note = f"{REPLACED}: {change.note}"
    return [
        replace(change, action=result.DELETED, note=note, after=None),
        replace(change, action=result.CREATED, note=note, before=None),
    ]


def _lives(objects: Objects, uid: str) -> bool:
    return uid in objects and not is_terminating(objects[uid].object)


def _differ(before: Obj, after: Obj) -> bool:
    return before is not after and not same(essence(before), essence(after))


def _stable_identity(entry: ResourceObject) -> tuple[Ref, str]:
    stem = entry.object["metadata"].get("generateName")
    return entry.ref._replace(name=stem or entry.ref.name), str(dig(controller_of(entry.object), "name"))


def _policy(volume: Obj | None) -> str:
    return str(dig(volume, "spec", "persistentVolumeReclaimPolicy", default="Retain"))


def _volume_outcome(volume: Obj | None) -> str:
    if volume is None:
        return "could not be read, and may go with it"
    return "is retained" if _policy(volume) == "Retain" else "goes with it"
