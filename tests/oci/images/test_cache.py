"""The cache, as clusters and commands share it."""

import gzip
import io
import json
import os
import pty
import shutil
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from kubeling._oci.images.errors import ImageError
from kubeling._oci.images.store import ImageStore
from kubeling._oci.images.unpack import unpack
from tests.support.images import docker_archive, tar_of
from tests.support.processes import run_kubeling
from tests.support.programs import KUBELING
from tests.support.registries import PASSWORD, USER, registry

BASE = tar_of(("base", b"shared"))


def archive(name, text=""):
    return docker_archive(name, [BASE, tar_of(("own", (text or name).encode()))])


def load(store, name, text=""):
    return store.load(io.BytesIO(archive(name, text)))[0]


def root_of(store, image, mapping="ids"):
    return store.root(image, mapping, lambda destination: unpack(image.layers, destination))


def test_the_commands(store, tmp_path):
    (tmp_path / "a.tar").write_bytes(archive("a:1"))
    assert run_kubeling("image", "load", tmp_path / "a.tar").stdout == "Loaded docker.io/library/a:1\n"
    piped = [*KUBELING, "image", "load", "-", "--name", "b.test/b:2"]
    assert subprocess.check_output(piped, input=gzip.compress(archive("a:1"))) == b"Loaded b.test/b:2\n"
    short_id = store.find("a:1").id[7:19]
    assert run_kubeling("image", "list").stdout.splitlines() == [
        "NAME                    ID             SIZE",
        f"b.test/b:2              {short_id}   20.5 kB",
        f"docker.io/library/a:1   {short_id}   20.5 kB",
    ]
    refused = run_kubeling("image", "remove", "a:1", "absent")
    assert (refused.returncode, refused.stderr, len(store.list())) == (1, "Error: no such image: absent\n", 2)
    assert run_kubeling("image", "remove", short_id).stdout == "Removed docker.io/library/a:1\nRemoved b.test/b:2\n"
    assert (json.loads(run_kubeling("image", "list", "-o", "json").stdout), list(store.images.iterdir())) == ([], [])


def test_a_pull_shows_progress_on_a_terminal_and_takes_a_password(store):
    with registry(needs_password=True) as private:
        name = private.push_image("app:1", [BASE])
        command = [*KUBELING, "image", "pull", name, "--username", USER, "--password-stdin"]
        ours, theirs = pty.openpty()
        with os.fdopen(ours, "rb", 0) as terminal, os.fdopen(theirs, "wb") as errors:
            variables = {"TERM": "xterm", "TTY_INTERACTIVE": "1"}
            typed = f"{PASSWORD}\r\n".encode()
            output = subprocess.check_output(command, input=typed, stderr=errors, env=os.environ | variables)
            shown = terminal.read(65536).decode(errors="replace")
    assert output.decode() == f"Pulled {name} ({store.find(name).repo_digest.partition('@')[2]})\n"
    assert f"Pulling {name}" in shown
    assert "━" in shown


def test_an_image_that_is_held_outlives_its_name(store):
    image, other = load(store, "a:1"), load(store, "b:1")
    with store.holding(image):
        root = root_of(store, image)
        assert run_kubeling("image", "remove", "--all").returncode == 0
        assert (store.find("a:1"), (root / "own").read_text()) == (None, "a:1")
        assert (root_of(store, image, "other ids") / "base").read_text() == "shared"
        assert not other.layers[0].exists()
    store.collect_garbage()
    assert list(store.images.iterdir()) == []
    with pytest.raises(ImageError, match="has been removed"), store.holding(image):
        pass


def test_a_root_is_unpacked_once_for_each_mapping_and_never_half(store):
    image, calls = load(store, "a:1"), []

    def unpack_to(destination):
        calls.append(destination)
        unpack(image.layers if len(calls) > 1 else [*image.layers, __file__], destination)

    with pytest.raises(ImageError, match="failed to extract layer"):
        store.root(image, "ids", unpack_to)
    with ThreadPoolExecutor(4) as pool:
        roots = set(pool.map(lambda mapping: ImageStore().root(image, mapping, unpack_to), ["ids", "others"] * 4))
    assert (len(roots), len(calls)) == (2, 3)


def test_users_of_the_cache_at_once_always_find_whole_images(store):
    def churn(worker):
        for turn in range(10):
            load(ImageStore(), "shared:1", f"version {turn % 3}")
            image = load(ImageStore(), f"own:{worker}", f"version {turn % 3}")
            with store.holding(image):
                store.remove(f"own:{worker}")
                assert (root_of(store, image) / "own").read_text() == f"version {turn % 3}"

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(churn, range(4)))
    store.collect_garbage()
    assert list(store.images.iterdir()) == [image.layers[0].parent for image in store.list()]


def test_what_a_killed_process_left_is_removed(store):
    image = load(store, "a:1")
    program = (
        "import os; from kubeling._oci.images.store import ImageStore; store = ImageStore()\n"
        "image = store.find('a:1')\n"
        "with store.holding(image): store.root(image, 'ids', lambda root: (root.mkdir(), os.kill(os.getpid(), 9)))"
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == -9
    assert len(list(store.images.iterdir())) == 2
    assert (root_of(store, image) / "own").read_text() == "a:1"
    store.remove("a:1")
    assert list(store.images.iterdir()) == []


def test_an_image_whose_folder_was_deleted_is_absent(store):
    kept = load(store, "a:1")
    shutil.rmtree(load(store, "b:1").layers[0].parent)
    assert (store.find("b:1"), store.list()) == (None, [kept])


def test_the_cache_is_private_in_a_folder_that_is_not(tmp_path):
    tmp_path.chmod(0o755)
    image = load(ImageStore(tmp_path), "a:1")
    modes = [stat.S_IMODE(folder.stat().st_mode) for folder in image.layers[0].parents[:4]]
    assert modes == [0o755, 0o755, 0o700, 0o755]
