"""Remembers Widgets by name, so it must see the deletion between two that have the same one."""

from plain import MENDED, ensure, name_of, owned_by, run, set_status

done = set()


def identity(widget):
    return widget["metadata"]["uid"] if MENDED else name_of(widget)


def reconcile(widget):
    if identity(widget) not in done:
        ensure("configmaps", {"metadata": owned_by(widget, name=f"config-{widget['spec']['size']}")})
        done.add(identity(widget))
    set_status(widget, ready=True)


def on_event(event):
    if event["type"] == "DELETED":
        done.discard(identity(event["object"]))


run(reconcile, on_event=on_event)
