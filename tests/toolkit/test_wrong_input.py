"""Slips in what is applied, and where: each is refused before the first write."""

import os
import pickle
import select
import subprocess
import sys

import pytest
from click.testing import CliRunner

import kubeling
from kubeling._cli.main import main
from tests.support.programs import KUBELING
from tests.toolkit.objects import (
    actions,
    config,
    everywhere,
    living,
    namespace,
    role,
    running,
    stream,
    with_pod,
    workload,
)

pytestmark = everywhere

SHOP = {"applyset": "shop", "prune": True}


def configs(count):
    return [config(f"c{number}") for number in range(count)]


def test_a_set_whose_members_live_elsewhere_needs_a_namespace(relay, home, names):
    name, production = names(), config("app", namespace=home)
    with kubeling.connect(relay.kubeconfig) as client:
        for attempt in (
            client.apply,
            client.diff,
            lambda *args, **options: kubeling.plan(client).apply(*args, **options).error,
        ):
            try:
                message = attempt(production, applyset=name, prune=True)
            except kubeling.RefusedError as error:
                message = str(error)
            assert f"secret/{name} in default, but the input's objects are in {home}" in message
        arguments = ["apply", "-f-", f"--applyset={name}", f"--kubeconfig={relay.kubeconfig}"]
        done = CliRunner().invoke(main, arguments, input=stream(production))
        assert (done.exit_code, "pass -n" in done.stderr, relay.writes) == (1, True, [])
        assert actions(client.apply(production, applyset=name, namespace=home)) == {"ConfigMap/app": "created"}
        assert actions(client.apply(config(name), applyset=name, dry_run="server")) == {f"ConfigMap/{name}": "created"}


@pytest.mark.parametrize(
    ("members", "declared", "needs_consent"),
    [(11, 5, True), (12, 6, False), (6, 1, False), (7, 1, True), (1, 0, True)],
)
def test_pruning_most_of_a_set_needs_consent(client, relay, relayed, members, declared, needs_consent):
    client.apply(configs(members), **SHOP)
    # What the input adds to the set does not make the loss any smaller.
    wanted = [*configs(declared), *(config(f"new{number}") for number in range(6))]
    if needs_consent:
        with pytest.raises(kubeling.ConsentError, match="--confirm-prune") as refusal:
            relayed.apply(wanted, **SHOP)
        assert relay.writes == []
        assert len(pickle.loads(pickle.dumps(refusal.value)).changes) == members - declared
    client.apply(wanted, **SHOP, confirm_prune=needs_consent)
    assert living(client, "cm") == {manifest["metadata"]["name"] for manifest in wanted}


def test_consent_to_a_list_does_not_cover_what_has_joined_the_set_since(client):
    client.apply(config("a"), **SHOP)
    with pytest.raises(kubeling.ConsentError) as first:
        client.apply(config("other"), **SHOP)
    client.apply(config("b"), applyset="shop")
    with pytest.raises(kubeling.ConsentError, match="configmap/b") as second:
        client.apply(config("other"), **SHOP, confirm_prune=first.value.changes)
    client.apply(config("other"), **SHOP, confirm_prune=second.value.changes)
    assert living(client, "cm") == {"other"}


def test_consent_is_asked_before_a_rollout_frees_what_is_to_be_pruned(client, relay, relayed):
    def release(version):
        names = [f"c{number}-{version}" for number in range(7)]
        mounts = [{"name": name, "configMap": {"name": name}} for name in names]
        return [*map(config, names), with_pod(workload("Deployment", "web"), volumes=mounts)]

    client.apply(release(1), **SHOP)
    running(client, release(1)[-1])
    with pytest.raises(kubeling.ConsentError, match="7 of its 8"):
        relayed.apply(release(2), **SHOP)
    assert relay.writes == []


def test_what_is_kept_anyway_needs_no_consent(client):
    marked = [config(f"kept{number}", annotations={"kubeling.dev/prune": "never"}) for number in range(7)]
    client.apply([*marked, *configs(2)], **SHOP)
    assert actions(client.apply(configs(1), **SHOP))["ConfigMap/c1"] == "pruned"


def test_a_diff_and_a_plan_show_what_consent_would_bring(client, cli, progress):
    client.apply(config("a"), **SHOP)
    assert actions(client.diff(config("b"), **SHOP)) == {"ConfigMap/b": "created", "ConfigMap/a": "pruned"}
    assert progress.notes("warning") == ["a real run needs --confirm-prune, because the input has none of its members"]
    flags = ("-f-", "--applyset=shop", "--prune")
    shown = cli("plan", "apply", *flags, stdin=stream(config("b")), status=1).stdout
    assert ("Deleted:\n  configmap/a" in shown, "Fails with:" in shown) == (True, True)
    assert "--confirm-prune" in cli("apply", *flags, stdin=stream(config("b")), status=1).stderr
    assert "configmap/a pruned" in cli("apply", *flags, "--confirm-prune", stdin=stream(config("b"))).stdout


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
@pytest.mark.parametrize(("answer", "is_piped", "left"), [("y", False, "b"), ("", False, "a"), ("yes", True, "b")])
def test_a_terminal_is_asked(kubeconfig, client, home, tmp_path, answer, is_piped, left):
    client.apply(config("a"), **SHOP)
    (path := tmp_path / "b.json").write_text(stream(config("b")))
    ours, theirs = os.openpty()
    command = [*KUBELING, "apply", "-n", home, "--kubeconfig", kubeconfig, "--applyset=shop", "--prune", "-f"]
    # A session's leader that opens a terminal makes it the controlling one.
    script = f'exec 3<>{os.ttyname(theirs)}; "$@" {f"- <{path}" if is_piped else path}'
    options = {"stdin": theirs, "stdout": theirs, "stderr": theirs, "start_new_session": True}
    with subprocess.Popen(["sh", "-c", script, "sh", *command], **options) as process:
        shown = b""
        while b"[y/N]" not in shown and select.select([ours], [], [], 30)[0]:
            shown += os.read(ours, 4096)
        assert living(client, "cm") == {"a"}
        os.write(ours, f"{answer}\n".encode())
    os.close(ours)
    os.close(theirs)
    assert f"configmap/a in {home}".encode() in shown
    assert (process.returncode, living(client, "cm")) == (0 if answer else 1, {left})


def test_manifests_of_another_namespace_are_refused(client, cli, kubectl, names, home, tmp_path):
    production = names()
    objects = [
        config("app", namespace=production),
        workload("Deployment", "web", 0, metadata={"namespace": production}),
    ]
    client.apply([namespace(production), *objects])
    (path := tmp_path / "prod.yaml").write_text(stream(*objects))
    assert "does not match the namespace" in kubectl.attempt("delete", "-f", path).stderr
    for verb in (["delete"], ["stop"], ["scale", "--replicas=1"], ["rollout", "restart"], ["plan", "delete"], ["get"]):
        assert f'in {production} does not match the namespace "{home}"' in cli(*verb, "-f", path, status=1).stderr
    for attempt in (
        lambda: client.delete(path),
        lambda: client.delete(objects, namespace=home),
        lambda: client.create(config("new", namespace=production), namespace=home),
        lambda: client.delete([namespace(production), config("app")], namespace=home),
    ):
        with pytest.raises(kubeling.RefusedError, match=production):
            attempt()
    assert living(client, "cm,deploy", namespace=production) == {"app", "web"}
    cli("delete", "-n", production, "-f", path)
    assert living(client, "cm,deploy", namespace=production) == set()


def test_a_namespace_that_applies_to_nothing_is_refused(client, cli, names, home):
    far = names()
    client.apply(namespace(far))
    elsewhere = config("a", namespace=far)
    for manifest in (elsewhere, role(far, ["pods"], kind="ClusterRole")):
        assert f"-n {home} would apply to nothing" in cli("apply", "-f-", stdin=stream(manifest), status=1).stderr
    assert living(client, "cm", namespace=far) == set()
    cli("apply", "-f-", stdin=stream(elsewhere, config("b")))
    cli("apply", "-f-", "--applyset=shop", stdin=stream(elsewhere))
    cli("apply", "-f-", stdin=stream(namespace(home)))


def test_hooks_for_deletion_rollback_and_tests_are_skipped(client, cli, tmp_path):
    def hook(name, events, key="helm.sh/hook"):
        return workload("Job", name, metadata={"annotations": {key: events}})

    skipped = [
        hook("wipe", "pre-delete"),
        hook("after", "post-delete, post-rollback"),
        hook("test", "test-success"),
        hook("argo", "PostDelete", "argocd.argoproj.io/hook"),
    ]
    (path := tmp_path / "chart.yaml").write_text(
        stream(config("a"), config("early", annotations={"helm.sh/hook": "pre-install,pre-rollback"}), *skipped)
    )
    assert "Skipped:" in cli("plan", "apply", "-f", path).stdout
    assert "job.batch/wipe skipped: it is a hook" in cli("apply", "-f", path, "--applyset=shop", "--prune").stdout
    assert living(client, "jobs,cm") == {"a", "early"}
    assert client.diff(path, **SHOP) == []
    assert set(actions(client.apply(skipped)).values()) == {"skipped"}
    assert actions(client.delete(path)) == {"ConfigMap/early": "deleted", "ConfigMap/a": "deleted"}
