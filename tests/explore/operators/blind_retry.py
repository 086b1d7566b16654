"""Sends a create again when its connection breaks, though the first may have been stored."""

from plain import MENDED, call, name_of, owned_by, run, set_status


def reconcile(widget):
    name = name_of(widget)
    if not call("GET", "configmaps", labelSelector=f"widget={name}")["items"]:
        child = {"metadata": owned_by(widget, generateName=f"{name}-", labels={"widget": name})}
        try:
            call("POST", "configmaps", child)
        except OSError:
            if MENDED:
                raise
            call("POST", "configmaps", child)
    set_status(widget, ready=True)


run(reconcile)
