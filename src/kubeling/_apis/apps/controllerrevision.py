"""ControllerRevisions."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.field_errors import FieldError, Path, Required
from kubeling._apimachinery.objects import Obj, controller_of
from kubeling._apimachinery.resources import CONTROLLER_REVISIONS, split_api_version
from kubeling._apis.columns import AGE, NAME, Column, derived, value_at
from kubeling._apis.strategy import Strategy
from kubeling._apis.validation.fields import immutable
from kubeling._apis.validation.formats import not_negative


def _controller_name(revision: Obj) -> str:
    if not (owner := controller_of(revision)):
        return "<none>"
    kind = ".".join(filter(None, (owner["kind"], split_api_version(owner["apiVersion"])[0])))
    return f"{kind.lower()}/{owner['name']}"


def _data(revision: Obj, at: Path) -> Iterator[FieldError]:
    if revision.get("data") is None:
        yield Required(at / "data", "data is mandatory")
    elif type(revision["data"]) is not dict:
        yield Required(at / "data", "data must be a valid JSON object")


CONTROLLER_REVISION = Strategy(
    resource=CONTROLLER_REVISIONS,
    rechecks_prefix=False,
    validate=(not_negative("revision"),),
    validate_create=(_data,),
    validate_update=(immutable("data"),),
    columns=(NAME, Column("Controller", derived(_controller_name)), Column("Revision", value_at("revision", 0)), AGE),
)
