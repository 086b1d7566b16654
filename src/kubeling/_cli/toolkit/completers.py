"""Suggestions for a shell. They never fail and never take long: a cluster that does not answer suggests nothing."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterable

import click
from click.shell_completion import CompletionItem

from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.objects import name_of
from kubeling._client.kubeconfig import context_names
from kubeling._toolkit.async_client import AsyncClient, connect_async

_SECONDS = 5
# A shell puts a suggestion on the command line as it is.
_SHELL_SAFE = re.compile(r"[\w./:@-]+", re.ASCII)


def targets(ctx: click.Context, _: click.Parameter, typed: str) -> list[str]:
    """A kind, a name after it, or KIND/NAME."""
    words = ctx.params.get("words") or ()
    kind, slash, _name = typed.partition("/")
    if slash:
        return _starting(typed, (f"{kind}/{name}" for name in _asked(ctx, lambda client: _names(client, kind))))
    if words and "/" not in words[0]:
        return _starting(typed, _asked(ctx, lambda client: _names(client, words[0])))
    return _starting(typed, _asked(ctx, _kinds))


def namespaces(ctx: click.Context, _: click.Parameter, typed: str) -> list[str]:
    return _starting(typed, _asked(ctx, lambda client: _names(client, "namespaces")))


def contexts(ctx: click.Context, _: click.Parameter, typed: str) -> list[str]:
    try:
        return _starting(typed, context_names(ctx.params.get("kubeconfig")))
    except KubelingError:
        return []


def files(_: click.Context, __: click.Parameter, typed: str) -> list[CompletionItem]:
    return [CompletionItem(typed, type="file")]


def folders(_: click.Context, __: click.Parameter, typed: str) -> list[CompletionItem]:
    return [CompletionItem(typed, type="dir")]


def _starting(typed: str, candidates: Iterable[str]) -> list[str]:
    return sorted({word for word in candidates if word.startswith(typed) and _SHELL_SAFE.fullmatch(word)})


async def _kinds(client: AsyncClient) -> list[str]:
    return [str(resource) for resource in (await client._mapper.current()).preferred("list")]


async def _names(client: AsyncClient, kind: str) -> list[str]:
    return [name_of(obj) for obj in await client.list(kind)]


def _asked(ctx: click.Context, question: Callable[[AsyncClient], Awaitable[list[str]]]) -> list[str]:
    async def ask() -> list[str]:
        given = {flag: ctx.params.get(flag) for flag in ("kubeconfig", "context", "namespace")}
        client = connect_async(
            given["kubeconfig"], context=given["context"], namespace=given["namespace"], progress=lambda _: None
        )
        async with client, asyncio.timeout(_SECONDS):
            return await question(client)

    try:
        return asyncio.run(ask())
    except (KubelingError, TimeoutError):
        return []
