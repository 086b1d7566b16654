"""Quantities beyond 64 bits, which Kubernetes reads as zero here and so cannot be asked about."""

from tests.parity.context import Context, Server


def test_a_ratio_is_checked_exactly_however_large_the_quantities(cluster):
    client = Context(Server(cluster.kubeconfig))

    def attempt(maximum, ratio):
        item = {"type": "Pod", "min": {"cpu": "1"}, "max": {"cpu": maximum}, "maxLimitRequestRatio": {"cpu": ratio}}
        body = {"metadata": {"name": "a"}, "spec": {"limits": [item]}}
        return client.post("/api/v1/namespaces/default/limitranges", body, dryRun="All")

    assert attempt(maximum="1e999", ratio="2").code == 201
    assert (
        attempt(maximum="2", ratio="1e999").body["message"].endswith("ratio 1e999 is greater than max/min = 2.000000")
    )


def test_a_pod_is_held_to_a_ratio_however_large_its_limit(http):
    limits = [{"type": "Container", "maxLimitRequestRatio": {"cpu": "2"}}]
    http.create(http.path("v1", "limitranges"), {"metadata": {"name": "a"}, "spec": {"limits": limits}})
    container = {"name": "a", "image": "a", "resources": {"requests": {"cpu": "1"}, "limits": {"cpu": "1e999"}}}
    reply = http.post(http.path("v1", "pods"), {"metadata": {"name": "a"}, "spec": {"containers": [container]}})
    assert (reply.code, reply.body["message"].partition("provided ratio is ")[2]) == (403, f"{10**999}.000000")
