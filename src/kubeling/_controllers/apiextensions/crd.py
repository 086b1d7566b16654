"""The controllers of a CustomResourceDefinition's life.

The naming controller accepts the names that no other CRD in the group holds, and then establishes the CRD. The
finalizer deletes the objects of a deleted CRD, and then removes its finalizer.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator

from kubeling._apimachinery.api import Preconditions
from kubeling._apimachinery.conditions import condition_is_true, conditions_of, with_condition
from kubeling._apimachinery.errors import NotFoundError
from kubeling._apimachinery.objects import Obj, annotations_of, edited, finalizers_of, is_terminating, name_of
from kubeling._apimachinery.resources import CUSTOM_RESOURCE_DEFINITIONS, Ref
from kubeling._apimachinery.text import quote, summarize
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Watch
from kubeling._controller_runtime.informer import EVERY_RESOURCE, InformerEvent, Informers
from kubeling._controllers.util.controllerutil import (
    condition,
    remove_finalizer,
    write_condition,
    write_status,
)
from kubeling._helpers.crd import (
    APPROVAL_ANNOTATION,
    APPROVAL_GUIDE,
    CLEANUP_FINALIZER,
    STORED_VERSION,
    Approval,
    approval_of,
    resource_of,
)
from kubeling._util.concurrency import in_batches

# A resource name conflicts only with other CRDs' resource names, and a kind name only with their kind names.
_RESOURCE_NAMES, _KIND_NAMES = ("plural", "singular", "shortNames"), ("kind", "listKind")
_IN_PROGRESS = condition("Terminating", True, "InstanceDeletionInProgress", "CustomResource deletion is in progress")
_COMPLETED = condition("Terminating", False, "InstanceDeletionCompleted", "removed all instances")
_NEVER_ESTABLISHED = condition("Terminating", False, "NeverEstablished", "resource was never established")


def _in_its_group(definition: Obj, names: Obj) -> list[tuple[str, str]]:
    keys = (*_RESOURCE_NAMES, *_KIND_NAMES)
    return [(definition["spec"]["group"], name) for key in keys for name in _listed(names, key) if name]


def _by_names_asked(definition: Obj) -> Iterable[tuple[str, str]]:
    return _in_its_group(definition, definition["spec"]["names"])


def _by_names_held(definition: Obj) -> Iterable[tuple[str, str]]:
    return _in_its_group(definition, definition["status"]["acceptedNames"])


async def _accept_names(definition: Obj, ctx: ReconcileContext) -> None:
    cache = ctx.informers[CUSTOM_RESOURCE_DEFINITIONS]
    holders = (other for name in _by_names_asked(definition) for other in cache.find(_by_names_held, name))
    others = [other["status"]["acceptedNames"] for other in holders if name_of(other) != name_of(definition)]
    asked, held = definition["spec"]["names"], definition["status"]["acceptedNames"]
    accepted, names_accepted = _accepted_names(asked, held, others)
    updates = [*_approval(definition), names_accepted]
    if not condition_is_true(definition, "Established"):
        if names_accepted["status"] == "True":
            message = "the initial names have been accepted"
            updates.append(condition("Established", True, "InitialNamesAccepted", message))
        else:
            updates.append(condition("Established", False, "NotAccepted", "not all names are accepted"))
    conditions = conditions_of(definition)
    for new in updates:
        conditions = with_condition(conditions, new, ctx.clock.timestamp())
    await write_status(definition, {**definition["status"], "conditions": conditions, "acceptedNames": accepted}, ctx)


def _accepted_names(asked: Obj, held: Obj, others: list[Obj]) -> tuple[Obj, Obj]:
    """The names that the definition holds from now on, and its `NamesAccepted` condition."""
    accepted = edited(held, categories=asked.get("categories"))
    names_accepted = condition("NamesAccepted", True, "NoConflicts", "no conflicts found")
    for family in (_RESOURCE_NAMES, _KIND_NAMES):
        taken = {name for names in others for key in family for name in _listed(names, key)}
        for key in family:
            if clashes := [name for name in _listed(asked, key) if name in taken and name not in _listed(held, key)]:
                message = summarize(f"{quote(name)} is already in use" for name in clashes)
                names_accepted = condition("NamesAccepted", False, f"{key[0].upper()}{key[1:]}Conflict", message)
            else:
                accepted = edited(accepted, **{key: asked.get(key)})
    return accepted, names_accepted


def _listed(names: Obj, key: str) -> list[str]:
    value = names.get(key, [])
    return [value] if isinstance(value, str) else value


def _approval(definition: Obj) -> Iterator[Obj]:
    type_, annotation = "KubernetesAPIApprovalPolicyConformant", annotations_of(definition).get(APPROVAL_ANNOTATION, "")
    match approval_of(definition):
        case Approval.GIVEN:
            yield condition(type_, True, "ApprovedAnnotation", f"approved in {annotation}")
        case Approval.BYPASSED:
            yield condition(type_, False, "UnapprovedAnnotation", f"not approved: {quote(annotation)}")
        case Approval.MISSING | Approval.INVALID:
            message = f'protected groups must have approval annotation "{APPROVAL_ANNOTATION}", see {APPROVAL_GUIDE}'
            yield condition(type_, False, "InvalidAnnotation" if annotation else "MissingAnnotation", message)


def _crds_waiting_for_names(event: InformerEvent, informers: Informers) -> Iterator[Ref]:
    old, new = event.old, event.new
    if old and (not new or new["status"]["acceptedNames"] != old["status"]["acceptedNames"]):
        for name in _by_names_held(old):
            for other in informers[CUSTOM_RESOURCE_DEFINITIONS].find(_by_names_asked, name):
                if not condition_is_true(other, "NamesAccepted"):
                    yield CUSTOM_RESOURCE_DEFINITIONS.ref(other)


CRD_NAMING_CONTROLLER = Controller(
    "crd-naming",
    resource=CUSTOM_RESOURCE_DEFINITIONS,
    reconcile=_accept_names,
    watches=(Watch(CUSTOM_RESOURCE_DEFINITIONS, _crds_waiting_for_names),),
    # Two concurrent reconciles could both accept the same name.
    workers=1,
    field_manager="kube-apiserver",
)


async def _finalize(definition: Obj, ctx: ReconcileContext) -> None:
    if not is_terminating(definition) or CLEANUP_FINALIZER not in finalizers_of(definition):
        return
    is_established = condition_is_true(definition, "Established")
    if is_established:
        definition = await write_condition(definition, _IN_PROGRESS, ctx)
        if not await _delete_instances(definition, ctx):
            return
    definition = await write_condition(definition, _COMPLETED if is_established else _NEVER_ESTABLISHED, ctx)
    await remove_finalizer(CUSTOM_RESOURCE_DEFINITIONS, definition, CLEANUP_FINALIZER, ctx)


async def _delete_instances(definition: Obj, ctx: ReconcileContext) -> bool:
    """Returns whether no object is left."""
    resource = resource_of(definition, STORED_VERSION)

    async def delete(obj: Obj) -> None:
        with contextlib.suppress(NotFoundError):
            await ctx.api.delete(resource.ref(obj), Preconditions.same_object(obj))

    try:
        objects = (await ctx.api.list(resource)).items
    except NotFoundError:
        # The CRD has the name of a built-in resource, so it was never served and has no objects.
        return True
    await in_batches(delete, [item for item in objects if not is_terminating(item)])
    return not (await ctx.api.list(resource)).items


def _crd_of(event: InformerEvent, informers: Informers) -> Iterator[Ref]:
    """For the last object that goes, and for one whose create was under way as the deletion began."""
    ref = Ref(CUSTOM_RESOURCE_DEFINITIONS, "", str(event.resource))
    is_waiting = (definition := informers.get(ref)) and is_terminating(definition)
    if is_waiting and (event.is_add or not informers[event.resource].all()):
        yield ref


CRD_FINALIZER_CONTROLLER = Controller(
    "crd-finalizer",
    resource=CUSTOM_RESOURCE_DEFINITIONS,
    reconcile=_finalize,
    predicate=lambda event: is_terminating(event.latest),
    watches=(
        Watch(
            EVERY_RESOURCE,
            _crd_of,
            lambda event: event.is_add or event.is_delete,
            skip_if_empty=CUSTOM_RESOURCE_DEFINITIONS,
        ),
    ),
    field_manager="kube-apiserver",
)
