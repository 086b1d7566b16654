"""What `kubectl explain` says of built-in types, from the docstrings of lightkube-models if that is installed.

Its source is parsed and never run. It may describe another release of Kubernetes, and what it lacks stays blank.
"""

from __future__ import annotations

import ast
import importlib.util
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from kubeling._apimachinery.objects import Obj, without_empty

_HINT = "For Kubeling to show descriptions: pip install lightkube-models"
_FIELD = re.compile(r"^\* \*\*(\w+)\*\* ``[^`]*`` -", re.MULTILINE)


def described(name: str, schema: Obj) -> Obj:
    if not (folder := _models_folder()):
        return {"description": _HINT, **schema}
    *_, group, version, type_ = name.split(".")
    docstring = _docstrings(folder / f"{group}_{version}.py").get(type_, "")
    summary, *rest = _FIELD.split(docstring)
    texts = {_plain(key): _unwrapped(text) for key, text in zip(rest[::2], rest[1::2], strict=True)}
    properties = {
        key: without_empty(description=texts.get(_plain(key))) | each
        for key, each in schema.get("properties", {}).items()
    }
    return schema | without_empty(description=_unwrapped(summary.partition("**parameters**")[0]), properties=properties)


@cache
def _models_folder() -> Path | None:
    # Looking for `lightkube.models` itself would import the client, if that is installed too.
    package = importlib.util.find_spec("lightkube")
    folders = (Path(each, "models") for each in (package and package.submodule_search_locations) or ())
    return next(filter(Path.is_dir, folders), None)


@cache
def _docstrings(file: Path) -> Mapping[str, str]:
    try:
        module = ast.parse(file.read_bytes())
    except (OSError, SyntaxError):
        return {}
    classes = (each for each in module.body if isinstance(each, ast.ClassDef))
    return {each.name: ast.get_docstring(each) or "" for each in classes}


def _plain(key: str) -> str:
    """The same for a field and for its Python name: `continue_`, `d_ref`, `x_kubernetes_map_type`."""
    return re.sub("^d_|[-_$]", "", key)


def _unwrapped(text: str) -> str:
    """kubectl wraps text to its own width."""
    paragraphs = (" ".join(each.split()) for each in re.split(r"\n\s*\n", text))
    return "\n\n".join(filter(None, paragraphs))
