"""The storage of kinds that are only ever created, and never stored."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from kubeling._apimachinery.errors import BadRequestError
from kubeling._apimachinery.objects import Obj, name_of, with_metadata
from kubeling._apiserver.admission.chain import CREATE, Admission, AdmissionAttributes
from kubeling._apiserver.registry import decode
from kubeling._apiserver.registry.request import Body, RequestContext
from kubeling._apiserver.registry.rest import Storage
from kubeling._storage.records import Record


class CreateOnlyStorage(Storage):
    """A `rest.Creater` that decodes and admits a body, such as a TokenReview, and passes it to `answer`."""

    def __init__(self, admission: Admission, answer: Callable[[RequestContext, Obj], Awaitable[Obj]]) -> None:
        self._admission, self._answer = admission, answer

    def has_tables(self, subresource: str) -> bool:
        return False

    async def create(self, ctx: RequestContext, body: Body) -> Record:
        obj = await ctx.offload(decode.decode_body, ctx, body)
        if ctx.name and name_of(obj) not in ("", ctx.name):
            raise BadRequestError(f"name in URL does not match name in {ctx.scope.codec.kind} object")
        obj = decode.in_request_namespace(ctx, with_metadata(obj, name=name_of(obj) or ctx.name or None))
        attrs = AdmissionAttributes(CREATE, ctx, obj)
        await self._admission.mutate(attrs)
        await self._admission.validate(attrs)
        return Record(await self._answer(ctx, attrs.object))
