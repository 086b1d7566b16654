"""Quantities beyond 64 bits, which Kubernetes reads as zero here and so cannot be asked about."""

from tests.parity.context import Context, Server


def test_a_ratio_is_checked_exactly_however_large_the_quantities(cluster):
    c = Context(Server(cluster.kubeconfig))

    def attempt(most, ratio):
        item = {"type": "Pod", "min": {"cpu": "1"}, "max": {"cpu": most}, "maxLimitRequestRatio": {"cpu": ratio}}
        body = {"metadata": {"name": "a"}, "spec": {"limits": [item]}}
        return c.post("/api/v1/namespaces/default/limitranges", body, dryRun="All")

    assert attempt(most="1e999", ratio="2").code == 201
    assert attempt(most="2", ratio="1e999").body["message"].endswith("ratio 1e999 is greater than max/min = 2.000000")
