"""Seeing what is there: the sets of a cluster, their members, and their drift."""

import json

import pytest

import kubeling
from tests.toolkit.objects import binding, config, everywhere, role, secret, service, stream, thing, workload

SHOP = {"applyset": "shop", "prune": True}


def web(**fields):
    """Its manifest has values that the server spells otherwise, drops, or adds defaults to."""
    manifest = workload("Deployment", "web", 0, env=["A", "B"], **fields)
    pod = manifest["spec"]["template"]["spec"]
    pod |= {"hostNetwork": False, "volumes": []}
    pod["containers"][0] |= {"resources": {"requests": {"cpu": 0.5}}, "ports": [{"containerPort": 80}]}
    pod["containers"][0]["env"].append({"name": "C", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}})
    return manifest


def drift(client):
    return {
        (member.name, field.field.rpartition("containers")[2]): (field.action, field.applied, field.live, field.manager)
        for member in client.members("shop")
        for field in member.drift
    }


def states(client):
    return {member.name: member.state for member in client.members("shop")}


@everywhere
def test_drift_is_what_others_have_done_since_and_names_them(client, kubectl, relay, relayed):
    client.apply([web(), service("front"), config("a"), config("b"), secret("keys", key="hunter2")], **SHOP, wait=True)
    assert (drift(client), set(states(client).values())) == ({}, {"ready"})

    kubectl("set", "image", "deploy/web", "main=app:2")
    kubectl("set", "env", "deploy/web", "B-", "D=1")
    client.scale("deploy/web", 1)
    kubectl("patch", "secret/keys", "--field-manager=vault", "-p", '{"stringData": {"key": "hunter3"}}')
    client.apply(config("a", {"key": "by itself"}))
    client.delete("cm/b")
    assert drift(relayed) == {
        ("a", "data.key"): ("changed", "value", "by itself", "kubeling"),
        ("keys", "data.key"): ("changed", "*** (before)", "*** (after)", "vault"),
        ("web", "spec.replicas"): ("changed", 0, 1, "kubeling-scale"),
        ("web", "[main].image"): ("changed", "app:1", "app:2", "kubectl-set"),
        ("web", "[main].env[B].value"): ("removed", "on", None, ""),
        ("web", "[main].env[D].value"): ("added", None, "1", "kubectl-set"),
    }
    assert states(client) == {"a": "ready", "b": "missing", "front": "ready", "keys": "ready", "web": "not ready"}
    assert relay.writes == []


def test_the_command_shows_a_table_and_then_the_fields(client, cli, home):
    marked = thing("v1", "ConfigMap", "old", {"annotations": {"kubeling.dev/prune": "never"}})
    client.apply([config("a"), marked, secret("keys", key="hunter2")], **SHOP)
    client.apply([config("a"), secret("keys", key="hunter2")], **SHOP)
    client.patch("cm/a", {"data": {"key": "\x1b[2J"}})
    client.patch("secret/keys", {"stringData": {"key": "hunter3"}})
    done = cli("get", "--applyset=shop")
    lines = [" ".join(line.split()) for line in done.stdout.replace(home, "NS").splitlines()]
    assert lines[:6] == [
        "NAMESPACE NAME STATE DRIFT MESSAGE",
        "NS configmap/a ready changed",
        "NS configmap/old ready <unknown> it was not in the last apply",
        "NS secret/keys ready changed",
        "",
        "configmap/a in NS:",
    ]
    assert lines[6].startswith(r'~ data.key: "value" -> "\u001b[2J" (by kubeling, 2')
    assert done.stderr == "Members: 3 ready; 2 with drifted fields\n"
    data = cli("get", "applyset", "shop", "-ojson").stdout
    assert json.loads(data)[0]["drift"][0]["applied"] == "value"
    assert [word for word in ("hunter", "aHVudGVy") if word in data + done.stdout] == []
    assert f'there is no set "none" in {home}' in cli("get", "applyset/none", status=1).stderr
    cli("get", "pods", "--applyset=shop", status=2)


def test_a_set_with_no_history_says_so_and_shows_what_others_own(client, kubectl, progress, tmp_path):
    (path := tmp_path / "a.json").write_text(stream(config("a", {"key": "value", "other": "value"})))
    kubectl("apply", "--server-side", "--prune", "--applyset=shop", "-f", path)
    kubectl("patch", "cm/a", "-p", '{"data": {"key": "edited"}}')
    assert drift(client) == {("a", "data.key"): ("set", None, "edited", "kubectl-patch")}
    assert progress.notes("warning")[0].startswith("it has no history")
    assert [(found.name, found.tool, found.revision) for found in client.applysets()] == [("shop", "kubectl", None)]


@everywhere
def test_sets_are_listed_with_their_last_revision(client, cli, home):
    assert cli("get", "applysets").stderr == f"No sets found in {home}\n"
    for value in "12":
        client.apply(config("a", {"key": value}), **SHOP)
    client.apply(config("b"), applyset="configmaps/blog")
    client.create(thing("v1", "Secret", "copy", {"labels": client.get("secret/shop")["metadata"]["labels"]}))
    blog, shop = client.applysets()
    assert (blog.target, shop.target, shop.revision, shop.status) == ("configmap/blog", "secret/shop", 2, "deployed")
    assert shop in client.applysets(namespace="default", all_namespaces=True)
    rows = [line.split() for line in cli("get", "applysets").stdout.splitlines()]
    assert [row[:3] for row in rows[1:]] == [["configmap/blog", "kubeling", "1"], ["shop", "kubeling", "2"]]
    assert rows[2][5] == shop.user != ""


def test_what_may_not_be_read_is_unknown_and_not_missing(client, acting_as):
    client.apply([config("a"), web()], **SHOP, wait=True)
    client.scale("deploy/web", 1)
    client.apply(
        [role("look", ["secrets", "deployments"], ["get", "list"]), binding("look", "Role", "look", user="ada")]
    )
    limited = acting_as("ada", "secrets")
    assert states(limited) == {"": "unknown", "a": "unknown", "web": "not ready"}
    assert list(drift(limited)) == [("web", "spec.replicas")]
    assert "a dry run fails" in limited.members("shop")[-1].note
    assert [found.name for found in limited.applysets()] == ["shop"]
    with pytest.raises(kubeling.ForbiddenError):
        limited.applysets(all_namespaces=True)
