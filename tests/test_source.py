"""Rules of the source tree that no linter checks."""

import ast
import graphlib
import re
from collections import Counter

import grimp

from tests.support.programs import ROOT

CLASSES = [
    (path.relative_to(ROOT), node)
    for path in sorted((ROOT / "src").rglob("*.py"))
    for node in ast.walk(ast.parse(path.read_bytes()))
    if isinstance(node, ast.ClassDef)
]


def test_no_modules_import_one_another_in_a_circle():
    """Imports inside functions and under TYPE_CHECKING count too."""
    graph = grimp.build_graph("kubeling", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert set(graphlib.TopologicalSorter(imports).static_order()) == graph.modules


def test_no_class_name_is_defined_twice():
    assert [name for name, count in Counter(node.name for _, node in CLASSES).items() if count > 1] == []


def test_every_class_says_what_it_is():
    assert [f"{path}: {node.name}" for path, node in CLASSES if not ast.get_docstring(node)] == []


def test_the_source_files_that_the_docs_name_exist():
    pages = "".join(path.read_text() for path in (ROOT / "CONTRIBUTING.md", ROOT / "docs" / "architecture.md"))
    paths = re.findall(r"`(_[a-z_]+/[a-z_/.]*)`", pages)
    assert len(paths) > 30
    assert [path for path in paths if not (ROOT / "src" / "kubeling" / path).exists()] == []
