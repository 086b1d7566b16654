"""The table of resources and subresources that have storage of their own. The generic storage serves the rest."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from functools import partial

from kubeling._apimachinery.errors import not_implemented
from kubeling._apimachinery.objects import Obj
from kubeling._apiserver.admission.chain import Admission
from kubeling._apiserver.authentication import Authenticator
from kubeling._apiserver.authorization import Authorizer
from kubeling._apiserver.http.messages import HttpRequest, HttpResponse
from kubeling._apiserver.registry.commits import Commits
from kubeling._apiserver.registry.delete import Deletes
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._apiserver.registry.request import RequestContext
from kubeling._apiserver.registry.rest import Connecter, Storage
from kubeling._apiserver.subresources import auth
from kubeling._apiserver.subresources.binding import bind
from kubeling._apiserver.subresources.create_only import CreateOnlyStorage, TokenRequestStorage
from kubeling._apiserver.subresources.eviction import EvictionStorage
from kubeling._apiserver.subresources.resource_metrics import NodeMetricsStorage, PodMetricsStorage
from kubeling._apiserver.subresources.scale import ScaleStorage
from kubeling._cri.runtime import ContainerRuntime
from kubeling._storage.store import Store
from kubeling._util.environment import Environment


def storage_table(
    store: Store,
    environment: Environment,
    admission: Admission,
    authenticator: Authenticator,
    authorizer: Authorizer,
    runtime: ContainerRuntime,
) -> dict[tuple[str, str], Storage]:
    """Keyed by resource and subresource. The resource "*" stands for every resource that has the subresource."""
    lister, commits, clock = StoreLister(store), Commits(store, environment), environment.clock

    def create_only(answer: Callable[..., Awaitable[Obj]], *dependencies: object) -> Storage:
        return CreateOnlyStorage(admission, partial(answer, *dependencies), None if answer is bind else clock)

    # These are imported on first use, which keeps the libraries for their protocols out of the start.
    async def exec_or_attach(ctx: RequestContext, request: HttpRequest) -> HttpResponse:
        from kubeling._apiserver.subresources.exec import serve_exec_or_attach

        return await serve_exec_or_attach(admission, lister, runtime, ctx, request)

    async def port_forward(ctx: RequestContext, request: HttpRequest) -> HttpResponse:
        from kubeling._apiserver.subresources.portforward import serve_port_forward

        return await serve_port_forward(admission, lister, runtime, ctx, request)

    async def proxy(ctx: RequestContext, request: HttpRequest) -> HttpResponse:
        from kubeling._apiserver.subresources.proxy import serve_proxy

        return await serve_proxy(admission, lister, runtime, environment.random, ctx, request)

    async def log(ctx: RequestContext, request: HttpRequest) -> HttpResponse:
        from kubeling._apiserver.subresources.log import serve_log

        return await serve_log(store, runtime.logs, clock, ctx, request)

    return {
        ("*", "scale"): ScaleStorage(store, environment, admission, authorizer),
        ("nodes", "proxy"): Connecter(_refuse_node_proxy),
        ("*", "proxy"): Connecter(proxy),
        ("pods", "attach"): Connecter(exec_or_attach),
        ("pods", "exec"): Connecter(exec_or_attach),
        ("pods", "portforward"): Connecter(port_forward),
        ("pods", "log"): Connecter(log),
        ("pods", "eviction"): EvictionStorage(admission, commits, Deletes(commits, admission, clock), lister, clock),
        ("pods", "binding"): create_only(bind, commits, clock),
        ("pods.metrics.k8s.io", ""): PodMetricsStorage(lister, runtime, clock),
        ("nodes.metrics.k8s.io", ""): NodeMetricsStorage(lister, runtime, clock),
        ("bindings", ""): create_only(bind, commits, clock),
        ("serviceaccounts", "token"): TokenRequestStorage(
            admission, partial(auth.request_token, authenticator.signer, lister, environment), clock
        ),
        ("tokenreviews.authentication.k8s.io", ""): create_only(auth.review_token, authenticator),
        ("selfsubjectreviews.authentication.k8s.io", ""): create_only(auth.review_self, clock),
        ("subjectaccessreviews.authorization.k8s.io", ""): create_only(auth.review_access, authorizer),
        ("localsubjectaccessreviews.authorization.k8s.io", ""): create_only(auth.review_access, authorizer),
        ("selfsubjectaccessreviews.authorization.k8s.io", ""): create_only(auth.review_own_access, authorizer),
        ("selfsubjectrulesreviews.authorization.k8s.io", ""): create_only(auth.review_own_rules, authorizer),
    }


async def _refuse_node_proxy(_ctx: RequestContext, _request: HttpRequest) -> HttpResponse:
    raise not_implemented("nodes/proxy: its kubelet has no HTTP server")
