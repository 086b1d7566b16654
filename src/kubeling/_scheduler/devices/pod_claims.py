"""Checks a pod's ResourceClaims against nodes, and writes their allocations and reservations before it is bound."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from msgspec.json import encode

from kubeling._apimachinery.api import PatchType
from kubeling._apimachinery.objects import Obj, edited, finalizers_of, is_terminating, name_of, uid_of
from kubeling._apimachinery.resources import DEVICE_CLASSES, PODS, RESOURCE_CLAIMS
from kubeling._controller_runtime.controller import ReconcileContext
from kubeling._controller_runtime.informer import Informers
from kubeling._controllers.util.controllerutil import patch_metadata
from kubeling._helpers import resource_claims
from kubeling._helpers.node_affinity import matches_node_selector
from kubeling._helpers.resource_claims import FINALIZER, allocation_of, consumers_of, is_reserved_for
from kubeling._scheduler.devices.inventory import DeviceInventory
from kubeling._scheduler.devices.requests import AllocationError, ChosenDevice, RequestOption, allocation_result

# The steps of a search on one node, each of a few microseconds. Once some nodes have used them up, the rest get fewer.
_STEPS, _PATIENT_NODES, _FEWER_STEPS = 100_000, 3, 2_000
_TIMED_OUT = "timed out trying to allocate devices"


def usable_claims(pod: Obj, inventory: DeviceInventory, informers: Informers) -> list[Obj] | None:
    """The pod's claims, or None if it must wait for one. It is then not tried, and gets no condition (PreEnqueue)."""
    claims = {}
    for entry in pod["spec"]["resourceClaims"]:
        if ref := resource_claims.resource_claim_ref(pod, entry):
            claim = informers.get(ref)
            if not claim or is_terminating(claim) or not resource_claims.is_usable_by(claim, pod, entry):
                return None
            if inventory.awaits_allocation(claim, PODS.ref(pod)):
                return None
            claims[ref] = claim
    return list(claims.values())


class PodResourceClaims:
    """The ResourceClaims of one pod, for one attempt. If `prefilter_error` is set, no node is feasible."""

    def __init__(self, pod: Obj, claims: list[Obj], inventory: DeviceInventory, informers: Informers) -> None:
        self._pod, self._inventory, self._informers = pod, inventory, informers
        self._allocated = [claim for claim in claims if allocation_of(claim) is not None]
        self._unallocated = [claim for claim in claims if allocation_of(claim) is None]
        self._requests: list[list[RequestOption]] = []
        # By node, the devices that the pod would get there, or why it would not.
        self._outcomes: dict[str, list[ChosenDevice] | str] = {}
        self._timeouts, self._has_failed = 0, False
        # A claim that no other pod uses, and whose allocation rules out a node.
        self.to_deallocate: Obj | None = None
        self.prefilter_error = next(self._prefilter(), "")

    @property
    def has_allocations(self) -> bool:
        return bool(self._allocated)

    @property
    def is_judged_by_node(self) -> bool:
        """Whether a change to one node's devices can make a difference only on that node."""
        return not (self._allocated or self.prefilter_error or self._has_failed)

    def signature(self) -> bytes:
        """A fingerprint of all in the claims that decides where the pod fits."""
        allocated = [(uid_of(claim), is_reserved_for(claim, self._pod)) for claim in self._allocated]
        return encode((allocated, [claim["spec"] for claim in self._unallocated]))

    def filter_reason(self, node: Obj) -> str:
        """Raises `AllocationError`."""
        if (name := name_of(node)) not in self._outcomes:
            self._outcomes[name] = self._try(node)
        return outcome if isinstance(outcome := self._outcomes[name], str) else ""

    def _assume(self, node: str) -> list[tuple[Obj, Obj]]:
        """Takes the devices found on the node. Returns each claim that is to be allocated, with its result."""
        chosen = self._outcomes[node]
        assert not isinstance(chosen, str)
        allocations = [
            (claim, allocation_result(claim, [entry for entry in chosen if entry.option.claim is claim]))
            for claim in self._unallocated
        ]
        for claim, allocation in allocations:
            self._inventory.assume(claim, allocation)
        return allocations

    async def bind(self, node: str, ctx: ReconcileContext) -> None:
        """Allocates and reserves the claims. The devices are taken before anything is awaited."""
        unwritten, consumer = self._assume(node), resource_claims.consumer_reference(self._pod)
        try:
            while unwritten:
                claim = await _write_allocation(*unwritten[0], consumer, ctx)
                del unwritten[0]
                self._inventory.note_written(claim)
                for ref in self._inventory.confirm(uid_of(claim), self._informers):
                    ctx.enqueue(ref)
        finally:
            for ref in [ref for claim, _ in unwritten for ref in self._inventory.forget(uid_of(claim))]:
                ctx.enqueue(ref)
        for claim in self._allocated:
            if not is_reserved_for(claim, self._pod):
                await _reserve(claim, consumer, ctx)

    async def deallocate(self, ctx: ReconcileContext) -> None:
        if claim := self.to_deallocate:
            status = edited(claim["status"], allocation=None, reservedFor=None, devices=None)
            await ctx.api.update(RESOURCE_CLAIMS, {**claim, "status": status}, subresource="status")

    def _prefilter(self) -> Iterator[str]:
        for claim in self._allocated:
            if len(consumers_of(claim)) >= resource_claims.MAX_CONSUMERS and not is_reserved_for(claim, self._pod):
                yield "resourceclaim in use"
        for claim in self._unallocated:
            for request in resource_claims.requests_of(claim):
                self._requests.append(options := [])
                for name, spec in resource_claims.options_of(request).items():
                    if device_class := self._informers[DEVICE_CLASSES].get("", spec["deviceClassName"]):
                        options.append(RequestOption(claim, name, spec, device_class))
                    else:
                        yield f"request {name}: device class {spec['deviceClassName']} does not exist"

    def _try(self, node: Obj) -> list[ChosenDevice] | str:
        # Most clusters allocate nothing, and CEL is slow to import.
        from kubeling._scheduler.devices.allocator import Allocator, SearchLimitError

        pools = self._inventory.pools(node, self._informers) if self._requests else []
        steps = _STEPS if self._timeouts < _PATIENT_NODES else _FEWER_STEPS
        try:
            allocator = Allocator(pools, partial(self._inventory.is_in_use, informers=self._informers), steps)
            chosen = allocator.allocate(self._requests)
        except SearchLimitError:
            self._timeouts += 1
            return _TIMED_OUT
        except AllocationError:
            self._has_failed = True
            raise
        if chosen is None:
            return "cannot allocate all claims"
        unavailable = [claim for claim in self._allocated if not _is_available_on(claim, node)]
        for claim in unavailable:
            if all(consumer["uid"] == uid_of(self._pod) for consumer in consumers_of(claim)):
                self.to_deallocate = claim
        return "resourceclaim not available on the node" if unavailable else chosen


def _is_available_on(claim: Obj, node: Obj) -> bool:
    selector = claim["status"]["allocation"].get("nodeSelector")
    return selector is None or matches_node_selector(selector, node)


async def _write_allocation(claim: Obj, allocation: Obj, consumer: Obj, ctx: ReconcileContext) -> Obj:
    if FINALIZER not in finalizers_of(claim):
        claim = await patch_metadata(RESOURCE_CLAIMS, claim, ctx, finalizers=[*finalizers_of(claim), FINALIZER])
    status = {**claim["status"], "allocation": allocation, "reservedFor": [consumer]}
    return await ctx.api.update(RESOURCE_CLAIMS, {**claim, "status": status}, subresource="status")


async def _reserve(claim: Obj, consumer: Obj, ctx: ReconcileContext) -> None:
    """The patch holds for as long as the allocation does, so pods that share a claim do not conflict."""
    if not consumers_of(claim):
        status = {**claim["status"], "reservedFor": [consumer]}
        await ctx.api.update(RESOURCE_CLAIMS, {**claim, "status": status}, subresource="status")
        return
    patch = [
        {"op": "test", "path": "/metadata/uid", "value": uid_of(claim)},
        {"op": "test", "path": "/status/allocation", "value": allocation_of(claim)},
        {"op": "add", "path": "/status/reservedFor/-", "value": consumer},
    ]
    await ctx.api.patch(RESOURCE_CLAIMS.ref(claim), patch, PatchType.JSON, subresource="status")
