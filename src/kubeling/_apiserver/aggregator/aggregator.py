"""Follows the APIServices, and knows which extension server answers for a group version."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from kubeling._apimachinery.api import Discovery
from kubeling._apimachinery.objects import Obj, name_of
from kubeling._apimachinery.resources import API_SERVICES
from kubeling._apiserver.crd_apiservice_sync import is_delegated, is_stood_in_for
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._apiserver.service_resolver import ServiceResolver
from kubeling._util.environment import Environment

if TYPE_CHECKING:
    from kubeling._apiserver.aggregator.connector import Connector
    from kubeling._apiserver.aggregator.extension_server import ExtensionServer


class Aggregator:
    """The extension servers of one replica (APIAggregator). The other modules are imported with the first of them."""

    def __init__(
        self, lister: StoreLister, services: ServiceResolver, environment: Environment, client_pem: Callable[[], str]
    ) -> None:
        """`client_pem` gives the front proxy's certificate and key."""
        self._lister, self._services, self._environment, self._client_pem = lister, services, environment, client_pem
        # By group and version.
        self.servers: dict[tuple[str, str], ExtensionServer] = {}
        lister.follow(API_SERVICES, self._observe)

    def server_for(self, path: str) -> ExtensionServer | None:
        if not self.servers:
            return None
        match path.strip("/").split("/", 3):
            case ["apis", group, version, *_]:
                return self.servers.get((group, version))
        return None

    def api_services(self) -> Sequence[Obj]:
        return self._lister.list(API_SERVICES)

    async def until_discovered(self) -> None:
        """Waits for the first read of each server's discovery, so that whatever is available is also listed."""
        while unread := next((server for server in self.servers.values() if not server.has_tried.is_set()), None):
            await unread.has_tried.wait()

    def merged_discovery(self, local: Discovery) -> Discovery:
        """The local discovery has a failure for each delegated version. Those that are current lose it."""
        current = [server for server in self.servers.values() if server.is_current]
        current.sort(key=lambda server: server.precedence)
        answered = {server.api_version for server in current}
        failures = {name: reason for name, reason in local.failures.items() if name not in answered}
        return Discovery([*local.resources, *(entry for server in current for entry in server.resources)], failures)

    async def check(self, api_service: Obj) -> str:
        """Why the APIService's server fails the check of its availability, or "" if it passes."""
        if is_stood_in_for(api_service, self._services, self._lister):
            return ""
        from kubeling._apiserver.aggregator.availability import check_discovery

        return await check_discovery(self._connector(api_service))

    def _connector(self, api_service: Obj) -> Connector:
        from kubeling._apiserver.aggregator.connector import Connector

        return Connector(api_service["spec"], self._services, self._lister, self._client_pem)

    def _observe(self, old: Obj | None, new: Obj | None) -> None:
        version, _, group = name_of(new or old or {}).partition(".")
        if replaced := self.servers.pop((group, version), None):
            replaced.close()
        if new and group and is_delegated(new, self._services, self._lister):
            from kubeling._apiserver.aggregator.extension_server import ExtensionServer

            self.servers[group, version] = ExtensionServer(new, self._connector(new), self._environment)
