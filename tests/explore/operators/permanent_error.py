"""A kopf handler that gives up at any error of the API server."""

from on_kopf import kopf, run
from plain import MENDED, ApiError, set_status


@kopf.on.create("example.com", "v1", "widgets", backoff=0.1)
def create(body, **_):
    try:
        set_status(body, ready=True)
    except ApiError as error:
        raise (kopf.TemporaryError(delay=0.1) if MENDED else kopf.PermanentError()) from error


run()
