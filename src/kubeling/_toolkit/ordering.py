"""The order in which objects are applied. They are deleted in the reverse."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from enum import IntEnum, auto
from typing import Protocol, TypeVar

from kubeling._apimachinery.resources import Ref, Resource


class ApplyPhase(IntEnum):
    NAMESPACES = auto()
    DEFINITIONS = auto()
    # Classes, quotas and limits act on an object only when it is created.
    POLICIES = auto()
    CONFIGURATION = auto()
    # A binding is checked against its role, and a pod learns of Services when it starts.
    WIRING = auto()
    WORKLOADS = auto()
    # Custom objects come here: after their operator, which must also outlast their finalizers.
    OTHERS = auto()
    # These would turn away the requests that create their own backends.
    INTERCEPTORS = auto()


_KINDS = {
    ApplyPhase.NAMESPACES: {"": "Namespace"},
    ApplyPhase.DEFINITIONS: {"apiextensions.k8s.io": "CustomResourceDefinition"},
    ApplyPhase.POLICIES: {
        "": "LimitRange ResourceQuota ServiceAccount",
        "networking.k8s.io": "IngressClass NetworkPolicy",
        "node.k8s.io": "RuntimeClass",
        "scheduling.k8s.io": "PriorityClass",
        "storage.k8s.io": "CSIDriver StorageClass",
    },
    ApplyPhase.CONFIGURATION: {
        "": "ConfigMap PersistentVolume PersistentVolumeClaim Secret",
        "rbac.authorization.k8s.io": "ClusterRole Role",
    },
    ApplyPhase.WIRING: {"": "Service", "rbac.authorization.k8s.io": "ClusterRoleBinding RoleBinding"},
    ApplyPhase.WORKLOADS: {
        "": "Pod ReplicationController",
        "apps": "DaemonSet Deployment ReplicaSet StatefulSet",
        "batch": "CronJob Job",
    },
    ApplyPhase.INTERCEPTORS: {
        "admissionregistration.k8s.io": "MutatingWebhookConfiguration ValidatingWebhookConfiguration "
        "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding "
        "ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding",
        "apiregistration.k8s.io": "APIService",
    },
}
_STAGES = {
    (group, kind): stage
    for stage, groups in _KINDS.items()
    for group, kinds in groups.items()
    for kind in kinds.split()
}


class _Addressed(Protocol):
    @property
    def ref(self) -> Ref: ...


T = TypeVar("T", bound=_Addressed)


def stage_of(resource: Resource) -> ApplyPhase:
    return _STAGES.get((resource.group, resource.kind), ApplyPhase.OTHERS)


def in_stages(items: Iterable[T], *, reverse: bool = False) -> dict[ApplyPhase, list[T]]:
    stages = defaultdict(list)
    for each in items:
        stages[stage_of(each.ref.resource)].append(each)
    return {stage: stages[stage] for stage in sorted(stages, reverse=reverse)}
