"""Lays out the sections of a plan's report: as plain text, in colour, or as Markdown."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import click

from kubeling._apimachinery.text import printable
from kubeling._toolkit.changed_fields import ADDED, ALTERED, REMOVED, FieldLine

REPLACING, PROBLEM, UNMARKED = "±", "!", " "

_COLOURS = {ADDED: "green", REMOVED: "red", ALTERED: "yellow", REPLACING: "magenta", PROBLEM: "red"}
# In a `diff` block, only these marks have a colour.
_DIFF_MARKS = {ALTERED: "!", REPLACING: "!"}
_MOST_FIELD_LINES = 40
# GitHub takes 65,536 characters in a comment. The rest is left for the poster's own heading.
_MOST_MARKDOWN_BYTES = 60_000
_MOST_MARKDOWN_COLUMNS = 500
# The entries of a section, and the field lines of an entry, that are tried in turn until the Markdown fits.
_ABRIDGEMENTS = (*((2048, lines) for lines in (_MOST_FIELD_LINES, 10, 3)), *((2**n, 0) for n in range(11, -1, -1)))


class ReportEntry(NamedTuple):
    """One line of a section, and the changed fields under it."""

    mark: str
    text: str
    fields: Sequence[FieldLine] = ()


class ReportSection(NamedTuple):
    """A heading, which never holds an object's text, and the entries under it."""

    heading: str
    entries: Sequence[ReportEntry]


def text_lines(sections: Sequence[ReportSection]) -> Iterator[str]:
    for heading, entries in sections:
        yield f"{heading}:"
        for entry in entries:
            yield printable(f"  {entry.text}")
            yield from (printable(f"      {mark} {text}") for mark, text in _fields(entry, _MOST_FIELD_LINES))


def terminal_lines(sections: Sequence[ReportSection]) -> Iterator[str]:
    for heading, entries in sections:
        yield click.style(f"{heading}:", bold=True)
        for entry in entries:
            yield _coloured("  ", entry.mark, entry.text)
            yield from (_coloured("      ", mark, text) for mark, text in _fields(entry, _MOST_FIELD_LINES))
        yield ""


def markdown(summary: str, sections: Sequence[ReportSection]) -> str:
    """Every section is kept. To fit, fields are left out first, and then the ends of the longest sections."""
    for most_entries, most_fields in _ABRIDGEMENTS:
        blocks = (_block(section, most_entries, most_fields) for section in sections)
        text = "\n\n".join([f"### {summary}", *blocks])
        if len(text.encode()) <= _MOST_MARKDOWN_BYTES:
            break
    return text


def _block(section: ReportSection, most_entries: int, most_fields: int) -> str:
    """Inside a fence nothing is markup or a mention, and only as long a run of backticks can close it."""
    lines = []
    for entry in section.entries[:most_entries]:
        lines.append(_diff_line(entry.mark, entry.text))
        lines += [_diff_line(mark, f"    {text}") for mark, text in _fields(entry, most_fields) if most_fields]
    if len(section.entries) > most_entries:
        lines.append(f"  and {len(section.entries) - most_entries} more")
    body = "\n".join(lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    is_cut = not most_fields and any(entry.fields for entry in section.entries)
    return f"**{section.heading}**{' (fields left out, to fit)' if is_cut else ''}\n\n{fence}diff\n{body}\n{fence}"


def _diff_line(mark: str, text: str) -> str:
    line = f"{_DIFF_MARKS.get(mark, mark)} {printable(text)}"
    return line if len(line) <= _MOST_MARKDOWN_COLUMNS else f"{line[:_MOST_MARKDOWN_COLUMNS]}…"


def _fields(entry: ReportEntry, most: int) -> Sequence[FieldLine]:
    if len(entry.fields) <= most + 1:
        return entry.fields
    return [*entry.fields[:most], FieldLine(UNMARKED, f"and {len(entry.fields) - most} more lines, which diff shows")]


def _coloured(indent: str, mark: str, text: str) -> str:
    line = printable(f"{mark} {text}")
    return indent + (click.style(line, fg=_COLOURS[mark]) if mark in _COLOURS else line)
