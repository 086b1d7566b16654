"""The fields of a pod that its variables and files can show (the downward API)."""

from __future__ import annotations

import re

from kubeling._apimachinery.objects import Obj, dig
from kubeling._apimachinery.quantity import Quantity
from kubeling._apimachinery.resources import NODES, Ref
from kubeling._apimachinery.text import quote
from kubeling._cri.lookup import Lookup
from kubeling._helpers.pods import containers_of, node_of

_SUBSCRIPT = re.compile(r"metadata\.(\w+)\['(.*)'\]")


def downward_value(pod: Obj, source: Obj, lookup: Lookup, container: str = "") -> str | None:
    """What a `fieldRef` or a `resourceFieldRef` stands for. The latter is about `container` unless it names another."""
    if reference := source.get("resourceFieldRef"):
        return _amount(pod, reference.get("containerName") or container, reference, lookup)
    return _field(pod, source["fieldRef"]["fieldPath"]) if "fieldRef" in source else None


def _field(pod: Obj, path: str) -> str:
    if subscripted := _SUBSCRIPT.fullmatch(path):
        return str(dig(pod, "metadata", *subscripted.groups(), default=""))
    value = dig(pod, *path.split("."), default="")
    if isinstance(value, dict):
        return "\n".join(f"{key}={quote(text)}" for key, text in sorted(value.items()))
    return ",".join(address["ip"] for address in value) if isinstance(value, list) else str(value)


def _amount(pod: Obj, container: str, reference: Obj, lookup: Lookup) -> str:
    """In units of the divisor, rounded up. With no limit of its own, a container has its node's."""
    spec = next((spec for spec in containers_of(pod["spec"]) if spec["name"] == container), None)
    bound, _, name = reference["resource"].partition(".")
    amount = dig(spec, "resources", bound, name)
    if amount is None and bound == "limits":
        amount = dig(lookup.get(Ref(NODES, "", node_of(pod))), "status", "allocatable", name)
    divisor = Quantity.parse(reference.get("divisor", "0")) or Quantity.of(1)
    return str(-(-Quantity.parse(amount or "0").nanos // divisor.nanos))
