"""Objects that stand in for those that could not be read, so that a lack of rights is not taken for a fault."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from kubeling._apimachinery import resources
from kubeling._apimachinery.objects import Obj, dig, name_of, namespace_of, uid_of, without_empty
from kubeling._apimachinery.resources import NAMESPACES, NODES, Ref, Resource
from kubeling._apiserver.registry.served_resources import ServedResources
from kubeling._plan.cluster_copy import ClusterCopy
from kubeling._toolkit.operation import ResourceObject
from kubeling._toolkit.rest_mapper import definition_of

_UNSEEN = "unseen"
# The fields by which an object names another that admission or the scheduler will look for.
_REFERENCES: dict[str, tuple[Resource, Obj]] = {
    "serviceAccountName": (resources.SERVICE_ACCOUNTS, {}),
    "priorityClassName": (resources.PRIORITY_CLASSES, {"value": 0, "preemptionPolicy": "Never"}),
    "runtimeClassName": (resources.RUNTIME_CLASSES, {"handler": _UNSEEN}),
    "storageClassName": (
        resources.STORAGE_CLASSES,
        {
            "provisioner": _UNSEEN,
            "volumeBindingMode": "Immediate",
            "reclaimPolicy": "Retain",
            "allowVolumeExpansion": True,
        },
    ),
}
_ROOM = dict.fromkeys(("cpu", "pods"), "1M") | dict.fromkeys(("memory", "ephemeral-storage"), "1Pi")


def stand_ins(copy: ClusterCopy, declared: Sequence[ResourceObject]) -> list[ResourceObject]:
    """What the change itself declares needs none."""
    made = [*_definitions(copy), *_namespaces(copy)]
    if copy.failures:
        everything = [each.object for each in (*copy.objects.values(), *declared)]
        made += [*_referred_to(copy, everything), *_volumes(copy), *_nodes(copy, everything)]
    present = {each.ref for each in (*copy.objects.values(), *declared)}
    return list({each.ref: each for each in made if each.ref not in present}.values())


def is_stand_in(obj: Obj) -> bool:
    return uid_of(obj).startswith(_UNSEEN)


def _made(ref: Ref, fields: Obj, **metadata: Any) -> ResourceObject:
    metadata |= without_empty(name=ref.name, namespace=ref.namespace)
    metadata |= {"uid": f"{_UNSEEN} {ref}", "creationTimestamp": "2000-01-01T00:00:00Z", "generation": 1}
    return ResourceObject(
        ref.resource,
        {"apiVersion": ref.resource.api_version, "kind": ref.resource.kind, "metadata": metadata, **fields},
    )


def _definitions(copy: ClusterCopy) -> Iterator[ResourceObject]:
    """Also for the kinds of an aggregated API, or of a later Kubernetes."""
    ours, versions = ServedResources(), defaultdict(list)
    for served in (each.resource for each in copy.discovery.resources):
        versions[served.group, served.plural].append(served.version)
    for resource in (each for each in copy.kinds if not ours.is_builtin(str(each))):
        group, version, plural, kind, is_namespaced = resource
        names = {"plural": plural, "singular": kind.lower(), "kind": kind, "listKind": f"{kind}List"}
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        spec = {
            "group": group,
            "names": names,
            "scope": "Namespaced" if is_namespaced else "Cluster",
            "versions": [
                {"name": each, "served": True, "storage": each == version, "schema": schema}
                for each in versions[group, plural]
            ],
            "conversion": {"strategy": "None"},
        }
        conditions = [{"type": each, "status": "True"} for each in ("NamesAccepted", "Established")]
        status = {"acceptedNames": names, "conditions": conditions, "storedVersions": [version]}
        yield _made(definition_of(resource), {"spec": spec, "status": status})


def _namespaces(copy: ClusterCopy) -> Iterator[ResourceObject]:
    if not copy.has_all(NAMESPACES):
        for name in {*copy.reach.namespaces, *(each.ref.namespace for each in copy.objects.values())} - {""}:
            fields = {"spec": {"finalizers": ["kubernetes"]}, "status": {"phase": "Active"}}
            yield _made(Ref(NAMESPACES, "", name), fields, labels={"kubernetes.io/metadata.name": name})


def _referred_to(copy: ClusterCopy, objects: Sequence[Obj]) -> Iterator[ResourceObject]:
    for obj in objects:
        for field, name in _fields(obj.get("spec")):
            if field in _REFERENCES and name and isinstance(name, str):
                resource, fields = _REFERENCES[field]
                ref = Ref(resource, namespace_of(obj) if resource.namespaced else "", name)
                if not copy.has_all(resource, ref.namespace):
                    yield _made(ref, fields)


def _volumes(copy: ClusterCopy) -> Iterator[ResourceObject]:
    if copy.has_all(resources.PERSISTENT_VOLUMES):
        return
    for claim in copy.of(resources.PERSISTENT_VOLUME_CLAIMS):
        if dig(claim, "status", "phase") == "Bound":
            spec = {
                **{
                    key: claim["spec"][key]
                    for key in ("accessModes", "volumeMode", "storageClassName")
                    if key in claim["spec"]
                },
                "capacity": dig(claim, "status", "capacity", default=claim["spec"]["resources"]["requests"]),
                "claimRef": {"namespace": namespace_of(claim), "name": name_of(claim), "uid": uid_of(claim)},
                "csi": {"driver": _UNSEEN, "volumeHandle": _UNSEEN},
                "persistentVolumeReclaimPolicy": "Retain",
            }
            ref = Ref(resources.PERSISTENT_VOLUMES, "", claim["spec"]["volumeName"])
            yield _made(ref, {"spec": spec, "status": {"phase": "Bound"}})


def _nodes(copy: ClusterCopy, objects: Sequence[Obj]) -> Iterator[ResourceObject]:
    """Each has room for anything, and whatever label is asked for."""
    if copy.has_all(NODES):
        return
    found = defaultdict(list)
    for obj in objects:
        for field, value in _fields(obj.get("spec")):
            found[field].append(value)
    selectors = (each for each in found["nodeSelector"] if isinstance(each, dict))
    labels = {key: value for each in selectors for key, value in each.items() if isinstance(value, str)}
    status = {
        "capacity": _ROOM,
        "allocatable": _ROOM,
        "conditions": [{"type": "Ready", "status": "True"}],
        "nodeInfo": {"kubeletVersion": _UNSEEN},
    }
    for name in {each for each in found["nodeName"] if each and isinstance(each, str)} or {_UNSEEN}:
        yield _made(
            Ref(NODES, "", name), {"spec": {}, "status": status}, labels={**labels, "kubernetes.io/hostname": name}
        )


def _fields(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        yield from value.items()
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _fields(each)
