"""A schema's `x-kubernetes-validations`: compiling them, and running them on an object."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from kubeling._apimachinery.field_errors import ROOT, Duplicate, FieldError, Forbidden, Invalid, Ratcheted, Required
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.text import quote
from kubeling._schema.cel.ast import CompileError, ConstantError
from kubeling._schema.cel.program import Program
from kubeling._schema.cel.schemas import CelSchema
from kubeling._schema.cel.types import BOOL, STRING, Type, optional_of
from kubeling._schema.cel.values import CostLimitError, CostTracker, EvaluationError, OptionalValue
from kubeling._schema.structural.schema import NO_FIELD, RULES, resolve_field_path
from kubeling._schema.structural.walk import LocatedValue

_BUDGET = 10_000_000
_MAX_MESSAGE_BYTES = 5 * 1024
_NO_MORE = "no further validation rules will be run"


class ValidationRule:
    """Its programs may be used only if it has no problem."""

    def __init__(self, declared: Obj, self_type: Type) -> None:
        self.declared, self.has_optional_old = declared, declared.get("optionalOldSelf", False)
        self._types = {"self": self_type, "oldSelf": optional_of(self_type) if self.has_optional_old else self_type}

    @cached_property
    def program(self) -> Program:
        return Program(self.declared["rule"], self._types)

    @cached_property
    def message_program(self) -> Program:
        return Program(self.declared["messageExpression"], self._types)

    @cached_property
    def problem(self) -> str:
        try:
            return "" if self.program.type == BOOL else "cel expression must evaluate to a bool"
        except ConstantError as error:
            return f"program instantiation failed: {error}"
        except CompileError as error:
            return f"compilation failed: {error}"

    @cached_property
    def message_problem(self) -> str:
        try:
            is_fit = "messageExpression" not in self.declared or self.message_program.type == STRING
        except ConstantError as error:
            return f"messageExpression instantiation failed: {error}"
        except CompileError as error:
            return f"messageExpression compilation failed: {error}"
        return "" if is_fit else "messageExpression must evaluate to a string"

    @cached_property
    def is_transition(self) -> bool:
        return not self.problem and "oldSelf" in self.program.uses

    def __str__(self) -> str:
        return str(self.declared.get("message") or self.declared["rule"]).strip()


class NodeRules:
    """Those of one node. There are none if the node does not say enough about its values to give them a type."""

    def __init__(self, schema: Obj, *, is_resource: bool) -> None:
        self.schema, self.types = schema, CelSchema(schema, is_resource=is_resource)
        declared = (each for each in schema[RULES] if each["rule"].strip())
        self.rules = [ValidationRule(each, self.types.type) for each in declared if self.types.type]


class _HaltError(Exception):
    """Too much was spent. Its text is the last error."""


def rule_errors(sites: Iterable[tuple[NodeRules, LocatedValue]], *, ratchets: bool = True) -> Iterator[FieldError]:
    """With `ratchets`, a value that an update leaves as it was may go on breaking a rule."""
    run = _RuleEvaluation(ratchets)
    for node, site in sites:
        try:
            yield from run.errors(node, site)
        except _HaltError as halt:
            yield _invalid(node, site.at, str(halt))
            return


class _RuleEvaluation:
    """All the rules for one object, which share a budget."""

    def __init__(self, ratchets: bool) -> None:
        self._ratchets, self._budget = ratchets, _BUDGET

    def errors(self, node: NodeRules, site: LocatedValue) -> Iterator[FieldError]:
        old = site.change.old if site.change else None
        variables = {"self": node.types.value(site.value)}
        if old is not None and any(each.is_transition for each in node.rules):
            variables["oldSelf"] = node.types.value(old)
        for rule in node.rules:
            # Defaults are checked before rules are, so a rule may be broken here.
            if rule.problem:
                yield _invalid(node, site.at, f"rule compile error: {rule.problem}")
                continue
            if rule.has_optional_old:
                given = {**variables, "oldSelf": OptionalValue(variables.get("oldSelf"), old is not None)}
            elif rule.is_transition and old is None:
                continue
            else:
                given = variables
            try:
                holds = self._evaluate(rule.program, given, "validation") is True
            except CostLimitError as error:
                raise _HaltError(f"'{error}': {_NO_MORE} due to call cost exceeds limit for rule: {rule}") from None
            except EvaluationError as error:
                yield _invalid(node, site.at, _fault(rule, str(error)))
                continue
            if not holds:
                failure = _failure(node, rule, site, self._message(rule, variables))
                is_old = self._ratchets and not rule.is_transition and site.nearest and site.nearest.is_unchanged
                yield Ratcheted(failure) if is_old else failure

    def _message(self, rule: ValidationRule, variables: Obj) -> str:
        """Where an expression gives nothing fit to show, the plain message stands in."""
        if (source := rule.declared.get("messageExpression")) and not rule.message_problem:
            try:
                text = str(self._evaluate(rule.message_program, variables, "messageExpression evaluation")).strip()
            except CostLimitError:
                cause = f"call cost exceeds limit for messageExpression: {quote(source)}"
                raise _HaltError(f"{_NO_MORE} due to {cause}") from None
            except EvaluationError:
                text = ""
            if 0 < len(text.encode()) <= _MAX_MESSAGE_BYTES and "\n" not in text:
                return text
        return str(rule) if "message" in rule.declared else f"failed rule: {rule}"

    def _evaluate(self, program: Program, variables: Obj, activity: str) -> Any:
        meter = CostTracker()
        try:
            return program.evaluate(variables, meter)
        finally:
            self._budget -= meter.spent
            if self._budget < 0:
                raise _HaltError(f"{activity} failed due to running out of cost budget, {_NO_MORE}")


def _fault(rule: ValidationRule, error: str) -> str:
    if error.startswith("no such overload"):
        cause = "call arguments did not match a supported operator, function or macro signature"
        return f"'{error}': {cause} for rule: {rule}"
    return f"{error} evaluating rule: {rule}"


def _invalid(node: NodeRules, at: str, message: str) -> FieldError:
    return Invalid(at or NO_FIELD, node.schema.get("type", ""), message)


def _failure(node: NodeRules, rule: ValidationRule, site: LocatedValue, message: str) -> FieldError:
    try:
        below = resolve_field_path(rule.declared.get("fieldPath", ""), node.schema)[0]
    except ValueError:
        below = ROOT
    at = (site.at / below if below else site.at) or NO_FIELD
    match rule.declared.get("reason"):
        case "FieldValueForbidden":
            return Forbidden(at, message)
        case "FieldValueRequired":
            return Required(at, message)
        case "FieldValueDuplicate":
            return Duplicate(at, node.schema.get("type", ""))
    return _invalid(node, at, message)
