"""DaemonSets."""

from __future__ import annotations

import re

from kubeling._core.objects import Obj, annotations_of, dig, same, with_value
from kubeling._core.resources import DAEMON_SETS
from kubeling._core.text import quote
from kubeling._kinds.columns import AGE, NAME, Column, derived
from kubeling._kinds.pods.defaults import POD_SPEC_DEFAULTS
from kubeling._kinds.pods.table import label_list
from kubeling._kinds.strategy import Occasion, Status, Strategy
from kubeling._kinds.workloads import shared

_TEMPLATE_GENERATION = "deprecated.daemonset.template.generation"


def _template_generation(daemon_set: Obj) -> int:
    """Raises ValueError, which decoding reports."""
    text = annotations_of(daemon_set).get(_TEMPLATE_GENERATION, "0")
    if not re.fullmatch(r"[+-]?[0-9]{1,18}", text):
        raise ValueError(f"strconv.ParseInt: parsing {quote(text)}: invalid syntax")
    return int(text)


def _check_template_generation(daemon_set: Obj) -> None:
    _template_generation(daemon_set)


def _with_generation(daemon_set: Obj, generation: int) -> Obj:
    return with_value(daemon_set, ("metadata", "annotations", _TEMPLATE_GENERATION), str(generation))


def _prepare(new: Obj, old: Obj | None, occasion: Occasion) -> Obj:
    new = shared.prepare_template(new, old, occasion)
    if old is None:
        return _with_generation(new, max(_template_generation(new), 1))
    is_changed = not same(new["spec"]["template"], old["spec"]["template"])
    return _with_generation(new, _template_generation(old) + is_changed)


DAEMON_SET = Strategy(
    resource=DAEMON_SETS,
    defaults={
        **POD_SPEC_DEFAULTS,
        "DaemonSet": _check_template_generation,
        "DaemonSetSpec": {"revisionHistoryLimit": 10},
        "DaemonSetUpdateStrategy": shared.rolling_by_default(maxUnavailable=1, maxSurge=0),
    },
    prepare=_prepare,
    generation_follows=("spec",),
    parts=(Status(prepare=lambda new, old, _occasion: _with_generation(new, _template_generation(old))),),
    columns=(
        NAME,
        shared.count_column("Desired", "status.desiredNumberScheduled"),
        shared.count_column("Current", "status.currentNumberScheduled"),
        shared.count_column("Ready", "status.numberReady"),
        shared.count_column("Up-to-date", "status.updatedNumberScheduled"),
        shared.count_column("Available", "status.numberAvailable"),
        Column("Node Selector", derived(lambda obj: label_list(dig(obj, "spec", "template", "spec", "nodeSelector")))),
        AGE,
        *shared.CONTAINERS,
        shared.SELECTOR,
    ),
)
