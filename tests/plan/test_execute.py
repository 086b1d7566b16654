"""What is applied after a plan is what the plan showed."""

import os
import select
import subprocess
import sys

import pytest

import kubeling
from tests.support.programs import KUBELING
from tests.toolkit.objects import actions, config, living, secret, stream, workload

SHOP = {"applyset": "shop", "prune": True}


def test_the_manifests_are_read_once_and_an_unrelated_change_does_not_matter(client, tmp_path):
    web = workload("Deployment", "web", image="app:2")
    del web["spec"]["replicas"]
    client.create(workload("Deployment", "web"))
    (path := tmp_path / "shop.json").write_text(stream(config("a"), web))
    planner = kubeling.plan(client)
    plan = planner.apply(path)
    path.write_text(stream(config("b")))
    client.scale("deploy/web", 2)
    assert actions(planner.execute(plan)) == {"ConfigMap/a": "created", "Deployment/web": "configured"}
    with pytest.raises(kubeling.UsageError, match="returned last"):
        kubeling.plan(client).execute(plan)


def test_a_plan_that_no_longer_holds_is_refused(client, home):
    client.apply([config("a"), secret("s", key="1")], **SHOP)
    planner = kubeling.plan(client)
    plan = planner.apply([config("a", {"key": "new"}), secret("s", key="1")], **SHOP)
    client.apply([config("a", {"key": "theirs"}), secret("s", key="2"), config("theirs")], **SHOP)
    places = f"configmap/a in {home}, configmap/theirs in {home}, secret/s in {home}"
    with pytest.raises(kubeling.RefusedError, match=f"nothing was applied.*otherwise to {places}: plan again"):
        planner.execute(plan)
    assert (living(client, "cm"), client.get("cm/a")["data"]) == ({"a", "theirs"}, {"key": "theirs"})


def test_a_suspect_prune_still_needs_consent(client):
    client.apply(config("a"), **SHOP)
    planner = kubeling.plan(client)
    with pytest.raises(kubeling.ConsentError):
        planner.execute(planner.apply(config("b"), **SHOP))


def test_without_a_terminal_nothing_is_asked_or_applied(client, cli, tmp_path):
    (path := tmp_path / "a.json").write_text(stream(config("a")))
    assert "needs a terminal" in cli("apply", "-i", "-f", path, stdin="y\n", status=1).stderr
    cli("apply", "-i", "--dry-run=server", "-f", path, status=2)
    assert living(client, "cm") == set()


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
@pytest.mark.parametrize(("answer", "left"), [("y", "b"), ("", "a")])
def test_a_terminal_is_shown_the_plan_and_asked_once(kubeconfig, client, home, tmp_path, answer, left):
    client.apply(config("a"), **SHOP)
    (path := tmp_path / "b.json").write_text(stream(config("b")))
    ours, theirs = os.openpty()
    flags = ["-i", "-n", home, "--kubeconfig", kubeconfig, "--applyset=shop", "--prune", "-f", path]
    options = {"stdin": theirs, "stderr": theirs, "env": {**os.environ, "TERM": "xterm", "NO_COLOR": ""}}
    with subprocess.Popen([*KUBELING, "apply", *flags], stdout=subprocess.PIPE, text=True, **options) as process:
        shown = b""
        while b"[y/N]" not in shown and select.select([ours], [], [], 60)[0]:
            shown += os.read(ours, 4096)
        before = living(client, "cm")
        os.write(ours, f"{answer}\n".encode())
        printed = process.stdout.read()
    os.close(ours)
    os.close(theirs)
    assert (b"\x1b[32m+ configmap/b" in shown, b"\x1b[31m- configmap/a" in shown, before) == (True, True, {"a"})
    assert printed == ("configmap/b created\nconfigmap/a pruned\n" if answer else "")
    assert (process.returncode, living(client, "cm")) == (0 if answer else 1, {left})
