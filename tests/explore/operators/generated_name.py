"""Creates a child with a generated name, and knows of it only once it has written that down."""

from plain import MENDED, call, find, name_of, owned_by, run, set_status


def reconcile(widget):
    name = name_of(widget)
    if (widget := find(f"widgets/{name}")) and not widget.get("status"):
        earlier = call("GET", "configmaps", labelSelector=f"widget={name}")["items"] if MENDED else []
        metadata = owned_by(widget, generateName=f"{name}-", labels={"widget": name})
        child = earlier[0] if earlier else call("POST", "configmaps", {"metadata": metadata})
        set_status(widget, ready=True, child=name_of(child))


run(reconcile)
