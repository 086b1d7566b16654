import inspect
import json
import re
import shutil
from pathlib import Path

import pytest
import yaml

import kubeling
from tests.support.objects import deployment
from tests.support.programs import program
from tests.testkit.run_pytest import run_pytest


@pytest.fixture
def project(tmp_path):
    """Copies one of the suites into a project of its own, and runs it."""

    def run(suite, *arguments, **options):
        shutil.copy(Path(__file__).parent / "suites" / f"{suite}.py", tmp_path / "test_it.py")
        return run_pytest(tmp_path, tmp_path / "test_it.py", *arguments, **options)

    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --strict-markers")
    (tmp_path / "web.yaml").write_text(json.dumps(deployment("web", 2)))
    return run


def test_no_client_reaches_the_developers_cluster(cluster, project, tmp_path):
    """`cluster` plays the developer's own: it is in KUBECONFIG, in the home folder, and where a pod would look."""
    program("kubectl"), program("helm")
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    server, token = config["clusters"][0]["cluster"]["server"], config["users"][0]["user"]["token"]
    (tmp_path / ".kube").mkdir()
    shutil.copy(cluster.kubeconfig, tmp_path / ".kube" / "config")
    for name, text in (("token", token), ("namespace", "default")):
        (tmp_path / name).write_text(text)
    status, output = project(
        "clients",
        KUBECONFIG=str(cluster.kubeconfig),
        KUBERNETES_SERVICE_HOST="127.0.0.1",
        KUBERNETES_SERVICE_PORT=server.rpartition(":")[2],
        HELM_KUBEAPISERVER=server,
        ACCOUNT_FOLDER=str(tmp_path),
    )
    assert (status, "15 passed" in output) == (0, True), output
    # kr8s asked for that when the suite was imported, before any fixture.
    assert [(request.agent, request.path) for request in cluster.requests] == [("kr8s", "/version/")]
    assert [path.name for path in (tmp_path / ".kube").iterdir()] == ["config"]


def test_clients_on_a_machine_that_has_no_kubeconfig(project):
    status, output = project("unconfigured", KUBECONFIG="")
    assert (status, "3 passed" in output) == (0, True), output


def test_options_preloading_and_the_report_under_xdist(project, tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    _, output = project("options", "-n", "2", cwd=elsewhere)
    assert re.search(r"1 failed, 4 passed.* 1 error", output), output
    keywords = ", ".join(inspect.signature(kubeling.Cluster).parameters)
    assert f"kube_cluster takes the keywords {keywords}, manifests, not node" in output
    _, stuck, events, requests = re.split(
        r"-+ Kubeling: (?:not ready or stuck|warning events|last requests) -+", output
    )
    assert re.findall(r"^\S.*? is (?:not ready|being deleted)", stuck, re.MULTILINE) == [
        "configmap/stuck in default is being deleted",
        "deployment.apps/web in default is not ready",
    ]
    assert "example.com/hold" in stuck
    assert "FailedScheduling: no nodes available to schedule pods" in events
    assert "get deployments default/web: 500, by kubeling as kubernetes-admin (injected fault)" in requests


def test_mistakes_in_a_suite_are_named(project):
    _, output = project("mistakes")
    assert re.search(r"1 failed, 2 passed.* 2 errors", output), output
    assert re.search(r"_\nkube_cluster: nodes must be a count", output)
    assert re.search(r"_\nkube_cluster: \S+missing.yaml: No such file", output)
    assert re.findall(r"no request matched .*", output) == [
        "no request matched {'resource': 'deployment', 'verb': 'get'}"
    ]


def test_a_functions_assertion_fails_the_test_itself_and_an_unmatched_script_warns(project):
    _, output = project("verdicts")
    assert re.search(r"= 3 failed, 2 passed, 1 warning in", output), output
    _, unnoticed, later, no_crd = re.split(r"_+ test_\w+ _+\n", output)
    assert '>       assert process.container == "other"' in unnoticed
    assert re.search(
        r"Failed: the consequence.*Kubeling: a function's assertion failed.*Failed: the cause", later, re.DOTALL
    )
    assert re.search(r"Kubeling: unused scripts -+\n.*image='absent'", later)
    assert "LookupError: the cluster has no resource 'widgets'" in no_crd
    assert re.search(r"test_it.py:\d+: UnmatchedScriptWarning: script\(..., image='typo'\)", output)


def test_the_same_tests_run_on_a_given_cluster_and_clean_up(project, reference):
    _, output = project("anywhere", "--kubeling-kubeconfig", reference)
    assert "1 failed, 2 passed, 2 skipped" in output, output
    assert "needs the simulator, for kube_cluster.clock" in output
    assert "needs the simulator, for nodes" in output
    [home] = set(re.findall(r"pod/waiting in (kubeling-test-\w+) is not ready", output))
    with kubeling.connect(reference) as client:
        left = client.list("namespaces", field_selector=f"metadata.name={home},status.phase=Active")
    assert left == []


def test_a_suite_that_has_no_use_for_it_loads_next_to_nothing(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import sys\ndef test(): print('loaded', *sorted(each for each in sys.modules if each.startswith('kubeling')))"
    )
    _, output = run_pytest(tmp_path, "-s")
    assert "loaded kubeling kubeling._util kubeling._util.exports kubeling.testing kubeling.testing._plugin\n" in output


def test_an_empty_option_does_not_mean_the_default_cluster(cluster, project):
    _, output = project("anywhere", "--kubeling-kubeconfig=", "-k", "clock", KUBECONFIG=str(cluster.kubeconfig))
    assert "--kubeling-kubeconfig: it needs a file" in output
    assert cluster.requests == []
