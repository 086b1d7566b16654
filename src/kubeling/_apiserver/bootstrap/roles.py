"""The default roles and bindings, which tools/derive_roles.py took from the reference server."""

from __future__ import annotations

from collections.abc import Iterator

import msgspec

from kubeling._apimachinery.objects import Obj, labels_of, with_metadata
from kubeling._apimachinery.resources import CLUSTER_ROLE_BINDINGS, CLUSTER_ROLES, ROLE_BINDINGS, ROLES, Resource
from kubeling._schema.scheme import DATA_FOLDER

_LABELS = {"kubernetes.io/bootstrapping": "rbac-defaults"}
_ANNOTATIONS = {"rbac.authorization.kubernetes.io/autoupdate": "true"}


def default_roles() -> Iterator[tuple[Resource, Obj]]:
    by_plural = msgspec.json.decode((DATA_FOLDER / "roles.json").read_bytes())
    for resource in (CLUSTER_ROLES, CLUSTER_ROLE_BINDINGS, ROLES, ROLE_BINDINGS):
        for obj in by_plural[resource.plural]:
            yield resource, with_metadata(obj, labels={**_LABELS, **labels_of(obj)}, annotations=_ANNOTATIONS)
