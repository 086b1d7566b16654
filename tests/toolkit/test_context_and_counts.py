"""A command that writes says where it is first, and what it did last. Both go to standard error."""

import json

import pytest
import yaml

from tests.toolkit.objects import account, config, stream, workload


@pytest.fixture
def where(kubeconfig, client, home):
    config = yaml.safe_load(kubeconfig.read_text())
    assert (client.context, client.server) == (config["current-context"], config["clusters"][0]["cluster"]["server"])
    return f"Context {client.context} ({client.server}), namespace {home}"


def test_an_apply_counts_each_action_and_names_the_namespaces(cli, where, home, names):
    cli("apply", "-f-", "--applyset=shop", stdin=stream(config("a"), config("b"), account("robot")))
    elsewhere = config(names(), namespace="default")
    manifests = stream(config("a"), config("b", {"key": "new"}), elsewhere)
    done = cli("apply", "-f-", "--applyset=shop", "--prune", "--dry-run=server", "-ojson", stdin=manifests)
    counts = f"Done (server dry run): 1 configured, 1 created, 1 pruned, 1 unchanged in default, {home}"
    assert (done.stderr.splitlines(), len(json.loads(done.stdout))) == ([where, counts], 4)


@pytest.mark.parametrize(
    ("command", "action"),
    [
        ("scale --replicas=2", "scaled"),
        ("rollout restart", "restarted"),
        ("rollout pause", "paused"),
        ("stop", "stopped"),
        ("delete", "deleted"),
    ],
)
def test_every_command_that_writes_does(cli, client, where, home, command, action):
    client.apply(workload("Deployment", "web", 0))
    done = cli(*command.split(), "deploy/web")
    first, *_, last = done.stderr.splitlines()
    assert (first, done.stdout, last) == (where, f"deployment.apps/web {action}\n", f"Done: 1 {action} in {home}")


def test_a_command_that_only_reads_does_not(cli, client):
    client.apply(workload("Deployment", "web", 0), wait=True)
    for command in ("wait", "rollout status", "get", "why"):
        assert cli(*command.split(), "deploy/web").stderr == ""


def test_it_is_said_when_there_was_nothing_to_do(cli, where):
    assert cli("delete", "cm/a", "--ignore-not-found").stderr == f"{where}\nDone: nothing changed\n"
    assert cli("delete", "cm", "-A", "-lno=match").stderr.splitlines()[0].endswith("), all namespaces")
