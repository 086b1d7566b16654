"""The ServiceAccount admission plugin."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator

from kubeling._apimachinery.objects import Obj, annotations_of, dig, name_of
from kubeling._apimachinery.resources import PODS, SERVICE_ACCOUNTS
from kubeling._apimachinery.text import quote
from kubeling._apiserver.admission.chain import CREATE, UPDATE, AdmissionAttributes, AdmissionPlugin
from kubeling._apiserver.registry.lister import StoreLister, name_problem
from kubeling._helpers.pods import containers_of
from kubeling._util.randomness import Randomness

_MIRROR = "kubernetes.io/config.mirror"
_ENFORCE_SECRETS = "kubernetes.io/enforce-mountable-secrets"
_TRUE = ("1", "t", "T", "true", "TRUE", "True")
_MOUNT_PATH = "/var/run/secrets/kubernetes.io/serviceaccount"
_VOLUME_PREFIX = "kube-api-access-"
_NAMESPACE_FILE = {"path": "namespace", "fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.namespace"}}
_PROJECTION = {
    "sources": [
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        {"downwardAPI": {"items": [_NAMESPACE_FILE]}},
    ],
    "defaultMode": 0o644,
}
# These waits for a new namespace's default account add up to about one second of real time.
_PAUSES = tuple(0.001 * 2**power for power in range(10))


class ServiceAccounts(AdmissionPlugin):
    """The plugin that requires a pod's ServiceAccount to exist, and gives the pod its token and pull secrets."""

    routes = ((CREATE, PODS, ""), (UPDATE, PODS, "ephemeralcontainers"))

    def __init__(self, lister: StoreLister, random: Randomness) -> None:
        self._lister, self._random = lister, random

    async def mutate(self, attrs: AdmissionAttributes) -> None:
        if attrs.old:
            return
        if _MIRROR in annotations_of(attrs.object):
            _check_mirror(attrs)
            return
        spec = attrs.object["spec"]
        name = spec.get("serviceAccountName", "default")
        account = self._lister.find(SERVICE_ACCOUNTS, attrs.ctx.namespace, name) or await self._awaited(attrs, name)
        spec = {**spec, "serviceAccountName": name, "serviceAccount": name}
        if spec.get("automountServiceAccountToken", account.get("automountServiceAccountToken", True)):
            attrs.random_name = self._mount_token(spec) or attrs.random_name
        if "imagePullSecrets" in account:
            spec.setdefault("imagePullSecrets", account["imagePullSecrets"])
        attrs.object = {**attrs.object, "spec": spec}

    async def validate(self, attrs: AdmissionAttributes) -> None:
        pod, spec = attrs.object, attrs.object["spec"]
        if not attrs.old and _MIRROR in annotations_of(pod):
            _check_mirror(attrs)
            return
        if "serviceAccountName" not in spec:
            raise attrs.forbidden(f"no service account specified for pod {attrs.ctx.namespace}/{name_of(pod)}")
        account = self._account(attrs, spec["serviceAccountName"])
        if annotations_of(account).get(_ENFORCE_SECRETS) in _TRUE:
            for cause in _unlisted_secrets(spec, account, is_debugging=attrs.old is not None):
                raise attrs.forbidden(cause)

    async def _awaited(self, attrs: AdmissionAttributes, name: str) -> Obj:
        for pause in _PAUSES if name == "default" else ():
            await asyncio.sleep(pause)
            if self._lister.find(SERVICE_ACCOUNTS, attrs.ctx.namespace, name):
                break
        return self._account(attrs, name)

    def _account(self, attrs: AdmissionAttributes, name: str) -> Obj:
        namespace = attrs.ctx.namespace
        if account := self._lister.find(SERVICE_ACCOUNTS, namespace, name):
            return account
        problem = name_problem(name) or f"serviceaccount {quote(name)} not found"
        raise attrs.forbidden(f"error looking up service account {namespace}/{name}: {problem}")

    def _mount_token(self, spec: Obj) -> str:
        """Edits the spec in place, copying what it changes below. Returns the volume's name, if it adds a volume."""
        volumes = spec.get("volumes", ())
        existing = next((volume["name"] for volume in volumes if volume["name"].startswith(_VOLUME_PREFIX)), None)
        name = existing or _VOLUME_PREFIX + self._random.suffix()
        mount = {"name": name, "readOnly": True, "mountPath": _MOUNT_PATH}
        is_mounted = False
        for key in ("initContainers", "containers"):
            if spec.get(key):
                containers = spec[key] = list(spec[key])
                for index, container in enumerate(containers):
                    mounts = container.get("volumeMounts", ())
                    if not (mounts and any(other["mountPath"] == _MOUNT_PATH for other in mounts)):
                        containers[index], is_mounted = {**container, "volumeMounts": [*mounts, mount]}, True
        if existing or not is_mounted:
            return ""
        spec["volumes"] = [*volumes, {"name": name, "projected": _PROJECTION}]
        return name


def _check_mirror(attrs: AdmissionAttributes) -> None:
    spec = attrs.object["spec"]
    volumes = spec.get("volumes", ())
    projections = [source for volume in volumes for source in dig(volume, "projected", "sources", default=())]
    if "serviceAccountName" in spec:
        raise attrs.forbidden("a mirror pod may not reference service accounts")
    if (
        any(secret.get("name") for secret in spec.get("imagePullSecrets", ()))
        or any(name for container in containers_of(spec) for _, name in _secrets_in_environment(container))
        or any(dig(source, "secret", "name") for source in projections)
        or any(_names_a_secret(volume) for volume in volumes)
    ):
        raise attrs.forbidden("a mirror pod may not reference secrets")
    if any("serviceAccountToken" in source for source in projections):
        raise attrs.forbidden("a mirror pod may not use ServiceAccountToken volume projections")


def _names_a_secret(volume: Obj) -> bool:
    return any(
        dig(source, "secretName") or dig(source, "secretRef", "name") or dig(source, "nodePublishSecretRef", "name")
        for source in volume.values()
    )


def _secrets_in_environment(container: Obj) -> Iterator[tuple[str, str]]:
    """How the container refers to each Secret, and the Secret's name."""
    for variable in container.get("env", ()):
        if (reference := dig(variable, "valueFrom", "secretKeyRef")) is not None:
            yield f"envVar {variable['name']}", reference.get("name", "")
    for source in container.get("envFrom", ()):
        if "secretRef" in source:
            yield "envFrom", source["secretRef"].get("name", "")


def _unlisted_secrets(spec: Obj, account: Obj, *, is_debugging: bool) -> Iterator[str]:
    mountable = {secret.get("name", "") for secret in account.get("secrets", ())}
    because = f"is not allowed because service account {name_of(account)} does not reference that"
    for volume in () if is_debugging else spec.get("volumes", ()):
        if "secret" in volume and (name := volume["secret"].get("secretName", "")) not in mountable:
            yield f'volume with secret.secretName="{name}" {because} secret'
    labels = {"initContainers": "init container", "containers": "container"}
    for key, label in ({"ephemeralContainers": "ephemeral container"} if is_debugging else labels).items():
        for container in spec.get(key, ()):
            for use, name in _secrets_in_environment(container):
                if name not in mountable:
                    user = f"{label} {container['name']} with {use}"
                    yield f'{user} referencing secret.secretName="{name}" {because} secret'
    pullable = {secret.get("name", "") for secret in account.get("imagePullSecrets", ())}
    for index, reference in enumerate(() if is_debugging else spec.get("imagePullSecrets", ())):
        if (name := reference.get("name", "")) not in pullable:
            yield f'imagePullSecrets[{index}].name="{name}" {because} imagePullSecret'
