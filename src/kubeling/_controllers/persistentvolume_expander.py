"""The volume expand controller: records that a claim with a larger request waits for its driver to grow the volume."""

from __future__ import annotations

from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import PERSISTENT_VOLUME_CLAIMS
from kubeling._controller_runtime.controller import Controller, ReconcileContext
from kubeling._controller_runtime.informer import InformerEvent
from kubeling._controllers.util.persistent_volumes import request_of
from kubeling._helpers.pods import phase_of


async def _record_expansion(claim: Obj, ctx: ReconcileContext) -> None:
    if phase_of(claim) == "Bound":
        ctx.events.normal(claim, "ExternalExpanding", "waiting for an external controller to expand this PVC")


def _request_grew(event: InformerEvent) -> bool:
    return bool(event.old and event.new and request_of(event.old) < request_of(event.new))


EXPANDER_CONTROLLER = Controller(
    "persistentvolume-expander",
    PERSISTENT_VOLUME_CLAIMS,
    _record_expansion,
    predicate=_request_grew,
    component="volume_expand",
)
