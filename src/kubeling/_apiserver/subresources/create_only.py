"""The storage of kinds that are only ever created, and never stored."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from kubeling._apimachinery.errors import BadRequestError, invalid
from kubeling._apimachinery.field_errors import Invalid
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

    def _check_name(self, ctx: RequestContext, name: str) -> None:
        if ctx.name and name != ctx.name:
            raise BadRequestError(f"name in URL does not match name in {ctx.scope.codec.kind} object")

    async def create(self, ctx: RequestContext, body: Body) -> Record:
        obj = await ctx.offload(decode.decode_body, ctx, body)
        self._check_name(ctx, name_of(obj))
        obj = decode.in_request_namespace(ctx, with_metadata(obj, name=name_of(obj) or ctx.name or None))
        if self._tracking_clock:
            # A TokenRequest's UID is a precondition.
            obj = obj if ctx.subresource else without_server_metadata(obj)
            obj = ctx.scope.field_manager.update(None, obj, ctx.manager, self._tracking_clock.timestamp())
        attrs = AdmissionAttributes(CREATE, ctx, obj)
        await self._admission.mutate(attrs)
        await self._admission.validate(attrs)
        return Record(await self._answer(ctx, attrs.object))


class TokenRequestStorage(CreateOnlyStorage):
    """The storage of `serviceaccounts/token`, whose body need not name the account."""

    def _check_name(self, ctx: RequestContext, name: str) -> None:
        if name not in ("", ctx.name):
            error = Invalid("metadata.name", name, "must match the service account name if specified")
            raise invalid("authentication.k8s.io", "TokenRequest", ctx.name, [error])
