"""Reads the custom and the external Metrics API, which an adapter serves. Values are in thousandths."""

from __future__ import annotations

from collections.abc import Mapping
from urllib.parse import quote as percent_encode

import msgspec
from msgspec import Struct

from kubeling._apimachinery.api import Discovery
from kubeling._apimachinery.errors import ApiError, KubelingError, no_such_route
from kubeling._apimachinery.names import path_segment
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.quantity import Quantity
from kubeling._apimachinery.resources import API_SERVICES, split_api_version
from kubeling._apimachinery.selectors import Selector
from kubeling._apimachinery.text import quote
from kubeling._controller_runtime.controller import ReconcileContext
from kubeling._controllers.horizontalpodautoscaling.replica_calculator import MetricError
from kubeling._helpers.autoscalers import PathReader

_CUSTOM, _EXTERNAL = "custom.metrics.k8s.io", "external.metrics.k8s.io"
# Go's client puts these in the place of an answer that is not a Status.
_GENERIC_MESSAGES = {404: str(no_such_route()), 503: "the server is currently unable to handle the request"}


class _MetricValue(Struct, rename="camel"):
    """What is needed of a MetricValue or an ExternalMetricValue."""

    value: str | float
    described_object: Obj = {}


class _MetricValueList(Struct):
    """A MetricValueList or an ExternalMetricValueList."""

    items: list[_MetricValue] | None = None


class AdapterClient:
    """The metrics in one autoscaler's namespace. Each method takes a MetricIdentifier, and raises `MetricError`."""

    def __init__(self, read: PathReader | None, discovery: Discovery, ctx: ReconcileContext) -> None:
        self._read, self._discovery, self._ctx = read, discovery, ctx

    async def of_pods(self, metric: Obj, pods: Selector) -> dict[str, int]:
        """By the pod's name."""
        query = {"labelSelector": str(pods), "metricLabelSelector": _selector_of(metric)}
        if values := await self._values(_CUSTOM, ("pods", "*", metric["name"]), query):
            return dict(values)
        raise MetricError("no metrics returned from custom metrics API")

    async def of_object(self, metric: Obj, described: Obj) -> int:
        group, kind = split_api_version(described.get("apiVersion", ""))[0], described["kind"]
        self._custom_version()
        if (group, kind) == ("", "Namespace"):
            # An autoscaler may read only its own namespace's metrics, whichever it names.
            segments: tuple[str, ...] = ("metrics", metric["name"])
        else:
            served = (entry.resource for entry in self._discovery.resources)
            resource = next((entry for entry in served if (entry.group, entry.kind) == (group, kind)), None)
            if resource is None:
                unknown = f"no matches for kind {quote(kind)} in group {quote(group)}"
                raise _unfetched(_CUSTOM, f"unable to map kind {f'{kind}.{group}'.rstrip('.')} to resource: {unknown}")
            segments = str(resource), described["name"], metric["name"]
        values = await self._values(_CUSTOM, segments, {"metricLabelSelector": _selector_of(metric)})
        if len(values) != 1:
            cause = f"the custom metrics API server returned {len(values)} results when we asked for exactly one"
            raise _unfetched(_CUSTOM, cause)
        return values[0][1]

    async def external(self, metric: Obj) -> int:
        """The sum of all series that the metric selects."""
        if values := await self._values(_EXTERNAL, (metric["name"].lower(),), {"labelSelector": _selector_of(metric)}):
            return sum(value for _, value in values)
        raise MetricError("no metrics returned from external metrics API")

    def _custom_version(self) -> str:
        registered = (self._ctx.informers[API_SERVICES].get("", f"{name}.{_CUSTOM}") for name in ("v1beta2", "v1beta1"))
        if specs := [api_service["spec"] for api_service in registered if api_service]:
            return str(max(specs, key=lambda spec: spec["versionPriority"])["version"])
        raise _unfetched(_CUSTOM, f"no custom metrics API ({_CUSTOM}) registered")

    async def _values(self, group: str, segments: tuple[str, ...], query: Mapping[str, str]) -> list[tuple[str, int]]:
        """Each with the name of the object that it describes."""
        root = f"/apis/{group}/{self._custom_version() if group == _CUSTOM else 'v1beta1'}"
        if problems := [problem for segment in segments for problem in path_segment(segment)]:
            raise _unfetched(group, f"invalid resource name: {problems[0]}")
        path = "/".join(percent_encode(part, safe="*") for part in ("namespaces", self._ctx.ref.namespace, *segments))
        try:
            if self._read is None:
                raise no_such_route()
            items = msgspec.convert(await self._read(f"{root}/{path}", query), _MetricValueList).items or ()
            return [(str(item.described_object.get("name")), Quantity.parse(str(item.value)).millis) for item in items]
        except ApiError as error:
            raise _unfetched(group, _in_go_words(error, " ".join([f"{segments[0]}.{group}", *segments[1:2]]))) from None
        except (KubelingError, ValueError) as error:
            raise _unfetched(group, str(error)) from None


def _selector_of(metric: Obj) -> str:
    return str(Selector.of(metric.get("selector") or {}))


def _unfetched(group: str, cause: str) -> MetricError:
    return MetricError(f"unable to fetch metrics from {group.partition('.')[0]} metrics API: {cause}")


def _in_go_words(error: ApiError, subject: str) -> str:
    body = error.message.removeprefix(f"the server answered {error.code}")
    if body == error.message:
        return error.message
    fallback = f"an error on the server ({quote(body.removeprefix(': '))}) has prevented the request from succeeding"
    return f"{_GENERIC_MESSAGES.get(error.code, fallback)} (get {subject})"
