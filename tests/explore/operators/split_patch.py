"""A kopf handler that leaves its status to kopf, which first notes that the handler is done, and then writes that."""

from on_kopf import kopf, run
from plain import MENDED, set_status


@kopf.on.create("example.com", "v1", "widgets", backoff=0.1)
def create(body, patch, **_):
    if MENDED:
        set_status(body, ready=True)
    else:
        patch.status["ready"] = True


run()
