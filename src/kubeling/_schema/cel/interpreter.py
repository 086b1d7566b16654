"""Plans a checked tree into closures that evaluate it and track its cost (cel-go's interpreter)."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from kubeling._schema.cel import ast, values
from kubeling._schema.cel.functions import Overload, Size
from kubeling._schema.cel.library.standard import checked_key
from kubeling._schema.cel.types import DYN, OPTIONAL
from kubeling._schema.cel.values import CostLimitError, CostTracker, EvaluationError, OptionalValue, no_such_overload

_Activation = dict[str, Any]
Evaluate = Callable[[_Activation, CostTracker], Any]

LIST_COST, MAP_COST = 10, 30
# The cost of each macro, apart from its arguments: a fixed part, and a part for each item.
MACRO_COSTS = {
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


def plan(node: ast.Expr) -> Evaluate:
    match node:
        case ast.Literal(value=value):
            return lambda _variables, _tracker: value
        case ast.Ident():
            return _ident(node.name)
        case ast.Select():
            return _select(node)
        case ast.CallExpr(function="_?_:_"):
            return _conditional(*map(plan, node.arguments))
        case ast.CallExpr(function="or" | "orValue"):
            return _optional_or(node)
        case ast.CallExpr():
            return _call(node)
        case ast.LogicalOp():
            operands, decisive = [plan(operand) for operand in node.operands], node.decisive
            return lambda variables, tracker: _short_circuit(operands, variables, tracker, decisive)
        case ast.Aggregate():
            return _aggregate(node)
        case ast.Comprehension(macro="bind", variables=[name]):
            bound, body = plan(node.iter_range), plan(node.body)
            return lambda variables, tracker: body({**variables, name: bound(variables, tracker)}, tracker)
    assert isinstance(node, ast.Comprehension)
    return _optional_map(node) if node.macro.startswith("opt") else _comprehension(node)


def _ident(name: str) -> Evaluate:
    def look_up(variables: _Activation, tracker: CostTracker) -> Any:
        tracker.cost += 1
        if name not in variables:
            raise EvaluationError(f"no such attribute(s): {name}")
        return variables[name]

    return look_up


def _select(node: ast.Select) -> Evaluate:
    operand, key, is_test = plan(node.operand), node.key, node.is_test
    owner = node.operand.type.parameters[0] if node.operand.type.name == OPTIONAL else node.operand.type

    def select(variables: _Activation, tracker: CostTracker) -> Any:
        value, is_optional = operand(variables, tracker), node.is_optional
        tracker.cost += not is_test
        if type(value) is OptionalValue:
            value, is_optional = value.value, True
        found = value.get(key, _ABSENT) if type(value) is dict or isinstance(value, Mapping) else _ABSENT
        # A null field of a JSON object counts as absent. A null in a map or in a policy's variables does not.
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


def _as_bool(value: Any) -> bool:
    if type(value) is not bool:
        raise no_such_overload()
    return value


def _conditional(condition: Evaluate, chosen: Evaluate, otherwise: Evaluate) -> Evaluate:
    return lambda variables, tracker: (chosen if _as_bool(condition(variables, tracker)) else otherwise)(
        variables, tracker
    )


def _short_circuit(operands: Iterable[Evaluate], variables: _Activation, tracker: CostTracker, decisive: bool) -> bool:
    """Evaluates `||`, `&&`, `all` or `exists`. A decisive operand hides an error in any other operand."""
    failure = None
    for operand in operands:
        try:
            if _as_bool(operand(variables, tracker)) is decisive:
                return decisive
        except CostLimitError:
            raise
        except EvaluationError as error:
            failure = failure or error
    if failure:
        raise failure
    return not decisive


def _as_optional(value: Any) -> OptionalValue:
    if type(value) is not OptionalValue:
        raise no_such_overload()
    return value


def _optional_or(node: ast.CallExpr) -> Evaluate:
    first, second = map(plan, node.arguments)

    def choose(variables: _Activation, tracker: CostTracker) -> Any:
        found = _as_optional(first(variables, tracker))
        if not found.is_present:
            return second(variables, tracker)
        return found if node.function == "or" else found.value

    return choose


def _call(node: ast.CallExpr) -> Evaluate:
    arguments = [plan(argument) for argument in node.arguments]
    by_classes: dict[tuple[type, ...], Overload] = {}

    def call(variables: _Activation, tracker: CostTracker) -> Any:
        operands = [argument(variables, tracker) for argument in arguments]
        classes = tuple(map(type, operands))
        chosen = by_classes.get(classes) or by_classes.setdefault(classes, _overload_for(node.overloads, operands))
        if chosen.cost:
            tracker.charge(chosen.cost(*[Size(values.size_of(value)) for value in operands]))
        else:
            tracker.cost += 1
        return chosen.run(tracker, *operands) if chosen.is_tracked else chosen.run(*operands)

    return call


def _overload_for(overloads: Sequence[Overload], operands: Sequence[Any]) -> Overload:
    names = [values.type_of(value).name for value in operands]
    if overloads[0].name in ("_[_]", "_[?_]"):
        # An index may be of any numeric type, so only the container's type selects the overload.
        names.pop()
    for overload in overloads:
        pairs = zip(overload.parameters, names, strict=False)
        if all(parameter.is_variable or parameter.name in (DYN.name, name) for parameter, name in pairs):
            return overload
    raise no_such_overload()


def _aggregate(node: ast.Aggregate) -> Evaluate:
    entries = [(item.key and plan(item.key), plan(item.value), item.is_optional) for item in node.entries]
    is_constant = all(isinstance(part, ast.Literal) for item in node.entries for part in (item.key, item.value) if part)
    cost = 0 if is_constant else MAP_COST if node.is_map else LIST_COST

    def build(variables: _Activation, tracker: CostTracker) -> Any:
        tracker.charge(cost)
        tracker.charge_items(len(entries))
        pairs = []
        for key_of, value_of, is_optional in entries:
            key, value = key_of and checked_key(key_of(variables, tracker)), value_of(variables, tracker)
            if not is_optional or _as_optional(value).is_present:
                pairs.append((key, value.value if is_optional else value))
        return dict(pairs) if node.is_map else [value for _, value in pairs]

    return build


def _optional_map(node: ast.Comprehension) -> Evaluate:
    iter_range, body = plan(node.iter_range), plan(node.body)

    def transform(variables: _Activation, tracker: CostTracker) -> OptionalValue:
        found = _as_optional(iter_range(variables, tracker))
        tracker.charge(3)
        if not found.is_present:
            return found
        result = body({**variables, node.variables[0]: found.value}, tracker)
        return OptionalValue.of(result) if node.macro == "optMap" else _as_optional(result)

    return transform


def _comprehension(node: ast.Comprehension) -> Evaluate:
    iter_range, body, condition = plan(node.iter_range), plan(node.body), node.condition and plan(node.condition)
    macro, names, (setup, step) = node.macro, node.variables, MACRO_COSTS[node.macro]

    def iterations(collection: Any, variables: _Activation, tracker: CostTracker) -> Iterator[Evaluate]:
        """Binds the variables to each item in turn, and yields the body for those that pass the condition."""
        if not isinstance(collection, (list, Mapping)):
            raise no_such_overload()
        is_list = isinstance(collection, list)
        for key, value in enumerate(collection) if isinstance(collection, list) else collection.items():
            variables[names[0]] = key
            if is_list or len(names) == 2:
                variables[names[-1]] = value
            is_wanted = not condition or _as_bool(condition(variables, tracker))
            tracker.charge(step if is_wanted else 1)
            if is_wanted:
                yield body

    def comprehend(outer: _Activation, tracker: CostTracker) -> Any:
        variables = dict(outer)
        bodies = iterations(iter_range(outer, tracker), variables, tracker)
        tracker.charge(setup)
        if macro in ("all", "exists"):
            return _short_circuit(bodies, variables, tracker, macro == "exists")
        results = (evaluate(variables, tracker) for evaluate in bodies)
        if macro == "exists_one":
            return sum(map(_as_bool, results)) == 1
        if macro == "transformMap":
            return _merged(({variables[names[0]]: result} for result in results), tracker)
        return _merged(results, tracker) if macro == "transformMapEntry" else list(results)

    return comprehend


def _merged(maps: Iterable[Any], tracker: CostTracker) -> dict[Any, Any]:
    merged: dict[Any, Any] = {}
    for entries in maps:
        if not isinstance(entries, Mapping):
            raise no_such_overload()
        tracker.charge_items(len(entries))
        for key, value in entries.items():
            if key in merged:
                raise EvaluationError(f"insert failed: key {key} already exists")
            merged[key] = value
    return merged
