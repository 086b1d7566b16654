"""No slip in a file, and no link in a folder, makes an object drop out of the input in silence."""

import io
import json
import re
import textwrap

import pytest

import kubeling
from kubeling._toolkit.manifests.read import read_manifests
from tests.toolkit.objects import config, everywhere, living


def one(name):
    return f"apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {name}\n"


def item(text, dash="-"):
    return dash + textwrap.indent(text, "  ")[1:]


def pairs(name):
    return json.dumps(config(name))[1:-1]


LIST = "apiVersion: v1\nkind: List\nitems:\n"
TYPED = "apiVersion: v1\nkind: ConfigMapList\nitems:\n"
A, B = item(one("a")), item(one("b"))
SECOND = "a second object starts here"
SLIPS = {
    "two Lists": (LIST + A + LIST + B, f":9: {SECOND}"),
    "two exported Lists": (f"items:\n{A}kind: List\nitems:\n{B}kind: List\n", ":7: `items` is repeated"),
    "a List and an object": (LIST + A + one("b"), f":9: {SECOND}"),
    "an object and a List": (one("a") + LIST + B, f":6: {SECOND}"),
    "items twice": (f"{LIST}{A}items:\n{B}", ":8: `items` is repeated"),
    "empty items last": (f"{LIST}{A}items: []", ":8: `items` is repeated"),
    "no dash": (LIST + A + item(one("b"), " "), f':9: items[0]: {SECOND}: start each item with "- "'),
    "no dash, nested": (LIST + item(LIST + A + item(one("b"), " ")), f"items[0]: items[0]: {SECOND}"),
    "no dash, kind implied": (f"{TYPED}- metadata: {{name: a}}\n  metadata: {{name: b}}", f":5: items[0]: {SECOND}"),
    "no dash or indent": (f"{TYPED}- metadata: {{name: a}}\nmetadata: {{name: b}}", "has no metadata.name"),
    "no dash, merged": (f"a: &a\n{item(one('a'), ' ')}{LIST}- <<: *a\n  <<: {{metadata: {{name: b}}}}", "<< replaces"),
    "a merge last": (f"{LIST}- &a\n{item(one('a'), ' ')}- metadata: {{name: b}}\n  <<: *a", "<< replaces the metadata"),
    "another namespace": (f"{one('a')}metadata: {{name: a, namespace: b}}", f":5: {SECOND}"),
    "misspelt items": (f"{LIST}{A}Items:\n{B}", "a List has no Items"),
    "items of an object": (f"{one('a')}items:\n{B}", "its kind should be List"),
    "a joined separator": (f"{one('a')}# end---\n{one('b')}", SECOND),
    "a document's end": (f"{one('a')}...\n{one('b')}", "line 5 ends a document"),
    "JSON objects": (f"{{{pairs('a')}, {pairs('b')}}}", f":1: {SECOND}"),
    "JSON items": (f'{{"kind": "List", "items": [{{{pairs("a")}, {pairs("b")}}}]}}', f"items[0]: {SECOND}"),
    "JSON items twice": (f'{{"kind": "List", "items": [{{{pairs("a")}}}], "items": []}}', "`items` is repeated"),
    "JSON after a comment": (f"# comment\n{{{pairs('a')}}}\n{{{pairs('b')}}}", ":3: did not find expected"),
}


@pytest.mark.parametrize("slip", SLIPS)
def test_a_slip_that_would_lose_an_object_is_refused(slip):
    text, message = SLIPS[slip]
    with pytest.raises(kubeling.ManifestError, match=re.escape(message)):
        read_manifests(io.StringIO(text))


@pytest.mark.parametrize(
    ("text", "warnings"),
    [
        (one("a") + "spec:\n  ref: {kind: A, kind: B}\n  template: {metadata: {}, metadata: {}}", 2),
        (one("a") + "spec: {kind: A, metadata: {name: a}, kind: B, metadata: {name: b}, items: [], items: []}", 3),
        (one("a") + "kind: ConfigMap\nspec: {metadata: {}, metadata: {}}", 2),
        (one("a") + "metadata: {name: a, labels: {}}", 1),
        (f'{{{pairs("a")}, "data": {{"kind": "a", "kind": "b"}}}}', 2),
        (f"base: &base\n{item(one('b'), ' ')}{LIST}- <<: *base\n  metadata: {{name: a}}", 0),
        (f"{LIST}{A}metadata: {{name: all}}", 0),
        (one("a").replace("ConfigMap", "AllowList") + "items: []", 0),
    ],
)
def test_what_loses_no_object_is_read(text, warnings):
    [manifest] = read_manifests(io.StringIO(text))
    assert (manifest.object["metadata"]["name"], len(manifest.warnings)) == ("a", warnings)


def lay_out(root, files, links):
    for name in files:
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(one(path.stem))
    for name, target in links.items():
        (root / name).symlink_to(target)
    return root / "k8s"


def found(folder, recursive=True):
    return [manifest.object["metadata"]["name"] for manifest in read_manifests(folder, recursive=recursive)]


@everywhere
def test_nothing_is_pruned_after_a_slip_or_behind_a_link(client, cli, tmp_path):
    client.apply([config("a"), config("b")], applyset="shop")
    refused = cli("apply", "-f", "-", "--applyset", "shop", "--prune", stdin=LIST + A + LIST + B, status=1)
    assert SECOND in refused.output
    folder = lay_out(tmp_path, ["k8s/a.yaml", "shared/b.yaml"], {"k8s/shared": "../shared"})
    cli("apply", "-R", "-f", folder, "--applyset", "shop", "--prune")
    assert living(client, "configmaps") == {"a", "b"}


def test_each_file_is_read_once_however_many_links_lead_to_it(tmp_path):
    links = {"k8s/again": "sub", "k8s/self": ".", "k8s/sub/up": "..", "k8s/top": "..", "k8s/same.yaml": "a.yaml"}
    folder = lay_out(tmp_path, ["k8s/a.yaml", "k8s/sub/b.yaml"], links)
    assert (found(folder), found(folder, recursive=False)) == (["a", "b"], ["a"])


def test_a_mounted_volume_gives_its_current_files(tmp_path):
    files = ["k8s/..2030_01/old.yaml", "k8s/..2030_02/a.yaml", "k8s/..2030_02/sub/b.yaml"]
    links = {"k8s/..data": "..2030_02", "k8s/a.yaml": "..data/a.yaml", "k8s/sub": "..data/sub"}
    folder = lay_out(tmp_path, files, links)
    origins = [manifest.origin for manifest in read_manifests(folder, recursive=True)]
    assert origins == [f"{folder / 'a.yaml'}:1", f"{folder / 'sub' / 'b.yaml'}:1"]


def test_a_link_upward_brings_in_no_other_environment(tmp_path):
    folder = lay_out(tmp_path, ["k8s/a.yaml", "production/b.yaml"], {"k8s/up": ".."})
    with pytest.raises(kubeling.ManifestError, match=r"up: this links to a folder above .*b\.yaml"):
        found(folder)


@pytest.mark.parametrize(("name", "target"), [("shared", "absent"), ("v1.2", "absent"), ("loop", "loop")])
def test_a_dangling_link_that_may_be_a_folder_is_an_error(tmp_path, name, target):
    folder = lay_out(tmp_path, ["k8s/a.yaml"], {"k8s/README.md": "absent"})
    assert found(folder) == ["a"]
    (folder / name).symlink_to(target)
    assert found(folder, recursive=False) == ["a"]
    with pytest.raises(kubeling.ManifestError, match=f"{re.escape(str(folder / name))}: .*a link to {target}"):
        found(folder)
