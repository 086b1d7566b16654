"""Namespaces. `spec.finalizers` keeps a deleted namespace until its content is gone."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery import names
from kubeling._apimachinery.api import Propagation
from kubeling._apimachinery.field_errors import FieldError, Invalid, Path
from kubeling._apimachinery.objects import Obj, finalizers_of, is_terminating, name_of, with_metadata, with_value
from kubeling._apimachinery.resources import NAMESPACES
from kubeling._apis.columns import AGE, NAME, Column, value_at
from kubeling._apis.strategy import StatusSubresource, Strategy, Subresource, Termination, WriteContext
from kubeling._apis.validation.fields import FieldValidator, all_of, each, each_unindexed
from kubeling._apis.validation.formats import qualified_name
from kubeling._apis.validation.metadata import standard_finalizer

_NAME_LABEL = ("metadata", "labels", "kubernetes.io/metadata.name")
_finalizer = all_of(qualified_name, standard_finalizer)


def _label_with_name(namespace: Obj) -> None:
    if name := name_of(namespace):
        namespace["metadata"] = with_value(namespace, _NAME_LABEL, name)["metadata"]


def _prepare(new: Obj, old: Obj | None, _ctx: WriteContext) -> Obj:
    if old:
        return {**new, "spec": old["spec"]}
    finalizers = new["spec"].get("finalizers", [])
    spec = {"finalizers": finalizers if "kubernetes" in finalizers else [*finalizers, "kubernetes"]}
    # A generated name was not known when the defaults were filled in.
    return {**with_value(new, _NAME_LABEL, name_of(new)), "spec": spec, "status": {"phase": "Active"}}


def _phase_follows_deletion(namespace: Obj, _at: Path) -> Iterator[FieldError]:
    phase = namespace["status"]["phase"]
    if not is_terminating(namespace) and phase != "Active":
        yield Invalid("status.Phase", phase, "may only be 'Active' if `deletionTimestamp` is empty")
    elif is_terminating(namespace) and phase != "Terminating":
        yield Invalid("status.Phase", phase, "may only be 'Terminating' if `deletionTimestamp` is not empty")


def _begin_termination(namespace: Obj, options: Obj, _now: str) -> Obj:
    finalizers, policy = list(finalizers_of(namespace)), options.get("propagationPolicy")
    if "orphanDependents" in options:
        policy = Propagation.ORPHAN if options["orphanDependents"] else Propagation.FOREGROUND
    if policy:
        finalizers = Propagation(policy).applied_to(finalizers)
    return with_value(with_metadata(namespace, finalizers=finalizers or None), ("status", "phase"), "Terminating")


NAMESPACE = Strategy(
    resource=NAMESPACES,
    defaults={"Namespace": _label_with_name, "NamespaceStatus": {"phase": "Active"}},
    prepare_for_write=_prepare,
    name_format=names.dns_label,
    validate_create=(FieldValidator("spec.finalizers", each_unindexed(_finalizer)),),
    subresources=(
        StatusSubresource(validate=(_phase_follows_deletion,)),
        Subresource(
            name="finalize", fixed=("status",), validate=(FieldValidator("spec.finalizers", each(_finalizer)),)
        ),
    ),
    columns=(NAME, Column("Status", value_at("status.phase")), AGE),
    selectable_fields={"status.phase": "status.phase"},
    termination=Termination(begin=_begin_termination, is_held=lambda namespace: "finalizers" in namespace["spec"]),
    delete_returns_object=True,
)
