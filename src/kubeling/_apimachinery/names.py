"""Checks of names, label keys and label values (apimachinery's util/validation). Each returns a list of messages."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache

Format = Callable[[str], list[str]]

# A `generateName` is cut to this length, so that with five random characters it is still a DNS label.
MAX_GENERATED_NAME_PREFIX = 58

_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = rf"{_LABEL}(\.{_LABEL})*"
_QUALIFIED = "([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]"
_LONGEST_KEPT = 128
_EMPTY = "must be non-empty"
_ENDS = "must start and end with an alphanumeric character"


def pattern_message(summary: str, pattern: str, *examples: str) -> str:
    shown = " or ".join(f"'{example}', " for example in examples)
    return f"{summary} ({'e.g. ' * bool(examples)}{shown}regex used for validation is '{pattern}')"


def matching(pattern: str, summary: str, *examples: str, limit: int = 0) -> Format:
    """A check that text matches `pattern` and has at most `limit` bytes."""
    matches, mismatch = re.compile(pattern).fullmatch, pattern_message(summary, pattern, *examples)

    def problems(text: str) -> list[str]:
        found = [f"must be no more than {limit} characters"] if limit and len(text.encode()) > limit else []
        return found if matches(text) else [*found, mismatch]

    return problems


dns_subdomain = matching(
    _SUBDOMAIN,
    f"a lowercase RFC 1123 subdomain must consist of lower case alphanumeric characters, '-' or '.', and {_ENDS}",
    "example.com",
    limit=253,
)
dns_1035_label = matching(
    "[a-z]([-a-z0-9]*[a-z0-9])?",
    "a DNS-1035 label must consist of lower case alphanumeric characters or '-', start with an alphabetic character, "
    "and end with an alphanumeric character",
    "my-name",
    "abc-123",
    limit=63,
)
label_value = matching(
    f"({_QUALIFIED})?",
    f"a valid label must be an empty string or consist of alphanumeric characters, '-', '_' or '.', and {_ENDS}",
    "MyValue",
    "my_value",
    "12345",
    limit=63,
)
_dns_label = matching(
    _LABEL,
    f"a lowercase RFC 1123 label must consist of lower case alphanumeric characters or '-', and {_ENDS}",
    "my-name",
    "123-abc",
    limit=63,
)
_NAME_PART = (f"must consist of alphanumeric characters, '-', '_' or '.', and {_ENDS}", "MyName", "my.name", "123-abc")
_name_part = matching(_QUALIFIED, *_NAME_PART, limit=63)


def dns_label(text: str) -> list[str]:
    problems = _dns_label(text)
    if problems and "." in text and re.fullmatch(_SUBDOMAIN, text):
        return [*problems[:-1], "must not contain dots"]
    return problems


def qualified_name(text: str) -> list[str]:
    """A label key: a name with an optional DNS prefix."""
    return [] if len(text) <= _LONGEST_KEPT and _is_qualified_name(text) else _qualified_name_problems(text)


# The same few keys are on most objects.
@lru_cache(maxsize=512)
def _is_qualified_name(text: str) -> bool:
    return not _qualified_name_problems(text)


def _qualified_name_problems(text: str) -> list[str]:
    prefix, slash, name = text.rpartition("/")
    if "/" in prefix:
        rule = pattern_message(_NAME_PART[0], _QUALIFIED, *_NAME_PART[1:])
        return [f"a qualified name {rule} with an optional DNS subdomain prefix and '/' (e.g. 'example.com/MyName')"]
    of_prefix = dns_subdomain(prefix) if prefix else [_EMPTY] if slash else []
    of_name = _name_part(name) if name else [_EMPTY, *_name_part(name)]
    if not of_prefix and not of_name:
        return []
    return [f"prefix part {problem}" for problem in of_prefix] + [f"name part {problem}" for problem in of_name]


def path_segment(text: str) -> list[str]:
    if text in (".", ".."):
        return [f"may not be '{text}'"]
    if "/" not in text and "%" not in text:
        return []
    return [f"may not contain '{character}'" for character in "/%" if character in text]
