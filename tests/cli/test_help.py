import re
import shlex

import click
import pytest
from click.testing import CliRunner

from kubeling._cli.main import main


def commands(group=main, path=()):
    """The path of each command that does something, as in ("rollout", "undo")."""
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        yield from commands(command, (*path, name)) if isinstance(command, click.Group) else [(*path, name)]


def output_of(*arguments, **options):
    return CliRunner().invoke(main, arguments, prog_name="kubeling", **options).output


def parse(words):
    command, context = main, None
    while isinstance(command, click.Group):
        context = click.Context(command, context)
        _, command, words = command.resolve_command(context, words)
    command.make_parser(click.Context(command, context)).parse_args(words)


@pytest.mark.parametrize("path", list(commands()), ids=" ".join)
def test_every_command_has_examples_whose_flags_exist(path):
    examples = re.findall(r"^    kubeling ([^|\n]*)", output_of(*path, "--help"), re.MULTILINE)
    assert examples
    for example in examples:
        parse(words := shlex.split(example))
        assert words[: len(path)] == list(path)


@pytest.mark.parametrize("path", list(commands()), ids=" ".join)
def test_the_shell_completes_flags(path):
    assert output_of("completion", "bash", "--line", f"kubeling {' '.join(path)} --he").split() == ["plain", "--help"]


@pytest.mark.parametrize("line", ["-n a plan delete", "plan -n a delete", "-n=a rollout --context b undo"])
def test_a_clusters_flags_may_come_before_any_name(line):
    assert "Error: name what to act on" in output_of(*line.split())


def test_the_first_page_lists_every_command_with_a_whole_sentence():
    page = output_of("--help")
    assert all(f"\n  {path[0]} " in page for path in commands())
    assert "...\n" not in page.partition("\n")[2]


@pytest.mark.parametrize(("typed", "advice"), [("aply", "Did you mean 'apply'?"), ("xyz", "The commands are up, run,")])
def test_an_unknown_command_gets_advice(typed, advice):
    assert f"No such command '{typed}'. {advice}" in output_of(typed)
