"""Estimates the worst-case cost of an expression, as Kubernetes does before it accepts one (checker.Cost)."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from kubeling._schema.cel import ast
from kubeling._schema.cel.functions import UNBOUNDED, Size
from kubeling._schema.cel.interpreter import LIST_COST, MACRO_COSTS, MAP_COST
from kubeling._schema.cel.types import BOOL, BYTES, DOUBLE, DURATION, INT, OPTIONAL, STRING, TIMESTAMP, UINT, Type
from kubeling._schema.cel.values import size_of

_SCALARS = (BOOL, DOUBLE, DURATION, INT, TIMESTAMP, UINT)
# The cost of `==` on types that have no size. Kubernetes does not extend this to `!=`.
_EQUALITY_COSTS = {
    "kubernetes.Quantity": 1,
    "kubernetes.Semver": 1,
    "kubernetes.NamedFormat": 7,
    "net.IP": 1,
    "net.CIDR": 1,
}
# The origin of a value that is reached by a path which is not declared.
_UNDECLARED = Type("undeclared")


class _Estimate(NamedTuple):
    """The worst-case cost of a node, and the bounds on the size of its value."""

    cost: int
    size: Size
    # The declared type, with its size limits, that the value is read from. None for a computed value.
    origin: Type | None = None


class CostEstimator:
    """A cost estimator that takes every variable to be as large as the type `root` allows."""

    def __init__(self, root: Type) -> None:
        self._root = root

    def estimate(self, node: ast.Expr, origins: Mapping[str, Type]) -> _Estimate:
        match node:
            case ast.Literal(value=Type()):
                return _sized(node, 1, self._root)
            case ast.Literal():
                return _Estimate(0, Size(size_of(node.value), size_of(node.value)))
            case ast.Ident():
                return _sized(node, 1, origins.get(node.name, self._root))
            case ast.Select():
                return self._select(node, self.estimate(node.operand, origins))
            case ast.CallExpr():
                return self._call(node, [self.estimate(argument, origins) for argument in node.arguments])
            case ast.LogicalOp():
                return _sized(node, sum(self.estimate(operand, origins).cost for operand in node.operands))
            case ast.Aggregate():
                parts = (part for entry in node.entries for part in (entry.key, entry.value) if part)
                cost = MAP_COST if node.is_map else LIST_COST
                cost += sum(self.estimate(part, origins).cost for part in parts)
                return _Estimate(cost, Size(len(node.entries), len(node.entries)))
        assert isinstance(node, ast.Comprehension)
        return self._comprehension(node, origins)

    def _select(self, node: ast.Select, operand: _Estimate) -> _Estimate:
        owner = node.operand.type
        if node.is_test or node.is_optional:
            return _sized(node, operand.cost + node.is_optional)
        origin = self._root
        if operand.origin:
            declared = operand.origin.find_field and operand.origin.find_field(node.name)
            origin = declared[1] if declared else _UNDECLARED
        return _sized(node, operand.cost + (owner.name == "map" or bool(owner.find_field)), origin)

    def _call(self, node: ast.CallExpr, arguments: list[_Estimate]) -> _Estimate:
        if node.function == "_?_:_":
            condition, one, other = arguments
            size = Size(max(one.size.max, other.size.max), min(one.size.min, other.size.min))
            return _Estimate(condition.cost + max(one.cost, other.cost), size)
        if node.function == "dyn":
            return _Estimate(arguments[0].cost + 1, arguments[0].size)
        cost = sum(argument.cost for argument in arguments)
        if node.function == "_==_" and (fixed := _EQUALITY_COSTS.get(node.arguments[0].type.name)):
            return _sized(node, cost + fixed)
        sizes = [argument.size for argument in arguments]
        cost += max(overload.cost(*sizes) if overload.cost else 1 for overload in node.overloads)
        if node.function == "_[_]" and node.type.name != OPTIONAL:
            return _sized(node, cost, self._element(arguments[0].origin, -1))
        limit = node.arguments[-1] if node.function == "split" else None
        if isinstance(limit, ast.Literal) and type(limit.value) is int:
            return _Estimate(cost, Size(limit.value % 2**64, item=UNBOUNDED))
        if bounds := [overload.size(*sizes) for overload in node.overloads if overload.size]:
            return _Estimate(cost, _sized(node, cost).size._replace(max=min(max(bounds), UNBOUNDED)))
        return _sized(node, cost)

    def _comprehension(self, node: ast.Comprehension, origins: Mapping[str, Type]) -> _Estimate:
        iterated, (setup, step) = self.estimate(node.iter_range, origins), MACRO_COSTS[node.macro]
        is_item = node.iter_range.type.name == "list" and len(node.variables) == 1
        inner = {**origins, node.variables[0]: self._element(iterated.origin, -1 if is_item else -2)}
        inner |= dict.fromkeys(node.variables[1:], self._element(iterated.origin, -1))
        if node.macro.startswith("opt"):
            inner[node.variables[0]] = _UNDECLARED
        step += sum(self.estimate(part, inner).cost for part in (node.condition, node.body) if part)
        if node.macro in ("bind", "optMap", "optFlatMap"):
            return _sized(node, 2 * iterated.cost + setup + step)
        result = _sized(node, iterated.cost + setup + iterated.size.max * step)
        return result if node.type == BOOL else result._replace(size=result.size._replace(max=iterated.size.max))

    def _element(self, origin: Type | None, index: int) -> Type:
        """The origin of a key or an item. As in Kubernetes, that of a computed list or map is taken to be the root."""
        if origin is None:
            return self._root
        return origin.parameters[index] if len(origin.parameters) >= -index else _UNDECLARED


def _sized(node: ast.Expr, cost: int, origin: Type | None = None) -> _Estimate:
    holds_strings = node.type.name == "list" and node.type.parameters[0] in (STRING, BYTES)
    if origin and origin is not _UNDECLARED:
        item = origin.parameters[-1].max_size if origin.parameters else UNBOUNDED
        return _Estimate(cost, Size(origin.max_size, 0, item * holds_strings), origin)
    size = Size(1, 1) if node.type in _SCALARS else Size(UNBOUNDED, 0, UNBOUNDED * holds_strings)
    return _Estimate(cost, size, origin)
