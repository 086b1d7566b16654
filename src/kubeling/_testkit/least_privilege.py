"""The least that RBAC must grant for a list of requests to be allowed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from kubeling._apimachinery.objects import Obj, without_empty
from kubeling._apimachinery.resources import ROLES
from kubeling._testkit.request_log import Request

# What the default roles give to every user and every ServiceAccount.
_OPEN_PATHS = ("api", "apis", "openapi", "version", "healthz", "livez", "readyz", "openid", ".well-known")
_OPEN_RESOURCES = ("selfsubjectaccessreviews", "selfsubjectrulesreviews", "selfsubjectreviews")

# By API group and resource, or by None and a plain path.
_Verbs = dict[tuple[str | None, str], set[str]]


def least_roles(requests: Iterable[Request], name: str) -> list[Obj]:
    needed: dict[str, _Verbs] = defaultdict(lambda: defaultdict(set))
    for request in requests:
        if not request.resource:
            if request.path.strip("/").partition("/")[0] not in _OPEN_PATHS:
                needed[""][None, request.path].add(request.verb)
        elif request.verb and request.resource not in _OPEN_RESOURCES:
            verbs = needed[request.namespace][request.group, request.resource]
            verbs.add(request.verb)
            # An apply or an update that makes the object needs this as well.
            if request.code == 201:
                verbs.add("create")
    everywhere = needed.get("", {})
    roles = []
    for namespace, own in sorted(needed.items()):
        lacking = {key: verbs - everywhere.get(key, set()) for key, verbs in own.items()} if namespace else own
        if rules := list(_rules(lacking)):
            kind, metadata = "Role" if namespace else "ClusterRole", without_empty(name=name, namespace=namespace)
            roles.append({"apiVersion": ROLES.api_version, "kind": kind, "metadata": metadata, "rules": rules})
    return roles


def _rules(needed: _Verbs) -> Iterator[Obj]:
    """Resources of one group that need the same verbs share a rule."""
    alike: dict[tuple[str | None, tuple[str, ...]], list[str]] = defaultdict(list)
    for (group, resource), wanted in sorted(needed.items(), key=lambda each: (each[0][0] or "", each[0][1])):
        if wanted:
            alike[group, tuple(sorted(wanted))].append(resource)
    for (group, verbs), resources in alike.items():
        what = {"nonResourceURLs": resources} if group is None else {"apiGroups": [group], "resources": resources}
        yield {**what, "verbs": list(verbs)}
