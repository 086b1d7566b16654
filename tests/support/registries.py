"""Debian's docker-registry on loopback, and images in the forms that registries and OCI archives hold."""

import contextlib
import gzip
import json
import re
import subprocess
import tempfile
from pathlib import Path

import httpx2

from tests.support.images import ARCHITECTURE, ARCHIVES, config_blob, extract_packages, sha256, tar_of
from tests.support.waiting import until

OCI = "application/vnd.oci.image"
USER, PASSWORD = "reader", "open sesame"
_PASSWORD_HASH = "$2b$04$U.qWnwG9Y8ywG1ZcgyO2hetlxeo2cxNcTuUXfwY0UMsmBJFGeq/Wa"


class Content:
    """Blobs and manifests by digest. Each method adds some, and returns the descriptor of the last."""

    def __init__(self):
        self.blobs, self.manifests = {}, {}

    def blob(self, data, media_type):
        self.blobs[sha256(data)] = data
        return {"mediaType": media_type, "digest": sha256(data), "size": len(data)}

    def manifest(self, media_type, **fields):
        data = json.dumps({"schemaVersion": 2, "mediaType": media_type, **fields}).encode()
        self.manifests[sha256(data)] = data
        return {"mediaType": media_type, "digest": sha256(data), "size": len(data)}

    def image(self, layers, config=None, *, compress=gzip.compress, platform=f"linux/{ARCHITECTURE}"):
        fields = dict(zip(("os", "architecture", "variant"), platform.split("/"), strict=False))
        config = self.blob(config_blob(layers, config, **fields), f"{OCI}.config.v1+json")
        layers = [self.blob(compress(layer), f"{OCI}.layer.v1.tar+gzip") for layer in layers]
        return self.manifest(f"{OCI}.manifest.v1+json", config=config, layers=layers) | {"platform": fields}

    def index(self, *manifests):
        return self.manifest(f"{OCI}.index.v1+json", manifests=manifests)

    def archive(self, *entries, more=()):
        """The bytes of an OCI archive. An entry is a descriptor and its annotations."""
        index = {"schemaVersion": 2, "manifests": [entry | {"annotations": names} for entry, names in entries]}
        return tar_of(
            *((f"blobs/sha256/{digest[7:]}", data) for digest, data in (self.blobs | self.manifests).items()),
            ("index.json", json.dumps(index).encode()),
            ("oci-layout", b'{"imageLayoutVersion": "1.0.0"}'),
            *more,
        )


class Registry:
    """A running registry."""

    def __init__(self, host, folder):
        self.host, self.folder = host, folder

    def push(self, name, content, top, *, headers=None):
        """Uploads all the content, tags one manifest, and returns the image's full name."""
        repository, tag = name.split(":")
        base, auth = f"http://{self.host}/v2/{repository}/", None if headers else (USER, PASSWORD)
        with httpx2.Client(base_url=base, auth=auth, headers=headers, trust_env=False, verify=False) as client:
            for digest, data in content.blobs.items():
                location = client.post("blobs/uploads/").raise_for_status().headers["location"]
                client.put(f"{location}&digest={digest}", content=data).raise_for_status()
            for reference, data in (*content.manifests.items(), (tag, content.manifests[top["digest"]])):
                kind = {"Content-Type": json.loads(data)["mediaType"]}
                client.put(f"manifests/{reference}", content=data, headers=kind).raise_for_status()
        return f"{self.host}/{name}"

    def push_image(self, name, layers, config=None, **options):
        content = Content()
        return self.push(name, content, content.image(layers, config), **options)

    def stored(self, digest):
        """The file in which it keeps a blob or a manifest."""
        return self.folder / "docker/registry/v2/blobs/sha256" / digest[7:9] / digest[7:] / "data"


@contextlib.contextmanager
def registry(*, needs_password=False, http=None, **settings):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if needs_password:
            (folder / "htpasswd").write_text(f"{USER}:{_PASSWORD_HASH}\n")
            settings["auth"] = {"htpasswd": {"realm": "test", "path": f"{folder}/htpasswd"}}
        storage, http = {"filesystem": {"rootdirectory": name}}, {"addr": "127.0.0.1:0", **(http or {})}
        (folder / "config.yml").write_text(json.dumps({"version": "0.1", "storage": storage, "http": http} | settings))
        with (folder / "log").open("w") as log:
            command = [_program(), "serve", folder / "config.yml"]
            with subprocess.Popen(command, stdout=log, stderr=log, env={}) as process:
                try:
                    listening = until(lambda: re.search(r"listening on ([\d.:]+)", (folder / "log").read_text()))
                    yield Registry(listening[1], folder)
                finally:
                    process.kill()


def _program():
    """Installing the package would also start a registry as a service."""
    kept = ARCHIVES / "docker-registry"
    if not kept.exists():
        ARCHIVES.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=ARCHIVES) as folder:
            extract_packages(["docker-registry"], Path(folder))
            Path(folder, "usr/bin/docker-registry").replace(kept)
    return kept
