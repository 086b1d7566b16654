import json
import os
import re
import select
import signal
import subprocess
import sys

import pytest
from click.testing import CliRunner

from kubeling._cli.main import main
from tests.support.programs import KUBELING
from tests.toolkit.objects import account, config, everywhere, hold, make_ready, pod, secret, service, stream, workload
from tests.toolkit.releases import hook, job

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and a pseudo-terminal")


def test_apply_prints_lines_names_or_data(cli, home):
    shop = ("apply", "--server-side", "-f", "-", "--applyset=shop")
    assert (
        cli(*shop, stdin=stream(account("robot"), config("a"))).stdout
        == "serviceaccount/robot created\nconfigmap/a created\n"
    )
    planned = cli(*shop, "--prune", "--dry-run=server", stdin=stream(config("a"))).stdout
    assert planned == "configmap/a unchanged (server dry run)\nserviceaccount/robot pruned (server dry run)\n"
    assert cli(*shop, "--prune=false", "-o", "name", stdin=stream(config("a"))).stdout == "configmap/a\n"

    data = json.loads(
        cli(*shop, "--prune=true", "--confirm-prune", "-o=json", stdin=stream(secret("s", key="hunter2"))).stdout
    )
    assert [(change["action"], change["name"], change["namespace"]) for change in data] == [
        ("created", "s", home),
        ("pruned", "a", home),
        ("pruned", "robot", home),
    ]
    assert data[0]["object"]["data"] == {"key": "***"}
    assert cli("delete", "--applyset", "shop").stdout == "secret/s deleted\nsecret/shop deleted\n"


def test_a_selector_narrows_the_input_but_never_a_prune(cli):
    both = stream(config("a", labels={"x": "y"}), config("b"))
    assert cli("apply", "-f", "-", "-l", "x=y", stdin=both).stdout == "configmap/a created\n"
    cli("apply", "-f", "-", "-l", "x=y", "--applyset=shop", "--prune", stdin=both, status=2)


def test_get_copes_with_a_server_that_has_no_tables(relay):
    relay.answer = lambda request: (200, {"items": [pod("a")]}, {}) if request.matches("GET", "/pods") else None
    assert CliRunner().invoke(main, ["get", "pods", f"--kubeconfig={relay.kubeconfig}"]).stdout == "NAME\na\n"


def test_a_failure_still_reports_what_was_done(cli):
    migration = hook(job("migrate", "exit-code=1"), "pre-install")
    failed = cli("apply", "-f", "-", "-ojson", stdin=stream(account("robot"), migration), status=1)
    assert [change["name"] for change in json.loads(failed.stdout)] == ["migrate"]
    assert re.search(r"\nBefore the failure: 1 created in \S+\nError: .* job.batch/migrate ", failed.stderr)


def test_diff_exits_as_kubectls_does(cli, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub" / "a.json").write_text(stream(config("a")))
    assert "+  key: value\n" in cli("diff", "-Rf", tmp_path, status=1).stdout
    cli("apply", "-R", "-f", tmp_path)
    assert cli("diff", "-Rf", tmp_path).stdout == ""
    cli("diff", "-f", tmp_path / "absent", status=2)


@everywhere
def test_get_prints_what_kubectl_prints(cli, client, kubectl, home):
    client.apply([pod("a", labels={"app": home}), pod("longer-name"), service("web")])

    def ageless(text):
        return re.sub(r"\b\d+s\b *", "", text)

    for args in (
        ["pods", "-o", "wide", "--show-labels"],
        ["po,svc"],
        ["pods", "-A", "-l", f"app={home}", "--no-headers"],
        ["pod", "a", "longer-name", "-o", "name"],
        ["svc/web", "-o", "json"],
        ["pods", "-o", r'jsonpath={range .items[*]}{.metadata.name}{"\n"}{end}'],
    ):
        assert ageless(cli("get", *args).stdout) == ageless(kubectl("get", *args))


def test_get_says_what_it_does_not_find(cli, home):
    assert cli("get", "pods").stderr == f"No resources found in {home} namespace.\n"
    assert 'pods "a" not found' in cli("get", "pod/a", status=1).stderr
    assert cli("get", "pod/a", "--ignore-not-found", "-oyaml").output == ""


def test_a_workloads_life(cli, client):
    for number in (1, 2):
        cli("apply", "-f", "-", "--wait", stdin=stream(workload("Deployment", "web", 0, image=f"app:{number}")))
    assert cli("rollout", "status", "deploy", "web").stdout == "deployment.apps/web successfully rolled out\n"
    assert (
        cli("rollout", "history", "deploy/web").stdout
        == "REVISION   CHANGE-CAUSE\n1          <none>\n2          <none>\n"
    )
    assert "image: app:1" in cli("rollout", "history", "deploy/web", "--revision=1").stdout
    assert "+  - image: app:2" in cli("rollout", "history", "deploy/web", "--diff", 1, 2).stdout
    assert len(json.loads(cli("rollout", "history", "deploy/web", "-o", "json").stdout)) == 2
    cli("rollout", "undo", "--to-revision=1", "deploy/web", "--annotation", "why=a=b")
    assert client.get("deploy/web")["metadata"]["annotations"]["why"] == "a=b"
    for verb, done in {"pause": "paused", "resume": "resumed", "restart": "restarted"}.items():
        assert cli("rollout", verb, "deploy").stdout == f"deployment.apps/web {done}\n"
    cli("scale", "--current-replicas=3", "--replicas=1", "deploy/web", status=1)
    assert cli("scale", "deploy", "web", "--replicas", 1).stdout == "deployment.apps/web scaled\n"
    assert cli("stop", "deploy", "--all").stdout == "deployment.apps/web stopped\n"


@pytest.mark.parametrize(
    ("goal", "status"),
    [
        ("create", 0),
        ("delete", 1),
        ("condition=ready", 0),
        ("condition=Ready=false", 1),
        ('jsonpath={.status.conditions[?(@.type=="Ready")].status}=True', 0),
        ("jsonpath='{.status.phase}'=Pending", 1),
        ("jsonpath={.status.phase}", 0),
        ("jsonpath={.status.phase}=", 2),
        ("readiness", 2),
    ],
)
def test_wait_for(cli, client, goal, status):
    make_ready(client, client.create(pod("a")))
    done = cli("wait", "pod", "a", f"--for={goal}", "--timeout=0", status=status)
    assert done.stdout == ("" if status else "pod/a condition met\n")


def test_delete_spells_its_flags_as_kubectl_does(cli, client):
    client.apply([config("a", labels={"x": "y"}), config("b", finalizers=["example.com/hold"])])
    assert cli("delete", "cm", "-l=x=y", "--cascade=foreground", "--grace-period=5").stdout == "configmap/a deleted\n"
    cli("delete", "cm/b", "--wait=false")
    assert "Waiting for configmap/b: it is being deleted" in cli("delete", "cm", "b", "--timeout=1ms", status=1).stderr
    hold(client, "cm/b", False)


@pytest.mark.parametrize(
    "args",
    [
        "apply",
        "apply -f a -k b",
        "delete",
        "delete cm",
        "delete cm a --all",
        "delete cm a cm/b",
        "delete cm/a --applyset x",
        "get",
        "get po -o xml",
        "scale deploy/a",
        "scale deploy/a --replicas=-1",
        "wait po/a --timeout=5",
        "get po -l a=(",
        "rollout undo deploy a b",
    ],
)
def test_wrong_usage_exits_with_two(cli, args):
    assert "Usage:" in cli(*args.split(), status=2).stderr


def test_text_from_the_cluster_cannot_steer_the_terminal(cli, client):
    client.apply(
        workload("Deployment", "web", 0, metadata={"annotations": {"kubernetes.io/change-cause": "\x1b[2J"}}), wait=True
    )
    assert r"\x1b[2J" in cli("rollout", "history", "deploy/web").stdout


@posix
def test_a_terminal_shows_live_progress_and_an_interrupt_lets_go_of_the_set(kubeconfig, client, home, tmp_path):
    (tmp_path / "pod.json").write_text(stream(pod("a")))
    ours, theirs = os.openpty()
    command = [*KUBELING, "-n", home, "--kubeconfig", kubeconfig, "apply", "-f", tmp_path, "--applyset=shop", "--wait"]
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env={**os.environ, "TERM": "xterm"}) as process:
        shown = b""
        while shown.count(b"Waiting for pod/a") < 2 and select.select([ours], [], [], 30)[0]:
            shown += os.read(ours, 4096)
        process.send_signal(signal.SIGINT)
    os.close(ours)
    os.close(theirs)
    assert b"pod/a created" in shown
    assert b"\x1b[2K" in shown
    assert process.returncode == 1
    assert "kubeling.dev/run" not in client.get("secret/shop")["metadata"]["annotations"]


def test_the_last_word_on_a_flag_counts(cli):
    cli("apply", "-f-", "--applyset=shop", stdin=stream(config("a"), config("b")))
    for flags, is_pruned in ((["--prune", "--prune=false"], False), (["--prune=false", "--prune"], True)):
        assert (
            "pruned" in cli("apply", "-f-", "--applyset=shop", *flags, stdin=stream(config("a"))).stdout
        ) == is_pruned


def test_a_selector_narrows_manifests_for_every_command(cli):
    manifests = stream(config("a", labels={"tier": "web"}), config("b"))
    cli("apply", "-f-", stdin=manifests)
    assert cli("delete", "-f-", "-ltier=web", "--now", stdin=manifests).stdout == "configmap/a deleted\n"
    assert "no objects that match tier=db" in cli("delete", "-f-", "-ltier=db", stdin=manifests, status=1).stderr
    cli("delete", "cm/b", "--now", "--grace-period=5", status=2)


def test_json_cannot_act_on_a_terminal(cli):
    shown = cli("apply", "-f-", "-ojson", stdin=stream(config("a", {"key": "\x9b2J\x1b é"}))).stdout
    assert (r'"\u009b2J\u001b é"' in shown, json.loads(shown)[0]["object"]["data"]["key"]) == (True, "\x9b2J\x1b é")


@pytest.mark.parametrize("value", ["*hunter2", "!!int hunter2"])
def test_a_password_that_is_not_yaml_is_not_echoed(cli, tmp_path, value):
    (path := tmp_path / "file").write_text(f"kind: Secret\npassword: {value}")
    as_kubeconfig = CliRunner().invoke(main, ["get", "pods", "--kubeconfig", str(path)])
    for done in (cli("apply", "-f", path, status=1), as_kubeconfig):
        assert (f"{path}:2: " in done.stderr, "hunter2" in done.output) == (True, False)
