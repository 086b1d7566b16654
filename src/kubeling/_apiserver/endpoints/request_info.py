"""Parses a method and a URL into a `RequestInfo`, as Kubernetes' `RequestInfoFactory` does."""

from __future__ import annotations

import contextlib
import re

from kubeling._apimachinery import names
from kubeling._apimachinery.selectors import SelectorError, parse_field_selector
from kubeling._apiserver.http.messages import HttpRequest
from kubeling._apiserver.registry.request import RequestInfo

_VERBS = {"GET": "get", "HEAD": "get", "POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
_PATH = r"""(?xs)
    (?: api | apis/(?P<group>[^/]+) ) / (?P<version>[^/]*) /
    (?P<watch>{watch})?
    (?: namespaces/(?P<namespace>[^/]*)/ (?! (?:status|finalize) (?:/|\Z) ) )?
    (?P<plural>[^/]*) (?: /(?P<name>[^/]*) (?: /(?P<subresource>.*) )? )?
"""
_READ_PATH, _WRITE_PATH = (re.compile(_PATH.format(watch=prefix)) for prefix in ("watch/", ""))


def request_info(request: HttpRequest) -> RequestInfo:
    verb = _VERBS.get(request.method, "")
    parts = (_READ_PATH if verb == "get" else _WRITE_PATH).fullmatch(request.path.strip("/"))
    if parts is None:
        return RequestInfo(request.method.lower(), path=request.path or "/")
    group, version, watch, namespace, plural, name, subresource = parts.groups("")
    verb = "watch" if watch else verb
    if subresource.startswith("proxy/"):
        subresource = "proxy"
    if not name and verb == "get":
        verb = "watch" if request.is_true("watch") else "list"
    elif not name and verb == "delete":
        verb = "deletecollection"
    if not name and verb in ("list", "watch"):
        name = _selected_name(request.parameter("fieldSelector"))
    return RequestInfo(verb, group, version, plural, namespace, name, subresource)


def _selected_name(fields: str) -> str:
    """A list that selects one name is authorized for that name, so that a role with `resourceNames` may watch."""
    if fields:
        with contextlib.suppress(SelectorError):
            for term in parse_field_selector(fields):
                if term.field == "metadata.name" and term.equal and not names.path_segment(term.value):
                    return term.value
    return ""
