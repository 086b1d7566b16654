"""Reads what stands for one character: an escape or a class. It is written again with nothing left to the dialect."""

from __future__ import annotations

import re

from kubeling._schema.regexp.rust import rust_matcher
from kubeling._util.offload import spend

_NOTHING = r"[^\x00-\x{10FFFF}]"
_CONTROLS = {"a": 7, "f": 12, "n": 10, "r": 13, "t": 9, "v": 11}
# These hold only ASCII, unlike Rust's.
_PERL_CLASSES = {"d": "0-9", "s": r"\t\n\f\r ", "w": "0-9A-Za-z_"}
_POSIX_CLASSES = re.compile(
    r"\[:\^?(alnum|alpha|ascii|blank|cntrl|digit|graph|lower|print|punct|space|upper|word|xdigit):]"
)
# Rust also takes a name that begins with "is", and a script's code of four letters.
_UNICODE_NAME = re.compile("(?!is)[a-z]+")
_SHORT_SCRIPTS = ("ahom", "cham", "kawi", "lisu", "miao", "modi", "newa", "thai", "toto")
_OCTAL = re.compile("0[0-7]{0,2}|[1-7][0-7]{1,2}")
_HEXADECIMAL = re.compile(r"x(?:([0-9A-Fa-f]{2})|\{0*((?:10|[0-9A-Fa-f])?[0-9A-Fa-f]{1,4})})")
# As much of a malformed hexadecimal escape as Go quotes.
_MALFORMED = re.compile(r"x\{0*(?:(?:10|[0-9A-Fa-f])?[0-9A-Fa-f]{1,4})?.?|x.{0,2}|.", re.DOTALL)
# The time that Rust takes over a class grows with the square of this.
_MAX_MEMBERS = 10_000
_BAD_RANGE = "invalid character class range"


class PatternError(ValueError):
    """A regular expression is malformed. The message is Go's."""

    def __init__(self, problem: str, part: str) -> None:
        super().__init__(f"error parsing regexp: {problem}: `{part}`")


class Scanner:
    """A place in an expression. Its methods read from there, and return a class in Rust's dialect."""

    def __init__(self, source: str) -> None:
        self.source, self.at, self._last_posix_end = source, 0, source.rfind(":]")

    def take(self, text: str) -> bool:
        if is_next := self.source.startswith(text, self.at):
            self.at += len(text)
        return is_next

    def match(self, token: re.Pattern[str]) -> re.Match[str] | None:
        if found := token.match(self.source, self.at):
            self.at = found.end()
        return found

    def character(self) -> str:
        if self.source.startswith("[", self.at):
            return self._bracketed()
        return self._escaped_class() or literal(self._code_point())

    def _bracketed(self) -> str:
        start, source = self.at, self.source
        self.at += 1
        is_negated, items = self.take("^"), list[str]()
        # A bracket that comes first is a member.
        while not (items and self.take("]")):
            if self.at == len(source):
                raise PatternError("missing closing ]", source[start:])
            if len(items) == _MAX_MEMBERS:
                raise PatternError("expression too large", source)
            spend(1)
            if source.startswith("[:", self.at) and self._last_posix_end >= self.at + 2:
                if not (posix := self.match(_POSIX_CLASSES)):
                    raise PatternError(_BAD_RANGE, source[self.at : source.index(":]", self.at + 2) + 2])
                items.append(f"[{posix[0]}]")
            else:
                items.append(self._escaped_class() or self._range())
        return f"[{'^' * is_negated}{''.join(items)}]"

    def _range(self) -> str:
        start, low = self.at, self._code_point()
        if self.source[self.at + 1 : self.at + 2] in ("", "]") or not self.take("-"):
            return literal(low)
        if (high := self._code_point()) < low:
            raise PatternError(_BAD_RANGE, self.source[start : self.at])
        low, high = 0xE000 if _is_surrogate(low) else low, 0xD7FF if _is_surrogate(high) else high
        return f"{literal(low)}-{literal(high)}" if low <= high else _NOTHING

    def _escaped_class(self) -> str:
        """Returns "" if none comes next."""
        start, source = self.at, self.source
        letter = source[start + 1 : start + 2] if source.startswith("\\", start) else ""
        if members := _PERL_CLASSES.get(letter.lower()):
            self.at += 2
            return f"[{'^' * letter.isupper()}{members}]"
        if letter not in ("p", "P"):
            return ""
        self.at += 2
        if not self.take("{"):
            name, self.at = source[self.at : self.at + 1], self.at + 1
        elif (end := source.find("}", self.at)) >= 0:
            name, self.at = source[self.at : end], end + 1
        else:
            raise PatternError(_BAD_RANGE, source[start:])
        if not (members := _unicode_class(name.removeprefix("^"))):
            raise PatternError(_BAD_RANGE, source[start : self.at])
        return f"[{'^' * (letter.isupper() != name.startswith('^'))}{members}]"

    def _code_point(self) -> int:
        start, is_escape = self.at, self.take("\\")
        if not (character := self.source[self.at : self.at + 1]):
            raise PatternError("trailing backslash at end of expression", "")
        if not is_escape or (character.isascii() and not character.isalnum()):
            self.at += 1
            return ord(character)
        if character in _CONTROLS:
            self.at += 1
            return _CONTROLS[character]
        if digits := self.match(_OCTAL):
            return int(digits[0], 8)
        if digits := self.match(_HEXADECIMAL):
            return int(digits[1] or digits[2], 16)
        self.match(_MALFORMED)
        raise PatternError("invalid escape sequence", self.source[start : self.at])


def literal(code_point: int) -> str:
    return _NOTHING if _is_surrogate(code_point) else rf"\x{{{code_point:X}}}"


def _is_surrogate(code_point: int) -> bool:
    return 0xD800 <= code_point < 0xE000


def _unicode_class(name: str) -> str:
    """The members of a category or a script, or "" if there is none of that name."""
    if not _UNICODE_NAME.fullmatch(name := re.sub("[-_ ]", "", name.lower())):
        return ""
    if name in ("cs", "surrogate"):
        return _NOTHING
    properties = ("gc", "sc") if len(name) != 4 or name in _SHORT_SCRIPTS else ("gc",)
    return next(filter(rust_matcher, (rf"\p{{{property_}={name}}}" for property_ in properties)), "")
