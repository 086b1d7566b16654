"""Gives each node of a tree its type, and each call the overloads that could apply."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from kubeling._schema.cel.ast import (
    Aggregate,
    CallExpr,
    CompileError,
    ConstantError,
    Expr,
    Literal,
    Logic,
    Loop,
    Name,
    Select,
)
from kubeling._schema.cel.functions import Overload
from kubeling._schema.cel.library.formatting import format_problem
from kubeling._schema.cel.types import (
    BOOL,
    DURATION,
    DYN,
    INT,
    NULL,
    OPTIONAL,
    TIMESTAMP,
    Type,
    list_of,
    map_of,
    optional_of,
)
from kubeling._schema.cel.values import EvaluationError, type_of

Functions = Mapping[str, Sequence[Overload]]
_Bindings = dict[str, Type]

_MAX_DEPTH = 250
_MAX_TYPE_PARTS = 200
# The type of what is already reported. It fits anywhere, so that one mistake makes one message.
_ERROR = Type("!error!")
_NEVER_NULL = frozenset(("bool", "bytes", "double", "int", "string", "uint", "list", "map", "type"))
_TYPE_NAMES = _NEVER_NULL | {NULL.name, OPTIONAL, DURATION.name, TIMESTAMP.name, "net.IP", "net.CIDR"}
# The functions whose pattern or only argument, where it is a literal, is tried at once.
_VALIDATED = ("duration", "timestamp", "matches")
_TRIED_EARLY = (*_VALIDATED, "find", "findAll", "bool", "double", "int", "uint")


class Checker:
    """For one expression."""

    def __init__(self, source: str, functions: Functions) -> None:
        self._source, self._functions = source, functions
        self._bindings: _Bindings = {}
        self._problems: list[tuple[int, str]] = []
        # Kubernetes looks at literals only in an expression that is otherwise sound.
        self._literal_problems: list[tuple[int, str]] = []
        self._constant_problem = ""
        self._numbers, self._depth = itertools.count(), 0
        # How many calls of `format` enclose the node at hand.
        self._formats = 0
        self.used: set[str] = set()

    def check(self, node: Expr, variables: Mapping[str, Type]) -> Expr:
        """Raises `CompileError`, or RecursionError."""
        node = self._checked(node, variables)
        if problems := self._problems or self._literal_problems:
            raise CompileError(self._source, problems)
        if self._constant_problem:
            raise ConstantError(self._constant_problem)
        return node

    def _checked(self, node: Expr, scope: Mapping[str, Type]) -> Expr:
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise RecursionError
        if (name := _dotted(node)) in _TYPE_NAMES and name.partition(".")[0] not in scope:
            node = Literal(node.offset, Type(name))
        elif name in scope:
            node = Name(node.offset, name)
        match node:
            case Literal():
                found = Type("type", (DYN,)) if type(node.value) is Type else type_of(node.value)
            case Name():
                self.used.add(node.name)
                found = scope.get(node.name) or self._undeclared(node, node.name)
            case Select():
                found = self._select(node, scope)
            case CallExpr():
                found = self._call(node, scope)
            case Logic():
                node.operands = [self._expect(self._checked(each, scope), BOOL) for each in node.operands]
                found = BOOL
            case Aggregate():
                found = self._aggregate(node, scope)
            case Loop():
                found = self._loop(node, scope)
        node.type = _resolved(found, self._bindings)
        if _count_parts(node.type) > _MAX_TYPE_PARTS:
            raise RecursionError
        self._depth -= 1
        return node

    def _select(self, node: Select, scope: Mapping[str, Type]) -> Type:
        node.operand, node.key = self._checked(node.operand, scope), node.name
        owner = node.operand.type
        is_optional = owner.name == OPTIONAL
        owner = owner.parameters[0] if is_optional else owner
        if owner.find_field:
            if declared := owner.find_field(node.name):
                node.key, found = declared
            else:
                found = self._report(node, f"undefined field '{node.name}'")
        elif owner.name == "map":
            found = owner.parameters[1]
        elif _is_open(owner):
            found = DYN
        else:
            self._report(node, f"type '{owner}' does not support field selection")
            found = DYN
        return BOOL if node.is_test else optional_of(found) if is_optional or node.is_optional else found

    def _call(self, node: CallExpr, scope: Mapping[str, Type]) -> Type:
        if node.is_member and (qualified := f"{_dotted(node.arguments[0])}.{node.function}") in self._functions:
            node.function, node.arguments, node.is_member = qualified, node.arguments[1:], False
        self._formats += node.function == "format"
        node.arguments = [self._checked(each, scope) for each in node.arguments]
        self._formats -= node.function == "format"
        if node.function not in self._functions:
            return self._undeclared(node, node.function)
        given, results, node.overloads = [each.type for each in node.arguments], [], []
        for each in self._functions[node.function]:
            if each.is_member == node.is_member and len(each.parameters) == len(given):
                suffix, bindings = str(next(self._numbers)), _Trial(self._bindings)
                if all(
                    _unify(_fresh(one, suffix), other, bindings)
                    for one, other in zip(each.parameters, given, strict=True)
                ):
                    self._bindings.update(bindings)
                    node.overloads.append(each)
                    results.append(_resolved(_fresh(each.result, suffix), self._bindings))
        if not results:
            receiver = f"{given.pop(0)}." if node.is_member else ""
            shown = f"{receiver}({', '.join(map(str, given))})"
            return self._report(node, f"found no matching overload for '{node.function}' applied to '{shown}'")
        self._try_literal(node)
        return results[0] if all(each == results[0] for each in results) else DYN

    def _try_literal(self, node: CallExpr) -> None:
        first, *others = node.arguments or [node]
        if node.function == "format" and isinstance(first, Literal) and isinstance(given := others[0], Aggregate):
            if found := format_problem(str(first.value), [each.value.type for each in given.entries]):
                index, problem = found
                self._literal_problems.append(((node if index is None else given.entries[index].value).offset, problem))
        elif node.function in _TRIED_EARLY and isinstance(literal := (others or [first])[0], Literal):
            try:
                # A pattern is tried on an empty text.
                node.overloads[0].run(*(("", literal.value) if others else (literal.value,)))
            except EvaluationError as error:
                if node.function in _VALIDATED:
                    self._literal_problems.append((literal.offset, f"invalid {node.function} argument"))
                self._constant_problem = self._constant_problem or str(error)

    def _aggregate(self, node: Aggregate, scope: Mapping[str, Type]) -> Type:
        keys, values = [], []
        for entry in node.entries:
            if entry.key:
                entry.key = self._checked(entry.key, scope)
                keys.append((entry.key, entry.key.type))
            entry.value = self._checked(entry.value, scope)
            values.append((entry.value, self._inside_optional(entry.value) if entry.is_optional else entry.value.type))
        return map_of(self._common(keys), self._common(values)) if node.is_map else list_of(self._common(values))

    def _common(self, members: Sequence[tuple[Expr, Type]]) -> Type:
        """The members of a literal must be of one type, unless they are to be formatted."""
        common = self._variable()
        for node, each in members:
            bindings = _Trial(self._bindings)
            if not _unify(common, each, bindings):
                bindings[common.name] = DYN
            self._bindings.update(bindings)
            first = _resolved(members[0][1], self._bindings)
            if not self._formats and str(first) != str(_resolved(each, self._bindings)):
                self._literal_problems.append((node.offset, f"expected type '{first}' but found '{each}'"))
                return DYN
        return common

    def _loop(self, node: Loop, scope: Mapping[str, Type]) -> Type:
        node.over = self._checked(node.over, scope)
        bound = self._loop_variables(node)
        was_used, scope = self.used & {*node.variables}, {**scope, **dict(zip(node.variables, bound, strict=True))}
        if node.condition:
            node.condition = self._expect(self._checked(node.condition, scope), BOOL)
        node.body = self._checked(node.body, scope)
        self.used = (self.used - {*node.variables}) | was_used
        match node.macro:
            case "map" | "transformList":
                return list_of(node.body.type)
            case "transformMap":
                return map_of(bound[0], node.body.type)
            case "transformMapEntry":
                return self._expect(node.body, map_of(self._variable(), self._variable())).type
            case "bind":
                return node.body.type
            case "optMap":
                return optional_of(node.body.type)
            case "optFlatMap":
                return optional_of(self._inside_optional(node.body))
        self._expect(node.body, BOOL)
        return BOOL

    def _loop_variables(self, node: Loop) -> Sequence[Type]:
        over, count = node.over.type, len(node.variables)
        if node.macro == "bind":
            return [over]
        if node.macro.startswith("opt"):
            return [self._inside_optional(node.over)]
        if over.name == "list":
            return [INT, *over.parameters][-count:]
        if over.name == "map":
            return over.parameters[:count]
        if _is_open(over):
            return [DYN] * count
        problem = f"expression of type '{over}' cannot be range of a comprehension (must be list, map, or dynamic)"
        return [self._report(node.over, problem)] * count

    def _inside_optional(self, node: Expr) -> Type:
        inside = self._variable()
        self._expect(node, optional_of(inside))
        return _resolved(inside, self._bindings)

    def _expect(self, node: Expr, wanted: Type) -> Expr:
        if not _unify(wanted, node.type, self._bindings):
            self._report(node, f"expected type '{wanted}' but found '{node.type}'")
        return node

    def _variable(self) -> Type:
        return Type(f"?{next(self._numbers)}")

    def _undeclared(self, node: Expr, name: str) -> Type:
        return self._report(node, f"undeclared reference to '{name}' (in container '')")

    def _report(self, node: Expr, problem: str) -> Type:
        self._problems.append((node.offset, problem))
        return _ERROR


class _Trial(dict[str, Type]):
    """Bindings on top of others, which are kept only if all goes well."""

    def __init__(self, below: _Bindings) -> None:
        self._below = below

    def get(self, name: str) -> Type | None:  # type: ignore[override]
        return super().get(name) or self._below.get(name)


def _dotted(node: Expr) -> str:
    """Of at most three parts, which is all that any type, variable or function has."""
    parts: list[str] = []
    while isinstance(node, Select) and not (node.is_optional or node.is_test) and len(parts) < 2:
        parts, node = [node.name, *parts], node.operand
    return ".".join([node.name, *parts]) if isinstance(node, Name) else ""


def _is_open(type_: Type) -> bool:
    return type_ in (DYN, _ERROR) or type_.is_variable


def _count_parts(type_: Type) -> int:
    return 1 + sum(map(_count_parts, type_.parameters))


def _fresh(type_: Type, suffix: str) -> Type:
    if type_.is_variable:
        return Type(type_.name + suffix)
    return Type(type_.name, tuple(_fresh(each, suffix) for each in type_.parameters)) if type_.parameters else type_


def _resolved(type_: Type, bindings: _Bindings) -> Type:
    if bound := bindings.get(type_.name):
        return _resolved(bound, bindings)
    if type_.parameters:
        return replace(type_, parameters=tuple(_resolved(each, bindings) for each in type_.parameters))
    return type_


def _mentions(type_: Type, variable: Type) -> bool:
    return type_ == variable or any(_mentions(each, variable) for each in type_.parameters)


def _unify(wanted: Type, given: Type, bindings: _Bindings) -> bool:
    """Whether the two can be one type. It binds variables to make them so, each to the most general that it meets."""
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
    if _is_open(wanted) or _is_open(given):
        return True
    if NULL in (wanted, given):
        return not {wanted.name, given.name} & _NEVER_NULL
    pairs = zip(wanted.parameters, given.parameters, strict=False)
    return wanted.name == given.name and (wanted.name == "type" or all(_unify(*each, bindings) for each in pairs))


def _more_general(one: Type, other: Type) -> Type:
    if DYN in (one, other):
        return DYN
    if one.name != other.name or not one.parameters:
        return other if one == NULL else one
    return replace(one, parameters=tuple(map(_more_general, one.parameters, other.parameters)))
