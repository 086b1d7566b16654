"""Says what a claim that asks for more room is waiting for. Growing its volume is the driver's work."""

from __future__ import annotations

from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.resources import PERSISTENT_VOLUME_CLAIMS
from kubeling._controller_runtime.controller import Controller, ReconcileContext
from kubeling._controller_runtime.event import InformerEvent
from kubeling._controllers.util.volume_matching import request_of
from kubeling._helpers.pods import phase_of


async def _announce_expansion(claim: Obj, ctx: ReconcileContext) -> None:
    if phase_of(claim) == "Bound":
        ctx.events.normal(claim, "ExternalExpanding", "waiting for an external controller to expand this PVC")


def _asks_for_more(change: InformerEvent) -> bool:
    return bool(change.old and change.new and request_of(change.old) < request_of(change.new))


EXPANDER_CONTROLLER = Controller(
    "persistentvolume-expander",
    PERSISTENT_VOLUME_CLAIMS,
    _announce_expansion,
    predicate=_asks_for_more,
    component="volume_expand",
)
