import shlex

import pytest
from click.testing import CliRunner

from kubeling._cli.main import main
from tests.toolkit.objects import config, thing


def suggestions(line):
    """What bash is told when the tab key is pressed at the end of this line."""
    place = len(shlex.split(line)) + line.endswith(" ")
    asked = {"_KUBELING_COMPLETE": "bash_complete", "COMP_WORDS": f"kubeling {line}", "COMP_CWORD": str(place)}
    done = CliRunner().invoke(main, env=asked, prog_name="kubeling", catch_exceptions=False)
    assert (done.exit_code, done.stderr) == (0, "")
    return [each.removeprefix("plain,") for each in done.stdout.split()]


def test_what_the_cluster_has(client, kubeconfig, home):
    client.apply([config("one"), config("other"), thing("rbac.authorization.k8s.io/v1", "Role", "$(reboot)")])
    flags = f"--kubeconfig {shlex.quote(str(kubeconfig))} -n {home}"
    assert suggestions(f"get {flags} deploym") == ["deployments.apps"]
    assert suggestions(f"delete {flags} cm o") == ["one", "other"]
    assert suggestions(f"{flags} why cm/on") == ["cm/one"]
    assert suggestions(f"plan delete {flags} cm/ot") == ["cm/other"]
    assert suggestions(f"rollout undo {flags} stateful") == ["statefulsets.apps"]
    assert suggestions(f"tree {flags} -n kube-s") == ["kube-system"]
    assert suggestions(f"get {flags} --context ") == ["kubeling"]
    assert suggestions(f"get {flags} roles ") == suggestions(f"get {flags} nonsense ") == []


def test_what_needs_no_cluster():
    assert suggestions("wh") == ["why"]
    assert suggestions("plan apply --fail") == ["--fail-on"]
    assert suggestions("delete --cascade f") == ["foreground"]
    assert suggestions("apply -f k8") == ["file,k8"]
    assert suggestions("get --kubeconfig absent ") == suggestions("get --kubeconfig absent --context ") == []


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_each_shell_has_a_script(shell):
    assert f"_KUBELING_COMPLETE={shell}_complete" in CliRunner().invoke(main, ["completion", shell]).stdout
