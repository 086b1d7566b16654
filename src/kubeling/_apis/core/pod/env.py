"""A container's environment: `env` and `envFrom`."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery import names
from kubeling._apimachinery.field_errors import FieldError, Invalid, Path
from kubeling._apimachinery.objects import Obj
from kubeling._apis.core.pod.downward_api import IDENTITY_FIELDS, field_reference, resource_reference
from kubeling._apis.validation.fields import FieldValidator, all_of, each, formatted, holds, required, when
from kubeling._apis.validation.formats import config_key, dns_subdomain
from kubeling._apis.validation.metadata import as_prefix

_name = holds(
    lambda name: name.isascii() and name.isprintable() and "=" not in name,
    "a valid environment variable name must consist only of printable ASCII characters other than '='",
)
_key_reference = all_of(FieldValidator("name", dns_subdomain, absent=""), FieldValidator("key", required, config_key))
_PLACEMENT = ("spec.nodeName", "spec.serviceAccountName")
_ADDRESSES = ("status.hostIP", "status.hostIPs", "status.podIP", "status.podIPs")
_sources = all_of(
    FieldValidator("fieldRef", field_reference(*IDENTITY_FIELDS, *_PLACEMENT, *_ADDRESSES)),
    FieldValidator("resourceFieldRef", resource_reference),
    FieldValidator("configMapKeyRef", _key_reference),
    FieldValidator("secretKeyRef", _key_reference),
)
_SEVERAL = "may not have more than one field specified at a time"


def _value_from(variable: Obj, at: Path) -> Iterator[FieldError]:
    source, at = variable["valueFrom"], at / "valueFrom"
    yield from _sources(source, at)
    if not source:
        choices = "`fieldRef`, `resourceFieldRef`, `configMapKeyRef` or `secretKeyRef`"
        yield Invalid(at, "", f"must specify one of: {choices}")
    elif "value" in variable:
        yield Invalid(at, "", "may not be specified when `value` is not empty")
    elif len(source) > 1:
        yield Invalid(at, "", _SEVERAL)


_named = FieldValidator("name", required, _name)
env = each(_named, when(lambda variable: "valueFrom" in variable, _value_from))

# Kubernetes validates this name as if it were a `generateName`.
_source_name = formatted(lambda name: names.dns_subdomain(as_prefix(name)))
_imported = all_of(
    FieldValidator("prefix", _name),
    FieldValidator("configMapRef", FieldValidator("name", required, _source_name)),
    FieldValidator("secretRef", FieldValidator("name", required, _source_name)),
)


def env_from(imports: list[Obj], at: Path) -> Iterator[FieldError]:
    for index, imported in enumerate(imports):
        yield from _imported(imported, at / index)
        if (count := len(imported.keys() - {"prefix"})) != 1:
            yield Invalid(at, "", _SEVERAL if count else "must specify one of: `configMapRef` or `secretRef`")
