"""The order in which objects are applied. They are deleted in the reverse."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from enum import IntEnum, auto
from typing import NamedTuple, Protocol, TypeVar

from kubeling._apimachinery.resources import API_SERVICES, Ref, Resource
from kubeling._toolkit.hooks import wave_of
from kubeling._toolkit.operation import ResourceObject


class ApplyPhase(IntEnum):
    """A group of kinds that are applied together, and before those of the next phase."""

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
    # The objects of an APIService that is among the others. Without it, they cannot be reached.
    AGGREGATED = auto()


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
_PHASES = {
    (group, kind): phase
    for phase, groups in _KINDS.items()
    for group, kinds in groups.items()
    for kind in kinds.split()
}


# The kinds that hold other objects.
HOLDER_PHASES = (ApplyPhase.NAMESPACES, ApplyPhase.DEFINITIONS)


class DeletionStep(NamedTuple):
    """Objects that are deleted together. If it `ends_wave`, they must be gone before the next step."""

    phase: ApplyPhase
    objects: list[ResourceObject]
    ends_wave: bool = False


class _Addressed(Protocol):
    """Anything that has the reference of an object."""

    @property
    def ref(self) -> Ref: ...


T = TypeVar("T", bound=_Addressed)


def phase_of_kind(resource: Resource) -> ApplyPhase:
    return _PHASES.get((resource.group, resource.kind), ApplyPhase.OTHERS)


def in_phases(items: Iterable[T], *, reverse: bool = False) -> dict[ApplyPhase, list[T]]:
    phases, items = defaultdict(list), list(items)
    api_services = {item.ref.name for item in items if item.ref.resource == API_SERVICES}
    for item in items:
        phase, (group, version, *_) = phase_of_kind(item.ref.resource), item.ref.resource
        is_aggregated = phase is ApplyPhase.OTHERS and f"{version}.{group}" in api_services
        phases[ApplyPhase.AGGREGATED if is_aggregated else phase].append(item)
    return {phase: phases[phase] for phase in sorted(phases, reverse=reverse)}


def in_deletion_order(objects: Iterable[ResourceObject]) -> list[DeletionStep]:
    """The last wave first, and each by its phases in reverse. Namespaces and CRDs outlast every wave."""
    waves: defaultdict[int, list[ResourceObject]] = defaultdict(list)
    holders: list[ResourceObject] = []
    for found in objects:
        (holders if phase_of_kind(found.resource) in HOLDER_PHASES else waves[wave_of(found.object)]).append(found)
    steps = []
    for wave in sorted(waves, reverse=True):
        phases = in_phases(waves[wave], reverse=True)
        steps += [
            DeletionStep(phase, found, ends_wave=phase == min(phases) and wave != min(waves))
            for phase, found in phases.items()
        ]
    return steps + [DeletionStep(*phase) for phase in in_phases(holders, reverse=True).items()]
