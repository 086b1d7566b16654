"""Deletes a claim by name for a Widget that it sees being deleted, in a list that may be from long ago."""

from plain import FINALIZER, MENDED, call, ensure, find, name_of, run, set_finalizers, set_status

CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}


def reconcile(widget):
    name = name_of(widget)
    if MENDED and not (widget := find(f"widgets/{name}")):
        return
    if "deletionTimestamp" in widget["metadata"]:
        call("DELETE", f"persistentvolumeclaims/{name}", allow=[404])
        set_finalizers(widget, [])
    else:
        set_finalizers(widget, [FINALIZER])
        ensure("persistentvolumeclaims", {"metadata": {"name": name}, "spec": CLAIM})
        set_status(widget, ready=True)


run(reconcile, first_version="0")
