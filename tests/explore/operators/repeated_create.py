"""A kopf handler that fails for ever if it has run halfway before."""

from on_kopf import kopf, run
from plain import MENDED, call, owned_by, set_status


@kopf.on.create("example.com", "v1", "widgets", backoff=0.1)
def create(body, name, **_):
    call("POST", "configmaps", {"metadata": owned_by(body, name=name)}, allow=[409] if MENDED else [])
    set_status(body, ready=True)


run()
