"""Deletes an object and creates it again, where an immutable field leaves no other way and no data is lost by it."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from kubeling._apimachinery import resources
from kubeling._apimachinery.api import PatchType, Preconditions, Propagation, WriteOptions
from kubeling._apimachinery.errors import AlreadyExistsError, ApiError, NotFoundError
from kubeling._apimachinery.objects import (
    Obj,
    dig,
    is_terminating,
    labels_of,
    uid_of,
    version_of,
    with_metadata,
    with_value,
)
from kubeling._apimachinery.resources import SERVICES, STATEFUL_SETS, Ref
from kubeling._apimachinery.selectors import Selector
from kubeling._toolkit import managed_fields
from kubeling._toolkit.apply import quotas
from kubeling._toolkit.apply.applyset import ID
from kubeling._toolkit.apply.local_apply import merged
from kubeling._toolkit.apply.service_addresses import is_allocated, without_addresses_of
from kubeling._toolkit.changes import some_of
from kubeling._toolkit.delete.own_access import own_access
from kubeling._toolkit.delete.safeguards import Safeguards
from kubeling._toolkit.delete.stored_data import DATA_ADVICE, STORAGE_KINDS
from kubeling._toolkit.errors import RefusedError
from kubeling._toolkit.operation import OperationContext, ResourceObject
from kubeling._toolkit.other_tools import Removal, keep_mark
from kubeling._toolkit.references import claim_prefixes
from kubeling._toolkit.wait import conditions
from kubeling._toolkit.wait.wait import wait_for
from kubeling._util.flowcontrol import Backoff

_IRREPLACEABLE = {
    **dict.fromkeys(STORAGE_KINDS, "it may hold stored data"),
    resources.NAMESPACES: "all that is in it would go too",
    resources.CUSTOM_RESOURCE_DEFINITIONS: "all objects of its kind would go too",
    resources.NODES: "its pods would go too",
    resources.VOLUME_ATTACHMENTS: "its volume would be detached",
}
_WITH_KEYS = (resources.CONFIG_MAPS, resources.SECRETS)
# A quota counts a deleted object until its controller has seen the deletion.
_QUOTA_BACKOFF = Backoff(0.05, 1.0)


async def check_creation(op: OperationContext, ref: Ref, body: Obj, old: Obj | None, options: WriteOptions) -> None:
    """Raises what a create would once the old object is gone. The name is the last thing that a server checks."""
    dry_run = replace(options, dry_run=True, force=False)
    # A Service's addresses are allocated before it is validated, so it is asked about with and without them.
    for obj in (body, without_addresses_of(old, body)) if old and ref.resource == SERVICES else (body,):
        try:
            with contextlib.suppress(AlreadyExistsError):
                await op.api.create(ref.resource, obj, options=dry_run)
            return
        except ApiError as error:
            if old and quotas.fits_without(ResourceObject(ref.resource, old), error, op.environment.clock.now()):
                return
            if not (old and is_allocated(error) and obj is body and without_addresses_of(old, body) != body):
                raise


@dataclass(frozen=True)
class Replacement:
    """The replacement of the `live` object by the `manifest`. `kept` is what an apply would make of it."""

    op: OperationContext
    ref: Ref
    live: Obj
    manifest: Obj
    kept: Obj
    options: WriteOptions

    @property
    def evident_obstacle(self) -> str:
        """Why the object is never replaced, as far as it shows that itself. Empty if it may be."""
        if reason := _IRREPLACEABLE.get(self.ref.resource):
            return reason
        if mark := _keep_mark(self.live) or _keep_mark(self.manifest):
            return f"it is {mark}"
        if ID in labels_of(self.live):
            return "it is the parent of a set"
        if keys := self._keys_of_others:
            return f"it has keys that the manifest lacks, and that would be lost: {some_of(keys)}"
        policy = dig(self.manifest, "spec", "persistentVolumeClaimRetentionPolicy", "whenScaled")
        if policy == "Delete" and self._replicas:
            return "a run that was cut short would scale it down, and lose claims: give the manifest its replicas"
        return ""

    @property
    def keeps_pods(self) -> bool:
        """Whether it is a StatefulSet whose successor will adopt its pods."""
        if self.ref.resource != STATEFUL_SETS:
            return False
        with contextlib.suppress(ValueError, TypeError, AttributeError, KeyError):
            selector = Selector.of(self.manifest["spec"]["selector"])
            return selector.matches(self.live["spec"]["template"]["metadata"]["labels"])
        return False

    @property
    def consequence(self) -> str:
        """What its user should know of the result, as the end of a sentence."""
        if self.ref.resource != STATEFUL_SETS:
            return ""
        if not self.keeps_pods:
            return "; its claims are kept, and its pods are made again"
        has_new_claims = set(claim_prefixes(self.manifest)) - set(claim_prefixes(self.live))
        advice = ", so delete each pod to give it the new claim" if has_new_claims else ""
        return f"; its pods and claims are kept as they are{advice}"

    async def obstacle(self, staying: Sequence[ResourceObject]) -> str:
        """Why the object may not be replaced. Nothing that is `staying` may go with it."""
        if reason := self.evident_obstacle:
            return reason
        if await own_access(self.op, [self._old]):
            return "your own rights rest on it"
        safeguards = Safeguards(
            op=self.op,
            to_delete={self._old.uid: self._old},
            orphan=self.keeps_pods,
            delete_data=False,
            removal=None if self.keeps_pods else Removal.UNINSTALL,
            staying=[found for found in staying if found.ref != self.ref],
            named=frozenset([self._old.uid]),
        )
        await safeguards.review()
        return next((reason.removesuffix(f": {DATA_ADVICE}") for _, reason in safeguards.kept), "")

    async def check(self) -> Obj:
        """Raises unless the server would take both writes. Returns the new object, as far as it can be told."""
        await check_creation(self.op, self.ref, self._body, self.live, self.options)
        await self._delete(dry_run=True)
        return with_metadata(await self._successor(), uid=None, resourceVersion=version_of(self.live))

    async def run(self) -> Obj:
        await self._delete(dry_run=False)
        await wait_for(self.op, [self._old], conditions.deleted)
        created = await self._create()
        if self._replicas is None:
            return created
        # The count passes to the manager of `scale`, so that the next apply does not take it back to the default.
        count = self.ref.resource.typed(metadata={"name": self.ref.name}, spec={"replicas": self._replicas})
        scaling = WriteOptions(field_manager=managed_fields.SCALE_MANAGER, force=True)
        await self.op.api.patch(self.ref, count, PatchType.APPLY, options=scaling)
        return await self.op.api.patch(self.ref, self.manifest, PatchType.APPLY, options=self.options)

    async def _successor(self) -> Obj:
        """The new object with its defaults, which only a dry run under a name that is free can show."""
        name, dry_run = f"a{self._old.uid[:8]}", replace(self.options, dry_run=True, force=False)
        # A Service would get addresses that are not the ones it asks for.
        with contextlib.suppress(ApiError):
            if self.ref.resource != SERVICES:
                body = with_metadata(self._body, name=name)
                made = await self.op.sweeping().api.create(self.ref.resource, body, options=dry_run)
                successor: Obj = _with_strings(made, {name: self.ref.name, uid_of(made): self._old.uid})
                return successor
        result: Obj = merged(self.live, self._body, managed_fields.fields_of(managed_fields.entries_of(self.live)), {})
        return result

    async def _delete(self, *, dry_run: bool) -> None:
        # These must not run beside their successors. Other workloads are better served by a quick one.
        runs_once = self.ref.resource in (resources.JOBS, STATEFUL_SETS)
        propagation = Propagation.FOREGROUND if runs_once else Propagation.BACKGROUND

        async def delete(live: Obj) -> None:
            if mark := _keep_mark(live):
                raise RefusedError(f"it cannot be replaced, since it is {mark}")
            if not is_terminating(live):
                policy = Propagation.ORPHAN if self.keeps_pods else propagation
                await self.op.api.delete(self.ref, Preconditions.unchanged(live), propagation=policy, dry_run=dry_run)

        with contextlib.suppress(NotFoundError):
            await self.op.retrying(self._old, delete)

    async def _create(self) -> Obj:
        delays = _QUOTA_BACKOFF.delays()
        while True:
            try:
                return await self.op.api.patch(self.ref, self._body, PatchType.APPLY, options=self.options)
            except ApiError as error:
                if not quotas.exceeds_quota(error) or self.op.remaining <= 0:
                    raise
            await asyncio.sleep(next(delays))

    @property
    def _old(self) -> ResourceObject:
        return ResourceObject(self.ref.resource, self.live)

    @property
    def _body(self) -> Obj:
        replicas = self._replicas
        return self.manifest if replicas is None else with_value(self.manifest, ("spec", "replicas"), replicas)

    @property
    def _replicas(self) -> int | None:
        """A workload's count, if the manifest leaves that to someone else, such as an autoscaler."""
        is_open = self.ref.resource.group == "apps" and dig(self.manifest, "spec", "replicas") is None
        replicas: int | None = dig(self.kept, "spec", "replicas") if is_open else None
        return None if replicas == 1 else replicas

    @property
    def _keys_of_others(self) -> list[str]:
        sections = ("data", "binaryData") if self.ref.resource in _WITH_KEYS else ()
        return [key for at in sections for key in self.kept.get(at) or () if key not in (self.manifest.get(at) or ())]


def _with_strings(value: Any, strings: Mapping[str, str]) -> Any:
    """A Job has its name and UID in its labels and its selector."""
    if isinstance(value, dict):
        return {key: _with_strings(child, strings) for key, child in value.items()}
    return strings.get(value, value) if isinstance(value, str) else value


def _keep_mark(obj: Obj) -> str:
    return keep_mark(obj, Removal.UNINSTALL) or keep_mark(obj, Removal.PRUNE)
