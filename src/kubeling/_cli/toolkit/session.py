"""Connects a command to its cluster, and runs it."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from kubeling._cli.toolkit.reporting import Reporter
from kubeling._client.remote import REQUEST_SECONDS
from kubeling._toolkit.async_client import AsyncClient, connect_async
from kubeling._toolkit.changes import Change
from kubeling._util.loop_thread import new_event_loop

T = TypeVar("T")


def run(options: dict[str, Any], work: Callable[[AsyncClient], Awaitable[T]], reporter: Reporter | None = None) -> T:
    """Before `work` begins, takes out of `options` the connection's flags, and a timeout that was not given.

    The namespace stays, since a `-n` is held to stricter rules as a call's keyword than as a client's default.
    """
    if options.get("timeout", 0) is None:
        del options["timeout"]
    options["namespace"] = options["namespace"] or None
    reporter = reporter or Reporter("none")
    client = connect_async(
        options.pop("kubeconfig"),
        context=options.pop("context"),
        namespace=options["namespace"],
        request_timeout=options.pop("request_timeout") or REQUEST_SECONDS,
        progress=reporter,
    )

    async def main() -> T:
        async with client:
            return await work(client)

    with reporter, asyncio.Runner(loop_factory=new_event_loop) as runner:
        return runner.run(main())


def perform(method: Callable[..., Awaitable[Change | Sequence[Change]]], *args: Any, **options: Any) -> None:
    """Calls a method of the client, whose keywords are a command's remaining flags, and reports its changes."""
    reporter = Reporter(options.pop("output"), options.get("dry_run"))
    result = run(options, lambda client: method(client, *args, **options), reporter)
    reporter.finish([result] if isinstance(result, Change) else result)
