"""Finds the fields behind a server's refusal to change what is immutable. It names only a field that holds them."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from typing import Any

from kubeling._apimachinery.errors import ApiError, InvalidError
from kubeling._apimachinery.objects import Obj, dig, same
from kubeling._apimachinery.quantity import canonical

# Kubernetes has no reason code for this, so its wordings are listed.
_IMMUTABLE = re.compile(
    r"\b(is|are) immutable|may not change (once set|fields)|(may not|cannot) be changed|cannot change"
    r"|updates to .* are forbidden",
    re.IGNORECASE,
)
# A refusal of a whole spec lists the fields that may change.
_EXCEPTED = re.compile(r"['`](?:spec\.)?([\w.\[\]*]+)['`]")
_SHOWN_VALUE = re.compile(r'^Invalid value: ([{\["]).*[}\]"]: ', re.DOTALL)


def causes_of(error: ApiError) -> list[Obj]:
    """The causes of a failed validation. An admission policy's denial has the same code, and names no field."""
    causes = dig(error.details, "causes", default=()) if isinstance(error, InvalidError) else ()
    return [cause for cause in causes if cause.get("field")]


def is_immutable(cause: Obj) -> bool:
    return bool(_IMMUTABLE.search(_SHOWN_VALUE.sub("", cause.get("message", "").partition("\n")[0])))


def changed_fields(error: ApiError, live: Obj, wanted: Obj) -> list[str]:
    """The paths of the immutable fields in which `wanted` differs from `live`. Empty if the error is about none."""
    causes = [cause for cause in causes_of(error) if is_immutable(cause)]
    differences = list(_differences("", live, wanted)) if causes else []
    paths: list[str] = []
    for cause in causes:
        field = cause["field"]
        mutable = _EXCEPTED.findall(cause["message"].partition("\n")[0]) if field == "spec" else []
        within = [
            (path, is_set)
            for path, is_set in differences
            # A Service's `clusterIP` is refused as the first of its `clusterIPs`.
            if (_is_within(path, field) or field == f"{path}s[0]")
            and not any(_is_within(re.sub(r"\[\d+]", "[*]", path), f"spec.{name}") for name in mutable)
        ]
        # What only seems to be dropped may be a default, which the server would put back.
        paths += [path for path, is_set in within if is_set] or [path for path, _ in within] or [field]
    return list(dict.fromkeys(paths))


def _is_within(path: str, field: str) -> bool:
    return path == field or path.startswith((f"{field}.", f"{field}["))


def _differences(path: str, old: Any, new: Any) -> Iterator[tuple[str, bool]]:
    """Each path at which the values differ, and whether the new one has something there."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name in {**new, **old}:
            yield from _differences(f"{path}.{name}" if path else name, old.get(name), new.get(name))
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from _differences(f"{path}[{index}]", *pair)
    elif (old or new) and not same(old, new) and not ("resources." in path and _is_same_quantity(old, new)):
        yield path, new is not None


def _is_same_quantity(old: Any, new: Any) -> bool:
    with contextlib.suppress(ValueError):
        return canonical(str(old)) == canonical(str(new))
    return False
