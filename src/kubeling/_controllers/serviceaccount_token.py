"""The tokens controller: fills a `service-account-token` Secret with a token, and deletes it with its account."""

from __future__ import annotations

import base64
from collections.abc import Iterator

from kubeling._apimachinery.api import Preconditions
from kubeling._apimachinery.objects import Obj, annotations_of, edited, name_of, namespace_of, uid_of, with_metadata
from kubeling._apimachinery.resources import SECRETS, SERVICE_ACCOUNTS, Ref
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Watch
from kubeling._controller_runtime.informer import InformerEvent, Informers
from kubeling._controllers.util.controllerutil import read_live
from kubeling._helpers.serviceaccount import LEGACY_CLAIM, LEGACY_ISSUER, Signer, account_username

_TYPE = "kubernetes.io/service-account-token"
_ACCOUNT_NAME, _ACCOUNT_UID = "kubernetes.io/service-account.name", "kubernetes.io/service-account.uid"


def _is_token_secret(secret: Obj) -> bool:
    return secret.get("type") == _TYPE


def _account_named_by(secret: Obj) -> Ref:
    return Ref(SERVICE_ACCOUNTS, namespace_of(secret), annotations_of(secret).get(_ACCOUNT_NAME, ""))


def _by_account(secret: Obj) -> list[Ref]:
    return [_account_named_by(secret)] if _is_token_secret(secret) else []


def _by_listed_secret(account: Obj) -> list[Ref]:
    return [Ref(SECRETS, namespace_of(account), reference.get("name", "")) for reference in account.get("secrets", ())]


def _secrets_of_account(event: InformerEvent, informers: Informers) -> Iterator[Ref]:
    return map(SECRETS.ref, informers[SECRETS].find(_by_account, event.ref))


async def _account_of(secret: Obj, ctx: ReconcileContext) -> Obj | None:
    """The account is read from the server, because the Secret is deleted if there is none."""
    account = await read_live(_account_named_by(secret), ctx)
    return account if account and annotations_of(secret).get(_ACCOUNT_UID, "") in ("", uid_of(account)) else None


def _claims(secret: Obj, account: Obj) -> Obj:
    return {
        "iss": LEGACY_ISSUER,
        "sub": account_username(namespace_of(account), name_of(account)),
        f"{LEGACY_CLAIM}namespace": namespace_of(account),
        f"{LEGACY_CLAIM}secret.name": name_of(secret),
        f"{LEGACY_CLAIM}service-account.name": name_of(account),
        f"{LEGACY_CLAIM}service-account.uid": uid_of(account),
    }


def _encoded(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


async def _remove_secret_references(ctx: ReconcileContext) -> None:
    for account in list(ctx.informers[SERVICE_ACCOUNTS].find(_by_listed_secret, ctx.ref)):
        kept = [reference for reference in account["secrets"] if reference.get("name") != ctx.ref.name]
        await ctx.api.update(SERVICE_ACCOUNTS, edited(account, secrets=kept or None))


def serviceaccount_token_controller(authority: str, signer: Signer) -> Controller:
    async def sync_secret(secret: Obj, ctx: ReconcileContext) -> None:
        if not _is_token_secret(secret):
            return
        if not (account := await _account_of(secret, ctx)):
            await ctx.api.delete(ctx.ref, Preconditions.same_object(secret))
            return
        old = secret.get("data", {})
        data = {
            **old,
            "ca.crt": _encoded(authority),
            "namespace": old.get("namespace") or _encoded(namespace_of(secret)),
            "token": old.get("token") or _encoded(signer.sign(_claims(secret, account))),
        }
        if data != old:
            annotations = {**annotations_of(secret), _ACCOUNT_UID: uid_of(account)}
            await ctx.api.update(SECRETS, {**with_metadata(secret, annotations=annotations), "data": data})

    return Controller(
        "serviceaccount-token",
        resource=SECRETS,
        reconcile=sync_secret,
        predicate=lambda event: _is_token_secret(event.latest),
        reconcile_absent=_remove_secret_references,
        watches=(Watch(SERVICE_ACCOUNTS, _secrets_of_account),),
    )
