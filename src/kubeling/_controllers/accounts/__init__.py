"""What every namespace is given, and the controllers behind access control and quotas."""

from __future__ import annotations

from kubeling._controllers.accounts.furnishings import DEFAULT_SERVICE_ACCOUNT, root_certificate_publisher
from kubeling._runtime.controller import Controller


def controllers(authority: str) -> list[Controller]:
    return [DEFAULT_SERVICE_ACCOUNT, root_certificate_publisher(authority)]
