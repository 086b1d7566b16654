"""Asks the server what the caller may do, where no dry run can show it."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass, field

from kubeling._apimachinery.api import WriteOptions
from kubeling._apimachinery.errors import ApiError, ForbiddenError, forbidden
from kubeling._apimachinery.objects import dig, without_empty
from kubeling._apimachinery.resources import Ref, Resource
from kubeling._apimachinery.text import quote
from kubeling._toolkit.operation import OperationContext

_REVIEWS = Resource("authorization.k8s.io", "v1", "selfsubjectaccessreviews", "SelfSubjectAccessReview", False)


@dataclass
class Rights:
    """The caller's rights. Each question is put once, and a narrower one only if the wider is denied."""

    op: OperationContext
    _answers: dict[tuple[str, Ref], bool] = field(default_factory=dict)
    _asking: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def denial(self, ref: Ref, *verbs: str) -> ForbiddenError | None:
        """The error for the first verb that is denied, much as the server would word it."""
        for verb in verbs:
            # A right at the cluster scope holds in every namespace, so an administrator's run asks few questions.
            for scope in (Ref(ref.resource, "", ""), ref._replace(name=""), ref):
                if await self._allows(verb, scope):
                    break
            else:
                resource = ref.resource
                what = f"resource {quote(resource.plural)} in API group {quote(resource.group)}"
                where = f"in the namespace {quote(ref.namespace)}" if ref.namespace else "at the cluster scope"
                return forbidden(resource, ref.name, f"you cannot {verb} {what} {where}")
        return None

    async def _allows(self, verb: str, ref: Ref) -> bool:
        async with self._asking:
            if (verb, ref) not in self._answers:
                self._answers[verb, ref] = await self._ask(verb, ref)
        return self._answers[verb, ref]

    async def _ask(self, verb: str, ref: Ref) -> bool:
        """Whatever the server cannot tell is left to the write."""
        (group, version, plural, *_), namespace, name = ref
        about = without_empty(verb=verb, group=group, version=version, resource=plural, namespace=namespace, name=name)
        review = _REVIEWS.typed(metadata={}, spec={"resourceAttributes": about})
        try:
            answer = await self.op.api.create(_REVIEWS, review, options=WriteOptions(dry_run=True))
        except ApiError:
            return True
        return bool(dig(answer, "status", "allowed"))
