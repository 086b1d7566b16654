"""Label and field selectors, compiled for one resource."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, NamedTuple

from kubeling._apimachinery.errors import BadRequestError
from kubeling._apimachinery.objects import Obj, dig, labels_of, name_of, namespace_of
from kubeling._apimachinery.selectors import Selector, SelectorError, parse_field_selector
from kubeling._apimachinery.text import show
from kubeling._apiserver.registry.api_resource import ServedResource
from kubeling._apiserver.registry.request import RequestContext
from kubeling._storage.records import Record
from kubeling._storage.watch_cache import Predicate

MAX_SELECTOR_LENGTH = 32 * 1024


class SelectionPredicate(NamedTuple):
    """Compiled selectors (`storage.SelectionPredicate`). The namespace and name, if set, narrow the search."""

    namespace: str
    name: str
    matches: Predicate | None

    def filter(self, records: Sequence[Record], enough: int = 0) -> Sequence[Record]:
        """The matching records. The search may stop once it has found `enough`."""
        if not (matches := self.matches):
            return records
        return list(islice((record for record in records if matches(record.object)), min(enough, len(records)) or None))


def select(ctx: RequestContext, labels: str, fields: str) -> SelectionPredicate:
    if not labels and not fields:
        return SelectionPredicate(ctx.namespace, ctx.name, None)
    if (length := len(labels) + len(fields)) > MAX_SELECTOR_LENGTH:
        raise BadRequestError(f"the selectors have {length} characters, and the limit is {MAX_SELECTOR_LENGTH}")
    try:
        selector, terms = Selector.parse(labels), parse_field_selector(fields)
    except SelectorError as error:
        raise BadRequestError(str(error)) from None
    tests = [(_reader(ctx.served, term.field), term.value, term.equal) for term in terms]

    def matches(obj: Obj) -> bool:
        return selector.matches(labels_of(obj)) and all((read(obj) == value) is equal for read, value, equal in tests)

    exact = {term.field: term.value for term in terms if term.equal}
    namespace = ctx.namespace or exact.get("metadata.namespace", "")
    return SelectionPredicate(namespace, ctx.name or exact.get("metadata.name", ""), matches)


def _reader(served: ServedResource, label: str) -> Callable[[Obj], str]:
    if label == "metadata.name":
        return name_of
    if label == "metadata.namespace" and (served.resource.namespaced or not served.strategy.selectable_fields):
        return namespace_of
    selectable = served.strategy.selectable_fields
    if label not in selectable:
        raise BadRequestError(served.unknown_field_label(label))
    source = selectable[label]
    if callable(source):
        return lambda obj: _as_text(source(obj))
    keys = source.split(".")
    return lambda obj: _as_text(dig(obj, *keys))


def _as_text(value: Any) -> str:
    return value if type(value) is str else "" if value is None else show(value)
