"""A container's environment: `env` and `envFrom`."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._core import names
from kubeling._core.field_errors import FieldError, Invalid, Path
from kubeling._core.objects import Obj
from kubeling._kinds.formats import config_key, dns_subdomain
from kubeling._kinds.metadata import as_prefix
from kubeling._kinds.pods.downward import IDENTITY_FIELDS, field_reference, resource_reference
from kubeling._kinds.rules import Rule, all_of, each, formatted, holds, required

_name = holds(
    lambda name: name.isascii() and name.isprintable() and "=" not in name,
    "a valid environment variable name must consist only of printable ASCII characters other than '='",
)
_key_reference = all_of(Rule("name", dns_subdomain, absent=""), Rule("key", required, config_key))
_PLACEMENT = ("spec.nodeName", "spec.serviceAccountName")
_ADDRESSES = ("status.hostIP", "status.hostIPs", "status.podIP", "status.podIPs")
_sources = all_of(
    Rule("fieldRef", field_reference(*IDENTITY_FIELDS, *_PLACEMENT, *_ADDRESSES)),
    Rule("resourceFieldRef", resource_reference),
    Rule("configMapKeyRef", _key_reference),
    Rule("secretKeyRef", _key_reference),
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


_named = Rule("name", required, _name)
env = each(_named, lambda variable, at: _value_from(variable, at) if "valueFrom" in variable else ())

# Kubernetes judges this name as a prefix.
_source_name = formatted(lambda name: names.dns_subdomain(as_prefix(name)))
_imported = all_of(
    Rule("prefix", _name),
    Rule("configMapRef", Rule("name", required, _source_name)),
    Rule("secretRef", Rule("name", required, _source_name)),
)


def env_from(imports: list[Obj], at: Path) -> Iterator[FieldError]:
    for index, imported in enumerate(imports):
        yield from _imported(imported, at / index)
        if (count := len(imported.keys() - {"prefix"})) != 1:
            yield Invalid(at, "", _SEVERAL if count else "must specify one of: `configMapRef` or `secretRef`")
