"""Keeps nodes' Leases fresh for a client that reads them while the clock is being advanced."""

from __future__ import annotations

import contextlib
from collections.abc import Callable

from kubeling._apimachinery.api import Api
from kubeling._apimachinery.errors import ApiError
from kubeling._apimachinery.resources import LEASES
from kubeling._apiserver.hooks import ApiRequest, RequestHook
from kubeling._kubelet.node_lease import LEASE_NAMESPACE, renew_due_leases
from kubeling._util.clock import Clock


class FreshLeases(RequestHook):
    """The hook that makes deferred renewals before a request could miss them."""

    def __init__(self, clock: Clock, kubelet_api: Callable[[], Api]) -> None:
        self._clock, self._kubelet_api = clock, kubelet_api

    async def before_request(self, request: ApiRequest) -> None:
        is_for_leases = self._clock.deferred and request.resource and request.resource.resource == LEASES
        if is_for_leases and request.info.namespace in ("", LEASE_NAMESPACE):
            # The controller tries again. A refused renewal is no reason to refuse this request.
            with contextlib.suppress(ApiError):
                await renew_due_leases(self._kubelet_api(), self._clock.now())
