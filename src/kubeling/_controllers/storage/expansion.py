"""Says what a claim that asks for more room is waiting for. Growing its volume is the driver's work."""

from __future__ import annotations

from kubeling._controllers.storage.matching import request_of
from kubeling._core.objects import Obj
from kubeling._core.pods import phase_of
from kubeling._core.resources import PERSISTENT_VOLUME_CLAIMS
from kubeling._runtime.changes import Change
from kubeling._runtime.controller import Context, Controller


async def _announce_expansion(claim: Obj, ctx: Context) -> None:
    if phase_of(claim) == "Bound":
        ctx.events.normal(claim, "ExternalExpanding", "waiting for an external controller to expand this PVC")


def _asks_for_more(change: Change) -> bool:
    return bool(change.old and change.new and request_of(change.old) < request_of(change.new))


EXPANDER = Controller(
    "persistentvolume-expander",
    PERSISTENT_VOLUME_CLAIMS,
    _announce_expansion,
    when=_asks_for_more,
    component="volume_expand",
)
