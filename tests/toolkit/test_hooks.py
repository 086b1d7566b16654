"""Helm's hooks, and Argo CD's hooks and waves."""

import subprocess

import pytest

import kubeling
from kubeling import conditions
from kubeling.testing import Behaviour
from tests.support.programs import program
from tests.toolkit.objects import (
    account,
    actions,
    claim,
    config,
    definition,
    living,
    namespace,
    note,
    owned_by,
    set_status,
    stream,
    widget,
)
from tests.toolkit.releases import SHOP, argo, hook, image_of, job, web, written

with_and_without_a_set = pytest.mark.parametrize("how", [SHOP, {}], ids=["set", "no set"])


def chart(version, migration=""):
    return [
        config("settings", {"version": str(version)}),
        hook(account("migrator"), "pre-install,pre-upgrade", -10, "hook-succeeded"),
        hook(job("b-schema"), "pre-install", 2),
        hook(job("a-database"), "pre-install", 2, "hook-succeeded"),
        hook(job("z-first"), "pre-install,pre-upgrade", -1),
        hook(job("migrate", migration), "pre-upgrade", 10, "before-hook-creation,hook-failed"),
        hook(job("announce"), "post-install, post-upgrade"),
        hook(job(f"revert-{version}"), "pre-rollback,post-rollback"),
        hook(job("drain"), "pre-delete", policy="hook-succeeded"),
        hook(job("sweep"), "post-delete", policy="hook-succeeded"),
        hook(job("probe"), "test"),
    ]


def test_hooks_are_created_and_deleted_in_the_order_in_which_helm_does_it(cluster, relay, relayed, names, tmp_path):
    theirs = relayed.create(namespace(names()))["metadata"]["name"]
    (tmp_path / "templates").mkdir()
    (tmp_path / "Chart.yaml").write_text("apiVersion: v2\nname: shop\nversion: 1.0.0\n")
    kinds = ["jobs", "serviceaccounts", "configmaps"]

    def helms_writes(verb, *args, status=0):
        """Less its deletions of what does not exist."""
        cluster.requests.clear()
        command = [program("helm"), verb, "shop", *args, "-n", theirs, "--kubeconfig", cluster.kubeconfig]
        done = subprocess.run(command, env={"HOME": str(tmp_path)}, capture_output=True, timeout=90)
        assert done.returncode == status, done.stderr
        sent = cluster.requests.where(resource=kinds, verb=["patch", "delete"])
        return [(request.verb, request.name) for request in sent if request.code < 300]

    def our_writes():
        sent = [(request.method.lower(), *request.path.split("/")[-2:]) for request in relay.writes]
        relay.requests.clear()
        return [(verb, name) for verb, kind, name in sent if kind in kinds]

    for version in (1, 2):
        (tmp_path / "templates" / "all.yaml").write_text(stream(*chart(version)))
        relayed.apply(chart(version), **SHOP)
        assert our_writes() == helms_writes("upgrade", tmp_path, "--install")
    (tmp_path / "templates" / "all.yaml").write_text(stream(*chart(3, "exit-code=1")))
    with pytest.raises(kubeling.WaitFailedError):
        relayed.apply(chart(3, "exit-code=1"), **SHOP)
    assert our_writes() == helms_writes("upgrade", tmp_path, status=1)
    relayed.rollout_undo(applyset="shop", to_revision=1)
    assert our_writes() == helms_writes("rollback", "1")
    relayed.delete(applyset="shop")
    # Helm leaves the objects of hooks behind, and a set takes them along.
    left = {("delete", name) for name in living(relayed, "jobs", namespace=theirs)}
    assert [write for write in our_writes() if write not in left] == helms_writes("uninstall")
    assert living(relayed, "jobs,sa,cm") == set()


@with_and_without_a_set
def test_a_migration_must_succeed_before_the_deployment_changes_and_shows_its_log_as_text(cluster, client, how):
    def release(image):
        return [web(image), hook(job("migrate", image=image), "pre-install,pre-upgrade")]

    assert written(client.apply(release("app:1"), **how)) == ["migrate", "web"]
    before = client.get("deploy/web")["metadata"]["annotations"].get("kubeling.dev/hooks")
    broken = Behaviour(exit_code=3, logs="adding a column\n\x1b[2Jno such table")
    with cluster.script(broken, image="app:2"), pytest.raises(kubeling.WaitFailedError) as failure:
        client.apply(release("app:2"), **how)
    assert str(failure.value).startswith("a pre-upgrade hook failed: job.batch/migrate")
    assert str(failure.value).endswith("container main, ends:\n  | adding a column\n  | \\x1b[2Jno such table")
    assert image_of(client) == "app:1"
    assert client.get("deploy/web")["metadata"]["annotations"].get("kubeling.dev/hooks") == before
    assert written(client.apply(release("app:2"), **how)) == ["migrate", "web"]


@with_and_without_a_set
def test_hooks_run_when_an_object_or_a_hook_changes_and_not_otherwise(client, how):
    def release(text, image="app:1"):
        check = hook(job("check", image=image), "post-upgrade", policy="hook-succeeded")
        return [config("a", {"text": text}), hook(job("seed"), "post-install"), check]

    assert written(client.apply(release("1"), **how)) == ["a", "seed"]
    assert client.diff(release("1"), **how) == []
    again = client.apply(release("1"), **how)
    assert actions(again) == {"ConfigMap/a": "unchanged", "Job/seed": "skipped", "Job/check": "skipped"}
    assert "runs only when something changes" in note(again, "check")
    assert written(client.apply(release("2"), **how)) == ["a", "check"]
    assert written(client.apply(release("2", "app:2"), **how)) == ["check"]
    assert written(client.apply(release("2", "app:2"), **how)) == []
    assert written(client.apply(release("3"), no_hooks=True, **how)) == ["a"]
    assert living(client, "jobs") == {"seed"}


@with_and_without_a_set
def test_an_install_is_one_until_it_has_succeeded(client, how):
    def release(behaviour):
        return [
            web(),
            config("made-ahead"),
            hook(job("seed", behaviour), "post-install"),
            hook(job("up"), "pre-upgrade"),
        ]

    client.apply(config("made-ahead"))
    with pytest.raises(kubeling.WaitFailedError, match="a post-install hook failed"):
        client.apply(release("exit-code=1"), **how)
    assert written(client.apply(release(""), **how)) == ["seed"]
    client.delete(["deploy/web", "cm/made-ahead"])
    assert written(client.apply(release(""), **how)) == ["made-ahead", "web", "seed"]


def test_hooks_by_themselves_run_every_time(client):
    task = hook(job("task"), "pre-upgrade")
    assert len({client.apply(task)[0].after["metadata"]["uid"] for _ in range(2)}) == 2


def test_a_hook_that_is_still_running_is_awaited_and_one_for_other_input_is_stopped_first(client):
    def uid_after_timeout(image):
        with pytest.raises(kubeling.WaitTimeoutError, match="a pre-install hook failed: timed out"):
            client.apply([config("a"), hook(job("slow", "exit-after=never", image), "pre-install")], timeout=0, **SHOP)
        return client.get("job/slow")["metadata"]["uid"]

    assert uid_after_timeout("app:1") == uid_after_timeout("app:1")
    client.wait("pods", conditions.pod_running, all=True)
    changes = client.apply([config("a"), hook(job("slow"), "pre-install")], **SHOP)
    owners = {pod["metadata"]["ownerReferences"][0]["uid"] for pod in client.list("pods")}
    assert owners == {changes[0].after["metadata"]["uid"]}


def test_no_delete_policy_deletes_a_claim_a_namespace_a_crd_or_what_is_marked(client, names, group):
    marked = config("marked", annotations={"helm.sh/resource-policy": "keep"})
    lasting = [claim("data", "standard"), namespace(names()), definition(group), marked]
    hooks = [hook(obj, "pre-install,pre-upgrade", policy="before-hook-creation,hook-succeeded") for obj in lasting]
    uids = []
    for text in "12":
        changes = client.apply([config("a", {"text": text}), *hooks], **SHOP)
        assert sum(change.action == "kept" for change in changes) == len(lasting)
        uids.append([client.get(obj)["metadata"]["uid"] for obj in lasting])
    assert uids[0] == uids[1]


def test_a_hook_that_owns_a_bound_claim_is_not_deleted_to_run_again(client):
    task = hook(job("task"), "pre-install,pre-upgrade")
    client.apply([config("a"), task], **SHOP)
    client.create(claim("results", ownerReferences=owned_by(client.get("job/task"))))
    set_status(client, "pvc/results", phase="Bound")
    with pytest.raises(kubeling.RefusedError, match="cannot be deleted to run again, because it would take"):
        client.apply([config("a", {"new": "1"}), task], **SHOP)
    assert living(client, "pvc,jobs") == {"results", "task"}


@with_and_without_a_set
def test_a_hook_does_not_replace_somebody_elses_object(client, other, how):
    other.create(config("theirs", {"precious": "1"}))
    release = [account("robot"), hook(config("theirs"), "post-install")]
    with pytest.raises(kubeling.RefusedError, match="would replace an object that kubeling did not apply as a hook"):
        client.apply(release, **how)
    assert living(client, "cm,sa,secrets") == {"theirs"}
    client.apply(release, take_over=True, **how)
    assert client.get("cm/theirs")["data"] == {"key": "value"}


def test_one_name_may_be_a_hook_and_an_ordinary_object_or_the_hooks_of_two_events(client):
    def release(text):
        return [
            config("settings", {"text": text}),
            hook(config("settings", {"early": text}), "pre-install,pre-upgrade", policy="hook-succeeded"),
            hook(job("task", image="install:1"), "pre-install"),
            hook(job("task", image="upgrade:1"), "pre-upgrade"),
        ]

    for text, image in (("1", "install:1"), ("2", "upgrade:1")):
        client.apply(release(text), **SHOP)
        assert client.get("cm/settings")["data"] == {"text": text}
        assert client.get("job/task")["spec"]["template"]["spec"]["containers"][0]["image"] == image


def test_a_new_namespace_and_crd_come_before_the_hooks_that_need_them(client, names, group):
    home = names()
    release = [namespace(home), definition(group), config("a"), hook(widget(group, "first"), "pre-install")]
    assert written(client.apply(release, namespace=home, **SHOP)) == [home, f"widgets.{group}", "first", "a"]


def test_a_wave_is_ready_before_the_next_begins_and_waves_are_pruned_backwards(client):
    release = [argo(config("late"), wave=2), argo(job("migrate"), wave=1), web(), argo(account("early"), wave=-1)]
    with pytest.raises(kubeling.WaitTimeoutError, match=r"deployment\.apps/web"):
        client.apply([*release[:2], web("app:0", "ready-after=never"), release[3]], timeout=0, **SHOP)
    assert living(client, "cm,jobs,sa,deploy") == {"early", "web"}
    assert written(client.apply(release, **SHOP)) == ["web", "migrate", "late"]
    changes = client.apply(config("only"), confirm_prune=True, **SHOP)
    assert [change.name for change in changes if change.action == "pruned"] == ["late", "migrate", "web", "early"]


def test_a_failed_job_of_a_wave_shows_its_log(client):
    with pytest.raises(kubeling.WaitFailedError, match=r"ends:\n  \| locked"):
        client.apply([argo(job("migrate", "exit-code=1 logs=locked"), wave=-1), web()])
    assert living(client, "deploy") == set()


def test_argo_cds_phases_and_delete_policies(client):
    def release(behaviour):
        generated = {**job(""), "metadata": {"generateName": "smoke-"}}
        return [
            argo(generated, "PostSync"),
            argo(job("among", behaviour), "Sync", -1, "HookFailed"),
            argo(account("runner"), "PreSync", 5, "HookSucceeded"),
            hook(argo(job("both"), "PreSync"), "post-delete"),
            argo(job("alarm"), "SyncFail"),
            argo(config("never"), "Skip"),
            web(),
        ]

    with pytest.raises(kubeling.WaitFailedError, match="a Sync hook failed"):
        client.apply(release("exit-code=1"), **SHOP)
    assert living(client, "jobs,sa,cm,deploy") == {"both", "alarm"}
    changes = client.apply(release(""), **SHOP)
    *first, smoke = written(changes)
    assert (first, smoke[:6]) == (["both", "runner", "among", "web"], "smoke-")
    assert [change.name for change in changes if change.action in ("created", "deleted")][-2:] == [smoke, "runner"]
    assert client.diff(release(""), **SHOP) == []
    client.delete(release(""))
    assert living(client, "jobs,sa,cm,deploy") == set()


def test_a_post_sync_hook_waits_for_health_and_helms_post_hook_does_not(client):
    unready = web(behaviour="ready-after=never")
    with pytest.raises(kubeling.WaitTimeoutError):
        client.apply([unready, argo(job("smoke"), "PostSync")], timeout=0)
    client.apply([unready, hook(job("announce"), "post-install")])
    assert living(client, "jobs") == {"announce"}


def test_plan_diff_and_dry_runs_know_the_order_and_write_nothing(relay, relayed, cli):
    def release(image):
        migrate = hook(job("migrate", image=image), "pre-install,pre-upgrade")
        smoke = hook(job("smoke"), "post-upgrade", policy="hook-succeeded")
        return [smoke, argo(config("late", {"image": image}), wave=1), web(image), migrate]

    relayed.apply(release("app:1"), wait=True, **SHOP)
    relay.requests.clear()
    expected = ["migrate", "web", "late", "smoke"]
    assert written(relayed.diff(release("app:2"), **SHOP)) == expected
    assert written(relayed.apply(release("app:2"), dry_run="client", **SHOP)) == expected
    plan = kubeling.plan(relayed).apply(release("app:2"), **SHOP)
    assert plan.order == (
        "pre-upgrade hook: job.batch/migrate",
        "apply wave 0: deployment.apps/web",
        "apply wave 1: configmap/late",
        "post-upgrade hook: job.batch/smoke",
    )
    assert not plan.error
    assert "In this order:\n  1. pre-upgrade hook" in str(plan)
    assert not any(change.kind in ("Secret", "Job") for change in plan.deletions)
    assert relay.writes == []
    lines = cli("apply", "-f-", "--applyset=shop", "--dry-run=server", stdin=stream(*release("app:2"))).stdout
    assert lines.startswith("job.batch/migrate created (server dry run): pre-upgrade hook\n")


@pytest.mark.parametrize("manifest", [hook(job("a"), "pre-install", "first"), argo(config("a"), wave="1.5")])
def test_a_weight_or_wave_that_is_no_number_is_refused(client, manifest):
    with pytest.raises(kubeling.ManifestError, match="must be a whole number"):
        client.apply([config("b"), manifest])
    assert living(client, "cm,jobs") == set()


def test_an_unknown_event_or_delete_policy_is_a_warning(client, progress):
    client.apply(hook(config("a"), "pre-install,pre-update,test", policy="hook-success"))
    assert progress.notes("warning") == [
        f"the hook's {word} is not known, and has no effect"
        for word in ('event "pre-update"', 'delete policy "hook-success"')
    ]


def test_deletion_hooks_run_around_the_members_and_before_their_namespace(client, names):
    home = names()
    hooks = [hook(job("drain"), "pre-delete"), argo(job("sweep"), "PostDelete")]
    client.apply([namespace(home), config("a"), *hooks], namespace=home, **SHOP)
    assert written(client.delete(applyset="shop", namespace=home, dry_run="server")) == ["drain", "sweep"]
    changes = client.delete(applyset="shop", namespace=home)
    assert [f"{change.name} {change.action}" for change in changes] == [
        *("drain created", "drain deleted", "a deleted", "sweep created", "sweep deleted"),
        *(f"{home} deleted", "shop deleted"),
    ]


def test_a_failed_deletion_hook_keeps_the_set_until_hooks_are_left_out(client, cli):
    client.apply([config("a"), hook(job("drain", "exit-code=1 logs=busy"), "pre-delete")], **SHOP)
    assert "  | busy\nTo delete the set without its hooks" in cli("delete", "--applyset=shop", status=1).stderr
    assert living(client, "cm") == {"a"}
    cli("delete", "--applyset=shop", "--no-hooks")
    assert client.list("secrets,jobs") == []
