from kubeling._explore.differences import ExpectedState
from kubeling._explore.names import SeenNames, Vocabulary
from kubeling._explore.state import ClusterState
from kubeling._storage.backend import Key
from tests.support.objects import config_map, workload


def test_a_generated_suffix_is_random_and_an_ordinal_is_not(cluster):
    client, seen = cluster.client(), SeenNames()
    client.apply([workload("StatefulSet", "db", 2), workload("ReplicaSet", "web", 1)])
    cluster.settle()
    pods = client.list("pods")
    seen.add(pods)
    # A seeded cluster generates the same names in each clean run.
    vocabulary = Vocabulary([seen, seen])
    assert [vocabulary.stable(pod["metadata"]["name"]) for pod in pods] == ["db-0", "db-1", "web-*"]


def test_a_difference_with_an_exact_name_comes_before_one_with_a_random_name():
    def state(*names):
        objects = {Key("configmaps", "default", name): config_map(name, uid=name) for name in names}
        return ClusterState(objects, set(objects), SeenNames(), objects, (), frozenset(), 0)

    expected = ExpectedState([state(), state()], Vocabulary([SeenNames({"default", "a", "b"})]), ())
    assert [found.target for found in expected.differences(state("a-x7k2p", "b"))] == ["configmap/b", "configmap/a-*"]
