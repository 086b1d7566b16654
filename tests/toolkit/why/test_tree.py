import itertools
import json
import subprocess

import pytest

from kubeling import conditions
from tests.support.programs import KUBELING
from tests.toolkit.objects import config, everywhere, hold, make_ready, owned_by, thing
from tests.toolkit.why.cases import HOLD, app


def shape(tree):
    return {each.name: shape(each) for each in tree.children}


def blocking(owner):
    return [owned_by(owner)[0] | {"blockOwnerDeletion": True}]


@everywhere
def test_a_workload_down_to_its_pods_with_their_readiness(client):
    client.apply(app("Deployment", "web", 2))
    client.wait("deploy/web", conditions.replicas_reached, timeout=60)
    make_ready(client, client.list("pods")[0])
    tree = client.tree("deploy/web")
    [replica_set] = tree.children
    assert (tree.state, replica_set.kind) == ("not ready", "ReplicaSet")
    assert [(each.kind, each.state) for each in replica_set.children] == [("Pod", "ready"), ("Pod", "not ready")]


def test_a_namespace_with_shared_owners_and_a_cycle(client, cluster, home):
    one, two, egg = (client.create(config(each)) for each in ("one", "two", "egg"))
    client.create(config("shared", ownerReferences=owned_by(one) + owned_by(two)))
    hen = client.create(config("hen", ownerReferences=owned_by(egg)))
    client.patch(egg, {"metadata": {"ownerReferences": owned_by(hen)}})
    cluster.settle()
    assert shape(client.tree(f"ns/{home}")) == {
        "kube-root-ca.crt": {},
        "one": {"shared": {}},
        "two": {"shared": {}},
        "default": {},
        "egg": {"hen": {"egg": {}}},
    }


def test_an_owner_outside_any_namespace(client, home):
    owner = client.create(thing("rbac.authorization.k8s.io/v1", "ClusterRole", "owner"))
    client.create(config("child", ownerReferences=owned_by(owner)))
    assert str(client.tree(owner)).endswith(f"└─ configmap/child in {home}  [ready]")


@pytest.fixture
def _stuck(client, cluster):
    owner = client.create(config("owner"))
    client.create(config("blocker", ownerReferences=blocking(owner), finalizers=[HOLD]))
    client.create(config("other", ownerReferences=owned_by(owner), finalizers=[HOLD]))
    client.delete(owner, cascade="foreground", wait=False)
    cluster.settle()


@pytest.mark.usefixtures("_stuck")
def test_finalizers_and_blockers_are_marked_in_every_format(cli):
    assert cli("tree", "cm/owner").stdout.splitlines() == [
        "configmap/owner  [deleting]  [finalizers: foregroundDeletion]",
        f"├─ configmap/blocker  [deleting]  [finalizers: {HOLD}]  [blocks its parent]",
        f"└─ configmap/other  [deleting]  [finalizers: {HOLD}]",
    ]
    data = json.loads(cli("tree", "cm/owner", "-o", "json").stdout)
    assert [(each["name"], each["blocking"]) for each in data["children"]] == [("blocker", True), ("other", False)]
    assert cli("tree", "cm/owner", "-o", "mermaid").stdout.endswith("  n0 ==>|waits for| n1\n  n0 --> n2\n")
    assert cli("tree", "cm/owner", "-o", "dot").stdout.endswith(
        'n0 -> n1 [label="waits for", style=bold];\n  n0 -> n2;\n}\n'
    )


def test_a_name_cannot_break_out_of_a_pictures_label(client, cli):
    client.create(thing("rbac.authorization.k8s.io/v1", "Role", 'a"]<b>\\'))
    assert 'a#34;#93;#60;b#62;#92;<br>ready"]' in cli("tree", 'role/a"]<b>\\', "-o", "mermaid").stdout
    assert r'a\"]<b>\\\nready"' in cli("tree", 'role/a"]<b>\\', "-o", "dot").stdout


@pytest.mark.usefixtures("_stuck")
def test_watching_draws_each_change_and_ends_with_the_root(client, kubeconfig, home):
    command = [*KUBELING, "tree", "cm/owner", "--watch", "-n", home, "--kubeconfig", kubeconfig]
    with subprocess.Popen(command, stdout=subprocess.PIPE, encoding="utf-8") as process:
        try:
            assert len(list(itertools.takewhile(str.strip, process.stdout))) == 3
            hold(client, "cm/other", False)
            assert len(list(itertools.takewhile(str.strip, process.stdout))) == 2
            hold(client, "cm/blocker", False)
            assert process.wait(60) == 0
        finally:
            process.kill()
