"""Validates a schema's `x-kubernetes-validations`: their form, their compilation and their estimated cost."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kubeling._apimachinery.field_errors import FieldError, Forbidden, Invalid, NotSupported, Path, Required
from kubeling._apimachinery.objects import Obj
from kubeling._apis.validation.go_format import printed
from kubeling._schema.structural.cel_rules import NodeRules
from kubeling._schema.structural.schema import LIST_TYPE, MAP_TYPE, RULES, children, junctors, resolve_field_path

_RULE_LIMIT, _SCHEMA_LIMIT = 10_000_000, 100_000_000
_REASONS = ("FieldValueDuplicate", "FieldValueForbidden", "FieldValueInvalid", "FieldValueRequired")
_RULE = {"Rule": "", "Message": "", "MessageExpression": "", "Reason": None, "FieldPath": "", "OptionalOldSelf": None}
_ADVICE = (
    "try simplifying the rule, or adding maxItems, maxProperties, and maxLength where arrays, maps, and strings are "
    "declared"
)
_NO_TYPE = (
    "Internal error: internal error: failed to construct type information for x-kubernetes-validations rules: "
    "unable to convert structural schema to CEL declarations"
)
_has_line_break = re.compile(r"[\n\r]").search


class _RuleLocation(NamedTuple):
    """A schema node's path, and what the nodes around it mean for its CEL rules."""

    at: Path
    # The most values that one object can have at this node, or None if the schema sets no bound.
    max_count: int | None = 1
    # The outermost enclosing list whose items cannot be matched with their old values.
    unordered_in: Path | None = None

    def inside(self, node: Obj, at: Path) -> _RuleLocation:
        is_map = node.get("type") == "object" and "additionalProperties" in node
        max_count = node.get("maxItems") if node.get("type") == "array" else node.get("maxProperties") if is_map else 1
        is_unordered = at.endswith(".items") and node.get(LIST_TYPE) != "map"
        is_unordered |= at.endswith("]") and node.get(MAP_TYPE, "atomic") not in ("atomic", "granular")
        count = None if max_count is None or self.max_count is None else self.max_count * max(max_count, 0)
        return _RuleLocation(at, count, self.unordered_in or (self.at if is_unordered else None))


def expression_errors(schema: Obj, at: Path, misused: Sequence[FieldError], *, compiles: bool) -> list[FieldError]:
    """A node's rules are compiled only if it has no malformed rule, and no `misused` keyword, in or under it."""
    nodes = list(_nodes_with_rules(schema, _RuleLocation(at)))
    errors = [
        error
        for node, location in nodes
        for index, rule in enumerate(node[RULES])
        for error in _form_errors(rule, node, location.at / RULES / index)
    ]
    faulty = tuple(error.field for error in (*misused, *errors))
    costs: dict[Path, int] = {}
    for node, location in nodes if compiles else ():
        if not any(field.startswith(f"{location.at}.") for field in faulty):
            errors += _compile_errors(NodeRules(node, is_resource=node is schema), location, costs)
    errors += (
        Forbidden(path, _over_budget(f"estimated {path.rpartition('.')[2]} cost", cost, _RULE_LIMIT))
        for path, cost in costs.items()
        if cost > _RULE_LIMIT
    )
    if (total := sum(costs.values())) > _SCHEMA_LIMIT:
        whole = "for entire OpenAPIv3 schema"
        for path in sorted(costs, key=lambda path: -min(costs[path], 2**64))[:4]:
            if costs[path] >= _SCHEMA_LIMIT // 100:
                errors.append(Forbidden(path, f"contributed to estimated rule cost total exceeding cost limit {whole}"))
        errors.append(Forbidden(at, _over_budget(f"{RULES} estimated rule cost total {whole}", total, _SCHEMA_LIMIT)))
    return errors


def _nodes_with_rules(node: Obj, location: _RuleLocation) -> Iterator[tuple[Obj, _RuleLocation]]:
    for child, at in (*children(node, location.at), *junctors(node, location.at)):
        yield from _nodes_with_rules(child, location.inside(node, at))
    if RULES in node:
        yield node, location


def _form_errors(rule: Obj, node: Obj, at: Path) -> Iterator[FieldError]:
    source, message, path = rule["rule"].strip(), rule.get("message", ""), rule.get("fieldPath", "")
    if not source:
        yield Required(at / "rule", "rule is not specified")
    elif message.isspace():
        yield Invalid(at / "message", message, "must be non-empty if specified")
    elif _has_line_break(message.strip()):
        yield Invalid(at / "message", message, "must not contain line breaks")
    elif _has_line_break(source) and not message:
        yield Required(at / "message", "message must be specified if rule contains line breaks")
    if rule.get("messageExpression", "").isspace():
        yield Required(at / "messageExpression", "messageExpression must be non-empty if specified")
    if rule.get("reason", _REASONS[0]) not in _REASONS:
        yield NotSupported(at / "reason", rule["reason"], _REASONS)
    if path.isspace():
        yield Invalid(at / "fieldPath", path, "must be non-empty if specified")
    if _has_line_break(path):
        yield Invalid(at / "fieldPath", path, "must not contain line breaks")
    try:
        resolve_field_path(path, node)
    except ValueError:
        yield Invalid(at / "fieldPath", path, "must be a valid path")


def _compile_errors(node: NodeRules, location: _RuleLocation, costs: dict[Path, int]) -> Iterator[FieldError]:
    """Also records in `costs` the cost of each expression that compiles."""
    if (type_ := node.types.type) is None:
        yield FieldError(location.at / RULES, "InternalError", _NO_TYPE)
        return
    count = node.types.max_cardinality if location.max_count is None else location.max_count
    for index, rule in enumerate(node.rules):
        at = location.at / RULES / index
        if rule.problem:
            yield Invalid(at / "rule", printed(rule.declared, _RULE), rule.problem)
        else:
            costs[at / "rule"] = rule.program.max_cost(type_) * count
            if rule.message_problem:
                yield Invalid(at / "messageExpression", printed(rule.declared, _RULE), rule.message_problem)
            elif "messageExpression" in rule.declared:
                costs[at / "messageExpression"] = rule.message_program.max_cost(type_)
        if rule.is_transition and location.unordered_in:
            detail = "oldSelf cannot be used on the uncorrelatable portion of the schema"
            yield Invalid(at / "rule", rule.declared["rule"], f"{detail} within {location.unordered_in}")
        if not rule.is_transition and "optionalOldSelf" in rule.declared:
            detail = "may not be set if oldSelf is not used in rule"
            yield Invalid(at / "optionalOldSelf", rule.has_optional_old, detail)


def _over_budget(what: str, cost: int, limit: int) -> str:
    factor = "more than 100" if cost > 100 * limit else f"{cost / limit:.{6 if cost < 1.5 * limit else 1}f}"
    return f"{what} exceeds budget by factor of {factor}x ({_ADVICE})"
