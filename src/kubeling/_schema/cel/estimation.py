"""The most that an expression can cost, as Kubernetes reckons it before it accepts one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from kubeling._schema.cel.ast import Aggregate, CallExpr, Expr, Literal, Logic, Loop, Name, Select
from kubeling._schema.cel.evaluation import LIST_COST, LOOP_COSTS, MAP_COST
from kubeling._schema.cel.functions import UNBOUNDED, Size
from kubeling._schema.cel.types import BOOL, BYTES, DOUBLE, DURATION, INT, OPTIONAL, STRING, TIMESTAMP, UINT, Type
from kubeling._schema.cel.values import size_of

_SCALARS = (BOOL, DOUBLE, DURATION, INT, TIMESTAMP, UINT)
# What `==` costs on values that have no size. Kubernetes does not extend this to `!=`.
_EQUALITY_COSTS = {
    "kubernetes.Quantity": 1,
    "kubernetes.Semver": 1,
    "kubernetes.NamedFormat": 7,
    "net.IP": 1,
    "net.CIDR": 1,
}
# The place of a value that was reached by a path which the declarations do not have.
_NOWHERE = Type("nowhere")


class _Estimate(NamedTuple):
    cost: int
    size: Size
    # Where among the declared types the value comes from. None for one that was computed.
    place: Type | None = None


def estimate(node: Expr, root: Type) -> int:
    """Every variable is taken to be as large as `root` allows."""
    return min(_Estimator(root).of(node, {}).cost, UNBOUNDED)


class _Estimator:
    def __init__(self, root: Type) -> None:
        self._root = root

    def of(self, node: Expr, places: Mapping[str, Type]) -> _Estimate:
        match node:
            case Literal(value=Type()):
                return _found(node, 1, self._root)
            case Literal():
                return _Estimate(0, Size(size_of(node.value), size_of(node.value)))
            case Name():
                return _found(node, 1, places.get(node.name, self._root))
            case Select():
                return self._select(node, self.of(node.operand, places))
            case CallExpr():
                return self._call(node, [self.of(each, places) for each in node.arguments])
            case Logic():
                return _found(node, sum(self.of(each, places).cost for each in node.operands))
            case Aggregate():
                parts = (part for each in node.entries for part in (each.key, each.value) if part)
                cost = sum(self.of(each, places).cost for each in parts) + (MAP_COST if node.is_map else LIST_COST)
                return _Estimate(cost, Size(len(node.entries), len(node.entries)))
        assert isinstance(node, Loop)
        return self._loop(node, places)

    def _select(self, node: Select, operand: _Estimate) -> _Estimate:
        owner = node.operand.type
        if node.is_test or node.is_optional:
            return _found(node, operand.cost + node.is_optional)
        place = self._root
        if operand.place:
            declared = operand.place.find_field and operand.place.find_field(node.name)
            place = declared[1] if declared else _NOWHERE
        return _found(node, operand.cost + (owner.name == "map" or bool(owner.find_field)), place)

    def _call(self, node: CallExpr, arguments: list[_Estimate]) -> _Estimate:
        if node.function == "_?_:_":
            condition, one, other = arguments
            size = Size(max(one.size.most, other.size.most), min(one.size.least, other.size.least))
            return _Estimate(condition.cost + max(one.cost, other.cost), size)
        if node.function == "dyn":
            return _Estimate(arguments[0].cost + 1, arguments[0].size)
        if node.function == "_==_" and (fixed := _EQUALITY_COSTS.get(node.arguments[0].type.name)):
            return _found(node, sum(each.cost for each in arguments) + fixed)
        sizes = [each.size for each in arguments]
        cost = sum(each.cost for each in arguments) + max(
            each.cost(*sizes) if each.cost else 1 for each in node.overloads
        )
        if node.function == "_[_]" and node.type.name != OPTIONAL:
            return _found(node, cost, self._inside(arguments[0].place, -1))
        if node.function == "split" and isinstance(limit := node.arguments[-1], Literal) and type(limit.value) is int:
            return _Estimate(cost, Size(limit.value % 2**64, item=UNBOUNDED))
        if bounds := [each.size(*sizes) for each in node.overloads if each.size]:
            return _Estimate(cost, _found(node, cost).size._replace(most=min(max(bounds), UNBOUNDED)))
        return _found(node, cost)

    def _loop(self, node: Loop, places: Mapping[str, Type]) -> _Estimate:
        over, (setup, step) = self.of(node.over, places), LOOP_COSTS[node.macro]
        is_item = node.over.type.name == "list" and len(node.variables) == 1
        inner = {**places, node.variables[0]: self._inside(over.place, -1 if is_item else -2)}
        inner |= dict.fromkeys(node.variables[1:], self._inside(over.place, -1))
        if node.macro.startswith("opt"):
            inner[node.variables[0]] = _NOWHERE
        step += sum(self.of(each, inner).cost for each in (node.condition, node.body) if each)
        if node.macro in ("bind", "optMap", "optFlatMap"):
            return _found(node, 2 * over.cost + setup + step)
        result = _found(node, over.cost + setup + over.size.most * step)
        return result if node.type == BOOL else result._replace(size=result.size._replace(most=over.size.most))

    def _inside(self, place: Type | None, index: int) -> Type:
        """Kubernetes takes the first step of any path to be the root, even where the path starts in mid-air."""
        if place is None:
            return self._root
        return place.parameters[index] if len(place.parameters) >= -index else _NOWHERE


def _found(node: Expr, cost: int, place: Type | None = None) -> _Estimate:
    has_texts = node.type.name == "list" and node.type.parameters[0] in (STRING, BYTES)
    if place and place is not _NOWHERE:
        item = place.parameters[-1].max_size if place.parameters else UNBOUNDED
        return _Estimate(cost, Size(place.max_size, 0, item * has_texts), place)
    return _Estimate(cost, Size(1, 1) if node.type in _SCALARS else Size(UNBOUNDED, 0, UNBOUNDED * has_texts), place)
