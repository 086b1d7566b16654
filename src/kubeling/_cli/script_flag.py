"""The flag that scripts simulated containers. Its reader is imported only when a file is given."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from kubeling._cli.parameters import PATH

if TYPE_CHECKING:
    from kubeling._cri.simulated.scripts import Script


def _scripts(_context: click.Context, _flag: click.Parameter, paths: Sequence[Path]) -> list[Script]:
    if not paths:
        return []
    from kubeling._cli.script_file import read_script_file

    return [script for path in paths for script in read_script_file(path)]


script_flag = click.option(
    "--script",
    "scripts",
    type=PATH,
    multiple=True,
    callback=_scripts,
    metavar="FILE",
    help="YAML that says what simulated containers do, and what exec answers. May be repeated.",
)
