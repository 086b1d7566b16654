"""Takes a conflict to mean that someone else has made the same change."""

from plain import MENDED, call, ensure, find, name_of, owned_by, run, set_status

done = set()


def reconcile(widget):
    name, size = name_of(widget), str(widget["spec"]["size"])
    if (name, size) not in done:
        ensure("configmaps", {"metadata": owned_by(widget, name=name), "data": {"size": size}})
        if (child := find(f"configmaps/{name}"))["data"] != {"size": size}:
            call("PUT", f"configmaps/{name}", child | {"data": {"size": size}}, allow=[] if MENDED else [409])
        done.add((name, size))
    set_status(widget, ready=True, size=widget["spec"]["size"])


run(reconcile)
