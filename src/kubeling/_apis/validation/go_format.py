"""Structs as Kubernetes' messages print them: with every field, under its name in the server's Go types."""

from __future__ import annotations

from typing import Any

from kubeling._apimachinery.objects import Obj

# The printed names, in order. Each has the layout of what it holds, or else what is printed when it is absent.
Layout = dict[str, Any]


def printed(value: Any, layout: Layout) -> Any:
    if value is None:
        return None
    if type(value) is list:
        return [printed(item, layout) for item in value]
    given: Obj = {key.lower(): item for key, item in value.items()}
    return {
        name: printed(given.get(name.lower()), inner) if type(inner) is dict else given.get(name.lower(), inner)
        for name, inner in layout.items()
    }


def printed_selector(selector: Obj | None) -> Obj | None:
    """A label selector as messages print it, which is in its JSON spelling."""
    if selector is None:
        return None
    order, terms = ("key", "operator", "values"), selector.get("matchExpressions", ())
    fields = {
        "matchLabels": dict(sorted(selector.get("matchLabels", {}).items())),
        "matchExpressions": [{key: term[key] for key in order if key in term} for term in terms],
    }
    return {name: item for name, item in fields.items() if item}
