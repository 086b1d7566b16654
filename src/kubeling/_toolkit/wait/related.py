"""Looks up what an object's readiness depends on, but the object does not say itself."""

from __future__ import annotations

import asyncio
import contextlib
import re

from kubeling._apimachinery import resources
from kubeling._apimachinery.errors import ApiError, ForbiddenError
from kubeling._apimachinery.objects import Obj, annotations_of, dig, same, version_of, with_value
from kubeling._apimachinery.resources import Ref, Resource
from kubeling._helpers.pods import is_finished
from kubeling._helpers.storage_class import storage_class_of
from kubeling._toolkit.operation import OperationContext, ResourceObject
from kubeling._toolkit.references import references
from kubeling._toolkit.rest_mapper import definition_of, is_builtin_group
from kubeling._toolkit.wait.readiness import Circumstance, count, lacks_status, passed_deadline, under, wanted_replicas

_STALLED_REPLICA_SET = re.compile(r'ReplicaSet "([^"]+)"')
_PAUSES = (0.1, 0.2, 0.4, 0.8, 1.6)


class RelatedReader:
    """Reads the ReplicaSet, storage class or CRD that decides what an object's status means."""

    def __init__(self, op: OperationContext) -> None:
        self._op = op
        self._expects_status: dict[Resource, bool] = {}
        # By namespace, the version of the last list of pods, and all that those pods refer to.
        self._used: dict[str, tuple[int, set[Ref]]] = {}

    async def judgeable(self, found: ResourceObject) -> Obj:
        """The object, with the circumstance that bears on it if there is one."""
        resource, obj = found
        if resource == resources.DEPLOYMENTS and await self._has_outdated_deadline(found):
            return under(Circumstance.OUTDATED_DEADLINE, obj)
        if resource == resources.PERSISTENT_VOLUME_CLAIMS and await self._awaits_consumer(found):
            return under(Circumstance.NO_CONSUMER, obj)
        if not is_builtin_group(resource.group) and lacks_status(obj):
            if resource not in self._expects_status:
                self._expects_status[resource] = await self._declares_conditions(resource)
            if self._expects_status[resource]:
                return under(Circumstance.STATUS_EXPECTED, obj)
        return obj

    async def _has_outdated_deadline(self, deployment: ResourceObject) -> bool:
        """The controller raises `observedGeneration` before it replaces a condition that the new spec has outdated."""
        if not (named := _STALLED_REPLICA_SET.search(passed_deadline(deployment.object))):
            return False
        replica_set = None
        with contextlib.suppress(ForbiddenError):
            replica_set = await self._op.find(Ref(resources.REPLICA_SETS, deployment.ref.namespace, named[1]))
        if replica_set is None:
            return True
        template = with_value(replica_set["spec"]["template"], ("metadata", "labels", "pod-template-hash"), None)
        has_enough = count(replica_set, "availableReplicas") >= wanted_replicas(deployment.object)
        return has_enough or not same(template, deployment.object["spec"]["template"])

    async def _awaits_consumer(self, claim: ResourceObject) -> bool:
        obj = claim.object
        is_placed = "volume.kubernetes.io/selected-node" in annotations_of(obj) or obj["spec"].get("volumeName")
        if dig(obj, "status", "phase") != "Pending" or is_placed or not await self._binds_late(claim):
            return False
        with contextlib.suppress(ForbiddenError):
            return claim.ref not in await self._used_by_pods(claim.ref.namespace, int(version_of(obj) or 0))
        return True

    async def _used_by_pods(self, namespace: str, as_of: int) -> set[Ref]:
        """One list serves all the claims that were last written before it."""
        if namespace not in self._used or self._used[namespace][0] < as_of:
            listed, version = await self._op.api.list(resources.PODS, namespace)
            pods = (ResourceObject(resources.PODS, pod) for pod in listed if not is_finished(pod))
            self._used[namespace] = int(version), {use.ref for pod in pods for use in references(pod)}
        return self._used[namespace][1]

    async def _binds_late(self, claim: ResourceObject) -> bool:
        if not (name := storage_class_of(claim.object)):
            return False
        with contextlib.suppress(ForbiddenError):
            storage_class = await self._op.find(Ref(resources.STORAGE_CLASSES, "", name))
            return bool(dig(storage_class, "volumeBindingMode") == "WaitForFirstConsumer")
        # A namespace's administrator may not read classes. The volume controller's first event tells the same.
        with contextlib.suppress(ForbiddenError):
            for pause in _PAUSES:
                fields = f"involvedObject.uid={claim.uid}"
                if events := await self._op.list(resources.EVENTS, claim.ref.namespace, fields=fields):
                    return any(event.object.get("reason") == "WaitForFirstConsumer" for event in events)
                await asyncio.sleep(pause)
        return False

    async def _declares_conditions(self, resource: Resource) -> bool:
        schema: Obj | None = None
        try:
            versions = dig(await self._op.find(definition_of(resource)), "spec", "versions", default=())
            served = next((version for version in versions if version["name"] == resource.version), None)
            schema = dig(served, "schema", "openAPIV3Schema")
        except ForbiddenError:
            schema = await self._published_schema(resource)
        return dig(schema, "properties", "status", "properties", "conditions") is not None

    async def _published_schema(self, resource: Resource) -> Obj | None:
        """Anyone may read the schemas that the server publishes. A new kind's comes a moment after the kind."""
        if not self._op.published_schema:
            return None
        for pause in _PAUSES:
            with contextlib.suppress(ApiError):
                if schema := await self._op.published_schema(resource):
                    return schema
            await asyncio.sleep(pause)
        return None
