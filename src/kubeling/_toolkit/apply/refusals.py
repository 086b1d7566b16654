"""Puts a server's refusal of one object into a sentence."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

from kubeling._apimachinery.errors import ApiError, KubelingError
from kubeling._apimachinery.objects import Obj, dig
from kubeling._toolkit.apply.immutable_fields import causes_of, is_immutable
from kubeling._toolkit.apply.object_apply import conflicting_managers
from kubeling._toolkit.apply.resolve import Declared
from kubeling._toolkit.changes import describe, is_secret, some_of
from kubeling._toolkit.errors import reworded
from kubeling._toolkit.secret_copies import CopyMasker

_LONG_VALUE = re.compile(r"(?<=Invalid value): [{\[].{60,}[}\]](?=: )", re.DOTALL)
_MOST_CHARACTERS = 600


def refusal(item: Declared, error: KubelingError) -> KubelingError:
    """The error with the object's name and origin, on one line. It keeps its type, and the server's details."""
    subject = f"{item.origin}: {describe(item.ref)}"
    if str(error).startswith(subject):
        return error
    if is_secret(item.object):
        # A webhook or a policy may quote what it refuses.
        error = reworded(error, CopyMasker([item.object]).message(str(error)))
    return reworded(error, f"{subject}: {sentence(error)}")


def sentence(error: KubelingError) -> str:
    if not isinstance(error, ApiError):
        return str(error)
    if conflicting_managers(error):
        return _conflicts(dig(error.details, "causes"))
    text = error.message
    for cause in causes_of(error):
        text = text.replace(cause["message"], _brief(cause))
    text = " ".join(text.split())
    return text if len(text) <= _MOST_CHARACTERS or causes_of(error) else f"{text[:_MOST_CHARACTERS]}…"


def immutable_refusal(error: ApiError, fields: Sequence[str], remedy: str) -> KubelingError:
    """The error with the changed fields in place of the causes that print their whole surroundings."""
    others = [f"{cause['field']}: {_brief(cause)}" for cause in causes_of(error) if not is_immutable(cause)]
    return reworded(error, "; ".join([*others, f"{are_immutable(fields)}{remedy}"]))


def are_immutable(fields: Sequence[str]) -> str:
    return f"{some_of(fields)} {'is' if len(fields) == 1 else 'are'} immutable"


def _brief(cause: Obj) -> str:
    return _LONG_VALUE.sub("", cause["message"].partition("\n")[0])


def _conflicts(causes: Sequence[Obj]) -> str:
    fields = defaultdict(list)
    for cause in causes:
        fields[cause.get("message", "")].append(cause.get("field", ""))
    conflicts = "; ".join(f"{owner}: {some_of(paths)}" for owner, paths in fields.items())
    return f"{conflicts}: remove these fields from the manifest, or take them with --force-conflicts"
