"""The registry: one cluster's API, without HTTP."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType

from msgspec.structs import replace

from kubeling._core.concurrency import BATCH_SIZE, Turnstile
from kubeling._core.containers import Containers
from kubeling._core.environment import Environment
from kubeling._core.errors import method_not_allowed, no_such_route, unavailable
from kubeling._core.identity import User
from kubeling._core.resources import Resource
from kubeling._registry.access.authentication import Authenticator, Keys
from kubeling._registry.access.authorization import Authorizer
from kubeling._registry.admission.chain import Admission
from kubeling._registry.admission.plugins import default_plugins
from kubeling._registry.calls import Attributes, Call
from kubeling._registry.catalog import Catalog
from kubeling._registry.commits import Commits
from kubeling._registry.custom.definitions import follow_definitions
from kubeling._registry.deletion import Deletion
from kubeling._registry.reads import Reads
from kubeling._registry.served import Served
from kubeling._registry.stored import Stored
from kubeling._registry.writes import Writes
from kubeling._store.backend import StorageError
from kubeling._store.store import Store

_NO_SERVICES: Mapping[str, str] = MappingProxyType({})


class Registry:
    def __init__(
        self, store: Store, environment: Environment, keys: Keys, services: Mapping[str, str] = _NO_SERVICES
    ) -> None:
        """`services` maps NAMESPACE/NAME to the URL that stands for that Service, or to "ignore"."""
        self.store, self.environment, self.keys, self.services = store, environment, keys, services
        self.catalog, self.containers = Catalog(), Containers()
        self.stored = Stored(store)
        # A large rollout has thousands of writes ready at once. Half a batch is prepared while the other half syncs.
        self.local_writers = Turnstile(BATCH_SIZE // 2)
        self.authorizer = Authorizer(self)
        self.authenticator = Authenticator(self)
        self.admission = Admission(default_plugins(self), self.stored)
        self.commits = Commits(store, environment)
        self.reads, self.writes, self.deletion = Reads(self), Writes(self), Deletion(self)
        follow_definitions(self)

    async def catch_up(self) -> None:
        """A replica does this as a request arrives, and then decides everything from memory, as a lone server does.

        What it sees from then on was all true at some moment during the request. So a refusal, or a write that
        changes nothing, is as sound as a commit. Controllers need not: their caches cannot be ahead of the store.
        """
        try:
            await self.store.catch_up()
        except StorageError:
            # The caller is not authenticated yet, so the cause goes only to the log.
            raise unavailable("this replica cannot read from etcd: see its log") from None

    def served(self, resource: Resource) -> Served:
        served = self.catalog.find(resource.group, resource.version, resource.plural)
        if served is None:
            raise no_such_route()
        return served

    def admit_call(self, user: User, agent: str, asked: Attributes) -> Call:
        """Where every request for a resource enters: access control first, so that a 404 tells a stranger nothing."""
        verb, namespace, name, subresource = asked.verb, asked.namespace, asked.name, asked.subresource
        # A namespace counts as being inside itself.
        is_namespace = asked.plural == "namespaces" and not asked.group
        self.authorizer.require(user, replace(asked, namespace=name) if is_namespace else asked)
        served = self.catalog.available(asked.group, asked.version, asked.plural)
        endpoint = served.endpoints.get(subresource)
        if endpoint is None:
            raise no_such_route()
        is_collection_read = verb in ("list", "watch")
        if (namespace != "") != served.resource.namespaced and (namespace or not is_collection_read):
            raise no_such_route() if namespace or name else method_not_allowed()
        names_an_object = verb in ("get", "update", "patch", "delete") or subresource != ""
        if verb not in endpoint.verbs or ((name != "") != names_an_object and not is_collection_read):
            raise method_not_allowed()
        call = Call(user, served, endpoint, namespace, name, subresource, agent)
        if endpoint.deprecation:
            call.warn(endpoint.deprecation)
        return call
