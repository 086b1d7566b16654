"""From a request's credentials to a user."""

from __future__ import annotations

import hmac
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from kubeling._core.errors import UnauthorizedError
from kubeling._core.identity import ADMIN, ANONYMOUS, User

if TYPE_CHECKING:
    from kubeling._registry.registry import Registry


@dataclass(frozen=True)
class Keys:
    """A cluster's own credentials. They last as long as its data."""

    admin_token: str = field(repr=False)
    # In PEM: the P-256 key that signs service account tokens, and the certificate that clients trust.
    signing_key: bytes = field(repr=False)
    authority: bytes


class Authenticator:
    def __init__(self, registry: Registry) -> None:
        self._keys = registry.keys

    def authenticate(self, certified: User | None, headers: Mapping[str, Sequence[str]]) -> User:
        """`certified` is the user in a verified client certificate. Header names are in lower case."""
        if certified:
            return certified
        scheme, _, token = headers.get("authorization", [""])[0].strip().partition(" ")
        if scheme.lower() != "bearer" or not token:
            return ANONYMOUS
        if hmac.compare_digest(token.encode(), self._keys.admin_token.encode()):
            return ADMIN
        raise UnauthorizedError("Unauthorized")
