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
_SHARED_WITH_VOLUME = ("accessModes", "volumeMode", "storageClassName")
_CAPACITY = dict.fromkeys(("cpu", "pods"), "1M") | dict.fromkeys(("memory", "ephemeral-storage"), "1Pi")


def placeholders(copy: ClusterCopy, declared: Sequence[ResourceObject]) -> list[ResourceObject]:
    """An object that the change itself declares needs no placeholder."""
    made = [*_definitions(copy), *_namespaces(copy)]
    if copy.failures:
        everything = [entry.object for entry in (*copy.objects.values(), *declared)]
        made += [*_referred_to(copy, everything), *_volumes(copy), *_nodes(copy, everything)]
    present = {entry.ref for entry in (*copy.objects.values(), *declared)}
    return list({entry.ref: entry for entry in made if entry.ref not in present}.values())


def is_placeholder(obj: Obj) -> bool:
    return uid_of(obj).startswith(_UNSEEN)


def _placeholder(ref: Ref, fields: Obj, **metadata: Any) -> ResourceObject:
    metadata |= without_empty(name=ref.name, namespace=ref.namespace)
    metadata |= {"uid": f"{_UNSEEN} {ref}", "creationTimestamp": "2000-01-01T00:00:00Z", "generation": 1}
    return ResourceObject(ref.resource, ref.resource.typed(metadata=metadata, **fields))


def _definitions(copy: ClusterCopy) -> Iterator[ResourceObject]:
    """A CRD for every kind that is not built in, even one of an aggregated API or of a later Kubernetes."""
    builtin, versions = ServedResources(), defaultdict(list)
    for served in (discovered.resource for discovered in copy.discovery.resources):
        versions[served.group, served.plural].append(served.version)
    for resource in (copied for copied in copy.kinds if not builtin.is_builtin(str(copied))):
        group, version, plural, kind, is_namespaced = resource
        names = {"plural": plural, "singular": kind.lower(), "kind": kind, "listKind": f"{kind}List"}
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        spec = {
            "group": group,
            "names": names,
            "scope": "Namespaced" if is_namespaced else "Cluster",
            "versions": [
                {"name": name, "served": True, "storage": name == version, "schema": schema}
                for name in versions[group, plural]
            ],
            "conversion": {"strategy": "None"},
        }
        conditions = [{"type": type_, "status": "True"} for type_ in ("NamesAccepted", "Established")]
        status = {"acceptedNames": names, "conditions": conditions, "storedVersions": [version]}
        yield _placeholder(definition_of(resource), {"spec": spec, "status": status})


def _namespaces(copy: ClusterCopy) -> Iterator[ResourceObject]:
    if not copy.has_all(NAMESPACES):
        for name in {*copy.scope.namespaces, *(entry.ref.namespace for entry in copy.objects.values())} - {""}:
            fields = {"spec": {"finalizers": ["kubernetes"]}, "status": {"phase": "Active"}}
            yield _placeholder(Ref(NAMESPACES, "", name), fields, labels={"kubernetes.io/metadata.name": name})


def _referred_to(copy: ClusterCopy, objects: Sequence[Obj]) -> Iterator[ResourceObject]:
    for obj in objects:
        for field, name in _fields(obj.get("spec")):
            if field in _REFERENCES and name and isinstance(name, str):
                resource, fields = _REFERENCES[field]
                ref = Ref(resource, namespace_of(obj) if resource.namespaced else "", name)
                if not copy.has_all(resource, ref.namespace):
                    yield _placeholder(ref, fields)


def _volumes(copy: ClusterCopy) -> Iterator[ResourceObject]:
    if copy.has_all(resources.PERSISTENT_VOLUMES):
        return
    for claim in copy.of(resources.PERSISTENT_VOLUME_CLAIMS):
        if dig(claim, "status", "phase") == "Bound":
            spec = {
                **{key: value for key, value in claim["spec"].items() if key in _SHARED_WITH_VOLUME},
                "capacity": dig(claim, "status", "capacity", default=claim["spec"]["resources"]["requests"]),
                "claimRef": {"namespace": namespace_of(claim), "name": name_of(claim), "uid": uid_of(claim)},
                # Nothing says that the real volume attaches, so this is of a kind that does not.
                "nfs": {"server": _UNSEEN, "path": "/"},
                "persistentVolumeReclaimPolicy": "Retain",
            }
            ref = Ref(resources.PERSISTENT_VOLUMES, "", claim["spec"]["volumeName"])
            yield _placeholder(ref, {"spec": spec, "status": {"phase": "Bound"}})


def _nodes(copy: ClusterCopy, objects: Sequence[Obj]) -> Iterator[ResourceObject]:
    """Nodes with room for anything, and with every label that a pod asks for."""
    if copy.has_all(NODES):
        return
    values = defaultdict(list)
    for obj in objects:
        for field, value in _fields(obj.get("spec")):
            values[field].append(value)
    selectors = (selector for selector in values["nodeSelector"] if isinstance(selector, dict))
    labels = {key: value for selector in selectors for key, value in selector.items() if isinstance(value, str)}
    status = {
        "capacity": _CAPACITY,
        "allocatable": _CAPACITY,
        "conditions": [{"type": "Ready", "status": "True"}],
        "nodeInfo": {"kubeletVersion": _UNSEEN},
    }
    for name in {value for value in values["nodeName"] if value and isinstance(value, str)} or {_UNSEEN}:
        own_labels = {**labels, "kubernetes.io/hostname": name}
        yield _placeholder(Ref(NODES, "", name), {"spec": {}, "status": status}, labels=own_labels)


def _fields(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        yield from value.items()
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _fields(item)
