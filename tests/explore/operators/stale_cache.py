"""Counts its children in the API server's cache, which may not show the latest yet."""

from plain import MENDED, call, name_of, owned_by, run, set_status


def reconcile(widget):
    if not call("GET", "secrets", resourceVersion="" if MENDED else "0")["items"]:
        call("POST", "secrets", {"metadata": owned_by(widget, generateName=f"{name_of(widget)}-")})
    set_status(widget, ready=True)


run(reconcile)
