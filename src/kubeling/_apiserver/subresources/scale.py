"""The `scale` subresource: an object's replica count, seen and written as a Scale."""

from __future__ import annotations

from msgspec.structs import replace

from kubeling._apimachinery.api import Preconditions
from kubeling._apimachinery.errors import BadRequestError, conflict, internal_error, invalid
from kubeling._apimachinery.field_errors import ROOT
from kubeling._apimachinery.objects import Obj, dig, uid_of, version_of, with_metadata, with_value, without_empty
from kubeling._apis.columns import AGE, NAME, Column
from kubeling._apis.strategy import ScaleSubresource
from kubeling._apis.validation.fields import FieldValidator, at_least, run
from kubeling._apis.validation.metadata import CONTENT_VALIDATORS
from kubeling._apiserver.admission.chain import UPDATE, AdmissionAttributes
from kubeling._apiserver.registry.create_update import GenericStorage
from kubeling._apiserver.registry.request import Body, RequestContext
from kubeling._apiserver.registry.template_cache import Propose
from kubeling._schema.managedfields import fieldset
from kubeling._schema.managedfields.manager import entries_of, entry_for, taken_from, with_entries
from kubeling._storage.records import Record

_SHOWN_METADATA = ("name", "namespace", "uid", "resourceVersion", "creationTimestamp")
_REPLICAS = {"f:spec": {"f:replicas": fieldset.LEAF}}
_RULES = (FieldValidator("metadata", *CONTENT_VALIDATORS), FieldValidator("spec.replicas", at_least(0)))
# Stands for the count that a custom object lacks, so that a patch which gives none can be told from one that gives 0.
_NO_COUNT = -(2**31)


class ScaleStorage(GenericStorage):
    """The storage of every kind's `scale` subresource (`ScaleREST`). Admission sees the Scale, and not its parent."""

    columns = (
        NAME,
        Column("Desired", lambda scale, _: scale["spec"].get("replicas", 0), "integer"),
        Column("Available", lambda scale, _: scale["status"]["replicas"], "integer"),
        AGE,
    )

    async def get(self, ctx: RequestContext, version: str = "") -> Record:
        parent, scale = (await super().get(ctx, version)).object, ctx.served.strategy.scale
        assert scale
        if _lacks_count(scale, parent):
            raise internal_error(f'the spec replicas field ".{scale.wanted}" does not exist')
        return Record(_scale_of(scale, parent))

    async def _replace(self, ctx: RequestContext, old: Record, body: Body, propose: Propose) -> Record:
        scale = ctx.served.strategy.scale
        assert scale
        live = _managed_scale_of(scale, old.object)
        written = await ctx.offload(propose, ctx, body, live, self._clock.timestamp())
        attrs = AdmissionAttributes(UPDATE, ctx, written, live)
        await self._admission.mutate(attrs)
        parent = _scaled(ctx, scale, old.object, attrs.object)
        parent = await self._before_update(ctx.for_object(ctx.served, ctx.name), parent, old.object)
        return Record(_scale_of(scale, (await self._admit_and_commit(attrs, old, parent)).object))


def _scale_of(scale: ScaleSubresource, parent: Obj) -> Obj:
    actual = dig(parent, *scale.actual.split("."), default=0)
    return {
        "kind": "Scale",
        "apiVersion": "autoscaling/v1",
        "metadata": {key: parent["metadata"][key] for key in _SHOWN_METADATA if key in parent["metadata"]},
        "spec": without_empty(replicas=dig(parent, *scale.wanted.split("."))),
        "status": {"replicas": actual, **without_empty(selector=scale.selector(parent))},
    }


def _managed_scale_of(scale: ScaleSubresource, parent: Obj) -> Obj:
    """The Scale with the managers of the parent's count, so that applies through the two routes can conflict."""
    owners = (entry for entry in entries_of(parent).values() if _owns(entry, scale))
    shown = _scale_of(scale, parent) | ({"spec": {"replicas": _NO_COUNT}} if _lacks_count(scale, parent) else {})
    return with_entries(shown, ({**entry, "fieldsV1": _REPLICAS} for entry in owners))


def _scaled(ctx: RequestContext, scale: ScaleSubresource, parent: Obj, written: Obj) -> Obj:
    """The parent as a written Scale leaves it."""
    _check(ctx, scale, parent, written)
    replicas, entries = fieldset.of_paths([scale.wanted]), entries_of(parent)
    owners = [who for who, entry in entries_of(written).items() if fieldset.intersection(entry["fieldsV1"], _REPLICAS)]
    result = taken_from(entries, replicas)
    for owner in owners:
        owner = owner if owner in entries or not owner.api_version else replace(owner, api_version=parent["apiVersion"])
        fields = fieldset.union(entries[owner]["fieldsV1"] if owner in entries else None, replicas) or {}
        is_unchanged = owner in entries and _owns(entries[owner], scale)
        result[owner] = entries[owner] if is_unchanged else entry_for(owner, parent["apiVersion"], fields, None)
    parent = with_value(parent, scale.wanted.split("."), written["spec"].get("replicas", 0))
    parent = with_metadata(parent, resourceVersion=version_of(written) or version_of(parent))
    return with_entries(parent, result.values())


def _lacks_count(scale: ScaleSubresource, parent: Obj) -> bool:
    return dig(parent, *scale.wanted.split(".")) is None


def _check(ctx: RequestContext, scale: ScaleSubresource, parent: Obj, written: Obj) -> None:
    resource = ctx.served.resource
    if failure := Preconditions(uid_of(written) or None).failure(parent):
        raise conflict(resource._replace(plural=f"{resource.plural}/scale"), ctx.name, failure)
    if not scale.is_validated:
        if written["spec"].get("replicas") == _NO_COUNT:
            raise BadRequestError(f'the spec replicas field ".{scale.wanted}" cannot be empty')
    elif errors := run(_RULES, written, ROOT):
        raise invalid("autoscaling", "Scale", ctx.name, errors)


def _owns(entry: Obj, scale: ScaleSubresource) -> bool:
    return fieldset.intersection(entry["fieldsV1"], fieldset.of_paths([scale.wanted])) is not None
