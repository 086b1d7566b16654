"""The ConfigMaps, Secrets and claims without which a pod cannot start, and what a kubelet says when one is missing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kubeling._apimachinery.objects import Obj, dig, namespace_of
from kubeling._apimachinery.resources import CONFIG_MAPS, PERSISTENT_VOLUME_CLAIMS, SECRETS, Ref, Resource
from kubeling._apimachinery.text import quote
from kubeling._controller_runtime.informer_factory import Informers
from kubeling._helpers.pod_resources import claim_name_of
from kubeling._helpers.pods import containers_of, node_of
from kubeling._kubelet.container_status import describe, state_of
from kubeling._kubelet.pod_status import container_statuses, every_container

NEEDED_RESOURCES = (CONFIG_MAPS, SECRETS, PERSISTENT_VOLUME_CLAIMS)

SOURCES = {"configMap": CONFIG_MAPS, "secret": SECRETS}
# Every pod mounts this, and no pod should depend on the controller that publishes it being switched on.
_ROOT_CERTIFICATE = "kube-root-ca.crt"
_NO_SUCH_KEY = {
    CONFIG_MAPS: "configmap references non-existent config key",
    SECRETS: "references non-existent secret key",
}


class _Need(NamedTuple):
    resource: Resource
    name: str
    keys: tuple[str, ...] = ()


def by_need(pod: Obj) -> Iterable[Ref]:
    """An index of the pods that have a container waiting."""
    if not node_of(pod) or not any(state_of(each, "waiting") for each in container_statuses(pod)):
        return ()
    needs = [need for volume in _mounted(pod) for need in _of_volume(pod, volume)]
    for container in every_container(pod):
        needs += _of_environment(container)
    return {Ref(need.resource, namespace_of(pod), need.name) for need in needs}


def mount_errors(pod: Obj, informers: Informers) -> Iterator[str]:
    namespace = namespace_of(pod)
    for volume in _mounted(pod):
        for resource, name, keys in _of_volume(pod, volume):
            found = informers[resource].get(namespace, name)
            failed = f"MountVolume.SetUp failed for volume {quote(volume['name'])} : "
            if resource is PERSISTENT_VOLUME_CLAIMS:
                if dig(found, "status", "phase") != "Bound":
                    yield _claim_error(volume["name"], namespace, name, exists=found is not None)
            elif found is None:
                yield failed + _not_found(resource, name)
            elif absent := [key for key in keys if key not in (*found.get("data", ()), *found.get("binaryData", ()))]:
                yield f"{failed}{_NO_SUCH_KEY[resource]}: {absent[0]}"


def config_error(pod: Obj, informers: Informers, container: Obj) -> str:
    namespace = namespace_of(pod)
    for resource, name, keys in _of_environment(container):
        found = informers[resource].get(namespace, name)
        if found is None:
            return _not_found(resource, name)
        if keys and keys[0] not in found.get("data", ()):
            return f"couldn't find key {keys[0]} in {resource.kind} {namespace}/{name}"
    security = {**pod["spec"].get("securityContext", {}), **container.get("securityContext", {})}
    if security.get("runAsNonRoot") and security.get("runAsUser") == 0:
        where = f"pod: {quote(describe(pod))}, container: {container['name']}"
        return f"container's runAsUser breaks non-root policy ({where})"
    return ""


def _mounted(pod: Obj) -> list[Obj]:
    """A kubelet passes over a volume that no container uses."""
    used = {
        each["name"]
        for container in containers_of(pod["spec"])
        for each in (*container.get("volumeMounts", ()), *container.get("volumeDevices", ()))
    }
    return [each for each in pod["spec"].get("volumes", ()) if each["name"] in used]


def _of_volume(pod: Obj, volume: Obj) -> Iterator[_Need]:
    if claim := claim_name_of(pod, volume):
        yield _Need(PERSISTENT_VOLUME_CLAIMS, claim)
    for holder in dig(volume, "projected", "sources", default=(volume,)):
        for field, resource in SOURCES.items():
            if (source := holder.get(field)) and not source.get("optional"):
                name = source.get("secretName") or source.get("name", "")
                if name != _ROOT_CERTIFICATE:
                    yield _Need(resource, name, tuple(each["key"] for each in source.get("items", ())))


def _of_environment(container: Obj) -> Iterator[_Need]:
    variables = [each["valueFrom"] for each in container.get("env", ()) if "valueFrom" in each]
    for holders, suffix in ((container.get("envFrom", ()), "Ref"), (variables, "KeyRef")):
        for holder in holders:
            for field, resource in SOURCES.items():
                if (source := holder.get(field + suffix)) and not source.get("optional"):
                    yield _Need(resource, source.get("name", ""), (source["key"],) if "key" in source else ())


def _not_found(resource: Resource, name: str) -> str:
    return f"{resource.kind.lower()} {quote(name)} not found"


def _claim_error(volume: str, namespace: str, claim: str, *, exists: bool) -> str:
    missing = f"failed to fetch PVC from API server: persistentvolumeclaims {quote(claim)} not found"
    return (
        f"Unable to attach or mount volumes: unmounted volumes=[{volume}], unattached volumes=[], failed to process "
        f"volumes=[{volume}]: error processing PVC {namespace}/{claim}: {'PVC is not bound' if exists else missing}"
    )
