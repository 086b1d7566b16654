from kubeling._explore.names import SeenNames, Vocabulary
from tests.support.objects import workload


def test_a_generated_suffix_is_random_and_an_ordinal_is_not(cluster):
    client, seen = cluster.client(), SeenNames()
    client.apply([workload("StatefulSet", "db", 2), workload("ReplicaSet", "web", 1)])
    cluster.settle()
    pods = client.list("pods")
    seen.add(pods)
    # A seeded cluster generates the same names in each clean run.
    vocabulary = Vocabulary([seen, seen])
    assert [vocabulary.stable(pod["metadata"]["name"]) for pod in pods] == ["db-0", "db-1", "web-*"]
