"""Validates the downward API: references from variables and volumes to a pod's own fields and resources."""

from __future__ import annotations

import re
from collections.abc import Iterator

from kubeling._apimachinery import names
from kubeling._apimachinery.field_errors import FieldError, Invalid, NotSupported, Path, Required
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.quantity import Quantity
from kubeling._apis.validation.fields import Validator

IDENTITY_FIELDS = ("metadata.name", "metadata.namespace", "metadata.uid")
_MAPS = ("metadata.annotations", "metadata.labels")
_LABELS = frozenset(
    (*IDENTITY_FIELDS, *_MAPS, "spec.nodeName", "spec.restartPolicy", "spec.serviceAccountName", "spec.schedulerName")
) | {f"status.{field}" for field in ("phase", "hostIP", "hostIPs", "podIP", "podIPs")}
_SUBSCRIPT = re.compile(r"(.+?)\['(.*)'\]", re.DOTALL)
_RESOURCES = tuple(
    f"{bound}.{name}" for bound in ("limits", "requests") for name in ("cpu", "ephemeral-storage", "memory")
)
_BYTE_DIVISORS = ("1", "1k", "1M", "1G", "1T", "1P", "1E", "1Ki", "1Mi", "1Gi", "1Ti", "1Pi", "1Ei")
_DIVIDED = {"memory": "memory", "ephemeral-storage": "local ephemeral storage"}


def _conversion_problem(version: str, path: str) -> str:
    if version != "v1":
        return f"unsupported pod version: {version}"
    if subscripted := _SUBSCRIPT.fullmatch(path):
        return "" if subscripted[1] in _MAPS else f"field label does not support subscript: {path}"
    return "" if path in _LABELS or path == "spec.host" else f"field label not supported: {path}"


def field_reference(*supported: str) -> Validator:
    def check(reference: Obj, at: Path) -> Iterator[FieldError]:
        version, path = reference["apiVersion"], reference["fieldPath"]
        if path in supported and version == "v1":
            return
        if not path:
            yield Required(at / "fieldPath")
        elif problem := _conversion_problem(version, path):
            yield Invalid(at / "fieldPath", path, f"error converting fieldPath: {problem}")
        elif subscripted := _SUBSCRIPT.fullmatch(path):
            key = subscripted[2]
            problems = names.qualified_name(key if subscripted[1] == "metadata.labels" else key.lower())
            yield from (Invalid(at, key, problem) for problem in problems)
        elif (path := path.replace("spec.host", "spec.nodeName")) not in supported:
            yield NotSupported(at / "fieldPath", path, sorted(supported))

    return check


def resource_reference(reference: Obj, at: Path) -> Iterator[FieldError]:
    resource = reference["resource"]
    if not resource:
        yield Required(at / "resource")
    elif resource not in _RESOURCES and not resource.startswith(("limits.hugepages-", "requests.hugepages-")):
        yield NotSupported(at / "resource", resource, _RESOURCES)
    yield from divisor(reference, at)


def divisor(reference: Obj, at: Path) -> Iterator[FieldError]:
    resource, amount = reference["resource"], reference["divisor"]
    bound, _, name = resource.partition(".")
    if not Quantity.parse(amount) or bound not in ("limits", "requests"):
        return
    noun = "hugepages" if name.startswith("hugepages-") else _DIVIDED.get(name)
    if name == "cpu" and amount not in ("1m", "1"):
        yield Invalid(at / "divisor", resource, "only divisor's values 1m and 1 are supported with the cpu resource")
    elif noun and amount not in _BYTE_DIVISORS:
        detail = f"only divisor's values {', '.join(_BYTE_DIVISORS)} are supported with the {noun} resource"
        yield Invalid(at / "divisor", resource, detail)
