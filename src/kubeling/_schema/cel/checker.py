"""The type checker: gives each node its type, and each call the overloads that could apply."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from kubeling._schema.cel import ast, types
from kubeling._schema.cel.functions import Overload
from kubeling._schema.cel.library.strings import format_problem
from kubeling._schema.cel.types import BOOL, DURATION, DYN, INT, NULL, OPTIONAL, TIMESTAMP, Type
from kubeling._schema.cel.values import EvaluationError, type_of

Functions = Mapping[str, Sequence[Overload]]
_Bindings = dict[str, Type]

_MAX_DEPTH = 250
_MAX_TYPE_PARTS = 200
# The type of a node whose error is reported. It unifies with any type, so that one mistake gives one message.
_ERROR = Type("!error!")
_NEVER_NULL = frozenset(("bool", "bytes", "double", "int", "string", "uint", "list", "map", "type"))
_TYPE_NAMES = _NEVER_NULL | {NULL.name, OPTIONAL, DURATION.name, TIMESTAMP.name, "net.IP", "net.CIDR"}
# These functions are run at compile time if their pattern or only argument is a literal.
_VALIDATED = ("duration", "timestamp", "matches")
_CONSTANT_FOLDED = (*_VALIDATED, "find", "findAll", "bool", "double", "int", "uint")


class Checker:
    """The type checker for one expression (cel-go's checker)."""

    def __init__(self, source: str, functions: Functions) -> None:
        self._source, self._functions = source, functions
        self._bindings: _Bindings = {}
        self._problems: list[tuple[int, str]] = []
        # Kubernetes validates literals only in an expression that has no type errors.
        self._literal_problems: list[tuple[int, str]] = []
        self._constant_problem = ""
        self._numbers, self._depth = itertools.count(), 0
        self._format_depth = 0
        self.used: set[str] = set()

    def check(self, node: ast.Expr, variables: Mapping[str, Type]) -> ast.Expr:
        """Raises `CompileError`, or RecursionError."""
        node = self._checked(node, variables)
        if problems := self._problems or self._literal_problems:
            raise ast.CompileError(self._source, problems)
        if self._constant_problem:
            raise ast.ConstantError(self._constant_problem)
        return node

    def _checked(self, node: ast.Expr, scope: Mapping[str, Type]) -> ast.Expr:
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise RecursionError
        if (name := _qualified_name(node)) in _TYPE_NAMES and name.partition(".")[0] not in scope:
            node = ast.Literal(node.offset, Type(name))
        elif name in scope:
            node = ast.Ident(node.offset, name)
        match node:
            case ast.Literal():
                type_ = Type("type", (DYN,)) if type(node.value) is Type else type_of(node.value)
            case ast.Ident():
                self.used.add(node.name)
                type_ = scope.get(node.name) or self._undeclared(node, node.name)
            case ast.Select():
                type_ = self._select(node, scope)
            case ast.CallExpr():
                type_ = self._call(node, scope)
            case ast.LogicalOp():
                node.operands = [self._expect(self._checked(operand, scope), BOOL) for operand in node.operands]
                type_ = BOOL
            case ast.Aggregate():
                type_ = self._aggregate(node, scope)
            case ast.Comprehension():
                type_ = self._comprehension(node, scope)
        node.type = _resolved(type_, self._bindings)
        if _count_parts(node.type) > _MAX_TYPE_PARTS:
            raise RecursionError
        self._depth -= 1
        return node

    def _select(self, node: ast.Select, scope: Mapping[str, Type]) -> Type:
        node.operand, node.key = self._checked(node.operand, scope), node.name
        owner = node.operand.type
        is_optional = owner.name == OPTIONAL
        owner = owner.parameters[0] if is_optional else owner
        if owner.find_field:
            if declared := owner.find_field(node.name):
                node.key, type_ = declared
            else:
                type_ = self._report(node, f"undefined field '{node.name}'")
        elif owner.name == "map":
            type_ = owner.parameters[1]
        elif _is_dynamic(owner):
            type_ = DYN
        else:
            self._report(node, f"type '{owner}' does not support field selection")
            type_ = DYN
        return BOOL if node.is_test else types.optional_of(type_) if is_optional or node.is_optional else type_

    def _call(self, node: ast.CallExpr, scope: Mapping[str, Type]) -> Type:
        if node.is_member and (qualified := f"{_qualified_name(node.arguments[0])}.{node.function}") in self._functions:
            node.function, node.arguments, node.is_member = qualified, node.arguments[1:], False
        self._format_depth += node.function == "format"
        node.arguments = [self._checked(argument, scope) for argument in node.arguments]
        self._format_depth -= node.function == "format"
        if node.function not in self._functions:
            return self._undeclared(node, node.function)
        given, results, node.overloads = [argument.type for argument in node.arguments], [], []
        for overload in self._functions[node.function]:
            if overload.is_member == node.is_member and len(overload.parameters) == len(given):
                suffix, bindings = str(next(self._numbers)), _TentativeBindings(self._bindings)
                pairs = zip(overload.parameters, given, strict=True)
                if all(_unify(_fresh(parameter, suffix), argument, bindings) for parameter, argument in pairs):
                    self._bindings.update(bindings)
                    node.overloads.append(overload)
                    results.append(_resolved(_fresh(overload.result, suffix), self._bindings))
        if not results:
            receiver = f"{given.pop(0)}." if node.is_member else ""
            shown = f"{receiver}({', '.join(map(str, given))})"
            return self._report(node, f"found no matching overload for '{node.function}' applied to '{shown}'")
        self._validate_literals(node)
        return results[0] if all(result == results[0] for result in results) else DYN

    def _validate_literals(self, node: ast.CallExpr) -> None:
        first, *others = node.arguments or [node]
        is_format = node.function == "format"
        if is_format and isinstance(first, ast.Literal) and isinstance(given := others[0], ast.Aggregate):
            if mismatch := format_problem(str(first.value), [entry.value.type for entry in given.entries]):
                index, problem = mismatch
                self._literal_problems.append(((node if index is None else given.entries[index].value).offset, problem))
        elif node.function in _CONSTANT_FOLDED and isinstance(literal := (others or [first])[0], ast.Literal):
            try:
                # A pattern is tried on an empty text.
                node.overloads[0].run(*(("", literal.value) if others else (literal.value,)))
            except EvaluationError as error:
                if node.function in _VALIDATED:
                    self._literal_problems.append((literal.offset, f"invalid {node.function} argument"))
                self._constant_problem = self._constant_problem or str(error)

    def _aggregate(self, node: ast.Aggregate, scope: Mapping[str, Type]) -> Type:
        keys, values = [], []
        for entry in node.entries:
            if entry.key:
                entry.key = self._checked(entry.key, scope)
                keys.append((entry.key, entry.key.type))
            entry.value = self._checked(entry.value, scope)
            values.append((entry.value, self._inside_optional(entry.value) if entry.is_optional else entry.value.type))
        if node.is_map:
            return types.map_of(self._common(keys), self._common(values))
        return types.list_of(self._common(values))

    def _common(self, members: Sequence[tuple[ast.Expr, Type]]) -> Type:
        """The type of a literal's members, which must all be of one type unless they are arguments of `format`."""
        common = self._variable()
        for node, member_type in members:
            bindings = _TentativeBindings(self._bindings)
            if not _unify(common, member_type, bindings):
                bindings[common.name] = DYN
            self._bindings.update(bindings)
            first = _resolved(members[0][1], self._bindings)
            if not self._format_depth and str(first) != str(_resolved(member_type, self._bindings)):
                self._literal_problems.append((node.offset, f"expected type '{first}' but found '{member_type}'"))
                return DYN
        return common

    def _comprehension(self, node: ast.Comprehension, scope: Mapping[str, Type]) -> Type:
        node.iter_range = self._checked(node.iter_range, scope)
        bound = self._iteration_types(node)
        was_used, scope = self.used & {*node.variables}, {**scope, **dict(zip(node.variables, bound, strict=True))}
        if node.condition:
            node.condition = self._expect(self._checked(node.condition, scope), BOOL)
        node.body = self._checked(node.body, scope)
        self.used = (self.used - {*node.variables}) | was_used
        match node.macro:
            case "map" | "transformList":
                return types.list_of(node.body.type)
            case "transformMap":
                return types.map_of(bound[0], node.body.type)
            case "transformMapEntry":
                return self._expect(node.body, types.map_of(self._variable(), self._variable())).type
            case "bind":
                return node.body.type
            case "optMap":
                return types.optional_of(node.body.type)
            case "optFlatMap":
                return types.optional_of(self._inside_optional(node.body))
        self._expect(node.body, BOOL)
        return BOOL

    def _iteration_types(self, node: ast.Comprehension) -> Sequence[Type]:
        iterated, count = node.iter_range.type, len(node.variables)
        if node.macro == "bind":
            return [iterated]
        if node.macro.startswith("opt"):
            return [self._inside_optional(node.iter_range)]
        if iterated.name == "list":
            return [INT, *iterated.parameters][-count:]
        if iterated.name == "map":
            return iterated.parameters[:count]
        if _is_dynamic(iterated):
            return [DYN] * count
        problem = f"expression of type '{iterated}' cannot be range of a comprehension (must be list, map, or dynamic)"
        return [self._report(node.iter_range, problem)] * count

    def _inside_optional(self, node: ast.Expr) -> Type:
        inside = self._variable()
        self._expect(node, types.optional_of(inside))
        return _resolved(inside, self._bindings)

    def _expect(self, node: ast.Expr, wanted: Type) -> ast.Expr:
        if not _unify(wanted, node.type, self._bindings):
            self._report(node, f"expected type '{wanted}' but found '{node.type}'")
        return node

    def _variable(self) -> Type:
        return Type(f"?{next(self._numbers)}")

    def _undeclared(self, node: ast.Expr, name: str) -> Type:
        return self._report(node, f"undeclared reference to '{name}' (in container '')")

    def _report(self, node: ast.Expr, problem: str) -> Type:
        self._problems.append((node.offset, problem))
        return _ERROR


class _TentativeBindings(dict[str, Type]):
    """A layer of type bindings over others, which is merged into them only if unification succeeds."""

    def __init__(self, below: _Bindings) -> None:
        self._below = below

    def get(self, name: str) -> Type | None:  # type: ignore[override]
        return super().get(name) or self._below.get(name)


def _qualified_name(node: ast.Expr) -> str:
    """The qualified name that a node spells, if any. No type, variable or function has more than three parts."""
    parts: list[str] = []
    while isinstance(node, ast.Select) and not (node.is_optional or node.is_test) and len(parts) < 2:
        parts, node = [node.name, *parts], node.operand
    return ".".join([node.name, *parts]) if isinstance(node, ast.Ident) else ""


def _is_dynamic(type_: Type) -> bool:
    return type_ in (DYN, _ERROR) or type_.is_variable


def _count_parts(type_: Type) -> int:
    return 1 + sum(map(_count_parts, type_.parameters))


def _fresh(type_: Type, suffix: str) -> Type:
    if type_.is_variable:
        return Type(type_.name + suffix)
    return Type(type_.name, tuple(_fresh(inner, suffix) for inner in type_.parameters)) if type_.parameters else type_


def _resolved(type_: Type, bindings: _Bindings) -> Type:
    if bound := bindings.get(type_.name):
        return _resolved(bound, bindings)
    if type_.parameters:
        return replace(type_, parameters=tuple(_resolved(inner, bindings) for inner in type_.parameters))
    return type_


def _mentions(type_: Type, variable: Type) -> bool:
    return type_ == variable or any(_mentions(inner, variable) for inner in type_.parameters)


def _unify(wanted: Type, given: Type, bindings: _Bindings) -> bool:
    """Whether two types can be the same. Binds each type parameter to the most general type that it meets."""
    given = _resolved(given, bindings)
    if wanted.is_variable:
        bound = _resolved(wanted, bindings)
        if bound.is_variable:
            if not _mentions(given, bound):
                bindings[bound.name] = given
            return given == bound or not _mentions(given, bound)
        if not _unify(bound, given, bindings):
            return False
        bindings[wanted.name] = _more_general(bound, given)
        return True
    if given.is_variable:
        return _unify(given, wanted, bindings)
    if _is_dynamic(wanted) or _is_dynamic(given):
        return True
    if NULL in (wanted, given):
        return not {wanted.name, given.name} & _NEVER_NULL
    pairs = zip(wanted.parameters, given.parameters, strict=False)
    return wanted.name == given.name and (wanted.name == "type" or all(_unify(*pair, bindings) for pair in pairs))


def _more_general(one: Type, other: Type) -> Type:
    if DYN in (one, other):
        return DYN
    if one.name != other.name or not one.parameters:
        return other if one == NULL else one
    return replace(one, parameters=tuple(map(_more_general, one.parameters, other.parameters)))
