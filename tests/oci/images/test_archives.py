"""The archives that Docker, Podman, BuildKit and skopeo write."""

import bz2
import gzip
import io
import json
import lzma
import tarfile

import pytest

from kubeling import KubelingError
from kubeling._oci.images.blobs import zstd
from kubeling.testing import load_image
from tests.support.images import config_blob, docker_archive, sha256, tar_of
from tests.support.registries import OCI, Content

LAYERS = [tar_of(("a", b"lower")), tar_of(("b", b"upper"))]
NAME, REF_NAME = "io.containerd.image.name", "org.opencontainers.image.ref.name"
SAVED = docker_archive("app:1", LAYERS)
COMPRESSIONS = [bytes, gzip.compress, zstd.compress, bz2.compress, lzma.compress]


def load(store, archive, name=None):
    return store.load(io.BytesIO(archive), name)


def contents(image):
    return [layer.read_bytes() for layer in image.layers]


def oci_archive(annotations=None, **options):
    content = Content()
    return content.archive((content.image(LAYERS, **options), annotations or {NAME: "app:1"}))


def test_a_saved_image_has_its_id_config_and_layers(store):
    config = {"Entrypoint": None, "Cmd": ["run"], "User": "7", "WorkingDir": "", "Volumes": {"/data": {}}, "Other": 1}
    load(store, docker_archive("app:1", LAYERS, config))
    image = store.find("docker.io/library/app:1")
    assert (image.id, image.repo_digest, contents(image)) == (sha256(config_blob(LAYERS, config)), "", LAYERS)
    assert (image.config.cmd, image.config.user, image.config.volumes) == (["run"], "7", {"/data": {}})
    assert (store.find("app:1"), store.find("app"), store.find("example.com/app:1")) == (image, None, None)


@pytest.mark.parametrize("compress", COMPRESSIONS)
def test_an_archive_and_its_layers_may_be_compressed(store, compress):
    assert contents(*load(store, compress(oci_archive(compress=compress)))) == LAYERS


def test_a_layer_may_be_several_frames_as_in_estargz_and_zstd_chunked(store):
    skippable = b"\x50\x2a\x4d\x18\x02\0\0\0ab"
    for compress in (
        lambda data: gzip.compress(data[:99]) + gzip.compress(data[99:]),
        lambda data: skippable + zstd.compress(data[:99]) + zstd.compress(data[99:]) + skippable,
    ):
        assert contents(*load(store, oci_archive(compress=compress))) == LAYERS
        store.remove("app:1")


def test_several_images_with_several_names_and_a_linked_layer(store):
    manifest = [
        {"Config": "one.json", "RepoTags": ["one:1", "example.com/one:2"], "Layers": ["x/layer.tar"]},
        {"Config": "two.json", "RepoTags": ["two:1"], "Layers": ["y/layer.tar", "z/layer.tar", "z/layer.tar"]},
    ]
    archive = tar_of(
        ("./x/layer.tar", LAYERS[0]),
        ("./y/layer.tar", LAYERS[1]),
        ("./z/layer.tar", {"type": tarfile.SYMTYPE, "linkname": "../x/layer.tar"}),
        ("./one.json", config_blob(LAYERS[:1])),
        ("./two.json", config_blob([LAYERS[1], LAYERS[0], LAYERS[0]])),
        ("./manifest.json", json.dumps(manifest).encode()),
    )
    with pytest.raises(KubelingError, match="it holds 2 images, so they cannot be given one name"):
        load(store, archive, "both:1")
    one, alias, two = load(store, archive)
    assert (alias.name, alias.id) == ("example.com/one:2", one.id)
    assert contents(two) == [LAYERS[1], LAYERS[0], LAYERS[0]]
    assert one.layers[0].samefile(two.layers[1])


def test_docker_25_writes_both_formats_and_leaves_out_other_platforms(store):
    content = Content()
    ours = content.image(LAYERS)
    index = content.index(Content().image(LAYERS[:1], platform="linux/s390x"), ours)
    config, *layers = (f"blobs/sha256/{digest[7:]}" for digest in content.blobs)
    manifest = json.dumps([{"Config": config, "RepoTags": ["app:1"], "Layers": layers}]).encode()
    names = {NAME: "docker.io/library/app:1", REF_NAME: "1"}
    (image,) = load(store, content.archive((index, names), more=[("manifest.json", manifest)]))
    assert (image.repo_digest, contents(image)) == (f"docker.io/library/app@{index['digest']}", LAYERS)
    assert store.find(f"app@{index['digest']}") == image
    assert store.find(f"other@{index['digest']}") is None


def test_the_platform_of_this_machine_is_chosen(store):
    content = Content()
    others = [content.image(LAYERS[:1], platform=name) for name in ("unknown/unknown", "windows/amd64", "linux/s390x")]
    entries = [*others, content.image(LAYERS)]
    assert contents(*load(store, content.archive((content.index(*entries), {REF_NAME: "nested:1"})))) == LAYERS
    assert contents(*load(store, content.archive(*((entry, {REF_NAME: "flat:1"}) for entry in entries)))) == LAYERS


@pytest.mark.parametrize(
    "archive", [docker_archive(None, LAYERS), oci_archive({REF_NAME: "latest"})], ids=["id", "tag"]
)
def test_an_image_with_no_name_must_be_given_one(store, tmp_path, archive):
    (tmp_path / "app.tar").write_bytes(archive)
    with pytest.raises(KubelingError, match=r"app\.tar: an image in it has no name"):
        load_image(tmp_path / "app.tar")
    assert load_image(tmp_path / "app.tar", name="mine") == ["docker.io/library/mine:latest"]
    assert contents(store.find("mine")) == LAYERS


def saved(manifest, *files):
    return tar_of(("manifest.json", json.dumps(manifest).encode()), *files)


def with_config(config, layers=(), *files):
    return saved([{"Config": "c", "RepoTags": ["app:1"], "Layers": layers}], ("c", config), *files)


def helm_chart():
    content = Content()
    config = content.blob(b"{}", "application/vnd.cncf.helm.config.v1+json")
    return content.archive((content.manifest(f"{OCI}.manifest.v1+json", config=config), {NAME: "app:1"}))


LINK_OUT = "l", {"type": tarfile.SYMTYPE, "linkname": "/dev/null"}
BAD = {
    "it is not a tar archive": b"",
    "is not a tar archive": b"FROM scratch\n" * 100,
    "damaged or cut short": SAVED[:5000],
    "the compressed data is damaged": gzip.compress(SAVED)[:-20],
    "compressed data is damaged": b"\x1f\x8b\x08" + bytes(range(200)),
    "not `docker export`": LAYERS[0],
    "it holds no image": saved([]),
    "manifest.json is not valid: Expected `array`": saved({}),
    "larger than the limit of 16 MiB": gzip.compress(tar_of(("manifest.json", bytes(17 << 20))), 1),
    'lacks the file "c"': saved([{"Config": "c"}]),
    'lacks the file "l"': with_config(config_blob([b""]), ["l"], LINK_OUT),
    'it names an image "App:1"': docker_archive("App:1", LAYERS),
    "the manifest has 0 layers, and the config 2": with_config(config_blob(LAYERS)),
    'the image is for "windows"': with_config(config_blob([], os="windows")),
    r"config is not valid: .* at `\$.rootfs.diff_ids\[0\]`": with_config(b'{"rootfs": {"diff_ids": ["sha256:../x"]}}'),
    f"expected {sha256(LAYERS[1])}": SAVED.replace(b"upper", b"other"),
    f"expected {sha256(config_blob(LAYERS))}": SAVED.replace(b'"layers"', b'"LAYERS"'),
    f"expected {sha256(LAYERS[0])}": oci_archive(compress=lambda layer: layer.replace(b"lower", b"other")),
    "it has linux/s390x, and this is linux/": oci_archive(platform="linux/s390x"),
    "it is not a container image": helm_chart(),
}


@pytest.mark.parametrize("message", BAD)
def test_a_bad_archive_is_refused_and_changes_nothing(store, message):
    before = load(store, docker_archive("app:1", [tar_of(("c", b""))]))
    with pytest.raises(KubelingError, match=f"cannot load the archive: .*{message}"):
        load(store, BAD[message])
    assert store.list() == before
    assert list(store.images.iterdir()) == [before[0].layers[0].parent]
