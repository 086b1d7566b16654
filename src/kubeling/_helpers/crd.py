"""Facts about CustomResourceDefinitions that the API server and the CRD controllers share."""

from __future__ import annotations

import re
from enum import Enum, auto

from kubeling._apimachinery.objects import Obj, annotations_of
from kubeling._apimachinery.resources import Resource

CLEANUP_FINALIZER = "customresourcecleanup.apiextensions.k8s.io"
APPROVAL_ANNOTATION = "api-approved.kubernetes.io"
APPROVAL_GUIDE = "https://github.com/kubernetes/enhancements/pull/1111"
# Stands for the storage version, which need not be served. No URL can contain this name.
STORED_VERSION = "/stored"


class Approval(Enum):
    """The state of a CRD's `api-approved.kubernetes.io` annotation (APIApprovalState)."""

    NOT_NEEDED = auto()
    GIVEN = auto()
    BYPASSED = auto()
    MISSING = auto()
    INVALID = auto()


def resource_of(definition: Obj, version: str) -> Resource:
    spec, names = definition["spec"], definition["status"]["acceptedNames"]
    return Resource(spec["group"], version, names["plural"], names["kind"], spec["scope"] == "Namespaced")


def approval_of(definition: Obj) -> Approval:
    """A group that belongs to the Kubernetes project needs a link to its review."""
    if not f".{definition['spec']['group']}".endswith((".k8s.io", ".kubernetes.io")):
        return Approval.NOT_NEEDED
    annotation = annotations_of(definition).get(APPROVAL_ANNOTATION, "")
    if not annotation:
        return Approval.MISSING
    if annotation.startswith("unapproved"):
        return Approval.BYPASSED
    return Approval.GIVEN if re.match(r"[A-Za-z][-+.A-Za-z0-9]*://[^/?\s]+(/|\?|$)", annotation) else Approval.INVALID
