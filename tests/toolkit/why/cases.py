"""Stages many cases side by side, each in a namespace of its own: real Kubernetes is slow, but not busy."""

import contextlib
import json
import tempfile
import time
import traceback
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

import kubeling
from kubeling import conditions
from tests.toolkit.objects import PATIENCE, namespace, thing, workload

HOLD = "example.com/hold"
_TESTS = Path(__file__).parents[2]


class Stage:
    """A client, its namespace `home`, and `name` for what belongs to no namespace."""

    def __init__(self, client, kubeconfig):
        self.client, self.kubeconfig, self.home = client, kubeconfig, client.namespace
        self.name, self.group = self.home, f"{self.home}.test"
        self._made = []

    def make(self, *objects, **options):
        """Returns the last of them as stored."""
        self.will_make(*objects)
        changes = self.client.apply(objects, **options)
        return next(
            change.after
            for change in changes
            if change.name == objects[-1]["metadata"]["name"] and change.kind == objects[-1]["kind"]
        )

    def will_make(self, *objects):
        self._made += objects

    def start_deleting(self, target=None, **options):
        self.client.delete(target or f"ns/{self.home}", wait=False, **options)

    def node(self, ready="True", **status):
        """Only this stage's pods go there."""
        self.make(thing("v1", "Node", self.name, spec={"taints": [{"key": self.name, "effect": "NoSchedule"}]}))
        status["conditions"] = [{"type": "Ready", "status": ready}]
        self.client.patch(f"node/{self.name}", {"status": status}, subresource="status")
        return self.name

    def pods(self, count):
        return eventually(lambda: len(found := self.client.list("pods")) == count and found)

    def await_refusal(self, attempt):
        """A new policy or webhook takes a moment to come into force."""

        def is_refused():
            try:
                attempt()
            except kubeling.ApiError:
                return True
            return False

        eventually(is_refused)

    def clean_up(self):
        guards = [obj for obj in self._made if obj["apiVersion"].startswith(("admissionreg", "apiregistration"))]
        held = [obj for obj in self._made if obj["metadata"].keys() & {"finalizers", "annotations"}]
        released = {"metadata": {"finalizers": None, "annotations": {"kubeling.dev/prune": None}}}
        for step in (
            *(lambda obj=obj: self.client.delete(obj, wait=False) for obj in guards),
            *(lambda obj=obj: self.client.patch(obj, released) for obj in held),
            lambda: self.client.delete("pods", all=True, grace_period=0, wait=False),
            lambda: self.client.delete(
                [*self._made, namespace(self.home)], ignore_not_found=True, delete_data=True, wait=False
            ),
        ):
            with contextlib.suppress(kubeling.KubelingError):
                step()


def eventually(look):
    """For what no watch can tell. An assertion counts as not yet."""
    deadline, pause = time.monotonic() + PATIENCE, 0.05
    while time.monotonic() < deadline:
        with contextlib.suppress(AssertionError):
            if found := look():
                return found
        time.sleep(pause := min(2 * pause, 2))
    found = look()
    assert found
    return found


@contextlib.contextmanager
def staged(kubeconfig):
    with kubeling.connect(kubeconfig, namespace=f"t{uuid.uuid4().hex[:10]}") as client:
        client.create(namespace(client.namespace))
        client.wait(["serviceaccount/default", "configmap/kube-root-ca.crt"], conditions.created, timeout=PATIENCE)
        stage = Stage(client, kubeconfig)
        try:
            yield stage
        finally:
            stage.clean_up()


@pytest.fixture(scope="module")
def side_by_side(request, reference, tmp_path_factory):
    """Runs at once all the selected cases of a module, and gives a function that fails if a given one did.

    A test that uses it has the parameter `case`. Under xdist, the first worker to get here runs every case, and any
    other reads the outcomes from the folder that the workers share.
    """
    folder = tmp_path_factory.getbasetemp()
    folder = (folder.parent if hasattr(request.config, "workerinput") else folder) / request.module.__name__
    outcomes = folder / "outcomes.json"
    try:
        folder.mkdir()
    except FileExistsError:
        deadline = time.monotonic() + 10 * PATIENCE
        while not outcomes.exists():
            assert time.monotonic() < deadline, "the worker that runs the cases has not finished them"
            time.sleep(0.1)
    else:
        items = [item for item in request.session.items if item.path == request.path]
        cases = [item.callspec.params["case"] for item in items if "side_by_side" in item.fixturenames]
        with ThreadPoolExecutor(len(cases)) as threads:
            failures = dict(threads.map(lambda case: (case.__name__, _failure_of(case, reference)), cases))
        (folder / "partial").write_text(json.dumps(failures))
        (folder / "partial").rename(outcomes)

    def check(case):
        if failure := json.loads(outcomes.read_text())[case.__name__]:
            pytest.fail(failure, pytrace=False)

    return check


def _failure_of(case, kubeconfig):
    try:
        with staged(kubeconfig) as stage:
            case(stage)
    except (Exception, pytest.fail.Exception) as error:
        frames = [
            frame for frame in traceback.extract_tb(error.__traceback__) if _TESTS in Path(frame.filename).parents
        ]
        return "".join([*traceback.format_list(frames[1:]), *traceback.format_exception_only(error)])
    return ""


def every(*cases):
    """Gives a test the parameter `case`, so that `-k` picks a case by its name."""
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.__name__)


class Cases(list):
    """A decorator that collects cases, which are functions of a `Stage`."""

    def __call__(self, case):
        self.append(case)
        return case


def policy(stage, operation, resource, expression="false"):
    """Refuses, in the stage's namespace, what does not meet the expression."""
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": [operation], "resources": [resource]}
    spec = {
        "matchConstraints": {"resourceRules": [rule], **only_in(stage)},
        "validations": [{"expression": expression}],
    }
    binding = {"policyName": stage.name, "validationActions": ["Deny"]}
    return [
        thing("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy", stage.name, spec=spec),
        thing("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicyBinding", stage.name, spec=binding),
    ]


def webhook(stage, operation, resource, client_config=None):
    """By default its Service does not exist."""
    hook = {
        "name": f"guard.{stage.group}",
        "clientConfig": client_config or {"service": {"namespace": stage.home, "name": "gone"}},
        "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "operations": [operation], "resources": [resource]}],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        **only_in(stage),
    }
    return thing("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", stage.name, webhooks=[hook])


def only_in(stage):
    return {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": stage.home}}}


def quota(**hard):
    return thing("v1", "ResourceQuota", "limit", spec={"hard": hard})


def counted(resource_quota):
    return bool(resource_quota.get("status", {}).get("used"))


def claim(name, storage_class="", **spec):
    wanted = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    return thing("v1", "PersistentVolumeClaim", name, spec={**wanted, "storageClassName": storage_class, **spec})


def volume(stage, reclaim):
    """Reserved for the stage's claim `data`. Its path is only data."""
    spec = {
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "csi": {"driver": "nobody.test", "volumeHandle": stage.name},
        "persistentVolumeReclaimPolicy": reclaim,
        "claimRef": {"namespace": stage.home, "name": "data"},
    }
    return thing("v1", "PersistentVolume", stage.name, spec=spec)


def mounting(**source):
    container = {"name": "main", "image": "app:1", "volumeMounts": [{"name": "files", "mountPath": "/files"}]}
    return {"containers": [container], "volumes": [{"name": "files", **source}]}


def app(kind, name, replicas=1, *, pod=None, **fields):
    """A workload whose pods have these further fields."""
    made = workload(kind, name, replicas, **fields)
    made["spec"]["template"]["spec"] |= pod or {}
    return made


@contextlib.contextmanager
def reader(stage, *rules, cluster_wide=True):
    """A client that may only read these resources, by default all."""
    kind, rbac = "ClusterRole" if cluster_wide else "Role", "rbac.authorization.k8s.io"
    rules = [{"verbs": ["get", "list", "watch"], "apiGroups": ["*"], "resources": names} for names in rules or [["*"]]]
    subject, role = {"kind": "User", "name": stage.name}, {"apiGroup": rbac, "kind": kind, "name": stage.name}
    stage.make(
        thing(f"{rbac}/v1", kind, stage.name, rules=rules),
        thing(f"{rbac}/v1", f"{kind}Binding", stage.name, subjects=[subject], roleRef=role),
    )
    config = yaml.safe_load(stage.kubeconfig.read_text())
    config["users"][0]["user"]["as"] = stage.name
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "kubeconfig").write_text(yaml.safe_dump(config))
        with kubeling.connect(path, namespace=stage.home) as client:
            eventually(lambda: _may_list(client, rules[0]["resources"][0].replace("*", "pods")))
            yield client


def _may_list(client, kind):
    with contextlib.suppress(kubeling.ForbiddenError):
        return client.list(kind) is not None
    return False
