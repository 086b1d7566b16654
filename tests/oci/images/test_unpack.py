"""Layers give the root that containerd would give, and touch nothing outside it."""

import contextlib
import itertools
import os
import shutil
import stat
import subprocess
import tarfile
from pathlib import Path

import pytest

from kubeling._oci.images.errors import ImageError
from kubeling._oci.images.unpack import unpack
from tests.support.images import layer_of, tar_of

FOLDER = {"type": tarfile.DIRTYPE, "mode": 0o755}


def symlink(target):
    return {"type": tarfile.SYMTYPE, "linkname": str(target)}


def hard_link(target):
    return {"type": tarfile.LNKTYPE, "linkname": str(target), "mode": 0o777}


def unpacked(folder, *layers):
    paths = [folder / f"{index}.tar" for index in range(len(layers))]
    for path, layer in zip(paths, layers, strict=True):
        path.write_bytes(layer if isinstance(layer, bytes) else tar_of(*layer))
    unpack(paths, folder / "root")
    return folder / "root"


def files(root):
    found = (Path(parent, name) for parent, folders, names in os.walk(root) for name in (*folders, *names))
    return {
        str(path.relative_to(root)): f"-> {path.readlink()}" if path.is_symlink() else path.read_text()
        for path in found
        if path.is_symlink() or path.is_file()
    }


def test_an_ordinary_image_keeps_its_links_modes_and_times(tmp_path):
    root = unpacked(
        tmp_path,
        [
            ("./", FOLDER),
            ("./usr/bin/", FOLDER | {"mode": 0o555, "mtime": 1000}),
            ("./usr/bin/su", {"data": b"su", "mode": 0o4755, "mtime": 2000, "uid": os.getuid(), "gid": os.getgid()}),
            ("./usr/bin/sudo", hard_link("./usr/bin/su")),
            ("./bin", symlink("/usr/bin")),
            ("./tmp/", FOLDER | {"mode": 0o1777}),
            ("./dev/null", {"type": tarfile.CHRTYPE, "devmajor": 1, "devminor": 3}),
            ("./dev/zero", hard_link("./dev/null")),
            ("./run/pipe", {"type": tarfile.FIFOTYPE}),
        ],
        b"",
        [("bin/sh", b"sh"), ("caf\udce9", b"not UTF-8")],
    )
    assert files(root) == {
        "usr/bin/su": "su",
        "usr/bin/sudo": "su",
        "usr/bin/sh": "sh",
        "bin": "-> /usr/bin",
        "caf\udce9": "not UTF-8",
    }
    modes = {name: stat.S_IMODE((root / name).stat().st_mode) for name in ("", "run", "usr/bin", "usr/bin/su", "tmp")}
    assert modes == {"": 0o755, "run": 0o755, "usr/bin": 0o555, "usr/bin/su": 0o4755, "tmp": 0o1777}
    assert [(root / name).stat().st_mtime for name in ("usr/bin", "usr/bin/su")] == [1000, 2000]
    assert (root / "usr/bin/su").samefile(root / "usr/bin/sudo")
    assert (root / "run/pipe").is_fifo()
    assert list((root / "dev").iterdir()) == []


def test_what_gnu_tar_writes_unpacks_to_the_same_files(tmp_path):
    source = tmp_path / "source"
    (source / ("long" * 50)).mkdir(parents=True)
    (source / ("long" * 50) / "é").write_text("text")
    (source / "link").symlink_to("x" * 300)
    with (source / "sparse").open("w") as sparse:
        sparse.seek(1 << 20)
        sparse.write("end")
    assert files(unpacked(tmp_path, layer_of(source))) == files(source)
    (tmp_path / "again").mkdir()
    posix = subprocess.check_output(["tar", "-C", source, "--format=posix", "--sparse", "-c", "."])
    assert files(unpacked(tmp_path / "again", posix)) == files(source)


def test_attributes_are_kept_but_not_those_of_the_overlay(tmp_path):
    names = ("user.kept", "user.overlay.opaque", "trusted.overlay.redirect")
    root = unpacked(tmp_path, [("a", FOLDER | {"pax_headers": {f"SCHILY.xattr.{name}": "y" for name in names}})])
    assert [name for name in os.listxattr(root / "a") if name in names] == ["user.kept"]


LOWER = [("a/old", b"1"), ("a/b/old", b"1"), ("file", b"1"), ("link", symlink("a"))]
KEPT = {"file": "1", "link": "-> a"}


@pytest.mark.parametrize(
    ("upper", "expected"),
    [
        ([(".wh.a", b"")], KEPT),
        ([(".wh.link", b""), (".wh.file", b""), ("a/.wh.b", b""), ("no/.wh.such", b"")], {"a/old": "1"}),
        ([("a/.wh..wh..opq", b""), ("a/b/new", b"2")], KEPT | {"a/b/new": "2"}),
        ([("a/b/new", b"2"), ("a/.wh..wh..opq", b"")], KEPT | {"a/b/new": "2"}),
        ([("a/new", b"2"), (".wh.a", b"")], KEPT | {"a/new": "2"}),
        ([("new", b"2"), (".wh..wh..opq", b"")], {"new": "2"}),
        ([("a", b"2"), ("file", FOLDER), ("file/x", b"2")], {"a": "2", "file/x": "2", "link": "-> a"}),
        ([("link", FOLDER), ("link/x", b"2"), (".wh.a", b"")], {"file": "1", "link/x": "2"}),
        ([("link/x", b"2"), ("link", symlink("c")), ("link/x", b"3"), ("a", b"4"), (".wh.file", b"")],
         {"a": "4", "c/x": "3", "link": "-> c"}),
    ],
)  # fmt: skip
def test_a_layer_replaces_and_hides_what_is_below_it(tmp_path, upper, expected):
    assert files(unpacked(tmp_path, LOWER, upper)) == expected


def test_replacing_one_name_of_a_file_leaves_its_others(tmp_path):
    assert files(unpacked(tmp_path, [("a", b"1"), ("b", hard_link("a"))], [("a", b"2")])) == {"a": "2", "b": "1"}


def test_paths_that_lead_above_the_root_stop_at_it(tmp_path):
    layer = [("../../up", b"1"), ("/absolute", b"2"), ("link", symlink("../../..")), ("link/through", b"3")]
    assert files(unpacked(tmp_path, layer)) == {"up": "1", "absolute": "2", "link": "-> ../../..", "through": "3"}


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ([("a", hard_link("../0.tar"))], '"a": No such file'),
        ([("a/.wh..", b"")], "invalid whiteout name"),
        ([(".wh...", b"")], "invalid whiteout name"),
        ([("a/.wh.", b"")], "invalid whiteout name"),
        ([(".", symlink(".."))], "the root must be a folder"),
        ([("a", symlink("a")), ("a/b", b"")], "Too many levels of symbolic links"),
        ([("a", b""), ("a/b", b"")], '"a/b": File exists'),
        ([("a", {"mtime": 1e30})], '"a": '),
        ([("a", FOLDER | {"uid": 1 << 70})], '"a": '),
        ([("\x1b" + "a" * 300, b"")], r'"\\x1ba+": File name too long'),
        (b"not a tar" * 100, "failed to extract layer"),
        (tar_of(("a", b"a" * 2000))[:1500], "unexpected end of data"),
        (tar_of(("a", b""))[:512] + b"not a header" * 100, "invalid header"),
        ([("a", b""), ("b", {"pax_headers": {"size": "-1536"}})], "invalid (header|offset)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_layer_that_makes_no_sense_is_refused(tmp_path, layer, message):
    with pytest.raises(ImageError, match=message):
        unpacked(tmp_path, layer)


def state_of(folder):
    paths = [folder, *folder.rglob("*")]
    return {path: (path.lstat()[:7], path.lstat().st_ctime_ns, path.is_file() and path.read_bytes()) for path in paths}


def ways_out(outside):
    """Entries after which `a` might lead to a folder beside the root, or to a file in it."""
    for target in (outside, "../outside", outside / "secret"):
        yield [("a", symlink(target))]
        yield [("b", symlink(target)), ("a", symlink("b"))]
        yield [("b", symlink(target)), ("a", hard_link("b"))]
        yield [("a/inner", FOLDER | {"mode": 0o777}), ("a/secret", b""), ("a", symlink(target))]
    yield [("b/up", symlink("..")), ("a", symlink("b/up/../outside"))]


def changes(outside):
    for folder in ("a", "../outside", str(outside)):
        for name in (folder, f"{folder}/secret", f"{folder}/inner", f"{folder}/inner/new"):
            yield from ((name, entry) for entry in (b"new", FOLDER | {"mode": 0o777, "uid": 7}, symlink("x")))
            yield "linked", hard_link(name)
        yield from ((f"{folder}/{name}", b"") for name in (".wh.secret", ".wh.inner", ".wh..wh..opq"))
    yield from ((name, b"") for name in (".wh.a", ".wh..wh..opq", "../.wh.outside"))


def test_no_layer_changes_anything_outside_the_root(tmp_path):
    outside = tmp_path / "outside"
    (outside / "inner").mkdir(parents=True)
    (outside / "secret").write_text("secret")
    before = state_of(outside)
    for way_out, change in itertools.product(ways_out(outside), changes(outside)):
        with contextlib.suppress(ImageError):
            unpacked(tmp_path, way_out, [change])
        assert state_of(outside) == before, (way_out, change)
        shutil.rmtree(tmp_path / "root")
