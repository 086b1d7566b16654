"""An application's life, by the commands: install, a changed release, a failed one, undo and deletion."""

import contextlib
import json
import subprocess
import tempfile
import threading
from pathlib import Path

import kubeling
from tests.stress.releases.cluster import report_available
from tests.support.programs import KUBELING
from tests.toolkit.objects import PART_OF, namespace
from tests.toolkit.relay import DROP, Relay

SET = "--applyset=release"
APPLY = ("apply", SET, "--prune", "-f-")
HOOK, KEEP, RUN = "helm.sh/hook", "helm.sh/resource-policy", "kubeling.dev/run"
COUNTERS = ("kubeling.dev/epoch", "deployment.kubernetes.io/revision")


class Life:
    """One application's five steps. With `kill_at`, each is first killed at that write, if it makes so many."""

    def __init__(self, client, relay, application, kill_at):
        self.client, self.relay, self.application, self.kill_at = client, relay, application, kill_at
        self.killed = []

    def go_through(self):
        app = self.application
        if not any(obj["kind"] == "Namespace" for obj in app.first):
            self.client.create(namespace(app.namespace))
        self.step("install", *APPLY, objects=app.first)
        report_available(self.client, app.first)
        self.run(*APPLY, "--wait", objects=app.first)
        first = self.holding(app.first)
        self.step("change", *APPLY, "--wait", objects=app.changed)
        changed = self.holding(app.changed)
        failure = self.step("fail", *APPLY, "--atomic", objects=app.failing, status=1)
        assert "The set was rolled back to revision" in failure, failure
        self.expect(changed)
        self.step("undo", "rollout", "undo", SET, "--wait")
        self.expect(first)
        self.step("delete", "delete", SET)
        kept = _members(obj for obj in app.first if KEEP in (obj["metadata"].get("annotations") or ()))
        assert self.state().keys() == kept.keys(), self.state().keys() ^ kept.keys()
        assert self.client.list("secrets,jobs") == []
        for kind, _, name in kept:
            self.client.delete(f"{kind}/{name}")

    def step(self, name, *arguments, **expected):
        self.relay.requests.clear()
        if self.kill_at is None or (errors := self.run(*arguments, **expected, kill_at=self.kill_at)) is None:
            self.killed += [] if self.kill_at is None else [name]
            errors = self.run(*arguments, **expected)
        written = [request.path.rpartition("/")[2] for request in self.relay.writes]
        rest = iter(written)
        assert all(due in rest for due in self.application.order.get(name, ())), f"{name} wrote {written}"
        return errors

    def run(self, *arguments, objects=(), status=0, kill_at=None):
        """Returns the command's standard error, or None if it was killed."""
        flags = [f"--kubeconfig={self.relay.kubeconfig}", f"-n{self.client.namespace}", "--timeout=15m"]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen([*KUBELING, *arguments, *flags], text=True, **pipes) as process:
            self.relay.answer = killer = Killer(process, kill_at)
            _, errors = process.communicate(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
        if killer.has_killed:
            return None
        assert process.returncode == status, f"{' '.join(arguments)} ended with {process.returncode}:\n{errors}"
        return errors

    def holding(self, objects):
        """The state, which must be that of these manifests."""
        state, declared = self.state(), _members(objects)
        assert state.keys() == declared.keys(), state.keys() ^ declared.keys()
        for key, obj in declared.items():
            assert PART_OF in state[key]["labels"], key
            assert _images(state[key]) == _images(obj), key
        return state

    def expect(self, expected):
        state = self.state()
        assert state == expected, [key for key in state.keys() | expected.keys() if state.get(key) != expected.get(key)]

    def state(self):
        """The objects of any of the releases that exist now, without what the cluster counts or stamps."""
        app, state = self.application, {}
        for key, obj in _members([*app.first, *app.changed, *app.failing]).items():
            with contextlib.suppress(kubeling.NotFoundError, kubeling.UnknownKindError):
                live = self.client.get(obj)
                metadata = live.pop("metadata")
                annotations = metadata.get("annotations", {}) | dict.fromkeys(COUNTERS)
                state[key] = live | {"labels": metadata.get("labels", {}), "annotations": annotations, "status": None}
        return state


class Killer:
    """A relay's answer, which kills a process when it sends a write, and lets nothing more of it through."""

    def __init__(self, process, number):
        self._process, self._left, self._lock = process, number, threading.Lock()
        self._record = None
        self.has_killed = False

    def __call__(self, request):
        with self._lock:
            if self._left is not None and self._counts(request):
                self._left -= 1
                if self._left < 0:
                    self.has_killed = True
                    self._process.kill()
            return DROP if self.has_killed else None

    def _counts(self, request):
        """A renewal of the set's lock changes nothing else, and their number depends on the machine."""
        if request.method == "GET" or request.is_dry_run:
            return False
        if not request.matches("PATCH", "/secrets/release"):
            return True
        annotations = request.body["metadata"].get("annotations", {})
        before, self._record = (self._record, annotations | {RUN: bool(annotations.get(RUN))})
        return before != self._record


def live_through(kubeconfig, application, kill_at=None):
    """Returns the steps that were killed, and then run again."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Relay(kubeconfig, Path(folder, "kubeconfig")) as relay,
        kubeling.connect(kubeconfig, namespace=application.namespace) as client,
    ):
        life = Life(client, relay, application, kill_at)
        life.go_through()
        return life.killed


def _members(objects):
    return {
        (obj["kind"], obj["metadata"].get("namespace"), obj["metadata"]["name"]): obj
        for obj in objects
        if HOOK not in (obj["metadata"].get("annotations") or ())
    }


def _images(obj):
    containers = obj["spec"]["template"]["spec"]["containers"] if obj["kind"] == "Deployment" else ()
    return [container["image"] for container in containers]
