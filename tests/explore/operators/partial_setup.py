"""Takes its first write as proof that it has made the second."""

from plain import MENDED, ensure, find, name_of, owned_by, run, set_status


def reconcile(widget):
    name = name_of(widget)
    if MENDED or not find(f"secrets/{name}-key"):
        ensure("secrets", {"metadata": owned_by(widget, name=f"{name}-key")})
        ensure("secrets", {"metadata": owned_by(widget, name=f"{name}-cert")})
    set_status(widget, ready=True)


run(reconcile)
