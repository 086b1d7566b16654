"""The registry: one cluster's API, without HTTP."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType

from msgspec.structs import replace

from kubeling._apimachinery.api import PLAIN_WRITE, WriteOptions
from kubeling._apimachinery.errors import method_not_allowed, no_such_route, unavailable
from kubeling._apimachinery.identity import User
from kubeling._apimachinery.resources import Resource
from kubeling._apiserver.admission.chain import Admission
from kubeling._apiserver.admission.default_plugins import default_plugins
from kubeling._apiserver.apiextensions.crd_sync import follow_definitions
from kubeling._apiserver.authentication.authenticator import Authenticator, Keys
from kubeling._apiserver.authorization.authorizer import Authorizer
from kubeling._apiserver.registry.api_resource import ServedResource
from kubeling._apiserver.registry.commits import Commits
from kubeling._apiserver.registry.create_update import Writes
from kubeling._apiserver.registry.delete import Deletes
from kubeling._apiserver.registry.get_list_watch import Reads
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._apiserver.registry.request import Fence, RequestContext, RequestInfo
from kubeling._apiserver.registry.served_resources import ServedResources
from kubeling._cri.runtime import ContainerRuntime
from kubeling._storage.backend import StorageError
from kubeling._storage.store import Store
from kubeling._util.concurrency import BATCH_SIZE, PerTickLimiter
from kubeling._util.environment import Environment

_NO_SERVICES: Mapping[str, str] = MappingProxyType({})


class Registry:
    def __init__(
        self,
        store: Store,
        environment: Environment,
        keys: Keys,
        container_runtime: ContainerRuntime,
        services: Mapping[str, str] = _NO_SERVICES,
    ) -> None:
        """`services` maps NAMESPACE/NAME to the URL that stands for that Service, or to "ignore"."""
        self.store, self.environment, self.keys, self.services = store, environment, keys, services
        self.resources, self.container_runtime = ServedResources(), container_runtime
        self.lister = StoreLister(store)
        # A large rollout has thousands of writes ready at once. Half a batch is prepared while the other half syncs.
        self.local_writers = PerTickLimiter(BATCH_SIZE // 2)
        self.authorizer = Authorizer(self.lister)
        self.authenticator = Authenticator(keys, self.lister, environment.clock)
        self.admission = Admission(default_plugins(self), self.lister)
        self.commits = Commits(store, environment)
        self.reads, self.writes, self.deletes = Reads(self), Writes(self), Deletes(self)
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

    def served(self, resource: Resource) -> ServedResource:
        served = self.resources.find(resource.group, resource.version, resource.plural)
        if served is None:
            raise no_such_route()
        return served

    def authorize(self, user: User, asked: RequestInfo) -> None:
        """Raises `ForbiddenError`. It comes before `route`, so that a 404 tells a stranger nothing."""
        # A namespace counts as being inside itself.
        is_namespace = asked.plural == "namespaces" and not asked.group
        self.authorizer.require(user, replace(asked, namespace=asked.name) if is_namespace else asked)

    def route(
        self,
        user: User,
        agent: str,
        asked: RequestInfo,
        options: WriteOptions = PLAIN_WRITE,
        fence: Fence | None = None,
    ) -> RequestContext:
        """Finds the resource that an authorized request names. Raises `ApiError` if it does not serve that request."""
        verb, namespace, name, subresource = asked.verb, asked.namespace, asked.name, asked.subresource
        served = self.resources.available(asked.group, asked.version, asked.plural)
        scope = served.scopes.get(subresource)
        if scope is None:
            raise no_such_route()
        is_collection_read = verb in ("list", "watch")
        if (namespace != "") != served.resource.namespaced and (namespace or not is_collection_read):
            raise no_such_route() if namespace or name else method_not_allowed()
        names_an_object = verb in ("get", "update", "patch", "delete") or subresource != ""
        if verb not in scope.verbs or ((name != "") != names_an_object and not is_collection_read):
            raise method_not_allowed()
        call = RequestContext(user, served, scope, namespace, name, subresource, agent, options, fence=fence)
        if scope.deprecation:
            call.warn(scope.deprecation)
        return call
