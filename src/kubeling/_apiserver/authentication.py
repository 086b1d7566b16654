"""Authenticates bearer tokens: the administrator's and those of ServiceAccounts. TLS checks client certificates."""

from __future__ import annotations

import base64
import contextlib
import hmac
from collections.abc import Sequence
from datetime import timedelta
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from kubeling._apimachinery.errors import UnauthorizedError, not_found
from kubeling._apimachinery.identity import ADMIN, ANONYMOUS, AUTHENTICATED, User
from kubeling._apimachinery.objects import Obj, dig, is_terminating, name_of, namespace_of, uid_of
from kubeling._apimachinery.resources import NODES, PODS, SECRETS, SERVICE_ACCOUNTS, Ref, Resource
from kubeling._apimachinery.times import parse_time
from kubeling._apiserver.authorization import quote_all
from kubeling._apiserver.registry.lister import StoreLister
from kubeling._helpers import serviceaccount
from kubeling._helpers.serviceaccount import ISSUER, LEGACY_CLAIM, LEGACY_ISSUER, Signer
from kubeling._util.clock import Clock

# How long a token outlives its expiry, or the time at which its object was due to be deleted.
_LEEWAY = timedelta(minutes=1)
_EXTRA = "authentication.kubernetes.io/"
CREDENTIAL_ID = f"{_EXTRA}credential-id"
# A browser cannot set a WebSocket's headers, so it offers its token as a subprotocol with this prefix.
BEARER_PROTOCOL = "base64url.bearer.authorization.k8s.io."


class Keys(Struct, frozen=True):
    """A cluster's own credentials. They last as long as its data."""

    admin_token: str
    # In PEM: the P-256 key that signs service account tokens, and the certificate that clients trust.
    signing_key: bytes
    authority: bytes

    def __repr__(self) -> str:
        return "Keys(…)"


class TokenError(Exception):
    """A token is not accepted. The message is empty if the token is not of a kind that the cluster issues."""


class TokenIdentity(NamedTuple):
    """The user of an accepted token, and the audiences that it is valid for (`authenticator.Response`)."""

    user: User
    audiences: Sequence[str]


def _shared_audiences(own: Sequence[str], wanted: Sequence[str]) -> list[str]:
    if shared := [audience for audience in own if audience in wanted]:
        return shared
    raise TokenError(f"token audiences {quote_all(own)} is invalid for the target audiences {quote_all(wanted)}")


class Authenticator:
    """The authenticator of the administrator's token, and of bound and legacy ServiceAccount tokens."""

    def __init__(self, keys: Keys, lister: StoreLister, clock: Clock) -> None:
        self.signer, self._admin_token = Signer(keys.signing_key, keys.admin_token), keys.admin_token.encode()
        self._lister, self._clock = lister, clock
        # Further users by their tokens, as in kube-apiserver's --token-auth-file.
        self.static_tokens: dict[str, User] = {}
        # Only the signature check is cached, so a token stops working as soon as its object is deleted.
        self._claims_of = lru_cache(maxsize=1024)(self._verified_claims)

    def authenticate(self, authorization: str) -> User:
        """Takes the value of an Authorization header."""
        scheme, _, token = authorization.strip().partition(" ")
        if scheme.lower() != "bearer" or not token:
            return ANONYMOUS
        try:
            return self.authenticate_token(token).user
        except TokenError:
            raise UnauthorizedError("Unauthorized") from None

    def authenticate_websocket(self, protocols: Sequence[str]) -> User:
        """Takes the subprotocols that a client offers. A token must be the only one, and come with a real protocol."""
        encoded = [name.removeprefix(BEARER_PROTOCOL) for name in protocols if name.startswith(BEARER_PROTOCOL)]
        if not encoded:
            return ANONYMOUS
        if len(encoded) == 1 < len(protocols):
            with contextlib.suppress(ValueError, TokenError):
                return self.authenticate_token(base64.urlsafe_b64decode(encoded[0] + "==").decode()).user
        raise UnauthorizedError("Unauthorized")

    def authenticate_token(self, token: str, audiences: Sequence[str] = (ISSUER,)) -> TokenIdentity:
        """Raises `TokenError`."""
        if hmac.compare_digest(token.encode(), self._admin_token) and ISSUER in audiences:
            return TokenIdentity(ADMIN, (ISSUER,))
        if token in self.static_tokens and ISSUER in audiences:
            return TokenIdentity(self.static_tokens[token], (ISSUER,))
        claims = self._claims_of(token)
        shared = _shared_audiences(claims.get("aud", [ISSUER]), audiences)
        user = self._legacy_user(claims, token) if claims["iss"] == LEGACY_ISSUER else self._bound_user(claims)
        return TokenIdentity(user, shared)

    def _verified_claims(self, token: str) -> Obj:
        claims = serviceaccount.unverified_claims(token)
        if claims.get("iss") not in (ISSUER, LEGACY_ISSUER):
            raise TokenError
        if not self.signer.has_signed(token):
            raise TokenError("go-jose/go-jose: error in cryptographic primitive")
        return claims

    def _bound_user(self, claims: Obj) -> User:
        now, bound = self._clock.now().timestamp(), claims["kubernetes.io"]
        if now > claims["exp"] + _LEEWAY.total_seconds():
            raise TokenError("service account token has expired")
        if now < claims["nbf"] - _LEEWAY.total_seconds():
            raise TokenError("service account token is not valid yet")
        namespace = bound["namespace"]
        account = self._bound_object(SERVICE_ACCOUNTS, namespace, bound["serviceaccount"])
        # The node of a pod is named only for information.
        for key, resource in (("secret", SECRETS), ("pod", PODS), ("node", NODES)):
            if key in bound:
                self._bound_object(resource, namespace, bound[key])
                break
        extra = {CREDENTIAL_ID: [f"JTI={claims['jti']}"]}
        for key in ("pod", "node"):
            extra |= {f"{_EXTRA}{key}-{field}": [value] for field, value in bound.get(key, {}).items()}
        return _user_of(account, extra)

    def _bound_object(self, resource: Resource, namespace: str, claim: Obj) -> Obj:
        is_account = resource == SERVICE_ACCOUNTS
        obj = self._lister.get(Ref(resource, namespace if resource.namespaced else "", claim["name"]))
        if obj is None:
            message = not_found(resource, claim["name"]).message
            raise TokenError(message if is_account else "service account token has been invalidated")
        if uid_of(obj) != claim["uid"]:
            label = "service account" if is_account else resource.kind.lower()
            source = "claim" if is_account else f"service account {label} ref claim"
            raise TokenError(f"{label} UID ({uid_of(obj)}) does not match {source} ({claim['uid']})")
        if is_terminating(obj) and parse_time(obj["metadata"]["deletionTimestamp"]) + _LEEWAY < self._clock.now():
            raise TokenError("service account token has been invalidated")
        return obj

    def _legacy_user(self, claims: Obj, token: str) -> User:
        namespace, name = claims[f"{LEGACY_CLAIM}namespace"], claims[f"{LEGACY_CLAIM}service-account.name"]
        secret = self._lister.get(Ref(SECRETS, namespace, claims[f"{LEGACY_CLAIM}secret.name"]))
        if secret is None or is_terminating(secret):
            raise TokenError("Token has been invalidated")
        if not hmac.compare_digest(base64.b64decode(dig(secret, "data", "token", default="")), token.encode()):
            raise TokenError("Token does not match server's copy")
        account = self._lister.get(Ref(SERVICE_ACCOUNTS, namespace, name))
        if account is None:
            raise TokenError(not_found(SERVICE_ACCOUNTS, name).message)
        if is_terminating(account):
            raise TokenError(f"ServiceAccount {namespace}/{name} has been deleted")
        if uid_of(account) != (claimed := claims[f"{LEGACY_CLAIM}service-account.uid"]):
            raise TokenError(f"ServiceAccount UID ({uid_of(account)}) does not match claim ({claimed})")
        return _user_of(account, {})


def _user_of(account: Obj, extra: Obj) -> User:
    namespace = namespace_of(account)
    groups = (*serviceaccount.account_groups(namespace), AUTHENTICATED)
    return User(serviceaccount.account_username(namespace, name_of(account)), groups, uid_of(account), extra)
