"""The ConfigMaps, Secrets, claims and ServiceAccounts that an object refers to by name."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from kubeling._apimachinery import resources
from kubeling._apimachinery.objects import Obj, controller_of, dig, name_of
from kubeling._apimachinery.resources import PERSISTENT_VOLUME_CLAIMS, SECRETS, SERVICE_ACCOUNTS, Ref, Resource
from kubeling._helpers.pods import is_finished
from kubeling._toolkit.operation import ResourceObject
from kubeling._toolkit.wait.readiness import reported

REFERRED_KINDS = (resources.CONFIG_MAPS, SECRETS, PERSISTENT_VOLUME_CLAIMS, SERVICE_ACCOUNTS)
REFERRING_KINDS = (
    resources.DEPLOYMENTS,
    resources.STATEFUL_SETS,
    resources.DAEMON_SETS,
    resources.CRON_JOBS,
    resources.JOBS,
    resources.REPLICA_SETS,
    resources.REPLICATION_CONTROLLERS,
    resources.PODS,
    SERVICE_ACCOUNTS,
    resources.INGRESSES,
)

# The fields of a pod spec, at any depth, whose value selects an object.
_SELECTORS = {
    **dict.fromkeys(("configMap", "configMapRef", "configMapKeyRef"), resources.CONFIG_MAPS),
    **dict.fromkeys(("secret", "secretRef", "secretKeyRef", "nodePublishSecretRef", "azureFile"), SECRETS),
    "persistentVolumeClaim": PERSISTENT_VOLUME_CLAIMS,
}


class Reference(NamedTuple):
    """One use of an object. A pod does not start without one that is `required`, or without its `keys`."""

    ref: Ref
    required: bool = True
    keys: tuple[str, ...] = ()


def references(found: ResourceObject) -> Iterator[Reference]:
    """Those of a workload of any kind that has a pod spec, and of a ServiceAccount or an Ingress."""
    obj, namespace = found.object, found.ref.namespace
    for _, holder in _maps_in("", {"spec": obj.get("spec")}):
        if isinstance(holder.get("containers"), list):
            yield from pod_references(holder, namespace)
    if found.resource == SERVICE_ACCOUNTS:
        yield from _pull_secrets(obj, namespace)
    elif found.resource == resources.INGRESSES:
        for _, tls in _maps_in("", dig(obj, "spec", "tls")):
            yield from _reference(SECRETS, namespace, tls.get("secretName"))
    elif found.resource == resources.STATEFUL_SETS:
        for prefix in claim_prefixes(obj):
            for ordinal in claim_ordinals(obj):
                yield Reference(Ref(PERSISTENT_VOLUME_CLAIMS, namespace, f"{prefix}{ordinal}"), required=False)


def pod_references(spec: Obj, namespace: str) -> Iterator[Reference]:
    """The spec may come from a manifest that no server has checked, so nothing is assumed of its shape."""
    account = spec.get("serviceAccountName") or spec.get("serviceAccount")
    yield from _reference(SERVICE_ACCOUNTS, namespace, account or "default", required=bool(account))
    yield from _pull_secrets(spec, namespace)
    for field, selector in _maps_in("", spec):
        if resource := _SELECTORS.get(field):
            name = selector.get("name") or selector.get("secretName") or selector.get("claimName")
            keys = tuple(str(item["key"]) for _, item in _maps_in("", selector) if "key" in item)
            yield from _reference(resource, namespace, name, required=not selector.get("optional"), keys=keys)


def claim_prefixes(stateful_set: Obj) -> list[str]:
    """What the names of its claims begin with. Each ends with a pod's ordinal."""
    templates = dig(stateful_set, "spec", "volumeClaimTemplates")
    names = [dig(template, "metadata", "name") for template in templates] if isinstance(templates, list) else []
    return [f"{name}-{name_of(stateful_set)}-" for name in names]


def claim_ordinals(stateful_set: Obj) -> range:
    first, replicas = (
        dig(stateful_set, "spec", "ordinals", "start", default=0),
        dig(stateful_set, "spec", "replicas", default=1),
    )
    return range(first, first + replicas) if type(first) is type(replicas) is int else range(0)


def may_run_pods(found: ResourceObject) -> bool:
    """False for a finished pod or Job, and for a ReplicaSet that is only a Deployment's history."""
    if found.resource == resources.PODS:
        return not is_finished(found.object)
    if found.resource == resources.JOBS:
        return not reported(found.object, "Complete") and not reported(found.object, "Failed")
    if found.resource == resources.REPLICA_SETS and controller_of(found.object):
        return bool(dig(found.object, "spec", "replicas") != 0)
    return True


def _pull_secrets(holder: Obj, namespace: str) -> Iterator[Reference]:
    for _, secret in _maps_in("", holder.get("imagePullSecrets")):
        yield from _reference(SECRETS, namespace, secret.get("name"), required=False)


def _reference(resource: Resource, namespace: str, name: object, **details: Any) -> Iterator[Reference]:
    if name and isinstance(name, str):
        yield Reference(Ref(resource, namespace, name), **details)


def _maps_in(field: str, value: Any) -> Iterator[tuple[str, Obj]]:
    """Every map within a value, with the name of the field that holds it."""
    if isinstance(value, dict):
        yield field, value
        for key, child in value.items():
            yield from _maps_in(key, child)
    elif isinstance(value, list):
        for item in value:
            yield from _maps_in(field, item)
