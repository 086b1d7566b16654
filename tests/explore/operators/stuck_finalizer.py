"""Cannot delete what it has already deleted, so its finalizer stays."""

from plain import FINALIZER, MENDED, call, ensure, find, name_of, run, set_finalizers, set_status


def reconcile(widget):
    name = name_of(widget)
    if not (widget := find(f"widgets/{name}")):
        return
    if "deletionTimestamp" in widget["metadata"]:
        call("DELETE", f"configmaps/{name}", allow=[404] if MENDED else [])
        set_finalizers(widget, [])
    else:
        set_finalizers(widget, [FINALIZER])
        ensure("configmaps", {"metadata": {"name": name}})
        set_status(widget, ready=True)


run(reconcile)
