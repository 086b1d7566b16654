"""PriorityLevelConfigurations."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from kubeling._apimachinery.field_errors import FieldError, Invalid, Path
from kubeling._apimachinery.objects import Obj, dig, name_of
from kubeling._apis.columns import AGE, NAME, Column, derived, value_at
from kubeling._apis.flowcontrol.flowschema import STATUS, mandatory_spec, not_greater_than, union
from kubeling._apis.flowcontrol.mandatory_specs import FIXED_LEVELS, PRIORITY_LEVELS
from kubeling._apis.strategy import Strategy
from kubeling._apis.validation.fields import FieldValidator, Validator, all_of, between, holds, never, required
from kubeling._apis.validation.formats import non_negative_integer

_MAX_HASH_BITS = 60

_positive = holds(lambda number: number > 0, "must be positive")


def _hand_size(queuing: Obj, at: Path) -> Iterator[FieldError]:
    queues, size = queuing["queues"], queuing["handSize"]
    if size <= 0:
        yield Invalid(at / "handSize", size, "must be positive")
    elif size > queues:
        yield Invalid(at / "handSize", size, f"should not be greater than queues ({queues})")
    elif math.log2(queues) * size > _MAX_HASH_BITS:
        bits = f"required entropy bits of deckSize {queues} and handSize {size}"
        yield Invalid(at / "handSize", size, f"{bits} should not be greater than {_MAX_HASH_BITS}")


_shares = all_of(
    FieldValidator("nominalConcurrencyShares", non_negative_integer), FieldValidator("lendablePercent", between(0, 100))
)
_RESPONSES: Mapping[str, Validator] = {
    "Reject": FieldValidator("queuing", never("must be nil if limited.limitResponse.type is not Limited")),
    "Queue": FieldValidator(
        "queuing",
        required.because("must not be empty if limited.limitResponse.type is Limited"),
        FieldValidator("queueLengthLimit", _positive),
        FieldValidator("queues", _positive, not_greater_than(10**7)),
        _hand_size,
    ),
}
_LEVELS = {
    "Exempt": all_of(
        FieldValidator("limited", never("must be nil if the type is not Limited")), FieldValidator("exempt", _shares)
    ),
    "Limited": all_of(
        FieldValidator("exempt", never("must be nil if the type is Limited")),
        FieldValidator(
            "limited",
            required.because("must not be empty when type is Limited"),
            _shares,
            FieldValidator("limitResponse", union("type", _RESPONSES)),
            FieldValidator(
                "borrowingLimitPercent", holds(lambda n: n >= 0, "if specified, must be a non-negative integer")
            ),
        ),
    ),
}


def _only_exempt_is_exempt(level: Obj, _at: Path) -> Iterator[FieldError]:
    if (name_of(level) == "exempt") != (level["spec"]["type"] == "Exempt"):
        yield Invalid("spec.type", level["spec"]["type"], "must be 'Exempt' if and only if `name` is 'exempt'")


def _limit(name: str, *path: str) -> Column:
    return Column(name, derived(lambda level: dig(level, "spec", "limited", *path, default="<none>")))


PRIORITY_LEVEL = Strategy(
    resource=PRIORITY_LEVELS,
    defaults={
        "ExemptPriorityLevelConfiguration": {"nominalConcurrencyShares": 0, "lendablePercent": 0},
        "LimitedPriorityLevelConfiguration": {"nominalConcurrencyShares": 30, "lendablePercent": 0},
        "QueuingConfiguration": {"queues": 64, "handSize": 8, "queueLengthLimit": 50},
    },
    generation_follows=("spec",),
    validate=(_only_exempt_is_exempt, FieldValidator("spec", union("type", _LEVELS)), mandatory_spec(FIXED_LEVELS)),
    subresources=(STATUS,),
    columns=(
        NAME,
        Column("Type", value_at("spec.type")),
        _limit("NominalConcurrencyShares", "nominalConcurrencyShares"),
        _limit("Queues", "limitResponse", "queuing", "queues"),
        _limit("HandSize", "limitResponse", "queuing", "handSize"),
        _limit("QueueLengthLimit", "limitResponse", "queuing", "queueLengthLimit"),
        AGE,
    ),
)
