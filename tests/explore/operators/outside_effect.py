"""Bills a customer, outside the cluster, and only then notes that it has."""

import os
from pathlib import Path

from plain import MENDED, find, name_of, run, set_status

BILLS = Path(os.environ["BILLS"])


def reconcile(widget):
    if (widget := find(f"widgets/{name_of(widget)}")) and not widget.get("status"):
        (BILLS / (widget["metadata"]["uid"] if MENDED else os.urandom(8).hex())).touch()
        set_status(widget, ready=True)


run(reconcile)
