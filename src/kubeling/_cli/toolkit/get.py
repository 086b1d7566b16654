"""kubeling get"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import click

from kubeling._apimachinery.errors import NotFoundError, not_found, raise_all
from kubeling._apimachinery.jsonpath import JsonPathError, JsonPathTemplate, as_text
from kubeling._apimachinery.objects import Obj, dig, name_of, with_metadata
from kubeling._apimachinery.resources import Ref, Resource
from kubeling._apimachinery.text import printable, quote
from kubeling._cli.toolkit import flags
from kubeling._cli.toolkit.session import run, show_columns, show_data
from kubeling._toolkit.async_client import AsyncClient
from kubeling._toolkit.changes import target_name
from kubeling._toolkit.errors import UnknownKindError, UsageError
from kubeling._toolkit.operation import ResourceObject
from kubeling._toolkit.resource_builder import ResolvedTarget, Target, fetch, select


@click.command(cls=flags.Command)
@flags.targets
@click.option("--applyset", metavar="[KIND/]NAME", help="Show this set's members, their readiness and their drift.")
@click.option("-o", "--output", default="", metavar="FORMAT", help="wide, json, yaml, name or jsonpath=TEMPLATE.")
@flags.flag("--no-headers", help="Leave out the tables' headings.")
@flags.flag("--show-labels", help="Add a column of labels.")
@flags.flag("--show-managed-fields", help="Keep managedFields in JSON and YAML.")
@flags.flag("--ignore-not-found", help="Say nothing of an object that does not exist.")
@flags.connection
def get(
    output: str, no_headers: bool, show_labels: bool, show_managed_fields: bool, ignore_not_found: bool, **options: Any
) -> None:
    """Print objects, in the server's own tables or as data.

    `get applysets` lists the sets, and `get applyset NAME` is the same as `get --applyset NAME`.
    """
    show = None if output in ("", "wide") else _printer(output, show_managed_fields)
    applyset = options.pop("applyset")
    targets = flags.take_targets(options, required=applyset is None)

    async def work(client: AsyncClient) -> list[Ref]:
        if applyset is not None or await _names_sets(client, targets):
            await _get_sets(client, applyset, targets, output, options, headers=not no_headers)
            return []
        op = client._operation(options.pop("namespace"))
        selections = await select(op, targets, all=True, **options)
        if show:
            found, missing = await fetch(op, selections)
            single = len(selections) == 1 and bool(selections[0].ref.name)
            if found or not single:
                show(found, single)
            return missing
        tables, missing = await _tables(client, selections)
        several = len({target.ref.resource for target in selections}) > 1
        wide, namespaces = output == "wide", options["all_namespaces"]
        for index, (resource, table) in enumerate(tables.items()):
            lines = _lines(resource, table, wide=wide, namespaces=namespaces, kinds=several, labels=show_labels)
            click.echo("\n" if index and not no_headers else "", nl=False)
            show_columns(lines[1:] if no_headers else lines)
        if not (tables or missing or ignore_not_found):
            namespace = selections[0].ref.namespace
            where = f" in {namespace} namespace." if namespace else ""
            click.echo(printable(f"No resources found{where}"), err=True)
        return missing

    missing = run(options, work)
    if not ignore_not_found:
        raise_all([not_found(ref.resource, ref.name) for ref in missing])


async def _names_sets(client: AsyncClient, targets: Sequence[Target]) -> bool:
    """Sets are no kind of the server's, and one of its own that has the name comes first."""
    kind = targets[0].partition("/")[0].lower() if isinstance(targets[0], str) else ""
    if kind not in ("applyset", "applysets"):
        return False
    try:
        await client._mapper.named(kind)
    except UnknownKindError:
        return True
    return False


async def _get_sets(
    client: AsyncClient, name: str | None, targets: Sequence[Target], output: str, options: Obj, *, headers: bool
) -> None:
    from kubeling._cli.toolkit.applysets import show_members, show_sets

    if len(targets) + (name is not None) > 1 or options["selector"] or options["field_selector"]:
        raise UsageError("ask for one set, or for all sets, with no selector and no other object")
    if output.startswith("jsonpath"):
        raise UsageError("for sets, -o takes json, yaml or name")
    name = str(targets[0]).partition("/")[2] or None if targets else name
    if name is None:
        everywhere = options["all_namespaces"]
        sets = await client.applysets(all_namespaces=everywhere)
        show_sets(sets, output, namespace="" if everywhere else client.namespace, headers=headers)
    elif options["all_namespaces"]:
        raise UsageError("a set is named by its parent's namespace, so -A cannot apply")
    else:
        show_members(await client.members(name), output, headers=headers)


def _printer(output: str, managed_fields: bool) -> Callable[[Sequence[ResourceObject], bool], None]:
    form, _, text = output.partition("=")
    if output not in ("json", "yaml", "name") and not (form == "jsonpath" and text):
        raise UsageError(f"-o takes wide, json, yaml, name or jsonpath=TEMPLATE, not {quote(output)}")
    try:
        template = JsonPathTemplate(text)
    except JsonPathError as error:
        raise UsageError(str(error)) from None

    def show(found: Sequence[ResourceObject], single: bool) -> None:
        whole = managed_fields or form == "jsonpath"
        items = [item.object if whole else with_metadata(item.object, managedFields=None) for item in found]
        listing = {"apiVersion": "v1", "kind": "List", "items": items, "metadata": {"resourceVersion": ""}}
        data = items[0] if single else listing
        if form == "name":
            show_columns([[_qualified(item.resource, item.ref.name)] for item in found])
        elif form == "jsonpath":
            # Without `color`, click would cut escape sequences out of a value that goes to a pipe.
            click.echo(template.render(data), nl=False, color=True)
        else:
            show_data(data, form)

    return show


async def _tables(client: AsyncClient, selections: Sequence[ResolvedTarget]) -> tuple[dict[Resource, Obj], list[Ref]]:
    """One table for each kind that has rows, and the names that nothing has."""
    tables: defaultdict[Resource, Obj] = defaultdict(lambda: {"rows": []})
    missing = []
    for target in selections:
        try:
            table = await client._api.table(*target.ref, labels=target.labels, fields=target.fields)
        except NotFoundError:
            if not target.ref.name:
                raise
            missing.append(target.ref)
            continue
        if table.get("kind") != "Table":
            table = _names_only(table.get("items", [table]))
        if table.get("rows"):
            tables[target.ref.resource] = {**table, "rows": tables[target.ref.resource]["rows"] + table["rows"]}
    return tables, missing


def _names_only(objects: Sequence[Obj]) -> Obj:
    """A table of names, for an aggregated API that has no tables."""
    rows = [{"cells": [name_of(obj)], "object": obj} for obj in objects]
    return {"columnDefinitions": [{"name": "Name", "format": "name"}], "rows": rows}


def _lines(
    resource: Resource, table: Obj, *, wide: bool, namespaces: bool, kinds: bool, labels: bool
) -> list[list[str]]:
    columns = {
        index: column for index, column in enumerate(table["columnDefinitions"]) if wide or not column.get("priority")
    }
    namespaces = namespaces and resource.namespaced
    lines = [["NAMESPACE"] * namespaces + [column["name"].upper() for column in columns.values()] + ["LABELS"] * labels]
    for row in table["rows"]:
        metadata = dig(row, "object", "metadata", default={})
        texts = ["" if cell is None else as_text(cell) for cell in row["cells"]]
        cells = [
            _qualified(resource, text) if kinds and columns[index].get("format") == "name" else text
            for index, text in enumerate(texts)
            if index in columns
        ]
        pairs = ",".join(f"{key}={value}" for key, value in sorted(metadata.get("labels", {}).items()))
        lines.append([metadata.get("namespace", "")] * namespaces + cells + [pairs or "<none>"] * labels)
    return lines


def _qualified(resource: Resource, name: str) -> str:
    return target_name(resource.group, resource.kind, name)
