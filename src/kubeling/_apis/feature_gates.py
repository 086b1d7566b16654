"""The feature gates of Kubernetes 1.34 that the kinds depend on, and the dropping of fields whose gate is off."""

from __future__ import annotations

from functools import cache
from operator import is_
from typing import Any

from kubeling._apimachinery.objects import Obj, edited
from kubeling._apis.strategy import WriteContext
from kubeling._helpers.pods import STATUS_LISTS


class FeatureGate:
    """A feature gate's default, and the fields that it guards.

    A field is a type's name and a path in that type. A path passes through lists, and `*` is any key of a map.
    """

    def __init__(self, default: bool, *fields: str) -> None:
        self.default, self.fields = default, fields


FEATURE_GATES = {
    "ClusterTrustBundleProjection": FeatureGate(False, "PodSpec.volumes.projected.sources.clusterTrustBundle"),
    "ContainerRestartRules": FeatureGate(False, "Container.restartPolicy", "Container.restartPolicyRules"),
    "ContainerStopSignals": FeatureGate(False, "Container.lifecycle.stopSignal"),
    "CoordinatedLeaderElection": FeatureGate(False, "Lease.spec.strategy", "Lease.spec.preferredHolder"),
    "DeploymentReplicaSetTerminatingReplicas": FeatureGate(
        False, "Deployment.status.terminatingReplicas", "ReplicaSet.status.terminatingReplicas"
    ),
    "DRAConsumableCapacity": FeatureGate(
        False,
        *("ExactDeviceRequest.capacity", "DeviceSubRequest.capacity", "AllocatedDeviceStatus.shareID"),
        *("DeviceRequestAllocationResult.shareID", "DeviceRequestAllocationResult.consumedCapacity"),
        *("ResourceSlice.spec.devices.allowMultipleAllocations", "ResourceSlice.spec.devices.capacity.*.requestPolicy"),
    ),
    "DRADeviceBindingConditions": FeatureGate(
        False,
        *("AllocationResult.allocationTimestamp", "ResourceSlice.spec.devices.bindsToNode"),
        *("DeviceRequestAllocationResult.bindingConditions", "DeviceRequestAllocationResult.bindingFailureConditions"),
        *("ResourceSlice.spec.devices.bindingConditions", "ResourceSlice.spec.devices.bindingFailureConditions"),
    ),
    "DRADeviceTaints": FeatureGate(False, "ResourceSlice.spec.devices.taints"),
    "DRAExtendedResource": FeatureGate(
        False, "DeviceClassSpec.extendedResourceName", "Pod.status.extendedResourceClaimStatus"
    ),
    "DRAPartitionableDevices": FeatureGate(
        False,
        *("ResourceSlice.spec.perDeviceNodeSelection", "ResourceSlice.spec.sharedCounters"),
        *(f"ResourceSlice.spec.devices.{key}" for key in ("consumesCounters", "nodeName", "nodeSelector", "allNodes")),
    ),
    "EnvFiles": FeatureGate(False, "Container.env.valueFrom.fileKeyRef"),
    "HostnameOverride": FeatureGate(False, "PodSpec.hostnameOverride"),
    "HPAConfigurableTolerance": FeatureGate(
        False, *(f"HorizontalPodAutoscalerBehavior.{key}.tolerance" for key in ("scaleUp", "scaleDown"))
    ),
    "MaxUnavailableStatefulSet": FeatureGate(False, "StatefulSet.spec.updateStrategy.rollingUpdate.maxUnavailable"),
    "MutableCSINodeAllocatableCount": FeatureGate(
        False,
        "CSIDriver.spec.nodeAllocatableUpdatePeriodSeconds",
        *("VolumeAttachment.status.attachError.errorCode", "VolumeAttachment.status.detachError.errorCode"),
    ),
    "PodCertificateRequest": FeatureGate(False, "PodSpec.volumes.projected.sources.podCertificate"),
    "ResourceHealthStatus": FeatureGate(
        False, *(f"Pod.status.{key}.allocatedResourcesStatus" for key in STATUS_LISTS.values())
    ),
    # These gates do more than drop a field, so the kinds' code asks for them by name.
    "CrossNamespaceVolumeDataSource": FeatureGate(False),
    "HPAScaleToZero": FeatureGate(False),
    "ImageVolume": FeatureGate(False),
}


def is_enabled(gate: str) -> bool:
    return FEATURE_GATES[gate].default


@cache
def disabled_fields(type_: str) -> Obj:
    """The paths of a type's fields whose gate is off, as a tree of keys."""
    tree: Obj = {}
    for field in (field for gate in FEATURE_GATES.values() if not gate.default for field in gate.fields):
        branch = tree
        for key in field.split("."):
            branch = branch.setdefault(key, {})
    return dict(tree.get(type_, {}))


def without_disabled_fields(type_: str, struct: Obj) -> Obj:
    """Returns `struct` itself if it has no field whose gate is off."""
    kept: Obj = _without(struct, disabled_fields(type_))
    return kept


def drop_disabled_fields(new: Obj, _old: Obj | None, _ctx: WriteContext) -> Obj:
    """The `prepare_for_write` hook for the fields that are listed under an object's kind."""
    return without_disabled_fields(new["kind"], new)


def _without(value: Any, tree: Obj) -> Any:
    if type(value) is list:
        if "*" not in tree and all(map(tree.keys().isdisjoint, value)):
            return value
        items = [_without(item, tree) for item in value]
        return value if all(map(is_, items, value)) else items
    for key in value if "*" in tree else tree:
        if (child := value.get(key)) is not None:
            below = tree.get("*") or tree[key]
            if (kept := _without(child, below) if below else None) is not child:
                value = edited(value, **{key: kept})
    return value
