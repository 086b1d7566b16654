"""Turns a checked tree into closures, which charge as they go what Kubernetes would."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from kubeling._schema.cel.ast import Aggregate, CallExpr, Expr, Literal, Logic, Loop, Name, Select
from kubeling._schema.cel.functions import Overload, Size
from kubeling._schema.cel.library.operators import checked_key
from kubeling._schema.cel.types import DYN, OPTIONAL
from kubeling._schema.cel.values import (
    CostLimitError,
    CostTracker,
    EvaluationError,
    OptionalValue,
    no_such_overload,
    size_of,
    type_of,
)

_Variables = dict[str, Any]
Evaluate = Callable[[_Variables, CostTracker], Any]

LIST_COST, MAP_COST = 10, 30
# What a macro costs besides its arguments: once, and for each item.
LOOP_COSTS = {
    "all": (1, 3),
    "exists": (1, 4),
    "exists_one": (2, 2),
    "map": (11, 12),
    "transformList": (11, 12),
    "transformMap": (31, 3),
    "transformMapEntry": (31, 2),
    "bind": (10, 0),
    "optMap": (13, 0),
    "optFlatMap": (12, 0),
}
_ABSENT: Any = object()


def closure_of(node: Expr) -> Evaluate:
    match node:
        case Literal(value=value):
            return lambda _variables, _meter: value
        case Name():
            return _name(node.name)
        case Select():
            return _select(node)
        case CallExpr(function="_?_:_"):
            return _choice(*map(closure_of, node.arguments))
        case CallExpr(function="or" | "orValue"):
            return _alternative(node)
        case CallExpr():
            return _call(node)
        case Logic():
            operands, deciding = [closure_of(each) for each in node.operands], node.deciding
            return lambda variables, meter: _decide(operands, variables, meter, deciding)
        case Aggregate():
            return _aggregate(node)
        case Loop(macro="bind", variables=[name]):
            bound, body = closure_of(node.over), closure_of(node.body)
            return lambda variables, meter: body({**variables, name: bound(variables, meter)}, meter)
    assert isinstance(node, Loop)
    return _optional_map(node) if node.macro.startswith("opt") else _loop(node)


def _name(name: str) -> Evaluate:
    def look_up(variables: _Variables, meter: CostTracker) -> Any:
        meter.cost += 1
        if name not in variables:
            raise EvaluationError(f"no such attribute(s): {name}")
        return variables[name]

    return look_up


def _select(node: Select) -> Evaluate:
    operand, key, is_test = closure_of(node.operand), node.key, node.is_test
    owner = node.operand.type.parameters[0] if node.operand.type.name == OPTIONAL else node.operand.type

    def select(variables: _Variables, meter: CostTracker) -> Any:
        value, is_optional = operand(variables, meter), node.is_optional
        meter.cost += not is_test
        if type(value) is OptionalValue:
            value, is_optional = value.value, True
        found = value.get(key, _ABSENT) if type(value) is dict or isinstance(value, Mapping) else _ABSENT
        # In a JSON object, unlike a map or a policy's variables, a field that is null is not there.
        if found is None and owner.find_field and type(value) is dict:
            found = _ABSENT
        if is_test:
            return found is not _ABSENT
        if is_optional:
            return OptionalValue() if found is _ABSENT else OptionalValue.of(found)
        if found is _ABSENT:
            raise EvaluationError(f"no such key: {node.name}")
        return found

    return select


def _truth(value: Any) -> bool:
    if type(value) is not bool:
        raise no_such_overload()
    return value


def _choice(condition: Evaluate, chosen: Evaluate, otherwise: Evaluate) -> Evaluate:
    return lambda variables, meter: (chosen if _truth(condition(variables, meter)) else otherwise)(variables, meter)


def _decide(operands: Iterable[Evaluate], variables: _Variables, meter: CostTracker, deciding: bool) -> bool:
    """An operand that decides the matter outweighs an error in any other."""
    failure = None
    for operand in operands:
        try:
            if _truth(operand(variables, meter)) is deciding:
                return deciding
        except CostLimitError:
            raise
        except EvaluationError as error:
            failure = failure or error
    if failure:
        raise failure
    return not deciding


def _optional(value: Any) -> OptionalValue:
    if type(value) is not OptionalValue:
        raise no_such_overload()
    return value


def _alternative(node: CallExpr) -> Evaluate:
    first, second = map(closure_of, node.arguments)

    def choose(variables: _Variables, meter: CostTracker) -> Any:
        found = _optional(first(variables, meter))
        if not found.is_present:
            return second(variables, meter)
        return found if node.function == "or" else found.value

    return choose


def _call(node: CallExpr) -> Evaluate:
    arguments = [closure_of(each) for each in node.arguments]
    by_classes: dict[tuple[type, ...], Overload] = {}

    def call(variables: _Variables, meter: CostTracker) -> Any:
        values = [each(variables, meter) for each in arguments]
        classes = tuple(map(type, values))
        chosen = by_classes.get(classes) or by_classes.setdefault(classes, _overload_for(node.overloads, values))
        if chosen.cost:
            meter.charge(chosen.cost(*[Size(size_of(each)) for each in values]))
        else:
            meter.cost += 1
        return chosen.run(meter, *values) if chosen.is_metered else chosen.run(*values)

    return call


def _overload_for(overloads: Sequence[Overload], values: Sequence[Any]) -> Overload:
    names = [type_of(each).name for each in values]
    if overloads[0].name in ("_[_]", "_[?_]"):
        # Any whole number will do as an index, so only the container decides.
        names.pop()
    for each in overloads:
        if all(
            one.is_variable or one.name in (DYN.name, name) for one, name in zip(each.parameters, names, strict=False)
        ):
            return each
    raise no_such_overload()


def _aggregate(node: Aggregate) -> Evaluate:
    entries = [(each.key and closure_of(each.key), closure_of(each.value), each.is_optional) for each in node.entries]
    is_constant = all(isinstance(part, Literal) for each in node.entries for part in (each.key, each.value) if part)
    cost = 0 if is_constant else MAP_COST if node.is_map else LIST_COST

    def build(variables: _Variables, meter: CostTracker) -> Any:
        meter.charge(cost)
        meter.handle(len(entries))
        pairs = []
        for key_of, value_of, is_optional in entries:
            key, value = key_of and checked_key(key_of(variables, meter)), value_of(variables, meter)
            if not is_optional or _optional(value).is_present:
                pairs.append((key, value.value if is_optional else value))
        return dict(pairs) if node.is_map else [value for _, value in pairs]

    return build


def _optional_map(node: Loop) -> Evaluate:
    over, body = closure_of(node.over), closure_of(node.body)

    def transform(variables: _Variables, meter: CostTracker) -> OptionalValue:
        found = _optional(over(variables, meter))
        meter.charge(3)
        if not found.is_present:
            return found
        result = body({**variables, node.variables[0]: found.value}, meter)
        return OptionalValue.of(result) if node.macro == "optMap" else _optional(result)

    return transform


def _loop(node: Loop) -> Evaluate:
    over, body, condition = closure_of(node.over), closure_of(node.body), node.condition and closure_of(node.condition)
    macro, names, (setup, step) = node.macro, node.variables, LOOP_COSTS[node.macro]

    def turns(collection: Any, variables: _Variables, meter: CostTracker) -> Iterator[Evaluate]:
        """Binds the variables to each item in turn."""
        if not isinstance(collection, (list, Mapping)):
            raise no_such_overload()
        is_list = isinstance(collection, list)
        for key, value in enumerate(collection) if isinstance(collection, list) else collection.items():
            variables[names[0]] = key
            if is_list or len(names) == 2:
                variables[names[-1]] = value
            is_wanted = not condition or _truth(condition(variables, meter))
            meter.charge(step if is_wanted else 1)
            if is_wanted:
                yield body

    def loop(outer: _Variables, meter: CostTracker) -> Any:
        variables = dict(outer)
        bodies = turns(over(outer, meter), variables, meter)
        meter.charge(setup)
        if macro in ("all", "exists"):
            return _decide(bodies, variables, meter, macro == "exists")
        results = (each(variables, meter) for each in bodies)
        if macro == "exists_one":
            return sum(map(_truth, results)) == 1
        if macro == "transformMap":
            return _merged(({variables[names[0]]: each} for each in results), meter)
        return _merged(results, meter) if macro == "transformMapEntry" else list(results)

    return loop


def _merged(maps: Iterable[Any], meter: CostTracker) -> dict[Any, Any]:
    merged: dict[Any, Any] = {}
    for each in maps:
        if not isinstance(each, Mapping):
            raise no_such_overload()
        meter.handle(len(each))
        for key, value in each.items():
            if key in merged:
                raise EvaluationError(f"insert failed: key {key} already exists")
            merged[key] = value
    return merged
