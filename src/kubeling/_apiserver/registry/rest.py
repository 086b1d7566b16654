"""The interface behind every resource and subresource, as Kubernetes' `registry/rest`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence

from msgspec import Struct

from kubeling._apimachinery.api import PatchType
from kubeling._apimachinery.errors import ApiError, not_implemented
from kubeling._apis.columns import Column
from kubeling._apiserver.http.messages import HttpRequest, HttpResponse
from kubeling._apiserver.registry.get_list_watch import ListOptions, Page
from kubeling._apiserver.registry.request import Body, RequestContext
from kubeling._storage.records import Record


class Written(Struct, frozen=True):
    """The result of an update or a patch, either of which may create the object."""

    record: Record
    created: bool


class Storage:
    """What answers for one resource or subresource (`rest.Storage`). A subclass overrides the verbs that it serves."""

    # The columns of its tables, if it answers with a kind of its own. Otherwise the resource's strategy has them.
    columns: Sequence[Column] = ()

    def has_tables(self, subresource: str) -> bool:
        """Whether it can answer with a Table (`rest.TableConvertor`)."""
        return bool(self.columns) or subresource in ("", "status", "finalize")

    async def get(self, ctx: RequestContext, version: str = "") -> Record:
        raise _unserved(ctx)

    async def create(self, ctx: RequestContext, body: Body) -> Record:
        raise _unserved(ctx)

    async def update(self, ctx: RequestContext, body: Body) -> Written:
        raise _unserved(ctx)

    async def patch(self, ctx: RequestContext, type_: PatchType, patch: Body) -> Written:
        raise _unserved(ctx)


class ComputedStorage(Storage):
    """A resource whose objects are not in the store, so that it answers lists itself (`rest.Lister`)."""

    async def list(self, ctx: RequestContext, options: ListOptions) -> Page:
        raise _unserved(ctx)


class Connecter(Storage):
    """A subresource that takes over the HTTP request, whatever its method (`rest.Connecter`)."""

    def __init__(self, connect: Callable[[RequestContext, HttpRequest], Awaitable[HttpResponse]]) -> None:
        self.connect = connect


def _unserved(ctx: RequestContext) -> ApiError:
    return not_implemented(f"{ctx.served.resource}/{ctx.subresource}")
