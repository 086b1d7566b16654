"""What a cluster lets go of by itself."""

from datetime import timedelta

from tests.support.objects import definition

DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


def test_a_steady_stream_of_events_keeps_an_hours_worth(cluster, http):
    events, counts = http.path("v1", "events"), []
    for number in range(12):
        http.create(events, {"metadata": {"name": f"e{number}"}, "involvedObject": {"namespace": http.ns}})
        cluster.clock.advance(timedelta(minutes=25))
        counts.append(len(http.get(events).body["items"]))
    assert counts == [1] + [2] * 11


def test_a_deleted_kind_leaves_no_history(cluster, http):
    def define():
        http.create(DEFINITIONS, definition("x.io", "Toy"))
        cluster.settle()

    define()
    toy = http.create("/apis/x.io/v1/toys", {"apiVersion": "x.io/v1", "kind": "Toy", "metadata": {"name": "ball"}})
    http.delete(f"{DEFINITIONS}/toys.x.io")
    cluster.settle()
    define()
    [event] = http.watch("/apis/x.io/v1/toys", resourceVersion=toy["metadata"]["resourceVersion"]).body
    assert event["object"]["code"] == 410
