"""Tells a misspelt `resource` from one that is served, or that a CRD may yet bring."""

from __future__ import annotations

import re
from collections.abc import Collection
from fnmatch import fnmatchcase

# A CRD's group has a dot in it, and it has only these subresources.
_CUSTOM = re.compile(r"[a-z][a-z0-9-]*(\.|(\.[a-z0-9-]+){2,})?(/(status|scale))?|.*[*?[].*")
# Shorter names, such as `cm` and `vm`, are often one letter apart.
_MIN_COMPARED = 4


def is_known(pattern: str, known: Collection[str]) -> bool:
    return any(fnmatchcase(name, pattern) for name in known)


def unknown_resource(pattern: str, known: Collection[str], remark: str = "") -> LookupError:
    from difflib import get_close_matches

    advice = "".join(f": did you mean {name!r}?" for name in get_close_matches(pattern, known, n=1))
    return LookupError(f"the cluster has no resource {pattern!r}{advice}{remark}")


def require_known(pattern: str, known: Collection[str]) -> None:
    """A misspelt name would match nothing, and an assertion that nothing was asked would pass."""
    if not is_known(pattern, known):
        raise unknown_resource(pattern, known)


def require_possible(pattern: str, known: Collection[str]) -> None:
    """Raises LookupError if a resource that is not known is no custom one either, or is one typo from a known one."""
    parent = pattern.partition("/")[0]
    if not _CUSTOM.fullmatch(pattern) or is_known(parent, known):
        raise unknown_resource(pattern, known)
    if any(len(name) >= _MIN_COMPARED and _is_one_typo(parent, name) for name in known):
        remark = "" if "." in parent else f" If its CRD comes later, add the group, as in '{parent}.example.com'."
        raise unknown_resource(pattern, known, remark)


def _is_one_typo(typed: str, meant: str) -> bool:
    """One letter more, less or wrong, or two that have changed places."""
    same = next((index for index, pair in enumerate(zip(typed, meant, strict=False)) if pair[0] != pair[1]), None)
    if same is None:
        return abs(len(typed) - len(meant)) == 1
    typed, meant = typed[same:], meant[same:]
    return typed[1:] in (meant, meant[1:]) or typed in (meant[1:], meant[1::-1] + meant[2:])
