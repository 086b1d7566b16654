"""The PVC protection controller: a finalizer keeps a PersistentVolumeClaim while a pod uses it."""

from __future__ import annotations

from collections.abc import Iterable

from kubeling._apimachinery.objects import Obj, dig, finalizers_of, is_terminating, name_of, version_of
from kubeling._apimachinery.resources import PERSISTENT_VOLUME_CLAIMS, PODS
from kubeling._controller_runtime.controller import Controller, ReconcileContext
from kubeling._controllers.util.controller_ref_manager import is_controlled_by
from kubeling._controllers.util.controllerutil import add_finalizer, coalesce_events, remove_finalizer
from kubeling._controllers.util.persistent_volumes import CLAIM_USERS_WATCH, users_of
from kubeling._helpers.pod_resources import claim_name_of
from kubeling._helpers.pods import node_of

_FINALIZER = "kubernetes.io/pvc-protection"
_MOST_LISTS = 256


class _ClaimProtector:
    """The PVC protection controller. Only pods that were read after a claim's deletion can show that it is unused."""

    def __init__(self) -> None:
        # By namespace, the version of the last list of pods, and the listed pods that the cache had not seen yet.
        self._listed: dict[str, tuple[int, list[Obj]]] = {}

    async def protect(self, claim: Obj, ctx: ReconcileContext) -> None:
        if not is_terminating(claim):
            await add_finalizer(claim, _FINALIZER, ctx)
        elif _FINALIZER in finalizers_of(claim) and not await self._is_in_use(claim, ctx):
            await remove_finalizer(PERSISTENT_VOLUME_CLAIMS, claim, _FINALIZER, ctx)

    async def _is_in_use(self, claim: Obj, ctx: ReconcileContext) -> bool:
        def is_used_by(pods: Iterable[Obj]) -> bool:
            return any(_uses_claim(pod, claim) for pod in pods)

        if is_used_by(users_of(claim, ctx.informers)):
            return True
        if not self._is_known(int(version_of(claim)), ctx):
            # The claims that are deleted meanwhile share one list.
            await coalesce_events(len(ctx.informers[PODS].in_namespace(ctx.ref.namespace)))
        return is_used_by((*users_of(claim, ctx.informers), *await self._uncached_pods(int(version_of(claim)), ctx)))

    def _is_known(self, as_of: int, ctx: ReconcileContext) -> bool:
        informer = ctx.informers.informer(PODS)
        return max(informer.version if informer else 0, self._listed.get(ctx.ref.namespace, (0,))[0]) >= as_of

    async def _uncached_pods(self, as_of: int, ctx: ReconcileContext) -> list[Obj]:
        """One list serves all the claims that were deleted before it."""
        informer, namespace = ctx.informers.informer(PODS), ctx.ref.namespace
        if (cached := informer.version if informer else 0) >= as_of:
            return []
        listed, uncached = self._listed.get(namespace, (0, []))
        if listed < as_of:
            pods, version = await ctx.api.list(PODS, namespace)
            uncached = [pod for pod in pods if int(version_of(pod)) > cached]
            if len(self._listed) >= _MOST_LISTS:
                self._listed.clear()
            self._listed[namespace] = int(version), uncached
        return uncached


def _uses_claim(pod: Obj, claim: Obj) -> bool:
    """A shut-down pod no longer uses its ephemeral claims, or its foreground deletion would wait for itself."""
    volumes, name = pod["spec"].get("volumes", ()) if node_of(pod) else (), name_of(claim)
    if any(dig(volume, "persistentVolumeClaim", "claimName") == name for volume in volumes):
        return True
    is_owner = is_controlled_by(claim, pod)
    is_running = pod["metadata"].get("deletionGracePeriodSeconds") != 0
    is_ephemeral = any("ephemeral" in volume and claim_name_of(pod, volume) == name for volume in volumes)
    return is_ephemeral and is_owner and is_running


def pvc_protection_controller() -> Controller:
    protector = _ClaimProtector()
    return Controller("pvc-protection", PERSISTENT_VOLUME_CLAIMS, protector.protect, watches=(CLAIM_USERS_WATCH,))
