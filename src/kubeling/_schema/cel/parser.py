"""Splits an expression into tokens, parses them into a syntax tree, and expands macros."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple, NoReturn, TypeVar

from kubeling._schema.cel import ast
from kubeling._schema.cel.values import UInt

T = TypeVar("T")

_MAX_LENGTH = 100_000
RESERVED = frozenset(
    "as break const continue else false for function if import in let loop package namespace null return true var "  # noqa: SIM905
    "void while".split()
)
_CONSTANTS = {"true": True, "false": False, "null": None}
_OPERATORS_LOOSEST_FIRST = (("||",), ("&&",), ("<", "<=", ">", ">=", "==", "!=", "in"), ("+", "-"), ("*", "/", "%"))
_PRECEDENCE = {symbol: level for level, symbols in enumerate(_OPERATORS_LOOSEST_FIRST, 1) for symbol in symbols}
# Maps a macro's name and argument count to its number of variables. If two arguments follow, the first is a condition.
_MACROS = {
    **{(name, 2): 1 for name in ("all", "exists", "exists_one", "map", "filter", "optMap", "optFlatMap")},
    ("map", 3): 1,
    **{(name, 3): 2 for name in ("all", "exists", "exists_one", "existsOne")},
    **{(name, count): 2 for name in ("transformList", "transformMap", "transformMapEntry") for count in (3, 4)},
}
_OPERANDS = (
    "{'[', '{', '(', '.', '-', '!', 'true', 'false', 'null', NUM_FLOAT, NUM_INT, NUM_UINT, STRING, BYTES, IDENTIFIER}"
)
_ESCAPE = r"""\\(?:[abfnrtv"'\\?`]|[xX][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|[0-3][0-7]{2})"""
_RAW = "|".join([*(f"{q * 3}.*?{q * 3}" for q in "\"'"), *(rf"{q}[^{q}\n\r]*{q}" for q in "\"'")])
_TRIPLE_QUOTED = "|".join(rf"{q * 3}(?:{_ESCAPE}|[^\\])*?{q * 3}" for q in "\"'")
_QUOTED = "|".join(rf"{q}(?:{_ESCAPE}|[^\\{q}\n\r])*{q}" for q in "\"'")
_TOKEN = re.compile(
    rf"(?P<space>[ \t\r\n\f]+|//[^\n]*)|(?P<text>[bB]?(?:[rR](?:{_RAW})|{_TRIPLE_QUOTED}|{_QUOTED}))"
    r"|(?P<double>\d*\.\d+(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+)|(?P<integer>(?:0x[0-9a-fA-F]+|\d+)[uU]?)"
    r"|(?P<symbol>(?:in|true|false|null)\b|[=!<>]=|&&|\|\||[-+*/%!<>?:.,()\[\]{}])|(?P<name>[A-Za-z_]\w*)",
    re.ASCII | re.DOTALL,
)
_CONTROLS = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))
_END = "<EOF>"


def parse(source: str, *, binds: bool) -> ast.Expr:
    """Raises `CompileError`, or RecursionError."""
    if len(source) > _MAX_LENGTH:
        problem = f"expression code point size exceeds limit: size: {len(source)}, limit {_MAX_LENGTH}"
        raise ast.CompileError("", [(0, problem)])
    return _CelParser(source, binds).parse()


class _CelParser:
    """A recursive-descent parser for one expression."""

    def __init__(self, source: str, binds: bool) -> None:
        self._source, self._binds = source, binds
        # The tokens are a stack, with the next one on top.
        self._tokens = list(_tokenize(source))[::-1]

    def parse(self) -> ast.Expr:
        node = self._expression()
        self._expect(_END)
        return node

    def _expression(self) -> ast.Expr:
        node = self._binary(1)
        if operator := self._accept("?"):
            chosen = self._binary(1)
            self._expect(":")
            return ast.CallExpr(operator.offset, "_?_:_", [node, chosen, self._expression()])
        return node

    def _binary(self, min_precedence: int) -> ast.Expr:
        node = self._unary()
        while (precedence := _PRECEDENCE.get(self._tokens[-1].kind, 0)) >= min_precedence:
            symbol, _, offset = self._tokens.pop()
            right = self._binary(precedence + 1)
            if symbol not in ("||", "&&"):
                node = ast.CallExpr(offset, "@in" if symbol == "in" else f"_{symbol}_", [node, right])
            elif isinstance(node, ast.LogicalOp) and node.decisive == (symbol == "||"):
                node.operands.append(right)
            else:
                node = ast.LogicalOp(offset, symbol == "||", [node, right])
        return node

    def _unary(self) -> ast.Expr:
        symbol, _, offset = self._tokens[-1]
        count = 0
        while symbol in ("!", "-") and self._accept(symbol):
            count += 1
        if symbol == "-" and count % 2 and self._tokens[-1].kind in ("integer", "double"):
            return self._suffixes(self._number(self._tokens.pop(), -1))
        is_negated_too = symbol == "!" and self._tokens[-1].kind == "-"
        node = self._unary() if is_negated_too else self._suffixes(self._primary())
        return ast.CallExpr(offset, f"{symbol}_", [node]) if count % 2 else node

    def _suffixes(self, node: ast.Expr) -> ast.Expr:
        while operator := self._accept(".") or self._accept("["):
            is_optional = bool(self._accept("?"))
            if operator.kind == "[":
                node = ast.CallExpr(operator.offset, "_[?_]" if is_optional else "_[_]", [node, self._expression()])
                self._expect("]")
                continue
            kind, name, offset = self._tokens.pop()
            if kind != "name":
                self._fail(offset, f"Syntax error: no viable alternative at input '.{name.replace(_END, '')}'")
            if not is_optional and (opening := self._accept("(")):
                node = self._member_call(opening.offset, node, name, self._series(self._expression, ")"))
            else:
                node = ast.Select(operator.offset, node, name, is_optional)
        return node

    def _primary(self) -> ast.Expr:
        token = self._tokens.pop()
        match token.kind:
            case "integer" | "double":
                return self._number(token, 1)
            case "text":
                try:
                    return ast.Literal(token.offset, _text_value(token.text))
                except ValueError as error:
                    self._fail(token.offset, str(error))
            case "true" | "false" | "null":
                return ast.Literal(token.offset, _CONSTANTS[token.kind])
            case "(":
                node = self._expression()
                self._expect(")")
                return node
            case "[":
                return ast.Aggregate(token.offset, False, self._series(lambda: self._entry(is_map=False), "]"))
            case "{":
                return ast.Aggregate(token.offset, True, self._series(lambda: self._entry(is_map=True), "}"))
        if token.kind not in ("name", "."):
            self._fail(token.offset, f"Syntax error: mismatched input '{token.text}' expecting {_OPERANDS}")
        return self._name_or_call(token if token.kind == "name" else self._expect("name"))

    def _number(self, token: _Token, sign: int) -> ast.Expr:
        if token.kind == "double":
            if math.isinf(float(token.text)):
                self._fail(token.offset, "invalid double literal")
            return ast.Literal(token.offset, sign * float(token.text))
        digits = token.text.rstrip("uU")
        number = sign * int(digits, 16 if "x" in digits else 10) if len(digits) < 100 else 2**64
        if digits == token.text:
            if not -(2**63) <= number < 2**63:
                self._fail(token.offset, "invalid int literal")
            return ast.Literal(token.offset, number)
        if abs(number) >= 2**64:
            self._fail(token.offset, "invalid uint literal")
        literal = ast.Literal(token.offset, UInt(abs(number)))
        return literal if sign > 0 else ast.CallExpr(token.offset - 1, "-_", [literal])

    def _name_or_call(self, token: _Token) -> ast.Expr:
        if token.text in RESERVED:
            self._fail(token.offset, f"reserved identifier: {token.text}")
        opening = self._accept("(")
        if opening is None:
            return ast.Ident(token.offset, token.text)
        arguments = self._series(self._expression, ")")
        if token.text != "has" or len(arguments) != 1:
            return ast.CallExpr(opening.offset, token.text, arguments)
        tested = arguments[0]
        if not isinstance(tested, ast.Select) or tested.is_optional or tested.is_test:
            self._fail(tested.offset, "invalid argument to has() macro")
        return ast.Select(opening.offset, tested.operand, tested.name, is_test=True)

    def _member_call(self, offset: int, receiver: ast.Expr, name: str, arguments: list[ast.Expr]) -> ast.Expr:
        count = _MACROS.get((name, len(arguments)))
        if self._binds and (name, len(arguments)) == ("bind", 3) and receiver == ast.Ident(receiver.offset, "cel"):
            count, receiver = 1, arguments.pop(1)
        if count is None:
            return ast.CallExpr(offset, name, [receiver, *arguments], is_member=True)
        variables: list[str] = []
        for argument in arguments[:count]:
            if not isinstance(argument, ast.Ident):
                self._fail(argument.offset, "argument must be a simple name")
            if argument.name in variables:
                self._fail(argument.offset, f"duplicate variable name: {argument.name}")
            variables.append(argument.name)
        if name == "filter":
            return ast.Comprehension(offset, "map", receiver, variables, arguments[1], arguments[0])
        condition = arguments[count] if len(arguments) == count + 2 else None
        macro = name.replace("existsOne", "exists_one")
        return ast.Comprehension(offset, macro, receiver, variables, condition, arguments[-1])

    def _entry(self, *, is_map: bool) -> ast.AggregateEntry:
        is_optional, key = bool(self._accept("?")), None
        if is_map:
            key = self._expression()
            self._expect(":")
        return ast.AggregateEntry(key, self._expression(), is_optional)

    def _series(self, read: Callable[[], T], closing: str) -> list[T]:
        """Comma-separated items up to `closing`. A literal may end in a comma, and a call may not."""
        items: list[T] = []
        while self._tokens[-1].kind != closing or (items and closing == ")"):
            items.append(read())
            if not self._accept(","):
                break
        self._expect(closing)
        return items

    def _accept(self, kind: str) -> _Token | None:
        return self._tokens.pop() if self._tokens[-1].kind == kind else None

    def _expect(self, kind: str) -> _Token:
        found = self._tokens[-1]
        if found.kind != kind:
            wanted = {_END: _END, "name": "IDENTIFIER"}.get(kind, f"'{kind}'")
            if found.kind == _END and kind != ":":
                self._fail(found.offset, f"Syntax error: missing {wanted} at '{_END}'")
            problem = "extraneous" if found.kind != _END and self._tokens[-2].kind == kind else "mismatched"
            self._fail(found.offset, f"Syntax error: {problem} input '{found.text}' expecting {wanted}")
        return self._tokens.pop()

    def _fail(self, offset: int, problem: str) -> NoReturn:
        raise ast.CompileError(self._source, [(offset, problem)])


class _Token(NamedTuple):
    """One token of an expression. The `kind` of a symbol or a keyword is its text."""

    kind: str
    text: str
    offset: int


def _tokenize(source: str) -> Iterator[_Token]:
    offset = 0
    while offset < len(source):
        match = _TOKEN.match(source, offset)
        if match is None:
            text = _unrecognized(source[offset:])
            raise ast.CompileError(source, [(offset, f"Syntax error: token recognition error at: '{text}'")])
        if match.lastgroup != "space":
            yield _Token(match[0] if match.lastgroup == "symbol" else str(match.lastgroup), match[0], offset)
        offset = match.end()
    yield _Token(_END, _END, offset)


def _unrecognized(rest: str) -> str:
    """The text that a lexer error quotes: all of an unclosed string, or half an operator and the next character."""
    return rest if rest[0] in "\"'" else rest[:2] if rest[0] in "=&|" else rest[0]


def _text_value(literal: str) -> str | bytes:
    """The value of a string or bytes literal. Raises ValueError."""
    quoted = literal.lstrip("bBrR")
    prefix = literal[: -len(quoted)].lower()
    width = 3 if len(quoted) >= 6 and quoted[0] * 3 == quoted[:3] else 1
    text = quoted[width:-width].replace("\r\n", "\n").replace("\r", "\n")
    # As Latin-1, bytes can be unescaped like text.
    text = text.encode().decode("latin-1") if "b" in prefix else text
    if "r" not in prefix:
        text = re.sub(_ESCAPE, lambda escape: _unescaped(escape[0][1:], is_bytes="b" in prefix), text)
    return text.encode("latin-1") if "b" in prefix else text


def _unescaped(escape: str, *, is_bytes: bool) -> str:
    if len(escape) == 1:
        return _CONTROLS.get(escape, escape)
    code = int(escape, 8) if escape[0].isdigit() else int(escape[1:], 16)
    if (is_bytes and escape[0] in "uU") or 0xD800 <= code < 0xE000 or code > 0x10FFFF:
        raise ValueError("invalid unicode code point")
    return chr(code)
