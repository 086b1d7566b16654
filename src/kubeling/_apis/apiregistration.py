"""The apiregistration.k8s.io group: APIServices, which say what server answers for a group and version."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery import names
from kubeling._apimachinery.conditions import conditions_of, find_condition, with_condition
from kubeling._apimachinery.field_errors import FieldError, Invalid, Path, Required
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import API_SERVICES
from kubeling._apimachinery.text import quote
from kubeling._apis.columns import AGE, NAME, Column, derived
from kubeling._apis.strategy import StatusSubresource, Strategy, WriteContext
from kubeling._apis.validation.fields import FieldValidator, each, formatted, holds, one_of, requires
from kubeling._apis.validation.formats import dns_subdomain
from kubeling._apis.validation.webhook_client_config import service_port
from kubeling._helpers.apiservice import LOCALLY_AVAILABLE


def _prepare(new: Obj, old: Obj | None, ctx: WriteContext) -> Obj:
    if old or "service" in new["spec"]:
        return new
    return {**new, "status": {"conditions": with_condition((), LOCALLY_AVAILABLE, ctx.now)}}


def _named_after_its_version(api_service: Obj, at: Path) -> Iterator[FieldError]:
    spec = api_service["spec"]
    wanted = f"{spec.get('version', '')}.{spec.get('group', '')}"
    for key in ("generateName", "name"):
        if (name := api_service["metadata"].get(key)) and name != wanted and not names.path_segment(name):
            yield Invalid(at / "metadata" / key, name, f'must be `spec.version+"."+spec.group`: {quote(wanted)}')


def _group(spec: Obj, at: Path) -> Iterator[FieldError]:
    if "group" not in spec and spec.get("version") != "v1":
        yield Required(at / "group", "only v1 may have an empty group and it better be legacy kube")


def _tls_settings(spec: Obj, at: Path) -> Iterator[FieldError]:
    is_insecure, bundle = spec.get("insecureSkipTLSVerify"), spec.get("caBundle", "")
    if "service" in spec:
        if is_insecure and bundle:
            yield Invalid(at / "insecureSkipTLSVerify", True, "may not be true if caBundle is present")
        return
    if bundle:
        size = len(bundle.rstrip("=")) * 3 // 4
        yield Invalid(at / "caBundle", f"{size} bytes", "local APIServices may not have a caBundle")
    if is_insecure:
        yield Invalid(at / "insecureSkipTLSVerify", True, "local APIServices may not have insecureSkipTLSVerify")


def _service(api_service: Obj) -> str:
    service = api_service["spec"].get("service")
    return f"{service.get('namespace', '')}/{service.get('name', '')}" if service else "Local"


def _availability(api_service: Obj) -> str:
    condition = find_condition(conditions_of(api_service), "Available") or {}
    status: str = condition.get("status") or "Unknown"
    return f"{status} ({condition['reason']})" if status != "True" and "reason" in condition else status


_conditions = FieldValidator("status.conditions", each(FieldValidator("status", one_of("True", "False", "Unknown"))))

API_SERVICE = Strategy(
    resource=API_SERVICES,
    defaults={"ServiceReference": {"port": 443}},
    prepare_for_write=_prepare,
    name_format=names.path_segment,
    standard_finalizers=False,
    validate=(
        _named_after_its_version,
        FieldValidator(
            "spec",
            _group,
            FieldValidator("group", dns_subdomain),
            FieldValidator("version", formatted(names.dns_1035_label), absent=""),
            FieldValidator(
                "groupPriorityMinimum", holds(lambda n: 0 < n <= 20000, "must be positive and less than 20000")
            ),
            FieldValidator("versionPriority", holds(lambda n: 0 < n <= 1000, "must be positive and less than 1000")),
            FieldValidator("service", requires("namespace", "name"), FieldValidator("port", service_port)),
            _tls_settings,
        ),
    ),
    subresources=(StatusSubresource(fixed=("metadata", "spec"), validate=(_conditions,)),),
    columns=(NAME, Column("Service", derived(_service)), Column("Available", derived(_availability)), AGE),
    allow_unconditional_update=False,
)
