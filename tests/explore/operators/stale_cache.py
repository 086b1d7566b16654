"""Counts its children in a cache that may not show the latest yet."""

from plain import MENDED, call, name_of, owned_by, run, set_status


def reconcile(widget, cached):
    name = name_of(widget)
    trusts_cache = widget.get("status") and not MENDED
    if not (cached if trusts_cache else call("GET", "secrets")["items"]):
        call("POST", "secrets", {"metadata": owned_by(widget, generateName=f"{name}-")})
    set_status(widget, ready=True)


run(reconcile, also_watch=["secrets"])
