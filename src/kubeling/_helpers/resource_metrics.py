"""The resources of the Metrics API, which the API server serves in the place of metrics-server."""

from __future__ import annotations

from kubeling._apimachinery.resources import Resource

NODE_METRICS = Resource("metrics.k8s.io", "v1beta1", "nodes", "NodeMetrics", False)
POD_METRICS = Resource("metrics.k8s.io", "v1beta1", "pods", "PodMetrics")
METRICS_API_SERVICE = f"{POD_METRICS.version}.{POD_METRICS.group}"
