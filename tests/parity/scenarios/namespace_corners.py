"""A namespace's end when pods, claims and workloads are in the way."""

from tests.parity.scenarios.namespace import conditions, config_map, namespace
from tests.parity.scenarios.ownership import HOLD, RELEASE
from tests.parity.scenarios.pods import node


def scenario_a_pod_outstays_its_grace_period(c):
    path = namespace(c)
    c.until(lambda: c.get(f"{path}/serviceaccounts/default").code == 200)
    spec = {"nodeName": node(c), "terminationGracePeriodSeconds": 1, "containers": [{"name": "main", "image": "a:1"}]}
    c.create(f"{path}/pods", {"metadata": {"name": "slow"}, "spec": spec})
    c.delete(path)
    c.until(lambda: conditions(c, path).get("NamespaceDeletionContentFailure", {}).get("status") == "True")
    c.see("conditions", conditions(c, path))
    c.see("grace", c.get(f"{path}/pods/slow").body["metadata"]["deletionGracePeriodSeconds"])
    c.delete(f"{path}/pods/slow", gracePeriodSeconds=0)
    c.gone(path, 60)


def scenario_several_kinds_are_held(c):
    path = namespace(c)
    held = {
        f"{path}/configmaps": config_map("held", finalizers=[*HOLD, "example.com/more"]),
        f"{path.replace('/api/v1', '/apis/coordination.k8s.io/v1')}/leases": {
            "metadata": {"name": "held", "finalizers": HOLD}
        },
    }
    for collection, obj in held.items():
        c.create(collection, obj)
    c.create(f"{path}/configmaps", config_map("orphaning", finalizers=["orphan"]))
    c.delete(path)
    c.see("conditions", c.until(lambda: conditions(c, path)))
    for collection in held:
        c.patch(f"{collection}/held", RELEASE)
    c.gone(path, 60)


def scenario_a_held_pod_is_reported_while_the_rest_waits(c):
    path = namespace(c)
    c.until(lambda: c.get(f"{path}/serviceaccounts/default").code == 200)
    spec = {"schedulerName": "manual", "containers": [{"name": "main", "image": "a:1"}]}
    c.create(f"{path}/pods", {"metadata": {"name": "held", "finalizers": HOLD}, "spec": spec})
    c.create(f"{path}/configmaps", config_map("settings"))
    c.delete(path)
    c.see("conditions", c.until(lambda: conditions(c, path)))
    c.see("the rest waits", c.get(f"{path}/configmaps/settings"))
    c.patch(f"{path}/pods/held", RELEASE)
    c.gone(path, 60)
