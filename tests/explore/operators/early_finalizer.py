"""Lets a Widget go before it has cleaned up after it."""

from plain import FINALIZER, MENDED, call, ensure, name_of, run, set_finalizers, set_status


def reconcile(widget):
    name = name_of(widget)
    if "deletionTimestamp" not in widget["metadata"]:
        set_finalizers(widget, [FINALIZER])
        ensure("configmaps", {"metadata": {"name": name}})
        set_status(widget, ready=True)
        return
    if not MENDED:
        set_finalizers(widget, [])
    call("DELETE", f"configmaps/{name}", allow=[404])
    set_finalizers(widget, [])


run(reconcile)
