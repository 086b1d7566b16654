"""KUBELING_SHELLS names the real shells to press the tab key in."""

import contextlib
import os
import re
import select
import shlex
import shutil
import subprocess

import pytest
from click.testing import CliRunner

from kubeling._cli.main import main
from tests.support.programs import write_kubeling
from tests.toolkit.objects import config, thing

# How each starts without its user's settings, and what its profile would have.
SHELLS = {
    "bash": ("--norc", 'eval "$(kubeling completion bash)"'),
    "zsh": ("--no-rcs", 'bindkey -e; eval "$(kubeling completion zsh)"'),
    "fish": ("--no-config", "kubeling completion fish | source"),
}


def suggestions(line):
    """What bash is told when the tab key is pressed at the end of this line."""
    done = CliRunner().invoke(main, ["completion", "bash", "--line", f"kubeling {line}"], catch_exceptions=False)
    assert (done.exit_code, done.stderr) == (0, "")
    return done.stdout.removeprefix("plain\n").split()


@contextlib.contextmanager
def typing_in(shell, home, **environment):
    """Yields a function that presses keys, and returns what a command then echoes between two pluses."""
    if not shutil.which("setsid"):
        pytest.skip("setsid gives the shell its terminal")
    write_kubeling(home)
    environment |= {"HOME": str(home), "PATH": f"{home}{os.pathsep}{os.environ['PATH']}", "TERM": "dumb"}
    ours, theirs = os.openpty()

    def press(keys):
        os.write(ours, f"{keys}\n".encode())
        shown = b""
        while not (echoed := re.search(rb"\+\+(.*)\+\+", shown)):
            assert select.select([ours], [], [], 60)[0], shown
            shown += os.read(ours, 4096)
        return echoed[1].decode().strip()

    command = ["setsid", "--ctty", shell, SHELLS[shell][0], "-i"]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with subprocess.Popen(command, cwd=home, env={**os.environ, **environment}, **streams) as process:
        try:
            press(f"{SHELLS[shell][1]}; echo +''+ +''+")
            yield press
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


def test_what_the_cluster_has(client, kubeconfig, home):
    client.apply([config("one"), config("other"), thing("rbac.authorization.k8s.io/v1", "Role", "$(reboot)")])
    flags = f"--kubeconfig {shlex.quote(str(kubeconfig))} -n {home}"
    assert suggestions(f"get {flags} deploym") == ["deployments.apps"]
    assert suggestions(f"delete {flags} cm o") == ["one", "other"]
    assert suggestions(f"{flags} why cm/on") == ["cm/one"]
    assert suggestions(f"plan delete {flags} cm/ot") == ["cm/other"]
    assert suggestions(f"rollout undo {flags} stateful") == ["statefulsets.apps"]
    assert suggestions(f"tree {flags} -n kube-s") == suggestions(f"{flags} --namespace=kube-s") == ["kube-system"]
    assert suggestions(f"get {flags} --context ") == ["kubeling"]
    assert suggestions(f"get {flags} roles ") == suggestions(f"get {flags} nonsense ") == []


def test_what_needs_no_cluster():
    assert suggestions("wh") == ["why"]
    assert suggestions("plan apply --fail") == ["--fail-on"]
    assert suggestions("delete --cascade f") == suggestions("delete --cascade=f") == ["foreground"]
    assert suggestions("delete --wait=f") == ["false"]
    assert suggestions("apply -f k8") == ["file"]
    assert suggestions("get --kubeconfig absent ") == suggestions("get --kubeconfig absent --context ") == []


@pytest.mark.parametrize("shell", os.environ.get("KUBELING_SHELLS", "bash").split())
def test_in_a_real_shell(shell, cluster, tmp_path):
    (tmp_path / "shop.yaml").touch()
    completed = {
        "wh": "why",
        "delete --cascade=f": "delete --cascade=foreground",
        "apply --filename=sho": "apply --filename=shop.yaml",
        "get clusterrole system:basic": "get clusterrole system:basic-user",
    }
    with typing_in(shell, tmp_path, KUBECONFIG=str(cluster.kubeconfig)) as press:
        for typed, wanted in completed.items():
            # Ctrl-A and Ctrl-E go to the ends of the line.
            assert press(f"kubeling {typed}\t\x01echo +''+ \x05 +''+") == f"kubeling {wanted}"
