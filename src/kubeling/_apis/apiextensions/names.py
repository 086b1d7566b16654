"""The names of a custom kind, and who may use its group."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery import names
from kubeling._apimachinery.field_errors import FieldError, Invalid, Path, Required
from kubeling._apimachinery.objects import Obj, annotations_of
from kubeling._apimachinery.text import quote
from kubeling._apis.validation.field_validators import FieldValidator, all_of, each, if_set
from kubeling._apis.validation.formats import in_one_error, kind_name
from kubeling._apis.validation.metadata import METADATA
from kubeling._helpers.crd import APPROVAL_ANNOTATION, APPROVAL_GUIDE, Approval, approval_of

label = in_one_error(names.dns_1035_label)


def group_name(group: str, at: Path) -> Iterator[FieldError]:
    if problems := names.dns_subdomain(group):
        yield Invalid(at, group, ",".join(problems))
    elif "." not in group:
        yield Invalid(at, group, "should be a domain with at least one dot")


def _list_kind_differs(given: Obj, at: Path) -> Iterator[FieldError]:
    if given["kind"] and given["kind"] == given.get("listKind"):
        yield Invalid(at / "listKind", given["kind"], "kind and listKind may not be the same")


well_formed_names = all_of(
    FieldValidator("plural", if_set(label)),
    FieldValidator("singular", label),
    FieldValidator("kind", if_set(kind_name)),
    FieldValidator("listKind", kind_name),
    FieldValidator("shortNames", each(label)),
    _list_kind_differs,
    FieldValidator("categories", each(label)),
)


def named_after_its_resource(definition: Obj, _at: Path) -> Iterator[FieldError]:
    spec = definition["spec"]
    for key in ("generateName", "name"):
        if (name := definition["metadata"].get(key)) and name != f"{spec['names']['plural']}.{spec['group']}":
            yield Invalid(METADATA / key, name, 'must be spec.names.plural+"."+spec.group')


def approval_errors(new: Obj, old: Obj | None) -> Iterator[FieldError]:
    approval, at = approval_of(new), (METADATA / "annotations").key(APPROVAL_ANNOTATION)
    if old and approval is approval_of({**old, "spec": new["spec"]}):
        return
    demand = f"protected groups must have approval annotation {quote(APPROVAL_ANNOTATION)}"
    if approval is Approval.MISSING:
        yield Required(at, f"{demand}, see {APPROVAL_GUIDE}")
    elif approval is Approval.INVALID:
        choices = 'with either a URL or a reason starting with "unapproved"'
        yield Invalid(at, annotations_of(new)[APPROVAL_ANNOTATION], f"{demand} {choices}, see {APPROVAL_GUIDE}")
