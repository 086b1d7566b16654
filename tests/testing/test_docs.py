"""The pages' examples are test files, beside the manifests that they show."""

import dataclasses
import re

import kubeling
import kubeling.testing
from kubeling._nodes.behaviour import parse_annotation
from tests.support.programs import ROOT, program
from tests.testing.running import run_pytest

GUIDE, REFERENCE = ((ROOT / "docs" / name).read_text() for name in ("testing.md", "testing-reference.md"))


def blocks(language, page):
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.MULTILINE | re.DOTALL)


def test_examples(tmp_path):
    program("kubectl")
    for text in blocks("yaml", GUIDE):
        path = tmp_path / text.splitlines()[0].removeprefix("# ")
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
    for name, page in (("guide", GUIDE), ("reference", REFERENCE)):
        (tmp_path / f"test_{name}.py").write_text("\n".join(blocks("python", page)))
    status, output = run_pytest(tmp_path)
    assert (status, f" {(GUIDE + REFERENCE).count('def test_')} passed" in output) == (0, True), output


def test_each_behaviour_in_the_guide_is_what_its_annotation_says():
    def in_seconds(behaviour):
        return [getattr(each, "seconds", each) for each in dataclasses.astuple(behaviour)]

    rows = re.findall(r"^\| [^|`]+ \| `(\w+=[^`]+)`[^|]* \| `([^`]+)` \|$", GUIDE, re.MULTILINE)
    assert len(rows) == 11
    for arguments, annotation in rows:
        [parsed] = parse_annotation(annotation).values()
        assert in_seconds(parsed) == in_seconds(eval(f"kubeling.testing.Behaviour({arguments})"))


def test_the_reference_names_all_that_is_public():
    classes = [kubeling.Cluster, *(getattr(kubeling.testing, name) for name in kubeling.testing.__all__)]
    members = {
        name for each in classes for name in (*vars(each), *vars(each).get("__annotations__", ()), each.__name__)
    }
    assert [name for name in sorted(members) if not name.startswith("_") and f"`{name}" not in REFERENCE] == []
