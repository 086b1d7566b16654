"""What every namespace is given, and the controllers behind access control and admission."""

from __future__ import annotations

from kubeling._controllers.accounts.aggregation import ROLE_AGGREGATION
from kubeling._controllers.accounts.furnishings import DEFAULT_SERVICE_ACCOUNT, root_certificate_publisher
from kubeling._controllers.accounts.policy_status import POLICY_STATUS
from kubeling._controllers.accounts.quotas import resource_quotas
from kubeling._controllers.accounts.token_secrets import token_secrets
from kubeling._core.tokens import Signer
from kubeling._runtime.controller import Controller


def controllers(authority: str, signer: Signer | None = None) -> list[Controller]:
    """Without the server's `signer`, no Secret is given a token."""
    tokens = [token_secrets(authority, signer)] if signer else []
    return [
        DEFAULT_SERVICE_ACCOUNT,
        root_certificate_publisher(authority),
        ROLE_AGGREGATION,
        POLICY_STATUS,
        resource_quotas(),
        *tokens,
    ]
