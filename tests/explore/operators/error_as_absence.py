"""Takes any error of a read to mean that there is nothing to clean up."""

from plain import FINALIZER, MENDED, call, ensure, name_of, run, set_finalizers, set_status


def reconcile(widget):
    name = name_of(widget)
    if "deletionTimestamp" not in widget["metadata"]:
        set_finalizers(widget, [FINALIZER])
        ensure("configmaps", {"metadata": {"name": name}})
        set_status(widget, ready=True)
        return
    if call("GET", f"configmaps/{name}", allow=[404] if MENDED else range(400, 600)):
        call("DELETE", f"configmaps/{name}", allow=[404])
    set_finalizers(widget, [])


run(reconcile)
