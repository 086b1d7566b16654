"""Cleans up when it sees a deletion, with neither an owner reference nor a finalizer."""

from plain import MENDED, call, ensure, name_of, owned_by, run, set_status


def reconcile(widget):
    name = name_of(widget)
    ensure("configmaps", {"metadata": owned_by(widget, name=name) if MENDED else {"name": name}})
    set_status(widget, ready=True)


def on_event(event):
    if event["type"] == "DELETED":
        call("DELETE", f"configmaps/{name_of(event['object'])}", allow=[404])


run(reconcile, on_event=on_event)
