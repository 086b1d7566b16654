"""The registry: one cluster's API, without HTTP."""

from __future__ import annotations

from msgspec.structs import replace

from kubeling._apimachinery.api import PLAIN_WRITE, WriteOptions
from kubeling._apimachinery.errors import method_not_allowed, no_such_route, unavailable
from kubeling._apimachinery.identity import User
from kubeling._apiserver.admission.chain import Admission
from kubeling._apiserver.admission.default_plugins import default_plugins
from kubeling._apiserver.authentication import Authenticator, Keys
from kubeling._apiserver.authorization import Authorizer
from kubeling._apiserver.crd_apiservice_sync import follow_api_services, follow_definitions
from kubeling._apiserver.registry.commits import Commits
from kubeling._apiserver.registry.create_update import GenericStorage
from kubeling._apiserver.registry.delete import Deletes
from kubeling._apiserver.registry.get_list_watch import ListOptions, Page, Reads
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._apiserver.registry.request import Fence, RequestContext, RequestInfo
from kubeling._apiserver.registry.rest import ComputedStorage, Storage
from kubeling._apiserver.registry.served_resources import ServedResources
from kubeling._apiserver.service_resolver import ServiceResolver
from kubeling._apiserver.subresources.storage_table import storage_table
from kubeling._apiserver.webhook_client import WebhookClient
from kubeling._cri.runtime import ContainerRuntime
from kubeling._storage.backend import StorageError
from kubeling._storage.store import Store
from kubeling._util.concurrency import BATCH_SIZE, PerTickLimiter
from kubeling._util.environment import Environment


class Registry:
    """One cluster's API without HTTP. It builds the API's parts, and routes each request to its storage."""

    def __init__(
        self,
        store: Store,
        environment: Environment,
        keys: Keys,
        container_runtime: ContainerRuntime,
        services: ServiceResolver | None = None,
        webhook_client: WebhookClient | None = None,
        unseen_capacity: int = 0,
    ) -> None:
        """`unseen_capacity` is the room for pods on nodes that the store does not have."""
        self.store, self.environment, self.keys = store, environment, keys
        services = services or ServiceResolver({})
        self.resources, self.lister, self.container_runtime = ServedResources(), StoreLister(store), container_runtime
        # A large rollout has thousands of writes ready at once. Half a batch is prepared while the other half syncs.
        self.local_writers = PerTickLimiter(BATCH_SIZE // 2)
        self.authorizer = Authorizer(self.lister)
        self.authenticator = Authenticator(keys, self.lister, environment.clock)

        webhook_client = webhook_client or WebhookClient(services)
        plugins = default_plugins(
            self.lister, environment, self.resources, self.authorizer, webhook_client, unseen_capacity
        )
        admission = Admission(plugins, self.lister)
        self.reads = Reads(store, environment.clock)
        self.deletes = Deletes(Commits(store, environment), admission, environment.clock)
        self._generic_storage = GenericStorage(store, environment, admission, self.authorizer)
        self._storages = storage_table(
            store, environment, admission, self.authenticator, self.authorizer, container_runtime
        )
        follow_definitions(store, self.resources, webhook_client, environment.random)
        follow_api_services(self.lister, self.resources, services)

    async def catch_up(self) -> None:
        """Brings this replica up to date with etcd as a request arrives. It then decides everything from memory.

        All that it sees afterwards was true at some moment during the request, so a refusal, or a write that changes
        nothing, is as sound as a commit. Controllers skip this, since their caches cannot be ahead of the store.
        """
        try:
            await self.store.catch_up()
        except StorageError:
            # The caller is not authenticated yet, so the cause goes only to the log.
            raise unavailable("this replica cannot read from etcd: see its log") from None

    def authorize(self, user: User, info: RequestInfo) -> None:
        """Raises `ForbiddenError`. It comes before `route`, so that a 404 tells a stranger nothing."""
        # A namespace counts as being inside itself.
        is_namespace = info.plural == "namespaces" and not info.group
        self.authorizer.require(user, replace(info, namespace=info.name) if is_namespace else info)

    def route(
        self, user: User, agent: str, info: RequestInfo, options: WriteOptions = PLAIN_WRITE, fence: Fence | None = None
    ) -> RequestContext:
        """Finds the resource that an authorized request names. Raises `ApiError` if it does not serve that request."""
        verb, namespace, name, subresource = info.verb, info.namespace, info.name, info.subresource
        served = self.resources.available(info.group, info.version, info.plural)
        scope = served.scopes.get(subresource)
        if scope is None:
            raise no_such_route()
        is_collection_read = verb in ("list", "watch")
        if (namespace != "") != served.resource.namespaced and (namespace or not is_collection_read):
            raise no_such_route() if namespace or name else method_not_allowed()
        names_an_object = verb in ("get", "update", "patch", "delete") or subresource != ""
        # OPTIONS has no verb, and a proxy passes it on.
        is_served = verb in scope.verbs or subresource == "proxy"
        if not is_served or ((name != "") != names_an_object and not is_collection_read):
            raise method_not_allowed()
        offloader = self.environment.offloader
        ctx = RequestContext(info, user, served, scope, namespace, name, subresource, agent, offloader, options, fence)
        if scope.deprecation:
            ctx.warn(scope.deprecation)
        return ctx

    async def list(self, ctx: RequestContext, options: ListOptions) -> Page:
        storage = self.storage_for(ctx)
        return await (storage if isinstance(storage, ComputedStorage) else self.reads).list(ctx, options)

    def storage_for(self, ctx: RequestContext) -> Storage:
        storages, subresource = self._storages, ctx.subresource
        own = storages.get((ctx.served.collection, subresource))
        return own or storages.get(("*", subresource), self._generic_storage)
