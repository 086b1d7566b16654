"""What the flags of all commands are built from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])

CONNECTION_FLAGS = ("--kubeconfig", "--context", "--namespace", "--request-timeout", "-n")


class WholeNumber(click.IntRange):
    """An integer flag with bounds."""

    # The name appears in click's "'x' is not a valid …".
    name = "whole number"


class _NonEmptyPath(click.Path):
    """A path flag that refuses the empty string."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        # An unset shell variable would otherwise mean the current folder, and leave keys there.
        if value == "":
            self.fail("it is empty", param, ctx)
        return super().convert(value, param, ctx)


PATH = _NonEmptyPath(path_type=Path, readable=False)


class Group(click.Group):
    """A group that, like kubectl, also takes the flags that choose a cluster before a command's name."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        name_at = 0
        while name_at < len(args) and _is_connection_flag(args[name_at]):
            name_at += 2 if args[name_at] in CONNECTION_FLAGS else 1
        return super().parse_args(ctx, [*args[name_at : name_at + 1], *args[:name_at], *args[name_at + 1 :]])


def _is_connection_flag(arg: str) -> bool:
    return arg.partition("=")[0] in CONNECTION_FLAGS or arg.startswith("-n")


def pairs(_context: click.Context, flag: click.Parameter, given: Sequence[str]) -> dict[str, str]:
    if malformed := [pair for pair in given if "=" not in pair]:
        raise click.BadParameter(f"{malformed[0]!r} is not {flag.metavar}")
    return dict(pair.split("=", 1) for pair in given)


def together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate
