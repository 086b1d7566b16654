"""An extension API server as one state of its APIService names it, and what is known of its resources."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Sequence
from datetime import timedelta

from kubeling._apimachinery.api import DiscoveredResource
from kubeling._apimachinery.conditions import condition_is_true
from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.objects import Obj, without_empty
from kubeling._apimachinery.text import printable
from kubeling._apiserver.aggregator.client import extension_api
from kubeling._apiserver.aggregator.connector import Connector
from kubeling._apiserver.aggregator.discovery_reader import read_resources
from kubeling._apiserver.aggregator.proxy import AGGREGATOR
from kubeling._apiserver.registry.served_resources import version_preference
from kubeling._client.http import ClientRequest
from kubeling._client.remote import resources_in_aggregated
from kubeling._util.clock import Timer
from kubeling._util.environment import Environment
from kubeling._util.flowcontrol import Backoff
from kubeling._util.log import log

_READ_SECONDS = 5
_REFRESH_PERIOD = timedelta(minutes=1)
_BACKOFF = Backoff(timedelta(milliseconds=100), _REFRESH_PERIOD / 2)
# Any other name, such as an external metric's, cannot be a collection in a URL.
_PLURAL = re.compile(r"[a-z0-9][-.a-z0-9]*")


class ExtensionServer:
    """One server's state. While it is available, its discovery is read at once and then every minute."""

    def __init__(self, api_service: Obj, connector: Connector, environment: Environment) -> None:
        spec = api_service["spec"]
        self.group, self.version, self.connector, self._environment = (
            spec["group"],
            spec["version"],
            connector,
            environment,
        )
        self.api_version = f"{self.group}/{self.version}"
        self.precedence = -spec["groupPriorityMinimum"], -spec["versionPriority"], version_preference(self.version)
        self.is_available = condition_is_true(api_service, "Available")
        # Its entry in aggregated discovery, and the same for controllers.
        self.discovery: Obj = {"version": self.version, "freshness": "Stale"}
        self.resources: Sequence[DiscoveredResource] = ()
        self.has_tried = asyncio.Event()
        # The OpenAPI documents that were read since the last refresh, by path.
        self._documents: dict[str, Obj | None] = {}
        self._task: asyncio.Task[None] | None = None
        self._timer: Timer | None = None
        self._failures = 0
        if self.is_available:
            self._start_refresh()
        else:
            self.has_tried.set()

    @property
    def is_current(self) -> bool:
        return bool(self.discovery["freshness"] == "Current")

    def close(self) -> None:
        if self._task:
            self._task.cancel()
        if self._timer:
            self._timer.cancel()

    async def document(self, path: str) -> Obj | None:
        """An OpenAPI document, or None if the server does not give it."""
        if self.is_available and path not in self._documents:
            http = extension_api(self.connector, AGGREGATOR, "kube-apiserver", _READ_SECONDS).http
            try:
                self._documents[path] = await http.json(ClientRequest("GET", path))
            except KubelingError as error:
                log.debug("cannot read %s of %s: %s", path, self.api_version, printable(str(error)))
                self._documents[path] = None
        return self._documents.get(path)

    def _start_refresh(self) -> None:
        self._environment.pending_work.begin()
        self._task = self._environment.tasks.spawn(self._refresh())
        self._task.add_done_callback(self._on_refreshed)

    def _on_refreshed(self, _task: object) -> None:
        self.has_tried.set()
        self._environment.pending_work.finish()

    async def _refresh(self) -> None:
        http = extension_api(self.connector, AGGREGATOR, "kube-apiserver", _READ_SECONDS).http
        try:
            resources = await read_resources(http, self.group, self.version)
        except KubelingError as error:
            self._failures += 1
            report = log.warning if self._failures == 1 else log.debug
            report("cannot read the discovery of %s: %s", self.api_version, printable(str(error)))
            self.discovery, self.resources = {"version": self.version, "freshness": "Stale"}, ()
        else:
            self._failures, self._documents = 0, {}
            self.discovery = {"version": self.version, **without_empty(resources=resources), "freshness": "Current"}
            document = {"items": [{"metadata": {"name": self.group}, "versions": [self.discovery]}]}
            listed = resources_in_aggregated(document, {})
            self.resources = [entry for entry in listed if _PLURAL.fullmatch(entry.resource.plural)]
        clock, delay = self._environment.clock, _BACKOFF.delay(self._failures) if self._failures else _REFRESH_PERIOD
        self._timer = clock.call_at(clock.now() + delay, self._start_refresh, is_poll=True)
