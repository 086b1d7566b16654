"""ServiceAccounts."""

from __future__ import annotations

from collections.abc import Iterator

from kubeling._apimachinery.objects import Obj, annotations_of, without_empty
from kubeling._apimachinery.resources import SERVICE_ACCOUNTS
from kubeling._apis.columns import AGE, NAME, Column, count_of
from kubeling._apis.strategy import Strategy, WriteContext

_ENFORCE_SECRETS = "kubernetes.io/enforce-mountable-secrets"


def _only_secret_names(account: Obj, _old: Obj | None, _ctx: WriteContext) -> Obj:
    if "secrets" not in account:
        return account
    return {**account, "secrets": [without_empty(name=secret.get("name")) for secret in account["secrets"]]}


def _account_warnings(account: Obj, old: Obj | None) -> Iterator[str]:
    if _ENFORCE_SECRETS in annotations_of(account) and not (old and _ENFORCE_SECRETS in annotations_of(old)):
        yield (
            f"metadata.annotations[{_ENFORCE_SECRETS}]: deprecated in v1.32+; "
            "prefer separate namespaces to isolate access to mounted secrets"
        )


SERVICE_ACCOUNT = Strategy(
    resource=SERVICE_ACCOUNTS,
    prepare_for_write=_only_secret_names,
    warnings=_account_warnings,
    columns=(NAME, Column("Secrets", count_of("secrets")), AGE),
    delete_returns_object=True,
)
