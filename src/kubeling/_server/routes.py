"""From a method and a URL to what is asked: a verb on a resource, or a plain path."""

from __future__ import annotations

import contextlib

from kubeling._core import names
from kubeling._core.selectors import SelectorError, parse_field_selector
from kubeling._registry.calls import Attributes
from kubeling._server.messages import Request

_VERBS = {"GET": "get", "HEAD": "get", "POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
_NAMESPACE_SUBRESOURCES = ("status", "finalize")


def is_true(request: Request, parameter: str) -> bool:
    return parameter in request.query and request.parameter(parameter).lower() not in ("false", "0")


def attributes_of(request: Request) -> Attributes:
    match request.path.strip("/").split("/"):
        case ["api", version, *rest] if rest:
            group = ""
        case ["apis", group, version, *rest] if rest and group:
            pass
        case _:
            return Attributes(request.method.lower(), path=request.path or "/")

    verb, namespace = _VERBS.get(request.method, ""), ""
    if rest[0] == "watch" and len(rest) > 1 and verb == "get":
        verb, rest = "watch", rest[1:]
    if rest[0] == "namespaces" and len(rest) > 2 and rest[2] not in _NAMESPACE_SUBRESOURCES:
        namespace, rest = rest[1], rest[2:]
    plural, name, subresource = rest[0], "".join(rest[1:2]), "/".join(rest[2:])
    if subresource.startswith("proxy/"):
        subresource = "proxy"
    if not name and verb == "get":
        verb = "watch" if is_true(request, "watch") else "list"
    elif not name and verb == "delete":
        verb = "deletecollection"
    if not name and verb in ("list", "watch"):
        name = _selected_name(request.parameter("fieldSelector"))
    return Attributes(verb, group, version, plural, namespace, name, subresource)


def _selected_name(fields: str) -> str:
    """A list of one name is judged as that name, so that a role limited to it may watch it."""
    if fields:
        with contextlib.suppress(SelectorError):
            for term in parse_field_selector(fields):
                if term.field == "metadata.name" and term.equal and not names.path_segment(term.value):
                    return term.value
    return ""
