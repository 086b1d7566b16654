"""Deletes a CertificateSigningRequest an hour after it was issued, denied or failed, or after a day of no answer."""

from __future__ import annotations

from datetime import datetime, timedelta

from kubeling._apimachinery.conditions import condition_is_true, conditions_of
from kubeling._apimachinery.objects import Obj, is_terminating
from kubeling._apimachinery.resources import SIGNING_REQUESTS
from kubeling._apimachinery.times import parse_time
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Requeue
from kubeling._controllers.util.controllerutil import delete_unchanged

CSRCLEANER = "csrcleaner"
_FINISHED_LIFETIME, _PENDING_LIFETIME = timedelta(hours=1), timedelta(hours=24)


def _is_finished(csr: Obj) -> bool:
    return "certificate" in csr["status"] or condition_is_true(csr, "Denied") or condition_is_true(csr, "Failed")


class _Cleaner:
    """The cleaner, and when it saw each request finish. No field says that, and a signer may be hours late."""

    def __init__(self) -> None:
        # By name. A request that is still open has None.
        self._finished: dict[str, datetime | None] = {}

    async def clean(self, csr: Obj, ctx: ReconcileContext) -> Requeue | None:
        name, now, created = ctx.ref.name, ctx.clock.now(), parse_time(csr["metadata"]["creationTimestamp"])
        if _is_finished(csr):
            # After a restart only the conditions tell.
            changes = [created, *(parse_time(entry["lastTransitionTime"]) for entry in conditions_of(csr))]
            finished = self._finished[name] = max([self._finished.get(name, created) or now, *changes])
            due: datetime | None = finished + _FINISHED_LIFETIME
        else:
            self._finished[name], due = None, None if conditions_of(csr) else created + _PENDING_LIFETIME
        if due is None or is_terminating(csr):
            return None
        if now < due:
            return Requeue(at=due)
        await delete_unchanged(SIGNING_REQUESTS, csr, ctx)
        return None

    async def forget(self, ctx: ReconcileContext) -> None:
        self._finished.pop(ctx.ref.name, None)


def csrcleaner_controller() -> Controller:
    cleaner = _Cleaner()
    return Controller(CSRCLEANER, SIGNING_REQUESTS, cleaner.clean, reconcile_absent=cleaner.forget)
