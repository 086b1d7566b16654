"""What authorization and admission add to a request's audit events."""

from __future__ import annotations

import msgspec

from kubeling._apimachinery import names

WITHHELD = "(withheld)"

_ESCAPES = {ord(character): f"\\u{ord(character):04x}" for character in "<>&\u2028\u2029"}


class AuditAnnotations:
    """The annotations of one request. The first value for a key stays."""

    def __init__(self, *, is_confidential: bool, has_bodies: bool) -> None:
        # Whether the request has to do with a Secret or a token, so that free text about it may quote one.
        self.is_confidential, self.has_bodies = is_confidential, has_bodies
        self.values: dict[str, str] = {}

    def add(self, key: str, value: str) -> None:
        """Passes over a key that is not a name with a prefix, as Kubernetes does."""
        if "/" in key and not names.qualified_name(key):
            self.values.setdefault(key, value)

    def add_json(self, key: str, value: object) -> None:
        """The text is spelled as Kubernetes spells it."""
        self.add(key, msgspec.json.encode(value).decode().translate(_ESCAPES))

    def unless_confidential(self, text: str) -> str:
        """For text that a webhook or a policy has made from the object."""
        return WITHHELD if self.is_confidential else text
