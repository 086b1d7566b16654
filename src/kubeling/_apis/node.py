"""The node.k8s.io group: RuntimeClasses."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.field_errors import Duplicate, FieldError, Path
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import RUNTIME_CLASSES
from kubeling._apis.columns import AGE, NAME, Column, value_at
from kubeling._apis.core.pod.resources import overhead
from kubeling._apis.core.pod.scheduling import tolerations
from kubeling._apis.strategy import Strategy
from kubeling._apis.validation.fields import FieldValidator, immutable
from kubeling._apis.validation.formats import dns_label
from kubeling._apis.validation.metadata import label_map


def _distinct_tolerations(entries: list[Obj], at: Path) -> Iterator[FieldError]:
    yield from tolerations(entries, at / "tolerations")
    seen = set()
    for index, entry in enumerate(entries):
        identity = tuple(map(entry.get, ("key", "operator", "value", "effect")))
        if identity in seen:
            yield Duplicate(at / index, entry)
        seen.add(identity)


RUNTIME_CLASS = Strategy(
    resource=RUNTIME_CLASSES,
    standard_finalizers=False,
    validate=(
        FieldValidator("handler", dns_label),
        FieldValidator("overhead", lambda costs, at: overhead(costs.get("podFixed", {}), at)),
        FieldValidator("scheduling.nodeSelector", label_map),
        FieldValidator("scheduling.tolerations", _distinct_tolerations),
    ),
    validate_update=(immutable("handler"),),
    columns=(NAME, Column("Handler", value_at("handler")), AGE),
    allow_create_on_update=True,
    allow_unconditional_update=False,
)
