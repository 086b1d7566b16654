"""An expression as instructions, and the machine that follows all their paths at once (Thompson's and Pike's)."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from enum import Enum
from functools import lru_cache

from msgspec import Struct

from kubeling._schema.regexp.rust import rust_matcher
from kubeling._util.offload import spend


class Assertion(Enum):
    """A condition on a place in the text. The value is its spelling in Rust's dialect."""

    TEXT_START, TEXT_END = r"\A", r"\z"
    LINE_START, LINE_END = "(?m:^)", "(?m:$)"
    WORD_BOUNDARY, NO_WORD_BOUNDARY = r"(?-u:\b)", r"(?-u:\B)"

    def holds(self, before: str, after: str) -> bool:
        """Each is a character, or "" at that end of the text."""
        match self:
            case Assertion.TEXT_START | Assertion.LINE_START:
                return not before or (before == "\n" and self is Assertion.LINE_START)
            case Assertion.TEXT_END | Assertion.LINE_END:
                return not after or (after == "\n" and self is Assertion.LINE_END)
        return (_is_word(before) != _is_word(after)) == (self is Assertion.WORD_BOUNDARY)


# A class that takes one character, a condition, or the distances of the next instructions, the preferred one first.
Instruction = str | Assertion | tuple[int, ...]


class Expression(Struct, frozen=True):
    """A regular expression or a part of one, both in Rust's dialect and as instructions."""

    rust: str
    code: Sequence[Instruction]
    can_be_empty: bool
    # The largest product of nested repeat counts.
    repeats: int = 1


def single(instruction: str | Assertion) -> Expression:
    if isinstance(instruction, Assertion):
        return Expression(instruction.value, [instruction], can_be_empty=True)
    return Expression(instruction, [instruction], can_be_empty=False)


def sequence(parts: Sequence[Expression]) -> Expression:
    return Expression(
        "".join(part.rust for part in parts),
        [instruction for part in parts for instruction in part.code],
        all(part.can_be_empty for part in parts),
        max((part.repeats for part in parts), default=1),
    )


def choice(parts: Sequence[Expression]) -> Expression:
    if len(parts) == 1:
        return parts[0]
    code: list[Instruction] = []
    size = sum(len(part.code) + 2 for part in parts) - 2
    for part in parts[:-1]:
        code += [(1, len(part.code) + 2), *part.code]
        code.append((size - len(code),))
    return Expression(
        f"(?:{'|'.join(part.rust for part in parts)})",
        [*code, *parts[-1].code],
        any(part.can_be_empty for part in parts),
        max(part.repeats for part in parts),
    )


def repetition(part: Expression, least: int, most: int | None, *, is_lazy: bool) -> Expression:
    def fork(again: int, onward: int) -> Instruction:
        return (onward, again) if is_lazy else (again, onward)

    body, size = list(part.code), len(part.code)
    if most is not None:
        code = body * least
        for left in range(most - least, 0, -1):
            code += [fork(1, left * (size + 1)), *body]
    elif least:
        code = [*body * least, fork(-size, 1)]
    elif part.can_be_empty:
        # As a plain loop, a body that matches nothing would lose its preference for that.
        code = [fork(1, size + 2), *body, fork(-size, 1)]
    else:
        code = [fork(1, size + 2), *body, (-size - 1,)]
    repeats = 1 if most == 0 else part.repeats * max(most or least, 1)
    # Rust is only asked whether there is a match, on which laziness has no bearing.
    rust = f"(?:{part.rust}){{{least},{'' if most is None else most}}}"
    return Expression(rust, code, part.can_be_empty or not least, repeats)


def search(code: Sequence[Instruction], text: str, start: int) -> tuple[int, int] | None:
    """Where the leftmost match from `start` on begins and ends. Of several, it is the one that Perl would choose."""
    found = None
    # Each path is at an instruction, and began at a place in the text. The preferred ones come first.
    paths: list[tuple[int, int]] = []
    for at in range(start, len(text) + 1):
        if not found:
            paths.append((0, at))
        elif not paths:
            break
        character, visited, surviving = text[at : at + 1], set[int](), []
        for counter, began in _advanced(code, paths, text[at - 1] if at else "", character, visited):
            if counter == len(code):
                found = began, at
                break
            if character and _is_member(character, code[counter]):
                surviving.append((counter + 1, began))
        paths = surviving
        spend(len(visited))
    return found


def _advanced(
    code: Sequence[Instruction], paths: list[tuple[int, int]], before: str, after: str, visited: set[int]
) -> Iterator[tuple[int, int]]:
    """The paths after every step that takes no character. Only the first to reach an instruction goes on."""
    for first, began in paths:
        waiting = [first]
        while waiting:
            if (counter := waiting.pop()) in visited:
                continue
            visited.add(counter)
            if counter == len(code) or isinstance(instruction := code[counter], str):
                yield counter, began
            elif isinstance(instruction, tuple):
                waiting += [counter + distance for distance in reversed(instruction)]
            elif instruction.holds(before, after):
                waiting.append(counter + 1)


@lru_cache(maxsize=2**14)
def _is_member(character: str, members: str) -> bool:
    matches = rust_matcher(members)
    return matches is not None and matches(character)


def _is_word(character: str) -> bool:
    return character == "_" or (character.isascii() and character.isalnum())
