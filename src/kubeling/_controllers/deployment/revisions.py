"""A Deployment's ReplicaSets as its revisions: which is the new one, and the annotations that number them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from kubeling._apimachinery.objects import (
    Obj,
    annotations_of,
    dig,
    edited,
    name_of,
    namespace_of,
    with_metadata,
    with_value,
)
from kubeling._controllers.util.controller_ref_manager import controller_reference
from kubeling._controllers.util.history import template_hash

_PREFIX = "deployment.kubernetes.io/"
REVISION, DESIRED_REPLICAS, MAX_REPLICAS = (_PREFIX + each for each in ("revision", "desired-replicas", "max-replicas"))
ROLLBACK_TO = "deprecated.deployment.rollback.to"
_HISTORY, _MAX_HISTORY_LENGTH = _PREFIX + "revision-history", 2000
_HASH_LABEL = "pod-template-hash"
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
# All other annotations follow the Deployment to its new ReplicaSet, and come back with a rollback.
_NOT_COPIED = frozenset((REVISION, DESIRED_REPLICAS, MAX_REPLICAS, ROLLBACK_TO, _HISTORY, _LAST_APPLIED))


class Sets(NamedTuple):
    """`new` has the Deployment's template. `old` is oldest first."""

    new: Obj | None
    old: Sequence[Obj]

    @staticmethod
    def of(deployment: Obj, sets: Sequence[Obj]) -> Sets:
        ordered, template = sorted(sets, key=age_order), _without_hash(deployment["spec"]["template"])
        new = next((each for each in ordered if template_of(each) == template), None)
        return Sets(new, [each for each in ordered if each is not new])

    @property
    def all(self) -> Sequence[Obj]:
        return [*self.old, self.new] if self.new else self.old


def age_order(replica_set: Obj) -> tuple[str, int, str]:
    """Timestamps have whole seconds, and here many revisions can fall within one."""
    return replica_set["metadata"]["creationTimestamp"], revision_of(replica_set), name_of(replica_set)


def number_in(obj: Obj, annotation: str) -> int | None:
    text = annotations_of(obj).get(annotation, "")
    return int(text) if text.isascii() and text.isdigit() and len(text) < 19 else None


def revision_of(obj: Obj) -> int:
    return number_in(obj, REVISION) or 0


def template_of(replica_set: Obj) -> Obj:
    return _without_hash(replica_set["spec"]["template"])


def _without_hash(template: Obj) -> Obj:
    return with_value(template, ("metadata", "labels", _HASH_LABEL), None)


def _copied(obj: Obj) -> dict[str, str]:
    return {key: value for key, value in annotations_of(obj).items() if key not in _NOT_COPIED}


def _next_revision(old: Sequence[Obj]) -> int:
    return max(map(revision_of, old), default=0) + 1


def new_replica_set(deployment: Obj, old: Sequence[Obj]) -> Obj:
    """With no replicas yet."""
    spec = deployment["spec"]
    hash_ = template_hash(spec["template"], deployment["status"].get("collisionCount", 0))
    template = with_value(spec["template"], ("metadata", "labels", _HASH_LABEL), hash_)
    metadata = {
        "name": f"{name_of(deployment)[: 252 - len(hash_)]}-{hash_}",
        "namespace": namespace_of(deployment),
        "labels": template["metadata"]["labels"],
        "annotations": {**_copied(deployment), REVISION: str(_next_revision(old))},
        "ownerReferences": [controller_reference(deployment)],
    }
    selector = with_value(spec["selector"], ("matchLabels", _HASH_LABEL), hash_)
    content = edited(
        {"replicas": 0, "selector": selector, "template": template}, minReadySeconds=spec.get("minReadySeconds")
    )
    return {"kind": "ReplicaSet", "apiVersion": "apps/v1", "metadata": metadata, "spec": content, "status": {}}


def as_newest(replica_set: Obj, deployment: Obj, old: Sequence[Obj]) -> Obj:
    """The set that has the Deployment's template, numbered after all others. Its former number is noted."""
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
