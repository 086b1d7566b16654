"""APIServices that nothing serves. One affects its whole cluster, so the parity scenarios cannot hold these."""

import kubeling
from tests.parity.context import Context, Server
from tests.parity.scenarios.crds import conditions

API_SERVICES = "/apis/apiregistration.k8s.io/v1/apiservices"
METRICS = f"{API_SERVICES}/v1.metrics.example.com"


def register(http):
    spec = {"group": "metrics.example.com", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 100}
    service = {"namespace": "default", "name": "adapter"}
    http.create(API_SERVICES, {"metadata": {"name": "v1.metrics.example.com"}, "spec": {**spec, "service": service}})
    return http.until(lambda: conditions(http, METRICS))["Available"]


def delete_a_namespace(http):
    http.create("/api/v1/namespaces", {"metadata": {"name": "doomed"}})
    http.delete("/api/v1/namespaces/doomed")
    return "/api/v1/namespaces/doomed"


def test_one_that_nothing_serves_holds_up_the_deletion_of_a_namespace(http):
    available = register(http)
    assert (available["status"], available["reason"]) == ("False", "ServiceNotFound")
    assert available["message"] == 'service/adapter in "default" is not present'
    assert http.get("/apis/metrics.example.com/v1").code == 503

    doomed = delete_a_namespace(http)
    failure = http.until(lambda: conditions(http, doomed), 90)["NamespaceDeletionDiscoveryFailure"]
    assert (failure["status"], failure["reason"]) == ("True", "DiscoveryFailed")
    assert failure["message"] == (
        "Discovery failed for some groups, 1 failing: unable to retrieve the complete list of server APIs: "
        "metrics.example.com/v1: stale GroupVersion discovery: metrics.example.com/v1"
    )
    http.delete(METRICS)
    http.gone(doomed, 90)


def test_one_that_is_ignored_holds_up_nothing():
    with (
        kubeling.Cluster(services={"default/adapter": "ignore"}) as cluster,
        Context(Server(cluster.kubeconfig)) as http,
    ):
        assert register(http)["status"] == "True"
        http.gone(delete_a_namespace(http))
