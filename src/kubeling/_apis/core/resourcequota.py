"""ResourceQuotas."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.field_errors import ROOT, FieldError, Invalid, Path, Required
from kubeling._apimachinery.objects import NOTHING, Obj
from kubeling._apimachinery.resources import RESOURCE_QUOTAS
from kubeling._apis.columns import AGE, NAME, Column, derived
from kubeling._apis.core.pod.resources import resource_amount, resource_name
from kubeling._apis.strategy import StatusSubresource, Strategy
from kubeling._apis.validation.fields import FieldValidator
from kubeling._apis.validation.formats import rounded_resources
from kubeling._apis.validation.go_format import printed

_OF_PODS = {"pods", *(prefix + name for prefix in ("", "requests.", "limits.") for name in ("cpu", "memory"))}
# The standard resources that each scope can count.
_SCOPES = {
    "Terminating": _OF_PODS,
    "NotTerminating": _OF_PODS,
    "BestEffort": {"pods"},
    "NotBestEffort": _OF_PODS,
    "PriorityClass": _OF_PODS,
    "CrossNamespacePodAffinity": _OF_PODS,
    "VolumeAttributesClass": {"persistentvolumeclaims", "requests.storage"},
}
_SCOPES_WITH_VALUES = ("PriorityClass", "VolumeAttributesClass")
_SELECTOR = {"MatchExpressions": {"ScopeName": "", "Operator": "", "Values": None}}
_OPPOSITES = ({"BestEffort", "NotBestEffort"}, {"Terminating", "NotTerminating"})


def _is_standard(name: str) -> bool:
    if name.startswith(("hugepages-", "requests.hugepages-")):
        return True
    return "/" not in name and name != "storage" and not resource_name(name, ROOT)


def _amounts(amounts: Obj, at: Path) -> Iterator[FieldError]:
    for name, amount in amounts.items():
        yield from resource_name(name, at.key(name))
        if "/" not in name and not _is_standard(name):
            yield Invalid(at.key(name), name, "must be a standard resource for quota")
        yield from resource_amount(name, amount, at.key(name))


def _scope_problems(scope: str, spec: Obj) -> Iterator[str]:
    if scope not in _SCOPES:
        yield "unsupported scope"
    elif any(_is_standard(name) and name not in _SCOPES[scope] for name in spec.get("hard", ())):
        yield "unsupported scope applied to resource"


def _conflict(scopes: list[str]) -> bool:
    return any(pair.issubset(scopes) for pair in _OPPOSITES)


def _scopes(spec: Obj, at: Path) -> Iterator[FieldError]:
    scopes = spec.get("scopes", [])
    yield from (Invalid(at / "scopes", scopes, problem) for scope in scopes for problem in _scope_problems(scope, spec))
    if _conflict(scopes):
        yield Invalid(at / "scopes", scopes, "conflicting scopes")


def _operator_fits(requirement: Obj, at: Path) -> Iterator[FieldError]:
    scope, operator, values = requirement["scopeName"], requirement["operator"], requirement.get("values")
    if scope in _SCOPES and scope not in _SCOPES_WITH_VALUES and operator != "Exists":
        detail = (
            "must be 'Exists' when scope is any of ResourceQuotaScopeTerminating, ResourceQuotaScopeNotTerminating, "
            "ResourceQuotaScopeBestEffort, ResourceQuotaScopeNotBestEffort or "
            "ResourceQuotaScopeCrossNamespacePodAffinity"
        )
        yield Invalid(at / "operator", operator, detail)
    if operator in ("In", "NotIn"):
        if not values:
            detail = "must be at least one value when `operator` is 'In' or 'NotIn' for scope selector"
            yield Required(at / "values", detail)
    elif operator not in ("Exists", "DoesNotExist"):
        yield Invalid(at / "operator", operator, "not a valid selector operator")
    elif values:
        detail = "must be no value when `operator` is 'Exist' or 'DoesNotExist' for scope selector"
        yield Invalid(at / "values", values, detail)


def _scope_selector(spec: Obj, at: Path) -> Iterator[FieldError]:
    requirements = spec.get("scopeSelector", NOTHING).get("matchExpressions", ())
    at /= "scopeSelector.matchExpressions"
    for requirement in requirements:
        scope = requirement["scopeName"]
        for problem in _scope_problems(scope, spec):
            if scope in _SCOPES:
                yield Invalid(at, printed(spec["scopeSelector"], _SELECTOR), problem)
            else:
                yield Invalid(at / "scopeName", scope, problem)
        yield from _operator_fits(requirement, at)
    if _conflict([requirement["scopeName"] for requirement in requirements]):
        yield Invalid(at, spec.get("scopes"), "conflicting scopes")


def _keeps_scopes(new: Obj, old: Obj) -> Iterator[FieldError]:
    if {*new["spec"].get("scopes", ())} != {*old["spec"].get("scopes", ())}:
        yield Invalid("spec.scopes", new["spec"].get("scopes"), "field is immutable")


def _usage(title: str, *, of_limits: bool) -> Column:
    def text(quota: Obj) -> str:
        hard, used = (quota["status"].get(key, NOTHING) for key in ("hard", "used"))
        shown = (name for name in sorted(hard) if name.startswith("limits.") == of_limits)
        return ", ".join(f"{name}: {used.get(name, '0')}/{hard[name]}" for name in shown)

    return Column(title, derived(text))


RESOURCE_QUOTA = Strategy(
    resource=RESOURCE_QUOTAS,
    defaults={"ResourceQuotaSpec": rounded_resources("hard"), "ResourceQuotaStatus": rounded_resources("hard", "used")},
    validate=(FieldValidator("spec", FieldValidator("hard", _amounts), _scopes, _scope_selector),),
    validate_update=(_keeps_scopes,),
    subresources=(
        StatusSubresource(validate=(FieldValidator("status.hard", _amounts), FieldValidator("status.used", _amounts))),
    ),
    columns=(NAME, _usage("Request", of_limits=False), _usage("Limit", of_limits=True), AGE),
    delete_returns_object=True,
)
