"""The objects without which a pod cannot start, and what a kubelet says when one is missing."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

from kubeling._apimachinery.api import Api
from kubeling._apimachinery.objects import Obj, dig, is_terminating, name_of, namespace_of, uid_of, without_empty
from kubeling._apimachinery.resources import (
    CONFIG_MAPS,
    PERSISTENT_VOLUME_CLAIMS,
    SECRETS,
    SERVICE_ACCOUNTS,
    SERVICES,
    Ref,
    Resource,
)
from kubeling._apimachinery.text import quote, summarize
from kubeling._apimachinery.times import parse_time
from kubeling._controller_runtime.controller import ReconcileContext
from kubeling._cri.container_config import ContainerConfig, containers_with_status, state_of
from kubeling._cri.lookup import SOURCES, Lookup, PodToken
from kubeling._cri.runtime import ContainerConfigError, MountError
from kubeling._helpers.pod_resources import claim_name_of
from kubeling._helpers.pods import containers_of, node_of
from kubeling._kubelet.pod_state import describe

DEPENDENCY_RESOURCES = (CONFIG_MAPS, SECRETS, PERSISTENT_VOLUME_CLAIMS, SERVICE_ACCOUNTS)
# Every pod mounts this, and no pod should depend on the controller that publishes it being switched on.
_ROOT_CERTIFICATE = "kube-root-ca.crt"
_NO_SUCH_KEY = {
    CONFIG_MAPS: "configmap references non-existent config key",
    SECRETS: "references non-existent secret key",
}


class _Dependency(NamedTuple):
    """An object in the pod's namespace, and the keys that it must have."""

    resource: Resource
    name: str
    keys: tuple[str, ...] = ()


def lookup_for(ctx: ReconcileContext) -> Lookup:
    return Lookup(ctx.informers.get, ctx.informers[SERVICES].in_namespace, partial(_request_token, ctx.api))


async def _request_token(api: Api, pod: Obj, projection: Obj) -> PodToken:
    spec = without_empty(
        audiences=[projection["audience"]] if "audience" in projection else None,
        expirationSeconds=projection.get("expirationSeconds"),
        boundObjectRef={"apiVersion": "v1", "kind": "Pod", "name": name_of(pod), "uid": uid_of(pod)},
    )
    metadata = {"name": pod["spec"].get("serviceAccountName", "default"), "namespace": namespace_of(pod)}
    request = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "metadata": metadata, "spec": spec}
    status = (await api.create(SERVICE_ACCOUNTS, request, subresource="token"))["status"]
    return PodToken(status["token"], parse_time(status["expirationTimestamp"]))


def by_dependency(pod: Obj) -> Iterable[Ref]:
    """An index of the pods that have a container waiting, by the objects that they depend on."""
    if not node_of(pod) or not any(state_of(status, "waiting") for _, _, status in containers_with_status(pod)):
        return ()
    dependencies = [dependency for volume in mounted_volumes(pod) for dependency in _of_volume(pod, volume)]
    for container, _, _ in containers_with_status(pod):
        dependencies += _of_environment(container)
    return {Ref(resource, namespace_of(pod), name) for resource, name, _ in dependencies}


def mount_errors(pod: Obj, lookup: Lookup) -> Iterator[str]:
    namespace = namespace_of(pod)
    for volume in mounted_volumes(pod):
        causes = []
        for resource, name, keys in _of_volume(pod, volume):
            obj = lookup.get(Ref(resource, namespace, name))
            if resource is PERSISTENT_VOLUME_CLAIMS:
                if problem := _claim_problem(obj, name):
                    yield _claim_error(volume["name"], namespace, name, problem)
            elif obj is None:
                causes.append(_not_found(resource, name))
            elif absent := [key for key in keys if key not in (*obj.get("data", ()), *obj.get("binaryData", ()))]:
                causes.append(f"{_NO_SUCH_KEY[resource]}: {absent[0]}")
        if causes:
            yield str(MountError(volume["name"], summarize(causes)))


def pull_secrets_warning(pod: Obj, lookup: Lookup) -> str:
    names = [secret.get("name", "") for secret in pod["spec"].get("imagePullSecrets", ())]
    if missing := ", ".join(name for name in names if name and not lookup.get(Ref(SECRETS, namespace_of(pod), name))):
        return f"Unable to retrieve some image pull secrets ({missing}); attempting to pull the image may not succeed."
    return ""


def check_config(container: ContainerConfig) -> None:
    """Raises `ContainerConfigError` if the container's environment lacks something, or it may not run as asked."""
    pod, namespace = container.pod, namespace_of(container.pod)
    for resource, name, keys in _of_environment(container.spec):
        obj = container.lookup.get(Ref(resource, namespace, name))
        if obj is None:
            raise ContainerConfigError(_not_found(resource, name))
        if keys and keys[0] not in obj.get("data", ()):
            raise ContainerConfigError(f"couldn't find key {keys[0]} in {resource.kind} {namespace}/{name}")
    for mount in container.spec.get("volumeMounts", ()):
        if "subPathExpr" in mount:
            _check_sub_path(container, mount)
    security = {**pod["spec"].get("securityContext", {}), **container.spec.get("securityContext", {})}
    if security.get("runAsNonRoot") and security.get("runAsUser") == 0:
        where = f"pod: {quote(describe(pod))}, container: {container.name}"
        raise ContainerConfigError(f"container's runAsUser breaks non-root policy ({where})")


def _check_sub_path(container: ContainerConfig, mount: Obj) -> None:
    if missing := container.missing_variables(mount["subPathExpr"]):
        raise ContainerConfigError(f"missing value for {', '.join(missing)}")
    if (path := container.sub_path(mount)).startswith("/"):
        raise ContainerConfigError(f"error SubPath `{path}` must not be an absolute path")
    if ".." in path.split("/"):
        raise ContainerConfigError(f"unable to provision SubPath `{path}`: must not contain '..'")


def mounted_volumes(pod: Obj) -> list[Obj]:
    """A kubelet passes over a volume that no container uses."""
    used = {
        mount["name"]
        for container in containers_of(pod["spec"])
        for mount in (*container.get("volumeMounts", ()), *container.get("volumeDevices", ()))
    }
    return [volume for volume in pod["spec"].get("volumes", ()) if volume["name"] in used]


def _of_volume(pod: Obj, volume: Obj) -> Iterator[_Dependency]:
    if claim := claim_name_of(pod, volume):
        yield _Dependency(PERSISTENT_VOLUME_CLAIMS, claim)
    for holder in dig(volume, "projected", "sources", default=(volume,)):
        if "serviceAccountToken" in holder:
            yield _Dependency(SERVICE_ACCOUNTS, pod["spec"].get("serviceAccountName", "default"))
        for field, resource in SOURCES.items():
            if (source := holder.get(field)) and not source.get("optional"):
                name = source.get("secretName") or source.get("name", "")
                if name != _ROOT_CERTIFICATE:
                    yield _Dependency(resource, name, tuple(item["key"] for item in source.get("items", ())))


def _of_environment(container: Obj) -> Iterator[_Dependency]:
    variables = [variable["valueFrom"] for variable in container.get("env", ()) if "valueFrom" in variable]
    for holders, suffix in ((container.get("envFrom", ()), "Ref"), (variables, "KeyRef")):
        for holder in holders:
            for field, resource in SOURCES.items():
                if (source := holder.get(field + suffix)) and not source.get("optional"):
                    yield _Dependency(resource, source.get("name", ""), (source["key"],) if "key" in source else ())


def _not_found(resource: Resource, name: str) -> str:
    if resource is SERVICE_ACCOUNTS:
        return f"failed to fetch token: serviceaccounts {quote(name)} not found"
    return f"{resource.kind.lower()} {quote(name)} not found"


def _claim_problem(claim: Obj | None, name: str) -> str:
    if claim is None:
        return f"failed to fetch PVC from API server: persistentvolumeclaims {quote(name)} not found"
    if is_terminating(claim):
        return "PVC is being deleted"
    return "" if dig(claim, "status", "phase") == "Bound" else "PVC is not bound"


def _claim_error(volume: str, namespace: str, claim: str, problem: str) -> str:
    return (
        f"Unable to attach or mount volumes: unmounted volumes=[{volume}], unattached volumes=[], failed to process "
        f"volumes=[{volume}]: error processing PVC {namespace}/{claim}: {problem}"
    )
