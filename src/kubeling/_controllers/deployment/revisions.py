"""A Deployment's ReplicaSets as its revisions: which is the new one, and the annotations that number them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kubeling._apimachinery.numbers import parse_int
from kubeling._apimachinery.objects import Obj, annotations_of, dig, edited, name_of, with_metadata, with_value
from kubeling._apimachinery.resources import REPLICA_SETS
from kubeling._controllers.util.controller_ref_manager import child_metadata
from kubeling._controllers.util.history import template_hash

_PREFIX = "deployment.kubernetes.io/"
REVISION, DESIRED_REPLICAS, MAX_REPLICAS = (_PREFIX + key for key in ("revision", "desired-replicas", "max-replicas"))
ROLLBACK_TO = "deprecated.deployment.rollback.to"
_HISTORY, _MAX_HISTORY_LENGTH = _PREFIX + "revision-history", 2000
_HASH_LABEL = "pod-template-hash"
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
# All other annotations follow the Deployment to its new ReplicaSet, and come back with a rollback.
_NOT_COPIED = frozenset((REVISION, DESIRED_REPLICAS, MAX_REPLICAS, ROLLBACK_TO, _HISTORY, _LAST_APPLIED))


class ReplicaSets(NamedTuple):
    """A Deployment's ReplicaSets: the new one, which has its template, and the old ones, oldest first."""

    new: Obj | None
    old: Sequence[Obj]

    @staticmethod
    def of(deployment: Obj, sets: Sequence[Obj]) -> ReplicaSets:
        ordered, template = sorted(sets, key=creation_order), template_of(deployment)
        # Of several, the revision must not decide: the new one gets the highest, and they would take turns for ever.
        alike = (rs for rs in ordered if template_of(rs) == template)
        new = min(alike, key=lambda rs: (rs["metadata"]["creationTimestamp"], name_of(rs)), default=None)
        return ReplicaSets(new, [rs for rs in ordered if rs is not new])

    @property
    def all(self) -> Sequence[Obj]:
        return [*self.old, self.new] if self.new else self.old


def creation_order(replica_set: Obj) -> tuple[str, int, str]:
    """Timestamps have whole seconds, so the revision orders the ReplicaSets that were created within one."""
    return replica_set["metadata"]["creationTimestamp"], revision_of(replica_set), name_of(replica_set)


def int_annotation(obj: Obj, annotation: str) -> int | None:
    try:
        return parse_int(annotations_of(obj).get(annotation, ""))
    except ValueError:
        return None


def revision_of(obj: Obj) -> int:
    return int_annotation(obj, REVISION) or 0


def template_of(obj: Obj) -> Obj:
    """The pod template of a Deployment or a ReplicaSet, without the label of its hash."""
    return with_value(obj["spec"]["template"], ("metadata", "labels", _HASH_LABEL), None)


def _copied(obj: Obj) -> dict[str, str]:
    return {key: value for key, value in annotations_of(obj).items() if key not in _NOT_COPIED}


def _next_revision(old: Sequence[Obj]) -> int:
    return max([0, *map(revision_of, old)]) + 1


def new_replica_set(deployment: Obj, old: Sequence[Obj]) -> Obj:
    """The ReplicaSet for the Deployment's template, with no replicas yet."""
    spec = deployment["spec"]
    hash_ = template_hash(spec["template"], deployment["status"].get("collisionCount", 0))
    template = with_value(spec["template"], ("metadata", "labels", _HASH_LABEL), hash_)
    name = f"{name_of(deployment)[: 252 - len(hash_)]}-{hash_}"
    annotations = {**_copied(deployment), REVISION: str(_next_revision(old))}
    metadata = child_metadata(deployment, template, name=name, annotations=annotations)
    selector = with_value(spec["selector"], ("matchLabels", _HASH_LABEL), hash_)
    content = edited({}, replicas=0, selector=selector, template=template, minReadySeconds=spec.get("minReadySeconds"))
    return REPLICA_SETS.typed(metadata=metadata, spec=content, status={})


def with_next_revision(replica_set: Obj, deployment: Obj, old: Sequence[Obj]) -> Obj:
    """The new ReplicaSet with the highest revision. The number that it had goes into its revision history."""
    annotations = {**annotations_of(replica_set), **_copied(deployment)}
    if revision_of(replica_set) < _next_revision(old):
        if REVISION in annotations:
            annotations[_HISTORY] = _appended(annotations.get(_HISTORY, ""), annotations[REVISION])
        annotations[REVISION] = str(_next_revision(old))
    replica_set = with_value(replica_set, ("spec", "minReadySeconds"), dig(deployment, "spec", "minReadySeconds"))
    return with_metadata(replica_set, annotations=annotations)


def _appended(history: str, revision: str) -> str:
    history = f"{history},{revision}".lstrip(",")
    while len(history) > _MAX_HISTORY_LENGTH:
        history = history.partition(",")[2]
    return history


def annotations_after_rollback(deployment: Obj, replica_set: Obj) -> Mapping[str, str]:
    kept = {key: value for key, value in annotations_of(deployment).items() if key in _NOT_COPIED}
    return kept | _copied(replica_set)
