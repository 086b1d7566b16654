"""A kopf handler that cannot delete what it has already deleted, so its finalizer stays."""

from on_kopf import kopf, run
from plain import MENDED, call, ensure


@kopf.on.create("example.com", "v1", "widgets", backoff=0.1)
def create(name, patch, **_):
    ensure("configmaps", {"metadata": {"name": name}})
    patch.status["ready"] = True


@kopf.on.delete("example.com", "v1", "widgets", backoff=0.1)
def delete(name, **_):
    call("DELETE", f"configmaps/{name}", allow=[404] if MENDED else [])


run()
