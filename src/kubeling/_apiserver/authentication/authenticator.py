"""Authenticates bearer tokens. TLS checks client certificates."""

from __future__ import annotations

import hmac
from collections.abc import Sequence

from msgspec import Struct

from kubeling._apimachinery.errors import UnauthorizedError
from kubeling._apimachinery.identity import ADMIN, ANONYMOUS, User
from kubeling._apiserver.authentication.serviceaccount_tokens import (
    ServiceAccountAuthenticator,
    TokenError,
    TokenIdentity,
)
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._helpers.serviceaccount import ISSUER, Signer
from kubeling._util.clock import Clock


class Keys(Struct, frozen=True):
    """A cluster's own credentials. They last as long as its data."""

    admin_token: str
    # In PEM: the P-256 key that signs service account tokens, and the certificate that clients trust.
    signing_key: bytes
    authority: bytes

    def __repr__(self) -> str:
        return "Keys(…)"


class Authenticator:
    """The authenticator of the administrator's token and of ServiceAccount tokens."""

    def __init__(self, keys: Keys, lister: StoreLister, clock: Clock) -> None:
        self.signer, self._admin_token = Signer(keys.signing_key, keys.admin_token), keys.admin_token.encode()
        self._service_accounts = ServiceAccountAuthenticator(self.signer, lister, clock)

    def authenticate_token(self, token: str, audiences: Sequence[str] = (ISSUER,)) -> TokenIdentity:
        """Raises `TokenError`."""
        if hmac.compare_digest(token.encode(), self._admin_token) and ISSUER in audiences:
            return TokenIdentity(ADMIN, (ISSUER,))
        return self._service_accounts.authenticate_token(token, audiences)

    def authenticate(self, authorization: str) -> User:
        """Takes the value of an Authorization header."""
        scheme, _, token = authorization.strip().partition(" ")
        if scheme.lower() != "bearer" or not token:
            return ANONYMOUS
        try:
            return self.authenticate_token(token).user
        except TokenError:
            raise UnauthorizedError("Unauthorized") from None
