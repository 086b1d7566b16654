"""Validators that webhooks and policies share: the rules and selectors that match requests, and CEL expressions."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.field_errors import FieldError, Invalid, Path, Required
from kubeling._apimachinery.objects import Obj
from kubeling._apis.validation.fields import (
    FieldValidator,
    Validator,
    all_of,
    at_most_items,
    distinct,
    each,
    non_empty,
    one_of,
    required,
)
from kubeling._apis.validation.formats import path_segment, qualified_name, wildcard_alone
from kubeling._apis.validation.metadata import label_selector
from kubeling._schema.cel.admission_env import CelEnvironment
from kubeling._schema.cel.ast import CompileError
from kubeling._schema.cel.types import BOOL, Type

MATCH_DEFAULTS: Obj = {"matchPolicy": "Equivalent", "namespaceSelector": {}, "objectSelector": {}}
RULE_DEFAULTS: Obj = {"scope": "*"}

failure_policy = FieldValidator("failurePolicy", one_of("Fail", "Ignore"))
match_policy = FieldValidator("matchPolicy", one_of("Equivalent", "Exact"))
selectors = all_of(
    FieldValidator("namespaceSelector", label_selector), FieldValidator("objectSelector", label_selector)
)


def _no_overlap(resources: list[str], at: Path) -> Iterator[FieldError]:
    earlier = set()
    for index, entry in enumerate(resources):
        yield from non_empty()(entry, at / index)
        resource, slash, subresource = entry.partition("/")
        for wider in (f"{resource}/*", f"*/{subresource}"):
            if slash and wider in earlier:
                yield Invalid(at / index, entry, f"if '{wider}' is present, must not specify {entry}")
        earlier.add(entry)
    if len(resources) > 1 and "*/*" in earlier:
        yield Invalid(at, resources, "if '*/*' is present, must not specify other resources")
    # Kubernetes accepts the list if the wildcard comes last.
    if "*" in earlier and [name for name in resources if name and "/" not in name][-1] != "*":
        yield Invalid(at, resources, "if '*' is present, must not specify other resources without subresources")


request_rule = all_of(
    FieldValidator(
        "operations", required, wildcard_alone("operations"), each(one_of("*", "CONNECT", "CREATE", "DELETE", "UPDATE"))
    ),
    FieldValidator("apiGroups", required, wildcard_alone("API groups")),
    FieldValidator("apiVersions", required, wildcard_alone("API versions"), each(non_empty())),
    FieldValidator("resources", required, _no_overlap),
    FieldValidator("scope", one_of("*", "Cluster", "Namespaced")),
)


_named_rules = each(FieldValidator("resourceNames", distinct(path_segment)), request_rule)

match_resources = all_of(
    match_policy,
    selectors,
    FieldValidator("resourceRules", _named_rules),
    FieldValidator("excludeResourceRules", _named_rules),
)


def evaluates_to(env: CelEnvironment, *types: Type) -> Validator:
    """Validates a CEL expression whose result has one of `types`, or any type if none is given."""

    def check(source: str, at: Path) -> Iterator[FieldError]:
        try:
            found = env.compile(source).type
        except CompileError as error:
            yield Invalid(at, source, f"compilation failed: {error}")
            return
        if types and found not in types:
            wanted = f"one of [{' '.join(type_.name for type_ in types)}]" if len(types) > 1 else types[0].name
            yield Invalid(at, source, f"must evaluate to {wanted} but got {found if found.parameters else found.name}")

    return check


def specified(detail: str, check: Validator) -> Validator:
    """Reports blank text as missing, and validates any other."""
    return lambda text, at: check(text, at) if text.strip() else [Required(at, detail)]


def match_conditions(env: CelEnvironment) -> Validator:
    is_boolean = specified("", evaluates_to(env, BOOL))
    expression = FieldValidator("expression", lambda source, at: is_boolean(source.strip(), at))
    name = FieldValidator("name", required, qualified_name)
    return all_of(at_most_items(64), distinct(expression, name, key="name", ignore_empty=True))
