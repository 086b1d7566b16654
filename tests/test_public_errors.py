"""Whatever a public call raises can be caught by a public name."""

import re

import pytest

import kubeling
from kubeling import Cluster, Node
from kubeling.testing import Behaviour, load_image
from tests.support.programs import ROOT

# No public call raises these. Each stands under what catches it.
CAUGHT_INSIDE = {
    "the API server, which answers with a status": "BundleError StreamError WebhookError",
    "the kubelet, which reports it in a pod's status": "ContainerConfigError ImagePullError MountError SandboxError",
    "the runtime that made the call": "InvalidImageNameError NodeCallError",
    "the commands, which alone have a lasting store, a port or a script file": (
        "CannotOpenError DataLostError EtcdCompactedError NoSpaceError OccupiedError PortInUseError ScriptFileError "
        "StorageError UnknownOutcomeError"
    ),
}


def test_each_error_is_exported_or_is_known_to_be_caught():
    source = "".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    classes = re.findall(r"^class ([A-Z]\w+)\((.+)\):", source, re.MULTILINE)
    errors = {"KubelingError"}
    while derived := {name for name, bases in classes if errors.intersection(re.findall(r"\w+", bases))} - errors:
        errors |= derived
    assert errors - set(kubeling.__all__) == set(" ".join(CAUGHT_INSIDE.values()).split())


def test_the_reference_pages_name_each_error():
    text = "".join(page.read_text() for page in (ROOT / "docs").glob("*-reference.md"))
    errors = [name for name in kubeling.__all__ if "Error" in name]
    # One row stands for the errors of all status codes.
    own_rows = [name for name in errors if kubeling.ApiError not in getattr(kubeling, name).__bases__]
    assert [name for name in own_rows if f"`{name}`" not in text] == []


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (kubeling.NodeError, lambda: Node("a", capacity={"cpu": "many"})),
        (kubeling.NodeError, lambda: Cluster(nodes=-1)),
        (kubeling.ControllerChoiceError, lambda: Cluster(controllers="nothing")),
        (kubeling.ServiceMapError, lambda: Cluster(services={"hooks": "ignore"})),
        (kubeling.AuditError, lambda: Cluster(audit_policy_file="missing.yaml", audit_log_path="audit.log")),
        (kubeling.RuntimeOptionError, lambda: Cluster(runtime="docker")),
        (kubeling.ImageError, lambda: load_image("missing.tar")),
    ],
)
def test_a_wrong_argument_raises_just_that_class(error, call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(error) as raised:
        call()
    assert raised.type is error


def test_so_does_one_to_a_running_cluster(cluster):
    for error, call in (
        (kubeling.PublishError, lambda: cluster.publish("default/web")),
        (ValueError, lambda: cluster.script(Behaviour(), selector="app in")),
        (kubeling.UsageError, lambda: cluster.client().list("pods", selector="app in")),
    ):
        with pytest.raises(error) as raised:
            call()
        assert raised.type is error
