"""Endpoints, EndpointSlices and ServiceCIDRs."""

from __future__ import annotations

from kubeling._controllers.network.endpoints import ENDPOINT
from kubeling._controllers.network.mirroring import MIRRORING
from kubeling._controllers.network.ranges import RANGE_PROTECTION
from kubeling._controllers.network.service_slices import ENDPOINT_SLICE
from kubeling._runtime.controller import Controller


def controllers() -> list[Controller]:
    return [ENDPOINT, ENDPOINT_SLICE, MIRRORING, RANGE_PROTECTION]
