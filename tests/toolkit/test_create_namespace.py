"""`--create-namespace` makes the run's namespace, which then stays."""

import pytest

import kubeling
from tests.toolkit.objects import binding, config, everywhere, namespace, role, stream, thing

SHOP = {"applyset": "shop", "prune": True, "create_namespace": True}


def actions(changes):
    return [(change.kind, change.action) for change in changes]


@everywhere
def test_it_is_created_once_and_outlives_the_set(client, names):
    new = names()
    assert actions(client.apply(config("a"), namespace=new, **SHOP)) == [
        ("Namespace", "created"),
        ("ConfigMap", "created"),
    ]
    assert actions(client.apply(config("a"), namespace=new, **SHOP)) == [("ConfigMap", "unchanged")]
    client.delete(applyset="shop", namespace=new)
    left = client.get(f"namespace/{new}")
    assert (left["status"]["phase"], [*left["metadata"]["labels"]]) == ("Active", ["kubernetes.io/metadata.name"])


def test_a_dry_run_a_diff_and_a_plan_show_it(relay, relayed, names):
    how = {"namespace": names(), **SHOP}
    expected = [("Namespace", "created"), ("ConfigMap", "created")]
    for dry_run in ("client", "server"):
        assert actions(relayed.apply(config("a"), dry_run=dry_run, **how)) == expected
    assert actions(relayed.diff(config("a"), **how)) == expected
    plan = kubeling.plan(relayed).apply(config("a"), **how)
    assert (plan.error, actions(plan.changes)[:2], relay.writes) == ("", expected, [])


def test_a_run_that_is_refused_creates_none(relay, relayed, names):
    with pytest.raises(kubeling.InvalidError, match=r"metadata\.name"):
        relayed.apply(config("Not Valid"), namespace=names(), **SHOP)
    assert relay.writes == []


def test_only_the_runs_own_namespace_is_created(client, names):
    new, misspelled = names(), names()
    with pytest.raises(kubeling.NotFoundError, match=f'"{misspelled}" not found$'):
        client.apply([config("a"), config("b", namespace=misspelled)], namespace=new, create_namespace=True)
    changes = client.apply([namespace(new), config("a")], namespace=new, **SHOP)
    assert [member.kind for member in client.members("shop", namespace=new)] == [change.kind for change in changes]


def test_the_error_without_it_names_the_flag(cli, names):
    command, manifests = ("apply", "-f-", "--applyset=shop", f"-n{names()}"), stream(config("a"), config("b"))
    assert cli(*command, stdin=manifests, status=1).stderr.endswith(
        "not found: create it, or pass --create-namespace\n"
    )
    assert cli(*command, "--create-namespace", stdin=manifests).stdout.count(" created\n") == 3


def test_it_takes_no_right_where_the_namespace_exists(client, acting_as):
    client.apply([role("edit", ["configmaps"], ["*"]), binding("edit", "Role", "edit", user="ada")])
    changes = acting_as("ada", "configmaps").apply(thing("v1", "ConfigMap", "a"), create_namespace=True)
    assert actions(changes) == [("ConfigMap", "created")]
