"""Finds a program by its name."""

from __future__ import annotations

import os
import sys
from collections.abc import Mapping
from pathlib import Path


def find_program(command: str, environment: Mapping[str, str] | None = None) -> str:
    """The file that a command names, by `PATH` and on Windows by `PATHEXT`. If there is none, the command itself.

    Windows itself only tries `.exe`, and the cloud CLIs are `.cmd` files. `shutil.which` alone would prefer the current
    folder there, and before Python 3.12 adds no extension to a command that has a folder.
    """
    folders = [""] if os.path.dirname(command) else filter(None, os.get_exec_path(environment))  # noqa: PTH120  (pathlib drops `./`)
    endings = [""]
    if sys.platform == "win32":
        known = [ending for ending in os.environ.get("PATHEXT", ".COM;.EXE;.BAT;.CMD").split(";") if ending]
        # A file with no such extension is a script for another shell, which the cloud CLIs install beside their own.
        endings = [""] if command.upper().endswith(tuple(map(str.upper, known))) else known
    paths = (os.path.join(folder, command + ending) for folder in folders for ending in endings)  # noqa: PTH118
    return next((path for path in paths if os.access(path, os.X_OK) and Path(path).is_file()), command)
