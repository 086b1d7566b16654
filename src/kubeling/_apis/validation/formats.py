"""Validators of values that many kinds hold: names, numbers, ports, paths, percentages, quantities and conditions."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from kubeling._apimachinery import names
from kubeling._apimachinery.field_errors import FieldError, Invalid, Path, TooLong
from kubeling._apimachinery.objects import Obj
from kubeling._apimachinery.quantity import Quantity, rounded_to_millis
from kubeling._apis.validation import fields
from kubeling._apis.validation.fields import FieldValidator, Validator, all_of, each, holds, one_of, required

dns_label = fields.formatted(names.dns_label)
dns_subdomain = fields.formatted(names.dns_subdomain)
qualified_name = fields.formatted(names.qualified_name)
path_segment = fields.formatted(names.path_segment)
non_negative = fields.at_least(0)
positive = holds(lambda number: number > 0, "must be greater than 0")
# Kubernetes words the same bounds in several ways.
above_zero = holds(lambda number: number > 0, "must be greater than zero")
zero_or_more = holds(lambda number: number >= 0, "must be greater than or equal to zero")
non_negative_integer = holds(lambda number: number >= 0, "must be a non-negative integer")
token_lifetime = all_of(
    holds(lambda seconds: seconds >= 600, "may not specify a duration less than 10 minutes"),
    holds(lambda seconds: seconds <= 2**32, "may not specify a duration larger than 2^32 seconds"),
)
port_number = fields.between(1, 65535)
protocol = one_of("SCTP", "TCP", "UDP")
taint_effect = one_of("NoSchedule", "PreferNoSchedule", "NoExecute")
no_backsteps = holds(lambda path: ".." not in path.split("/"), "must not contain '..'")
descending_path = all_of(holds(lambda path: not path.startswith("/"), "must be a relative path"), no_backsteps)


def misplaced(detail: str) -> Validator:
    """Forbids the field as `never` does, where Kubernetes calls the value invalid."""
    return holds(lambda _: False, detail)


def no_more_than(limit: int, reason: str = "") -> Validator:
    return holds(lambda number: number <= limit, f"must be less than or equal to {limit}{reason}")


def not_negative(*keys: str) -> Validator:
    """Validates that none of these counts in a struct is negative."""
    return lambda obj, at: [error for key in keys if obj.get(key, 0) < 0 for error in non_negative(obj[key], at / key)]


def wildcard_alone(others: str) -> Validator:
    detail = f"if '*' is present, must not specify other {others}"
    return holds(lambda items: len(items) < 2 or "*" not in items, detail)


def in_one_error(format_: names.Format, separator: str = ",") -> Validator:
    """Validates a format as `formatted` does, with all the problems in one message."""
    return lambda text, at: [Invalid(at, text, separator.join(problems))] if (problems := format_(text)) else ()


def kind_name(kind: str, at: Path) -> Iterator[FieldError]:
    if problems := names.dns_1035_label(kind.lower()):
        yield Invalid(at, kind, f"may have mixed case, but should otherwise match: {','.join(problems)}")


def group_version(api_version: str, at: Path) -> Iterator[FieldError]:
    if api_version.count("/") > 1:
        yield Invalid(at, api_version, f"unexpected GroupVersion string: {api_version}")


def at_most_bytes(limit: int) -> Validator:
    return lambda text, at: [TooLong(at, limit)] if len(text.encode()) > limit else ()


_url_path = names.matching(r"[A-Za-z0-9/\-._~%!$&'()*+,;=:]+", "Invalid path")


def domain_prefixed_path(text: str, at: Path) -> Iterator[FieldError]:
    domain, _, path = text.partition("/")
    if not domain or not path:
        yield Invalid(at, text, 'must be a domain-prefixed path (such as "acme.io/foo")')
    else:
        yield from dns_subdomain(domain, at)
        yield from fields.formatted(_url_path)(path, at)


def _port_name_problems(text: str) -> list[str]:
    faults = (
        (len(text.encode()) > 15, "must be no more than 15 characters"),
        (
            not re.fullmatch("[-a-z0-9]+", text),
            "must contain only alpha-numeric characters (a-z, 0-9), and hyphens (-)",
        ),
        (not re.search("[a-z]", text), "must contain at least one letter (a-z)"),
        ("--" in text, "must not contain consecutive hyphens"),
        (text.startswith("-") or text.endswith("-"), "must not begin or end with a hyphen"),
    )
    return [problem for found, problem in faults if found]


port_name = fields.formatted(_port_name_problems)
port_number_or_name = fields.when(lambda port: type(port) is str, port_name, port_number)


_percent_problems = names.matching(
    "[0-9]+%", "a valid percent string must be a numeric string followed by an ending '%'", "1%", "93%"
)
# A count that is not negative, or a percentage of any size.
int_or_percent = fields.when(lambda value: type(value) is str, fields.formatted(_percent_problems), non_negative)


def percent_of(value: int | str) -> int | None:
    """The number in a well-formed percentage."""
    # Python refuses to parse thousands of digits, and the first 18 decide every comparison.
    return int(value[:-1].lstrip("0")[:18] or 0) if isinstance(value, str) and not _percent_problems(value) else None


at_most_100_percent = holds(lambda value: (percent_of(value) or 0) <= 100, "must not be greater than 100%")

_key_characters = names.matching(
    "[-._a-zA-Z0-9]+",
    "a valid config key must consist of alphanumeric characters, '-', '_' or '.'",
    "key.name",
    "KEY_NAME",
    "key-name",
    limit=253,
)


def config_key_problems(key: str) -> list[str]:
    if key in (".", ".."):
        return [f"must not be '{key}'"]
    return _key_characters(key) + ["must not start with '..'"] * key.startswith("..")


config_key = fields.formatted(config_key_problems)

non_negative_quantity = holds(lambda text: Quantity.parse(text).nanos >= 0, "must be greater than or equal to 0")
positive_quantity = holds(lambda text: Quantity.parse(text).nanos > 0, "must be greater than zero")


def rounded_resources(*keys: str) -> Callable[[Obj], None]:
    """A default that rounds each amount in the resource lists at `keys` up to a thousandth."""

    def default(struct: Obj) -> None:
        for key in keys:
            if amounts := struct.get(key):
                rounded = {name: rounded_to_millis(amount) for name, amount in amounts.items()}
                if rounded != amounts:
                    struct[key] = rounded

    return default


_reason = names.matching(
    "[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?",
    "a condition reason must start with alphabetic character, optionally followed by a string of alphanumeric "
    "characters or '_,:', and must end with an alphanumeric character or '_'",
    "my_name",
    "MY_NAME",
    "MyName",
    "ReasonA,ReasonB",
    "ReasonA:ReasonB",
)

# A list of meta/v1 Condition.
conditions = all_of(
    fields.distinct(key="type", ignore_empty=True),
    each(
        FieldValidator("type", qualified_name),
        FieldValidator("status", one_of("False", "True", "Unknown")),
        FieldValidator("observedGeneration", zero_or_more),
        FieldValidator("lastTransitionTime", required),
        FieldValidator("reason", required, fields.formatted(_reason), at_most_bytes(1024)),
        FieldValidator("message", at_most_bytes(32 * 1024)),
    ),
)
