"""What a dry run cannot tell of a ResourceQuota, since it weighs each write alone, against the present use."""

from __future__ import annotations

import contextlib
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import NamedTuple

from kubeling._apimachinery.errors import ApiError, ForbiddenError, forbidden
from kubeling._apimachinery.objects import Obj, dig
from kubeling._apimachinery.quantity import Quantity
from kubeling._apimachinery.resources import PODS, RESOURCE_QUOTAS, Ref
from kubeling._helpers.pod_resources import parse_resource_list
from kubeling._helpers.quota import is_in_scope, usage_of
from kubeling._toolkit.operation import OperationContext, ResourceObject

_EXCEEDED = re.compile(r"exceeded quota: [^,]*, requested: (\S+), used: (\S+), limited: (\S+)")


class CheckedWrite(NamedTuple):
    """An object as it is, if it exists, and as a dry run has shown that it will be."""

    ref: Ref
    before: Obj | None
    after: Obj


def exceeds_quota(error: ApiError) -> bool:
    return bool(_EXCEEDED.search(error.message))


def fits_without(old: ResourceObject, error: ApiError, now: datetime) -> bool:
    """Whether the create was refused only by a quota that has room for it once the old object is gone."""
    if not (exceeded := _EXCEEDED.search(error.message)):
        return False
    requested, used, hard = (
        parse_resource_list(dict(pair.split("=") for pair in amounts.split(","))) for amounts in exceeded.groups()
    )
    freed = usage_of(old.resource, old.object, now)
    return all(used[name] + amount - freed.get(name, Quantity()) <= hard[name] for name, amount in requested.items())


async def quota_problems(
    op: OperationContext, writes: Sequence[CheckedWrite], changed: Collection[Ref]
) -> dict[Ref, ForbiddenError]:
    """An error for each quota that the writes exceed together, by the first write that does not fit.

    Pods are left out, since others end at any moment, and so are the quotas that are `changed` by the run.
    """
    by_namespace = defaultdict(list)
    for write in writes:
        if write.ref.namespace and write.ref.resource != PODS:
            by_namespace[write.ref.namespace].append(write)
    problems: dict[Ref, ForbiddenError] = {}
    for namespace, nearby in by_namespace.items():
        with contextlib.suppress(ForbiddenError):
            for quota in await op.list(RESOURCE_QUOTAS, namespace) if len(nearby) > 1 else ():
                if quota.ref not in changed:
                    problems |= _excess(quota, nearby, op.environment.clock.now())
    return problems


def _excess(quota: ResourceObject, writes: Sequence[CheckedWrite], now: datetime) -> dict[Ref, ForbiddenError]:
    used, hard = (parse_resource_list(dig(quota.object, "status", part)) for part in ("used", "hard"))

    def usage(write: CheckedWrite, obj: Obj | None) -> dict[str, Quantity]:
        is_counted = obj and is_in_scope(quota.object, write.ref.resource, obj)
        return dict(usage_of(write.ref.resource, obj, now)) if obj and is_counted else {}

    changes = [(write.ref, usage(write, write.before), usage(write, write.after)) for write in writes]
    problems = {}
    for name in sorted(used.keys() & hard.keys()):
        growths = [(ref, new.get(name, Quantity()) - old.get(name, Quantity())) for ref, old, new in changes]
        requested, total = sum((growth for _, growth in growths), Quantity()), used[name]
        # What the run frees is counted first, so that no order of the writes could have fitted.
        for ref, growth in sorted(growths, key=lambda pair: pair[1].nanos > 0):
            total += growth
            if growth.nanos > 0 and total > hard[name]:
                amounts = f"requested: {name}={requested}, used: {name}={used[name]}, limited: {name}={hard[name]}"
                cause = f"with the rest of the input, exceeded quota: {quota.ref.name}, {amounts}"
                problems[ref] = forbidden(ref.resource, ref.name, cause)
                break
    return problems
