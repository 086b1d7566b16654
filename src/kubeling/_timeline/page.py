"""Writes recordings as one HTML file, which holds all that it needs and may request nothing."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from importlib import resources
from pathlib import Path
from string import Template

from kubeling._controlplane.private_files import write_private
from kubeling._storage.backend import Key
from kubeling._timeline.page_data import page_data
from kubeling._timeline.page_path import unwritable
from kubeling._timeline.recording import Recording

# They share one scope, in this order.
_SCRIPTS = ("model.js", "details.js", "chart.js", "controls.js")


def write_page(
    path: Path,
    runs: Mapping[str, Recording],
    *,
    title: str = "Timeline",
    notes: Sequence[str] = (),
    highlight: Collection[Key] = (),
) -> None:
    """Writes a file that only its owner may read, and makes its folder.

    Args:
        runs: One or two recordings by their names, from left to right. A clean run goes before its trial.
        notes: Lines of plain text for the top of the page.
        highlight: The objects to draw attention to, by their keys in either run.

    Raises:
        KubelingError: The file cannot be written.
    """
    if len(runs) not in (1, 2):
        raise ValueError(f"a page shows one run or two, not {len(runs)}")
    style, script = _asset("page.css"), "\n".join(map(_asset, _SCRIPTS))
    # In ASCII and without `<`, no text can end the element that holds it, or fail to encode.
    data = json.dumps(page_data(runs, title, notes, highlight), separators=(",", ":")).replace("<", "\\u003c")
    page = Template(_asset("page.html")).substitute(
        style=style, style_hash=_hash(style), script=script, script_hash=_hash(script), data=data
    )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_private(path, page)
    except OSError as error:
        raise unwritable(path, error.strerror) from None


def _asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _hash(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
