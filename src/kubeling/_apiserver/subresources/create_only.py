"""The storage of kinds that are only ever created, and never stored."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from kubeling._apimachinery.errors import BadRequestError
from kubeling._apimachinery.objects import Obj, name_of, with_metadata
from kubeling._apiserver.admission.chain import CREATE, Admission, AdmissionAttributes
from kubeling._apiserver.registry import decode
from kubeling._apiserver.registry.before_write import without_server_metadata
from kubeling._apiserver.registry.request import Body, RequestContext
from kubeling._apiserver.registry.rest import Storage
from kubeling._storage.records import Record
from kubeling._util.clock import Clock


class CreateOnlyStorage(Storage):
    """A `rest.Creater` that decodes and admits a body, such as a TokenReview, and passes it to `answer`."""

    def __init__(
        self, admission: Admission, answer: Callable[[RequestContext, Obj], Awaitable[Obj]], clock: Clock | None = None
    ) -> None:
        """With a `clock`, the object gets managed fields, which only an answer that repeats it needs."""
        self._admission, self._answer, self._tracking_clock = admission, answer, clock

    def has_tables(self, subresource: str) -> bool:
        return False

    async def create(self, ctx: RequestContext, body: Body) -> Record:
        obj = await ctx.offload(decode.decode_body, ctx, body)
        if ctx.name and name_of(obj) not in ("", ctx.name):
            raise BadRequestError(f"name in URL does not match name in {ctx.scope.codec.kind} object")
        obj = decode.in_request_namespace(ctx, with_metadata(obj, name=name_of(obj) or ctx.name or None))
        if self._tracking_clock:
            # A TokenRequest's UID is a precondition.
            obj = obj if ctx.subresource else without_server_metadata(obj)
            obj = ctx.scope.field_manager.update(None, obj, ctx.manager, self._tracking_clock.timestamp())
        attrs = AdmissionAttributes(CREATE, ctx, obj)
        await self._admission.mutate(attrs)
        await self._admission.validate(attrs)
        return Record(await self._answer(ctx, attrs.object))
