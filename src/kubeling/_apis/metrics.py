"""The metrics.k8s.io group: the columns and schemas of PodMetrics and NodeMetrics, which are only read.

Kubernetes' own API server does not serve the group, so the derived table lacks it.
"""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.quantity import Quantity
from kubeling._apimachinery.resources import Resource
from kubeling._apis.columns import NAME, Column, derived, value_at
from kubeling._apis.strategy import Strategy
from kubeling._helpers.resource_metrics import NODE_METRICS, POD_METRICS
from kubeling._schema.scheme import META, OBJECT_META

_PREFIX = "io.k8s.metrics.pkg.apis.metrics.v1beta1."


def _total(resource: str) -> Column:
    def cell(metrics: Obj) -> str:
        parts = metrics.get("containers", [metrics])
        return str(sum((Quantity.parse(part["usage"][resource]) for part in parts), Quantity()))

    return Column(resource, derived(cell), format="quantity")


_COLUMNS = (NAME, _total("cpu"), _total("memory"), Column("Window", value_at("window"), format="duration"))

NODE_METRICS_STRATEGY = Strategy(resource=NODE_METRICS, columns=_COLUMNS)
POD_METRICS_STRATEGY = Strategy(resource=POD_METRICS, columns=_COLUMNS)


def _reference(name: str) -> Obj:
    return {"$ref": f"#/components/schemas/{name}"}


def _kind_schema(resource: Resource, kind: str, description: str, metadata: str, **required: Obj) -> tuple[str, Obj]:
    text = {"type": "string"}
    return _PREFIX + kind, {
        "description": description,
        "type": "object",
        "required": [*required],
        "properties": {"apiVersion": text, "kind": text, "metadata": {"allOf": [_reference(metadata)]}, **required},
        "x-kubernetes-group-version-kind": [{"group": resource.group, "kind": kind, "version": resource.version}],
    }


def metrics_schemas(resource: Resource) -> Iterator[tuple[str, Obj]]:
    """The OpenAPI schemas of the kind and of its list."""
    amounts = {"type": "object", "additionalProperties": _reference("io.k8s.apimachinery.pkg.api.resource.Quantity")}
    usage = {"description": "The CPU in use, and the working set of memory.", **amounts}
    container = {
        "type": "object",
        "required": ["name", "usage"],
        "properties": {"name": {"type": "string"}, "usage": usage},
    }
    containers = {"description": "The containers that run.", "type": "array", "items": container}
    yield _kind_schema(
        resource,
        resource.kind,
        f"What one of the {resource.plural} uses.",
        OBJECT_META,
        timestamp={"description": "When the measurement ended.", "allOf": [_reference(f"{META}Time")]},
        window={"description": "How long the measurement took.", "type": "string"},
        **({"containers": containers} if resource == POD_METRICS else {"usage": usage}),
    )
    items = {"type": "array", "items": _reference(_PREFIX + resource.kind)}
    yield _kind_schema(resource, f"{resource.kind}List", f"A list of {resource.kind}.", f"{META}ListMeta", items=items)
