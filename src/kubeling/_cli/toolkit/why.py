"""kubeling why and tree"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import click

from kubeling._apimachinery.text import printable, quote
from kubeling._cli.toolkit import flags
from kubeling._cli.toolkit.session import as_data, run, show_data
from kubeling._toolkit.async_client import AsyncClient
from kubeling._toolkit.resource_builder import fetch_one
from kubeling._toolkit.why.findings import DELETING, NOT_READY, READY, unseen_lines
from kubeling._toolkit.why.tree import Tree, follow_tree, marks

_COLOURS = {READY: "#2e7d32", NOT_READY: "#ef6c00", DELETING: "#c62828"}


@click.command(cls=flags.Command)
@flags.one_name
@flags.output_as("json", "yaml")
@flags.connection
def why(output: str | None, **options: Any) -> None:
    """Explain why an object is not ready, or is stuck in deletion. It changes nothing."""
    target = flags.take_target(options)
    explanation = run(options, lambda client: client.why(target))
    if output:
        show_data(as_data(explanation), output)
    else:
        click.echo(explanation)


@click.command(cls=flags.Command)
@flags.one_name
@flags.flag("-w", "--watch", help="Draw it again whenever it changes, until its root is gone.")
@flags.output_as("json", "yaml", "mermaid", "dot")
@flags.connection
def tree(watch: bool, output: str | None, **options: Any) -> None:
    """Show what an object owns, or what a namespace holds. It changes nothing."""
    target = flags.take_target(options)

    async def keep_showing(client: AsyncClient) -> None:
        op = client._operation(None)
        async with contextlib.aclosing(follow_tree(op, await fetch_one(op, target))) as trees:
            async for root in trees:
                if not output and sys.stdout.isatty():
                    click.clear()
                _show(root, output)
                click.echo("---" if output == "yaml" else "")
        click.echo(printable(f"{target} is gone"), err=True)

    if watch:
        run(options, keep_showing)
    else:
        _show(run(options, lambda client: client.tree(target)), output)


def _show(root: Tree, output: str | None) -> None:
    if output in ("json", "yaml"):
        show_data(as_data(root), output)
    elif output:
        click.echo("\n".join({"mermaid": _mermaid, "dot": _dot}[output](root)))
        for line in unseen_lines(root.unseen):
            click.echo(line, err=True)
    else:
        click.echo(root)


def _graph(root: Tree) -> tuple[dict[str, Tree], list[tuple[str, str, bool]]]:
    """Each object once, however many owners it has, and the edges with whether they block."""
    ids: dict[tuple[str, str], str] = {}
    nodes: dict[str, Tree] = {}
    edges: list[tuple[str, str, bool]] = []

    def visit(node: Tree) -> str:
        id_ = ids.setdefault((node.namespace, node.target), f"n{len(ids)}")
        nodes.setdefault(id_, node)
        edges.extend([(id_, visit(child), child.blocking) for child in node.children])
        return id_

    visit(root)
    return nodes, edges


def _mermaid(root: Tree) -> Iterator[str]:
    nodes, edges = _graph(root)
    yield "flowchart LR"
    for id_, node in nodes.items():
        yield f'  {id_}["{"<br>".join(map(_as_entities, (node.target, *marks(node))))}"]'
        yield f"  style {id_} stroke:{_COLOURS[node.state]}"
    yield from (f"  {parent} {'==>|waits for|' if blocks else '-->'} {child}" for parent, child, blocks in edges)


def _as_entities(text: str) -> str:
    return "".join(char if char.isalnum() or char in " ./:,-" else f"#{ord(char)};" for char in printable(text))


def _dot(root: Tree) -> Iterator[str]:
    nodes, edges = _graph(root)
    yield from ("digraph {", "  rankdir=LR;", "  node [shape=box];")
    for id_, node in nodes.items():
        label = r"\n".join(quote(printable(line))[1:-1] for line in (node.target, *marks(node)))
        yield f'  {id_} [label="{label}", color="{_COLOURS[node.state]}"];'
    for parent, child, blocks in edges:
        yield f"  {parent} -> {child}" + (' [label="waits for", style=bold];' if blocks else ";")
    yield "}"
