"""The `scale` subresource: an object's replica count, seen and written as a Scale."""

from __future__ import annotations

from kubeling._core.errors import invalid
from kubeling._core.field_errors import ROOT
from kubeling._core.objects import Obj, dig, name_of, version_of, with_metadata, with_value, without_empty
from kubeling._kinds.rules import Rule, at_least
from kubeling._kinds.strategy import Scale
from kubeling._schema import field_sets
from kubeling._schema.ownership import entries_of, entry_for, taken_from, with_entries

_SHOWN_METADATA = ("name", "namespace", "uid", "resourceVersion", "creationTimestamp")
_REPLICAS = {"f:spec": {"f:replicas": field_sets.LEAF}}
_RULE = Rule("spec.replicas", at_least(0))


def scale_of(scale: Scale, parent: Obj) -> Obj:
    actual = dig(parent, *scale.actual.split("."), default=0)
    return {
        "kind": "Scale",
        "apiVersion": "autoscaling/v1",
        "metadata": {key: parent["metadata"][key] for key in _SHOWN_METADATA if key in parent["metadata"]},
        "spec": without_empty(replicas=dig(parent, *scale.wanted.split("."))),
        "status": {"replicas": actual, **without_empty(selector=scale.selector(parent))},
    }


def managed_scale_of(scale: Scale, parent: Obj) -> Obj:
    """With the managers of the parent's replica count, so that an apply through either route meets the other's."""
    owners = (each for each in entries_of(parent).values() if _owns(each, scale))
    return with_entries(scale_of(scale, parent), ({**each, "fieldsV1": _REPLICAS} for each in owners))


def scaled(scale: Scale, parent: Obj, written: Obj) -> Obj:
    """The parent as a written Scale leaves it."""
    if errors := list(_RULE(written, ROOT)):
        raise invalid("autoscaling", "Scale", name_of(written), errors)
    replicas, entries = field_sets.of_paths([scale.wanted]), entries_of(parent)
    owners = [who for who, each in entries_of(written).items() if field_sets.intersection(each["fieldsV1"], _REPLICAS)]
    result = taken_from(entries, replicas)
    for owner in owners:
        owner = owner if owner in entries or not owner.api_version else owner._replace(api_version=parent["apiVersion"])
        fields = field_sets.union(entries[owner]["fieldsV1"] if owner in entries else None, replicas) or {}
        is_unchanged = owner in entries and _owns(entries[owner], scale)
        result[owner] = entries[owner] if is_unchanged else entry_for(owner, parent["apiVersion"], fields, None)
    parent = with_value(parent, scale.wanted.split("."), written["spec"].get("replicas", 0))
    return with_entries(
        with_metadata(parent, resourceVersion=version_of(written) or version_of(parent)), result.values()
    )


def _owns(entry: Obj, scale: Scale) -> bool:
    return field_sets.intersection(entry["fieldsV1"], field_sets.of_paths([scale.wanted])) is not None
