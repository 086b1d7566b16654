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
from kubeling._plan.result import DECLARED, PRUNED, Rollout
from kubeling._plan.simulation import SimulatedRun
from kubeling._toolkit.apply.applyset import ID, ApplySetRecord
from kubeling._toolkit.changes import Change, change_to, essence, masked, target_of
from kubeling._toolkit.operation import ResourceObject
from kubeling._toolkit.wait.readiness import count, wanted_replicas
from kubeling._toolkit.why.unready import verdict_on

Objects = Mapping[str, ResourceObject]

_ROLLING = (resources.DEPLOYMENTS, resources.STATEFUL_SETS, resources.DAEMON_SETS)
_CAUSES = {"created": DECLARED, "configured": DECLARED, "deleted": DECLARED, "pruned": PRUNED}


class Comparison:
    """`start` is the settled copy, and `baseline` what would have become of it anyway."""

    def __init__(self, copy: ClusterCopy, start: Objects, baseline: Objects, run: SimulatedRun) -> None:
        self._copy, self._start, self._baseline, self.run = copy, start, baseline, run
        self._said = {
            uid_of(obj): each for each in run.reported if each.action in _CAUSES and (obj := each.before or each.after)
        }
        self._holders = {
            (each.resource, each.ref.name): uid
            for uid, each in start.items()
            if each.resource in (NAMESPACES, CUSTOM_RESOURCE_DEFINITIONS)
        }
        self.doomed = self._doomed()

    def changes(self) -> Iterator[Change]:
        # Names are random, so what would be made anyway is told by its kind and owner.
        anyway = Counter(_likeness(each) for uid, each in self._baseline.items() if uid not in self._start)
        for uid, after in self.run.objects.items():
            before = self._baseline.get(uid) or self._start.get(uid)
            if before is None and anyway[_likeness(after)] and uid not in self._said:
                anyway[_likeness(after)] -= 1
            elif before is None:
                yield self._change(result.CREATED, after, None, after.object)
            elif uid not in self.doomed and uid in self._copy.objects and _differ(before.object, after.object):
                yield self._change(result.CHANGED, after, before.object, after.object)
        for uid, said in self._said.items():
            if said.before is None and uid not in self.run.objects:
                note = "declared, and soon deleted again"
                yield replace(said, action=result.CREATED, cause=DECLARED, note=note, after=masked(None, said.after)[1])
        yield from self.deletions()

    def deletions(self) -> Iterator[Change]:
        """Of objects that the real cluster has: not of those that only our controllers made, nor of stand-ins."""
        for uid, before in self.doomed.items():
            if uid in self._copy.objects:
                left = self.run.objects.get(uid)
                yield self._change(result.HELD if left else result.DELETED, before, before.object, left and left.object)

    def kept(self) -> Iterator[Change]:
        for each in self.run.reported:
            if each.action in (result.KEPT, result.SKIPPED):
                before, after = masked(each.before, each.after)
                yield replace(each, before=before, after=after)

    def data_at_risk(self) -> Iterator[Change]:
        claims = {uid: each for uid, each in self.doomed.items() if each.resource == resources.PERSISTENT_VOLUME_CLAIMS}
        volumes = {each.ref.name: each for each in self._copy.objects.values() if each.resource == PERSISTENT_VOLUMES}
        for change in self.deletions() if claims else ():
            if change.before and uid_of(change.before) in claims:
                name = change.before["spec"].get("volumeName")
                fate = f"its volume {name} {_fate(self._latest(volumes.get(name)))}" if name else "it has no volume"
                yield replace(change, note=f"{change.note}; {fate}")
        for volume in volumes.values():
            latest = self._latest(volume)
            claim = claims.get(dig(volume.object, "spec", "claimRef", "uid"))
            is_turned = _policy(volume.object) == "Retain" and dig(latest, "status", "phase") in ("Released", "Failed")
            if _policy(latest) != "Retain" and (claim or is_turned or volume.uid in self.doomed):
                change = self._change(result.DELETED, volume, volume.object, None)
                reason = f"its claim {claim.ref.namespace}/{claim.ref.name} is deleted" if claim else change.note
                yield replace(change, note=f"{reason}, and its reclaim policy is {_policy(latest)}")

    def unread_data(self, doomed: Iterable[ResourceObject]) -> Iterator[Change]:
        """One change for each namespace in which the claims could not be read, and might be deleted."""
        claims = resources.PERSISTENT_VOLUME_CLAIMS
        at_stake = set()
        for found in doomed:
            is_pod_of_set = dig(controller_of(found.object), "kind") == resources.STATEFUL_SETS.kind
            if found.uid in self._said or is_pod_of_set:
                at_stake.add(found.ref.name if found.resource == NAMESPACES else found.ref.namespace)
        for parent in (found for found in self._start.values() if found.ref == self._copy.reach.pruned_set):
            if claims.kind in (record := ApplySetRecord.read(parent.object)).kinds:
                at_stake |= {parent.ref.namespace, *record.namespaces}
        for namespace in sorted(at_stake):
            if self._copy.failure(claims, namespace) and not self._copy.has_all(claims, namespace):
                note = "the claims could not be read, so any of them may be deleted"
                yield change_to(Ref(claims, namespace, ""), result.THREATENED, note, None, None)

    def rollouts(self) -> Iterator[Rollout]:
        replaced = Counter(root_of(each, self._start).uid for each in self.doomed.values() if each.resource == PODS)
        for uid, after in self.run.objects.items():
            before = self._baseline.get(uid) if after.resource in _ROLLING else None
            if before and not same(*(each.object["spec"]["template"] for each in (before, after))):
                is_everywhere = after.resource == resources.DAEMON_SETS
                replicas = (
                    count(after.object, "desiredNumberScheduled") if is_everywhere else wanted_replicas(after.object)
                )
                yield Rollout._about(
                    after.ref,
                    replicas=replicas,
                    replaced=min(replaced[uid], replicas),
                    lowest_available=self.run.lowest.get(uid, 0),
                    complete=bool(verdict_on(after)),
                )

    def _latest(self, found: ResourceObject | None) -> Obj | None:
        """As the change left it, even if it was deleted after that."""
        if found is None:
            return None
        if found.uid in self.run.objects:
            return self.run.objects[found.uid].object
        said = self._said.get(found.uid)
        return (said and said.after) or found.object

    def _doomed(self) -> dict[str, ResourceObject]:
        """What would have gone anyway counts only if the change deletes it, or something that takes it along."""
        ending = {uid: each for uid, each in self._start.items() if not _lives(self.run.objects, uid)}
        doomed = {
            uid: each
            for uid, each in ending.items()
            if uid in self._said
            or _lives(self._baseline, uid)
            or (uid in self._baseline and uid not in self.run.objects)
        }
        while along := {
            uid: each for uid, each in ending.items() if uid not in doomed and self._taken_along(each, doomed)
        }:
            doomed |= along
        return doomed

    def _taken_along(self, found: ResourceObject, doomed: Objects) -> tuple[str, str] | None:
        if self._holders.get((NAMESPACES, found.ref.namespace)) in doomed:
            return result.NAMESPACE, "inside a deleted namespace"
        if self._holders.get((CUSTOM_RESOURCE_DEFINITIONS, str(found.resource))) in doomed:
            return result.DEFINITION, "an object of a deleted CRD"
        owners = (doomed[each["uid"]] for each in owners_of(found.object) if each["uid"] in doomed)
        return next(((result.OWNED, f"owned by {target_of(each.ref)}") for each in owners), None)

    def _change(self, action: str, found: ResourceObject, before: Obj | None, after: Obj | None) -> Change:
        said, is_deletion = self._said.get(found.uid), action not in (result.CREATED, result.CHANGED)
        if said and is_deletion == (said.after is None):
            cause = note = _CAUSES[said.action]
        elif is_deletion and (along := self._taken_along(found, self.doomed)):
            cause, note = along
        elif ID in labels_of(found.object):
            cause, note = DECLARED, "the set's parent"
        else:
            root = root_of(found, self._start if is_deletion else self.run.objects)
            cause, note = result.CONTROLLER, "by the control plane" if root is found else f"for {target_of(root.ref)}"
        return change_to(found.ref, action, note, *masked(before, after), cause)


def root_of(found: ResourceObject, objects: Objects) -> ResourceObject:
    """The last in its line of controllers."""
    seen = {found.uid}
    while (uid := dig(controller_of(found.object), "uid")) in objects and uid not in seen:
        found = objects[uid]
        seen.add(uid)
    return found


def _lives(objects: Objects, uid: str) -> bool:
    return uid in objects and not is_terminating(objects[uid].object)


def _differ(before: Obj, after: Obj) -> bool:
    return before is not after and not same(essence(before), essence(after))


def _likeness(found: ResourceObject) -> tuple[Ref, str]:
    stem = found.object["metadata"].get("generateName")
    return found.ref._replace(name=stem or found.ref.name), str(dig(controller_of(found.object), "name"))


def _policy(volume: Obj | None) -> str:
    return str(dig(volume, "spec", "persistentVolumeReclaimPolicy", default="Retain"))


def _fate(volume: Obj | None) -> str:
    if volume is None:
        return "could not be read, and may go with it"
    return "is retained" if _policy(volume) == "Retain" else "goes with it"
