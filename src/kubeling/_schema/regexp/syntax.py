"""Reads an expression's structure: its groups, flags, alternatives and repetitions (regexp/syntax)."""

from __future__ import annotations

import re

from msgspec import Struct

from kubeling._schema.regexp.characters import PatternError, Scanner, literal
from kubeling._schema.regexp.program import Assertion, Expression, choice, repetition, sequence, single
from kubeling._util.offload import spend

_MAX_REPEATS, _MAX_DEPTH, _MAX_INSTRUCTIONS = 1000, 1000, 200_000
_REPETITION = re.compile(
    r"(?P<count>[*+?]|\{(?P<least>0|[1-9][0-9]*)(?P<comma>,(?P<most>0|[1-9][0-9]*)?)?})(?P<lazy>\?)?"
)
_COUNTS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_NAMED_GROUP = re.compile(r"\(\?P?<(?=.)(?P<name>[^>]*)(?P<end>>?)", re.DOTALL)
_NAME = re.compile(r"\w+", re.ASCII)
_FLAGS = re.compile(r"\(\?(?P<on>[imsU]*)(?:-(?P<off>[imsU]*))?(?P<end>.?)", re.DOTALL)
_QUOTED = re.compile(r"\\Q(.*?)(?:\\E|\Z)", re.DOTALL)
_ASSERTION = re.compile(r"[$^]|\\[ABbz]")
_ASSERTIONS = {
    "^": Assertion.TEXT_START,
    "$": Assertion.TEXT_END,
    r"\A": Assertion.TEXT_START,
    r"\z": Assertion.TEXT_END,
    r"\b": Assertion.WORD_BOUNDARY,
    r"\B": Assertion.NO_WORD_BOUNDARY,
}
_MULTILINE_ASSERTIONS = _ASSERTIONS | {"^": Assertion.LINE_START, "$": Assertion.LINE_END}


class _Group(Struct):
    """A group that is still open: its flags, its finished alternatives, and the parts of the last one."""

    flags: frozenset[str]
    alternatives: list[Expression] = []
    parts: list[Expression] = []

    def whole(self) -> Expression:
        return choice([*self.alternatives, sequence(self.parts)])


def parse(source: str) -> Expression:
    """Raises `PatternError`."""
    return _Parser(source).parse()


class _Parser:
    """The reader of one expression."""

    def __init__(self, source: str) -> None:
        self._source, self._scanner = source, Scanner(source)
        self._group, self._enclosing = _Group(frozenset()), list[_Group]()
        self._size = 0

    def parse(self) -> Expression:
        previous = None
        while self._scanner.at < len(self._source):
            if operator := self._scanner.match(_REPETITION):
                self._repeat(operator, previous)
            else:
                self._read_other()
            previous = operator
        if self._enclosing:
            raise PatternError("missing closing )", self._source)
        return self._group.whole()

    def _read_other(self) -> None:
        scanner, group = self._scanner, self._group
        if named := scanner.match(_NAMED_GROUP):
            if not (named["end"] and _NAME.fullmatch(named["name"])):
                raise PatternError("invalid named capture", named[0])
            self._open(group.flags)
        elif flags := scanner.match(_FLAGS):
            if flags["end"] not in (":", ")") or flags["off"] == "":
                raise PatternError("invalid or unsupported Perl syntax", flags[0])
            changed = group.flags.union(flags["on"]).difference(flags["off"] or "")
            if flags["end"] == ":":
                self._open(changed)
            else:
                group.flags = changed
        elif scanner.take("("):
            self._open(group.flags)
        elif scanner.take(")"):
            if not self._enclosing:
                raise PatternError("unexpected )", self._source)
            self._group = self._enclosing.pop()
            self._group.parts.append(group.whole())
        elif scanner.take("|"):
            self._grow(2)
            group.alternatives.append(sequence(group.parts))
            group.parts = []
        elif assertion := scanner.match(_ASSERTION):
            self._add((_MULTILINE_ASSERTIONS if "m" in group.flags else _ASSERTIONS)[assertion[0]])
        elif quoted := scanner.match(_QUOTED):
            for character in quoted[1]:
                self._add(literal(ord(character)))
        elif scanner.take("."):
            self._add("(?s:.)" if "s" in group.flags else r"[^\n]")
        else:
            self._add(scanner.character())

    def _open(self, flags: frozenset[str]) -> None:
        if len(self._enclosing) == _MAX_DEPTH:
            raise PatternError("expression nests too deeply", self._source)
        self._enclosing.append(self._group)
        self._group = _Group(flags)

    def _add(self, instruction: str | Assertion) -> None:
        self._grow(1)
        is_folded = "i" in self._group.flags and isinstance(instruction, str)
        self._group.parts.append(single(f"(?i:{instruction})" if is_folded else instruction))

    def _repeat(self, operator: re.Match[str], previous: re.Match[str] | None) -> None:
        least, most = _counts(operator)
        if previous:
            raise PatternError("invalid nested repetition operator", previous[0] + operator[0])
        if not self._group.parts:
            raise PatternError("missing argument to repetition operator", operator[0])
        part, copies = self._group.parts.pop(), max(most or least, 1)
        if part.repeats * copies > _MAX_REPEATS:
            raise PatternError("invalid repeat count", operator[0])
        self._grow((len(part.code) + 1) * copies - len(part.code))
        is_lazy = bool(operator["lazy"]) != ("U" in self._group.flags)
        self._group.parts.append(repetition(part, least, most, is_lazy=is_lazy))

    def _grow(self, instructions: int) -> None:
        spend(instructions)
        self._size += instructions
        if self._size > _MAX_INSTRUCTIONS:
            raise PatternError("expression too large", self._source)


def _counts(operator: re.Match[str]) -> tuple[int, int | None]:
    if counts := _COUNTS.get(operator["count"]):
        return counts
    # Five digits are enough to be too many.
    least = int(operator["least"][:5])
    most = int(operator["most"][:5]) if operator["most"] else None if operator["comma"] else least
    if least > _MAX_REPEATS or (most is not None and not least <= most <= _MAX_REPEATS):
        raise PatternError("invalid repeat count", operator["count"])
    return least, most
