"""The flags that describe simulated nodes. A command gets them all as one argument, `nodes`."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, cast

import click

from kubeling._cli.parameters import F, WholeNumber, pairs


def node_flags(command: F) -> F:
    repeated = functools.partial(click.option, multiple=True)

    @click.option("--nodes", type=WholeNumber(0), default=3, show_default=True, metavar="N", help="Simulated nodes.")
    @repeated("--node-label", callback=pairs, metavar="KEY=VALUE", help="A label for every node. May be repeated.")
    @repeated(
        "--node-capacity",
        callback=pairs,
        metavar="RESOURCE=AMOUNT",
        help="Their capacity, as in cpu=4. May be repeated.",
    )
    @repeated("--node-taint", metavar="KEY[=VALUE]:EFFECT", help="A taint for every node. May be repeated.")
    @functools.wraps(command)
    def with_nodes(
        *, nodes: int, node_label: dict[str, str], node_capacity: dict[str, str], node_taint: Sequence[str], **rest: Any
    ) -> Any:
        from kubeling._kubelet.node import Node, NodeError

        try:
            node = Node(labels=node_label, capacity=node_capacity, taints=node_taint)
        except NodeError as error:
            raise click.UsageError(str(error)) from None
        return command(nodes=[node] * nodes, **rest)

    return cast(F, with_nodes)
