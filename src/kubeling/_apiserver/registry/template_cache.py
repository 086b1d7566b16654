"""The template cache: what a create works out for one pod, reused for pods that differ from it only in name.

It is looked up once, with the request's body, and saves about four fifths of a create's instructions. No hook of a
kind has to promise anything, because each thing that is reused has been checked:

- The decoded object is reused once a second name has given the same result.
- A hook is skipped once it has run, to no effect, on the same admitted object with its identity made unreadable.

The one assumption is that no hook tells apart two of the random names that admission gives a token's volume.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Any, NoReturn

from msgspec.json import encode

from kubeling._apimachinery.objects import Obj, dig, edited, name_of, same, with_metadata
from kubeling._apis.strategy import WriteContext
from kubeling._apiserver.registry import before_write
from kubeling._apiserver.registry.api_resource import CreateChecks
from kubeling._apiserver.registry.request import Body, RequestContext
from kubeling._util.lru import LRUCache

# Takes the body, the live object if there is one, and the time. Returns the decoded object with its managed fields.
Propose = Callable[[RequestContext, Body, Obj | None, str], Obj]

MAX_TEMPLATE_BYTES = 16 * 1024
_MAX_TEMPLATES = 256


class _Unreadable:
    """A stand-in for a value that differs between replicas. Whatever uses it raises TypeError."""

    def _fail(self, *_: object) -> NoReturn:
        raise TypeError("this value differs between replicas")

    __bool__ = __call__ = __eq__ = __getattr__ = __hash__ = __repr__ = _fail


_UNREADABLE: Any = _Unreadable()
_IDENTITY = ("name", "uid", "creationTimestamp", "managedFields")
_BLANK_IDENTITY, _UNREADABLE_IDENTITY = dict.fromkeys(_IDENTITY), dict.fromkeys(_IDENTITY, _UNREADABLE)
_UNREADABLE_CONTEXT = WriteContext(*[_UNREADABLE] * len(WriteContext.__struct_fields__))


class CachedTemplate:
    """The work that the creates of one body have in common."""

    def __init__(self, proposed: Obj, checks: CreateChecks) -> None:
        self.proposed = proposed
        # A body with no name is the same for every replica. A named one is reused once two names gave one result.
        self.is_confirmed = not name_of(proposed)
        # The latest admitted object, without its identity. `_status` and `_checks` hold for this object only.
        self._admitted = b""
        # Set if giving the object this status is all that preparation does.
        self._status: Obj | None = None
        self._checks = checks

    def instance(self, name: str, now: str) -> Obj:
        if (entries := self.proposed["metadata"].get("managedFields")) and entries[0]["time"] != now:
            self.proposed = with_metadata(self.proposed, managedFields=[{**entry, "time": now} for entry in entries])
        meta = dict(self.proposed["metadata"])
        if name:
            meta["name"] = name
        return {**self.proposed, "metadata": meta}

    def prepare(self, ctx: RequestContext, obj: Obj, write: WriteContext, random_name: str) -> tuple[Obj, CreateChecks]:
        """Prepares an admitted object, and gives the checks that it still needs. Admission drew `random_name`."""
        admitted = encode({**obj, "metadata": obj["metadata"] | _BLANK_IDENTITY})
        # The probe runs on the loop, so it is not for an object that a webhook has made large.
        if len(admitted) > 2 * MAX_TEMPLATE_BYTES:
            return before_write.prepare_create(ctx.served, obj, write), ctx.scope.create_checks
        if random_name:
            admitted = admitted.replace(encode(random_name), b"\0")
        if admitted != self._admitted:
            self._admitted, (self._status, self._checks) = admitted, _probe(ctx, obj)
        if self._status is None:
            return before_write.prepare_create(ctx.served, obj, write), self._checks
        return {**obj, "status": self._status}, self._checks


class TemplateCache:
    """One cluster's latest templates. It serves only the kinds whose strategy `has_replicas`."""

    def __init__(self) -> None:
        self._templates = LRUCache[Hashable, CachedTemplate](_MAX_TEMPLATES)

    async def propose(
        self, ctx: RequestContext, body: Body, propose: Propose, now: str
    ) -> tuple[Obj, CachedTemplate | None]:
        """What `propose` makes of the body of a new object, and the body's template if it has a confirmed one."""
        key = _key(ctx, body, propose) if ctx.served.strategy.has_replicas else None
        template = self._templates.get(key) if key else None
        if template and template.is_confirmed:
            return template.instance(body.value["metadata"].get("name", ""), now), template
        proposed = await ctx.offload(propose, ctx, body, None, now)
        if not key or ctx.warnings:
            return proposed, None
        if template is None:
            template = self._templates.put(key, CachedTemplate(proposed, ctx.scope.create_checks))
        elif (name := name_of(proposed)) != name_of(template.proposed):
            template.is_confirmed = same(template.instance(name, now), proposed)
        # Probing a body that never comes again would add a tenth to its create.
        return proposed, template if template.is_confirmed else None


def _key(ctx: RequestContext, body: Body, propose: Propose) -> Hashable:
    """Everything that `propose` is given but the name and the time. None if the request is not one to cache."""
    meta = dig(body.value, "metadata")
    if ctx.is_heavy or body.strict_errors or type(meta) is not dict or "managedFields" in meta:
        return None
    name = meta.get("name", "")
    if type(name) is not str or ctx.name not in ("", name):
        return None
    try:
        text = encode({**body.value, "metadata": {**meta, "name": name != ""}})
    except (TypeError, ValueError, RecursionError):
        return None
    is_small = len(text) <= MAX_TEMPLATE_BYTES
    return (text, propose, ctx.scope, ctx.namespace, ctx.agent, ctx.options) if is_small else None


def _probe(ctx: RequestContext, obj: Obj) -> tuple[Obj | None, CreateChecks]:
    """Runs the kind's hooks with the object's identity unreadable, so that what they give holds for every replica."""
    anonymous, checks = {**obj, "metadata": obj["metadata"] | _UNREADABLE_IDENTITY}, ctx.scope.create_checks
    try:
        prepared = before_write.prepare_create(ctx.served, anonymous, _UNREADABLE_CONTEXT)
    except Exception:
        return None, checks
    validators = [validate for validate in checks.validators if not _is_silent(validate, prepared)]
    warnings = [warn for warn in checks.warnings if not _is_silent(warn, prepared)]
    return _status_if_only_change(prepared, anonymous), CreateChecks(validators, warnings)


def _is_silent(check: Callable[[Obj], Iterable[object]], obj: Obj) -> bool:
    try:
        return not list(check(obj))
    except Exception:
        return False


def _status_if_only_change(prepared: Obj, obj: Obj) -> Obj | None:
    status: Obj | None = prepared.get("status")
    try:
        # An unreadable value, such as the time of a condition, cannot be encoded.
        encode(status)
        return status if edited(prepared, status=None) == edited(obj, status=None) else None
    except (TypeError, KeyError):
        return None
