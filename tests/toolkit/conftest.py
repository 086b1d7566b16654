import contextlib
import functools
import itertools
import time
import uuid

import pytest
import yaml
from click.testing import CliRunner

import kubeling
from kubeling._cli.main import main
from kubeling._toolkit.apply import applyset_lock
from tests.support.programs import Kubectl
from tests.toolkit.objects import definition, namespace
from tests.toolkit.relay import Relay


@pytest.fixture(scope="module")
def shared_cluster():
    with kubeling.Cluster() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def administrator():
    """Gives a client for setting up and cleaning up, which keeps its connections and discovery from test to test."""
    with contextlib.ExitStack() as stack:
        yield functools.cache(lambda kubeconfig: stack.enter_context(kubeling.connect(kubeconfig)))


@pytest.fixture
def kubeconfig(request):
    """Kubeling's, or with `@everywhere` also the reference's. A test that asks for `cluster` has one to itself."""
    if getattr(request, "param", "kubeling") == "reference":
        return request.getfixturevalue("reference")
    return request.getfixturevalue("cluster" if "cluster" in request.fixturenames else "shared_cluster").kubeconfig


@pytest.fixture
def names(kubeconfig, administrator):
    """Makes names for namespaces and groups that no other test has, and cleans up after them without waiting."""
    prefix, numbers = f"t{uuid.uuid4().hex[:10]}", itertools.count()
    made = []

    def name():
        made.append(f"{prefix}-{next(numbers)}")
        return made[-1]

    yield name
    targets = [target for stem in made for target in (f"namespace/{stem}", f"crd/widgets.{stem}.test")]
    administrator(kubeconfig).delete(targets, ignore_not_found=True, delete_data=True, wait=False)


@pytest.fixture
def home(kubeconfig, administrator, names):
    client = administrator(kubeconfig)
    name = client.create(namespace(names()))["metadata"]["name"]
    client.wait("serviceaccount/default", kubeling.conditions.created, namespace=name)
    return name


class Progress(list):
    """The changes that a client has reported. `on_waiting` holds what is to happen during each of its next waits."""

    def __init__(self):
        super().__init__()
        self.on_waiting = []

    def __call__(self, change):
        self.append(change)
        if change.action == "waiting" and self.on_waiting:
            self.on_waiting.pop(0)()

    def notes(self, action):
        return [change.note for change in self if change.action == action]


@pytest.fixture
def progress():
    return Progress()


@pytest.fixture
def client(kubeconfig, home, progress):
    with kubeling.connect(kubeconfig, namespace=home, progress=progress) as client:
        yield client


@pytest.fixture
def other(kubeconfig, home):
    """Somebody else on the same cluster."""
    with kubeling.connect(kubeconfig, namespace=home) as client:
        yield client


@pytest.fixture
def acting_as(kubeconfig, home, tmp_path, progress):
    """Gives a client with a user's rights, once it may list `kind`: a new binding takes a moment to count."""
    with contextlib.ExitStack() as stack:

        def connect(user, kind):
            config = yaml.safe_load(kubeconfig.read_text())
            config["users"][0]["user"]["as"] = user
            (path := tmp_path / f"{uuid.uuid4()}.kubeconfig").write_text(yaml.safe_dump(config))
            client = stack.enter_context(kubeling.connect(path, namespace=home, progress=progress))
            for _ in range(600):
                with contextlib.suppress(kubeling.ForbiddenError):
                    client.list(kind)
                    return client
                time.sleep(0.05)
            pytest.fail(f"{user} may not list {kind}")

        yield connect


@pytest.fixture
def relay(kubeconfig, tmp_path):
    with Relay(kubeconfig, tmp_path / "relay.kubeconfig") as relay:
        yield relay


@pytest.fixture
def relayed(relay, home, progress):
    """A client whose requests the test can see and disturb."""
    with kubeling.connect(relay.kubeconfig, namespace=home, progress=progress) as client:
        yield client


@pytest.fixture
def no_renewals(monkeypatch):
    """No run renews its lock unasked, so the number of its writes does not depend on its speed."""
    monkeypatch.setattr(applyset_lock, "RENEWAL_SECONDS", 3600)


@pytest.fixture
def impatient(monkeypatch, no_renewals):
    """A silent run is taken for dead at once."""
    monkeypatch.setattr(applyset_lock, "SILENCE_SECONDS", 0.001)


@pytest.fixture
def group(names):
    return f"{names()}.test"


@pytest.fixture
def widgets(other, group):
    """The group of a Widget kind that is being served."""
    other.apply(definition(group))
    return group


@pytest.fixture
def kubectl(kubeconfig, home, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECTL_APPLYSET", "true")
    kubectl = Kubectl(kubeconfig, tmp_path / "kubectl-cache")
    kubectl.command += ["-n", home]
    return kubectl


@pytest.fixture
def cli(kubeconfig, home):
    """Runs a command in this process, which is five times quicker than starting one."""

    def run(*args, stdin=None, status=0):
        flags = [
            "--kubeconfig",
            str(kubeconfig),
            *([] if any(str(arg).startswith("-n") for arg in args) else ["-n", home]),
        ]
        done = CliRunner().invoke(main, [*map(str, args), *flags], input=stdin, catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done

    return run
