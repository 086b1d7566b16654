"""Keeps the ConfigMap from which extension API servers learn whom to trust (ClusterAuthenticationTrustController)."""

from __future__ import annotations

from collections.abc import Callable

from kubeling._apimachinery.objects import Obj, name_of
from kubeling._apimachinery.resources import CONFIG_MAPS, NAMESPACES, Ref
from kubeling._controller_runtime.controller import Controller, ReconcileContext, Watch
from kubeling._helpers.apiservice import FRONT_PROXY_CLIENT

_NAMESPACE, _NAME = "kube-system", "extension-apiserver-authentication"
_CLIENT_AUTHORITY, _PROXY_AUTHORITY = "client-ca-file", "requestheader-client-ca-file"
_SETTINGS = {
    "requestheader-allowed-names": f'["{FRONT_PROXY_CLIENT}"]',
    "requestheader-extra-headers-prefix": '["X-Remote-Extra-"]',
    "requestheader-group-headers": '["X-Remote-Group"]',
    "requestheader-uid-headers": '["X-Remote-Uid"]',
    "requestheader-username-headers": '["X-Remote-User"]',
}


def authentication_trust_controller(authority: str, front_proxy_authority: Callable[[], str]) -> Controller:
    is_first = True

    async def publish(_namespace: Obj, ctx: ReconcileContext) -> None:
        nonlocal is_first
        existing = ctx.informers[CONFIG_MAPS].get(_NAMESPACE, _NAME)
        stored, wanted = (existing or {}).get("data", {}), {_CLIENT_AUTHORITY: authority, **_SETTINGS}
        # One authority follows from the other, and a start with stored data is spared the import that deriving takes.
        is_current = is_first and _PROXY_AUTHORITY in stored and stored | wanted == stored
        is_first = False
        if is_current:
            return
        data = {**stored, **wanted, _PROXY_AUTHORITY: front_proxy_authority()}
        if existing is None:
            metadata = {"name": _NAME, "namespace": _NAMESPACE}
            await ctx.api.create(CONFIG_MAPS, CONFIG_MAPS.typed(metadata=metadata, data=data))
        elif data != stored:
            await ctx.api.update(CONFIG_MAPS, {**existing, "data": data})

    changes = Watch(
        CONFIG_MAPS,
        lambda _event, _informers: [Ref(NAMESPACES, "", _NAMESPACE)],
        lambda event: not event.is_add and name_of(event.latest) == _NAME,
    )
    return Controller(
        "cluster-authentication-trust",
        NAMESPACES,
        publish,
        predicate=lambda event: event.is_add and name_of(event.latest) == _NAMESPACE,
        watches=(changes,),
        field_manager="kube-apiserver",
    )
