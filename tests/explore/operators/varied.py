"""A correct operator, whose objects differ from run to run in every way that must not count."""

import base64
import os
import secrets
import time
import uuid
from datetime import UTC, datetime

from plain import call, ensure, find, name_of, owned_by, run, set_status

# With this it is slow to come back, as one that waits for a Lease is.
if (marker := os.environ.get("STARTED")) and not os.path.exists(marker):  # noqa: PTH110
    os.mkdir(marker)  # noqa: PTH102
elif marker:
    time.sleep(float(os.environ["PAUSE"]))


def only(plural, widget, **obj):
    label = {"widget": name_of(widget)}
    obj["metadata"] |= {"labels": label}
    found = call("GET", plural, labelSelector=f"widget={name_of(widget)}")["items"]
    return found[0] if found else call("POST", plural, obj)


def reconcile(widget):
    name = name_of(widget)
    password = {"password": base64.b64encode(secrets.token_bytes()).decode()}
    secret = only("secrets", widget, metadata=owned_by(widget, name=f"{name}-{secrets.token_hex(4)}"), data=password)
    service = only(
        "services",
        widget,
        metadata=owned_by(widget, generateName=name),
        spec={"type": "NodePort", "ports": [{"port": 80}]},
    )
    template = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "main", "image": "app:1"}]}}
    ensure(
        "replicationcontrollers",
        {"metadata": owned_by(widget, name=name), "spec": {"replicas": 2, "template": template}},
    )
    data = {
        "address": service["spec"]["clusterIP"],
        "secret": name_of(secret),
        "id": str(uuid.uuid4()),
        secrets.token_hex(3): "x",
    }
    ensure("configmaps", {"metadata": owned_by(widget, name=f"for-{widget['metadata']['uid']}"), "data": data})
    if (live := find(f"widgets/{name}")) and not live.get("status"):
        seen = {
            "at": datetime.now(UTC).isoformat(),
            "seconds": time.time(),
            "lastResourceVersion": service["metadata"]["resourceVersion"],
        }
        set_status(widget, ready=True, pid=os.getpid(), **seen)


run(reconcile)
