"""Taints and tolerations."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from kubeling._apimachinery.objects import Obj, dig

NO_SCHEDULE, NO_EXECUTE, PREFER_NO_SCHEDULE = "NoSchedule", "NoExecute", "PreferNoSchedule"


def taints_of(node: Obj) -> Sequence[Obj]:
    return dig(node, "spec", "taints", default=())  # type: ignore[no-any-return]


def tolerates(toleration: Obj, taint: Obj) -> bool:
    """A toleration's empty key or effect matches every key or effect."""
    return (
        toleration.get("effect", "") in ("", taint["effect"])
        and toleration.get("key", "") in ("", taint["key"])
        and (toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", ""))
    )


def untolerated_taints(
    spec: Obj, taints: Iterable[Obj], effects: Collection[str] = (NO_SCHEDULE, NO_EXECUTE)
) -> list[Obj]:
    """The taints with one of these effects that a pod does not tolerate."""
    tolerations = spec.get("tolerations") or ()
    relevant = (taint for taint in taints if taint["effect"] in effects)
    return [taint for taint in relevant if not any(tolerates(toleration, taint) for toleration in tolerations)]
