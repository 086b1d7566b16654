"""Compiles a schema's `x-kubernetes-validations`, and evaluates them on an object."""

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
_NO_FURTHER_RULES = "no further validation rules will be run"


class ValidationRule:
    """One CEL rule, compiled on first use. Check `problem` and `message_problem` before using its programs."""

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
            is_string = "messageExpression" not in self.declared or self.message_program.type == STRING
        except ConstantError as error:
            return f"messageExpression instantiation failed: {error}"
        except CompileError as error:
            return f"messageExpression compilation failed: {error}"
        return "" if is_string else "messageExpression must evaluate to a string"

    @cached_property
    def is_transition(self) -> bool:
        return not self.problem and "oldSelf" in self.program.referenced_variables

    def __str__(self) -> str:
        return str(self.declared.get("message") or self.declared["rule"]).strip()


class NodeRules:
    """The rules of one schema node. A node whose values have no CEL type has no rules."""

    def __init__(self, schema: Obj, *, is_resource: bool) -> None:
        self.schema, self.types = schema, CelSchema(schema, is_resource=is_resource)
        declared = (rule for rule in schema[RULES] if rule["rule"].strip())
        self.rules = [ValidationRule(rule, self.types.type) for rule in declared if self.types.type]


class _CostExceededError(Exception):
    """A cost limit ended validation. Its message becomes the last field error."""


def rule_errors(values: Iterable[tuple[NodeRules, LocatedValue]], *, ratchets: bool = True) -> Iterator[FieldError]:
    """Evaluates the rules. With `ratchets`, a failure in a value that the update left unchanged is `Ratcheted`."""
    evaluation = _RuleEvaluation(ratchets)
    for node, located in values:
        try:
            yield from evaluation.errors(node, located)
        except _CostExceededError as exceeded:
            yield _invalid(node, located.at, str(exceeded))
            return


class _RuleEvaluation:
    """The evaluation of all the rules for one object, which share one cost budget."""

    def __init__(self, ratchets: bool) -> None:
        self._ratchets, self._budget = ratchets, _BUDGET

    def errors(self, node: NodeRules, located: LocatedValue) -> Iterator[FieldError]:
        old = located.correlated.old if located.correlated else None
        variables = {"self": node.types.value(located.value)}
        if old is not None and any(rule.is_transition for rule in node.rules):
            variables["oldSelf"] = node.types.value(old)
        for rule in node.rules:
            # A CRD's defaults are validated before its rules, so a rule may fail to compile here.
            if rule.problem:
                yield _invalid(node, located.at, f"rule compile error: {rule.problem}")
                continue
            if rule.has_optional_old:
                activation = {**variables, "oldSelf": OptionalValue(variables.get("oldSelf"), old is not None)}
            elif rule.is_transition and old is None:
                continue
            else:
                activation = variables
            try:
                holds = self._evaluate(rule.program, activation, "validation") is True
            except CostLimitError as error:
                cause = f"call cost exceeds limit for rule: {rule}"
                raise _CostExceededError(f"'{error}': {_NO_FURTHER_RULES} due to {cause}") from None
            except EvaluationError as error:
                yield _invalid(node, located.at, _evaluation_message(rule, str(error)))
                continue
            if not holds:
                failure = _failure(node, rule, located, self._message(rule, variables))
                may_ratchet = self._ratchets and not rule.is_transition
                is_ratcheted = may_ratchet and located.nearest and located.nearest.is_unchanged
                yield Ratcheted(failure) if is_ratcheted else failure

    def _message(self, rule: ValidationRule, variables: Obj) -> str:
        """The result of `messageExpression` if it is usable, and otherwise the rule's fixed message."""
        if (source := rule.declared.get("messageExpression")) and not rule.message_problem:
            try:
                text = str(self._evaluate(rule.message_program, variables, "messageExpression evaluation")).strip()
            except CostLimitError:
                cause = f"call cost exceeds limit for messageExpression: {quote(source)}"
                raise _CostExceededError(f"{_NO_FURTHER_RULES} due to {cause}") from None
            except EvaluationError:
                text = ""
            if 0 < len(text.encode()) <= _MAX_MESSAGE_BYTES and "\n" not in text:
                return text
        return str(rule) if "message" in rule.declared else f"failed rule: {rule}"

    def _evaluate(self, program: Program, variables: Obj, activity: str) -> Any:
        tracker = CostTracker()
        try:
            return program.evaluate(variables, tracker)
        finally:
            self._budget -= tracker.spent
            if self._budget < 0:
                raise _CostExceededError(f"{activity} failed due to running out of cost budget, {_NO_FURTHER_RULES}")


def _evaluation_message(rule: ValidationRule, error: str) -> str:
    if error.startswith("no such overload"):
        cause = "call arguments did not match a supported operator, function or macro signature"
        return f"'{error}': {cause} for rule: {rule}"
    return f"{error} evaluating rule: {rule}"


def _invalid(node: NodeRules, at: str, message: str) -> FieldError:
    return Invalid(at or NO_FIELD, node.schema.get("type", ""), message)


def _failure(node: NodeRules, rule: ValidationRule, located: LocatedValue, message: str) -> FieldError:
    try:
        below = resolve_field_path(rule.declared.get("fieldPath", ""), node.schema)[0]
    except ValueError:
        below = ROOT
    at = (located.at / below if below else located.at) or NO_FIELD
    match rule.declared.get("reason"):
        case "FieldValueForbidden":
            return Forbidden(at, message)
        case "FieldValueRequired":
            return Required(at, message)
        case "FieldValueDuplicate":
            return Duplicate(at, node.schema.get("type", ""))
    return _invalid(node, at, message)
