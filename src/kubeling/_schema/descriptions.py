"""What `kubectl explain` says of built-in types, from the docstrings of lightkube-models if that is installed.

That package is parsed and never run. It may describe another release of Kubernetes, and what it lacks stays blank.
"""

from __future__ import annotations

import ast
import importlib.util
import re
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from kubeling._apimachinery.objects import Obj, without_empty
from kubeling._schema import scheme

_HINT = "For Kubeling to show descriptions: pip install lightkube-models"
_FIELD = re.compile(r"^\* \*\*(\w+)\*\* ``[^`]*`` -", re.MULTILINE)


def described_schema(name: str) -> Obj:
    schema = scheme.schema(name)
    if not (folder := _models_folder()):
        return {"description": _HINT, **schema}
    *_, group, version, type_ = name.split(".")
    docstring = _docstrings(folder / f"{group}_{version}.py").get(type_, "")
    summary, *rest = _FIELD.split(docstring)
    texts = {_normalized(key): _unwrapped(text) for key, text in zip(rest[::2], rest[1::2], strict=True)}
    properties = {
        key: without_empty(description=texts.get(_normalized(key))) | property_
        for key, property_ in schema.get("properties", {}).items()
    }
    return schema | without_empty(description=_unwrapped(summary.partition("**parameters**")[0]), properties=properties)


@cache
def _models_folder() -> Path | None:
    # Looking for `lightkube.models` itself would import the client, if that is installed too.
    package = importlib.util.find_spec("lightkube")
    folders = (Path(location, "models") for location in (package and package.submodule_search_locations) or ())
    return next(filter(Path.is_dir, folders), None)


@cache
def _docstrings(file: Path) -> Mapping[str, str]:
    try:
        module = ast.parse(file.read_bytes())
    except (OSError, SyntaxError):
        return {}
    classes = (node for node in module.body if isinstance(node, ast.ClassDef))
    return {node.name: ast.get_docstring(node) or "" for node in classes}


def _normalized(key: str) -> str:
    """Normalizes a field's name and its Python spelling alike: `continue_`, `d_ref`, `x_kubernetes_map_type`."""
    return re.sub("^d_|[-_$]", "", key)


def _unwrapped(text: str) -> str:
    """Joins the lines of each paragraph, since kubectl wraps text to its own width."""
    paragraphs = (" ".join(paragraph.split()) for paragraph in re.split(r"\n\s*\n", text))
    return "\n\n".join(filter(None, paragraphs))
