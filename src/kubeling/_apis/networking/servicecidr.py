"""ServiceCIDRs."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.field_errors import ROOT, FieldError, Invalid, Path
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import SERVICE_CIDRS
from kubeling._apis.columns import AGE, NAME, Column, derived
from kubeling._apis.strategy import StatusSubresource, Strategy
from kubeling._apis.validation import ip_formats
from kubeling._apis.validation.fields import FieldValidator, each, required


def _cidrs(cidrs: list[str], at: Path) -> Iterator[FieldError]:
    if len(cidrs) > 2:
        yield Invalid(at, {"CIDRs": cidrs}, "may only hold up to 2 values")
        return
    yield from each(ip_formats.canonical_cidr)(cidrs, at)
    if len(cidrs) == 2 and all(map(ip_formats.parse_cidr, cidrs)) and not ip_formats.is_dual_stack(cidrs):
        yield Invalid(
            at, cidrs, "may specify no more than one IP for each IP family, i.e 192.168.0.0/24 and 2001:db8::/64"
        )


_cidr_list = FieldValidator("spec.cidrs", required.because("at least one CIDR required"), _cidrs)


def _only_gains_a_family(new: Obj, old: Obj) -> Iterator[FieldError]:
    cidrs, before, at = new["spec"].get("cidrs", []), old["spec"]["cidrs"], Path("spec.cidrs")
    if not len(before) <= len(cidrs) <= 2:
        yield Invalid(at, cidrs or None, "field is immutable")
    elif changed := [index for index, text in enumerate(before) if cidrs[index] != text]:
        yield from (Invalid(at / index, cidrs[index], "field is immutable") for index in changed)
    else:
        yield from _cidr_list(new, ROOT)


SERVICE_CIDR = Strategy(
    resource=SERVICE_CIDRS,
    validate_create=(_cidr_list,),
    validate_update=(_only_gains_a_family,),
    subresources=(
        StatusSubresource(fixed=("spec", "metadata"), unowned=(), settable_on_create=True, settable_on_update=True),
    ),
    columns=(NAME, Column("CIDRs", derived(lambda obj: ",".join(obj["spec"]["cidrs"]))), AGE),
)
