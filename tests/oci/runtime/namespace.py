"""A namespace in which a test runs real pods."""

import secrets

import kubeling
from kubeling import conditions
from tests.support.containers import busybox_pod
from tests.support.waiting import until


class Namespace:
    def __init__(self, kubeconfig, name=None):
        """With a name it is one that exists, and closing leaves it."""
        self.name, self._is_new = name or f"n{secrets.token_hex(4)}", not name
        self.client = kubeling.connect(kubeconfig, namespace=self.name)
        if self._is_new:
            self.client.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name}})
        self.client.wait("serviceaccount/default", conditions.created)

    def close(self):
        if self._is_new:
            self.client.delete("pod", all=True, grace_period=0, wait=False)
        self.client.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def create(self, kind, name, api_version="v1", **fields):
        return self.client.create({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields})

    def start(self, name, *script, **fields):
        self.client.create(busybox_pod(name, *script, **fields))

    def status(self, name):
        return self.client.get(f"pod/{name}")["status"]

    def container(self, name, holds=lambda status: True):
        """The status of the pod's first container, once that passes the test."""
        return until(lambda: next(filter(holds, self.status(name).get("containerStatuses", ())[:1]), None))

    def state(self, name, state, reason=""):
        def holds(status):
            return state in status["state"] and reason in status["state"][state].get("reason", "")

        return self.container(name, holds)["state"][state]

    def printed(self, name, text):
        """The pod's log, once that has the text."""
        self.container(name, lambda status: "waiting" not in status["state"])
        return until(lambda: text in (log := self.client.logs(name)) and log)

    def output(self, script, **fields):
        """What a new pod prints before it ends."""
        self.start(name := f"p{secrets.token_hex(4)}", script, restartPolicy="Never", **fields)
        self.state(name, "terminated")
        return self.client.logs(name)

    def event(self, name, reason):
        selector = f"involvedObject.name={name},reason={reason}"
        return until(lambda: self.client.list("events", field_selector=selector))[0]["message"]


def claim(name="data"):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}


def of_claim(name="data"):
    return {"persistentVolumeClaim": {"claimName": name}}
