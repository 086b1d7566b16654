"""Devices are allocated as by Kubernetes, and simulated nodes can have them."""

from pathlib import Path

import pytest
from click.testing import CliRunner

import kubeling
from kubeling._cli.main import main
from kubeling.testing import Behaviour
from tests.parity import runner
from tests.parity.context import Server
from tests.support.processes import up

SCENARIOS = runner.load(folder=Path(__file__).parent)
GPU = "gpu.example.com"


@pytest.mark.parametrize("name", SCENARIOS)
def test_kubeling_allocates_as_kubernetes_does(name):
    with kubeling.Cluster(nodes=0) as cluster:
        problem = runner.check(Server(cluster.kubeconfig), name, SCENARIOS[name])
    assert not problem, problem


def request(name="gpu", expression=None, **fields):
    selectors = [{"cel": {"expression": expression}}] if expression else []
    return {"name": name, "exactly": {"deviceClassName": GPU, "selectors": selectors, **fields}}


def claim(*requests, name="gpus", **devices):
    spec = {"devices": {"requests": list(requests) or [request()], **devices}}
    return {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": {"name": name}, "spec": spec}


def template(*requests):
    return {**claim(), "kind": "ResourceClaimTemplate", "spec": {"spec": claim(*requests)["spec"]}}


def pod_spec(source="resourceClaimTemplateName", **spec):
    return {
        "containers": [{"name": "main", "image": "app:1"}],
        "resourceClaims": [{"name": "a", source: "gpus"}],
        **spec,
    }


def pod(name, *source, **spec):
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": pod_spec(*source, **spec)}


def job(count, *source):
    spec = {"parallelism": count, "completions": count, "template": {"spec": pod_spec(*source, restartPolicy="Never")}}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "train"}, "spec": spec}


def with_gpus(*devices):
    return kubeling.Cluster(nodes=[kubeling.Node(devices={GPU: given}) for given in devices])


def held(client):
    statuses = [found["status"] for found in client.list("resourceclaims") if "allocation" in found["status"]]
    return sorted((r["pool"], r["device"]) for status in statuses for r in status["allocation"]["devices"]["results"])


def message(client, name):
    return client.get(f"pod/{name}")["status"]["conditions"][0]["message"]


def test_a_job_with_more_pods_than_devices_uses_each_device_once_at_a_time():
    with with_gpus(2, 0, 2) as cluster:
        client = cluster.client()
        cluster.script(Behaviour(exit_after=600), image="app")
        client.create(template())
        client.create(job(12))
        cluster.settle()
        for _ in range(3):
            assert held(client) == [(node, device) for node in ("node-1", "node-3") for device in ("gpu-0", "gpu-1")]
            cluster.clock.advance(610)
        assert client.get("job/train")["status"]["succeeded"] == 12
        assert client.list("resourceclaims") == []


def test_pods_that_start_together_share_one_allocation():
    with with_gpus(2, 2) as cluster:
        client = cluster.client()
        cluster.script(Behaviour(exit_after="never"), image="app")
        client.create(claim())
        client.create(job(20, "resourceClaimName"))
        assert cluster.settle() == {}
        [(node, _)] = held(client)
        assert [(one["spec"]["nodeName"], one["status"]["phase"]) for one in client.list("pods")] == [
            (node, "Running")
        ] * 20
        assert len(client.get("resourceclaim/gpus")["status"]["reservedFor"]) == 20


def test_properties_become_attributes_versions_and_capacities():
    expression = """cel.bind(a, device.attributes[device.driver], a.model == 'big' && a.cores > 8 && a.mig
        && a.firmware.major() == 2 && device.capacity[device.driver].memory == quantity('80Gi'))"""
    big = {"model": "big", "cores": 16, "mig": True, "firmware": "2.0.1", "memory": "80Gi"}
    with with_gpus([{**big, "memory": "16Gi"}, big]) as cluster:
        client = cluster.client()
        client.create(template(request(expression=expression)))
        client.create(pod("user"))
        cluster.settle()
        assert held(client) == [("node-1", "gpu-1")]


def test_a_hopeless_search_ends_and_holds_up_no_other_pod():
    with with_gpus([{"group": index % 2} for index in range(40)]) as cluster:
        client = cluster.client()
        requests = [request(f"r{index}") for index in range(21)]
        client.create(claim(*requests, constraints=[{"matchAttribute": f"{GPU}/group"}]))
        client.create(pod("hopeless", "resourceClaimName"))
        client.create(template(request(count=32)))
        client.create(pod("large"))
        cluster.settle()
        assert "1 timed out trying to allocate devices" in message(client, "hopeless")
        assert len(held(client)) == 32


def test_a_pod_that_names_its_node_waits_until_its_claim_is_allocated():
    with with_gpus(1) as cluster:
        client = cluster.client()
        client.create(claim())
        client.create(pod("named", "resourceClaimName", nodeName="node-1"))
        cluster.settle()
        [event] = client.list("events", field_selector="reason=FailedPrepareDynamicResources")
        assert "is not allowed to use ResourceClaim gpus" in event["message"]
        assert "the pod names its node" in str(client.why("pod/named"))
        client.create(pod("scheduled", "resourceClaimName"))
        cluster.settle()
        assert [one["status"]["phase"] for one in client.list("pods")] == ["Running"] * 2


def test_why_and_plan_say_what_a_pod_waits_for():
    with with_gpus(1) as cluster:
        client = cluster.client()
        client.create(pod("first"))
        cluster.settle()
        assert "resourceclaimtemplate" in str(client.why("pod/first"))
        assert "of the class" not in str(kubeling.plan(client).apply([template(), pod("first")]))
        client.create(template())
        cluster.settle()
        waits = f'it asks for 1 device of the class "{GPU}", and has none'
        assert waits in str(kubeling.plan(client).apply([template(), pod("second")], namespace="kube-public"))
        client.create(pod("second"))
        cluster.settle()
        assert waits in str(client.why("pod/second"))
        client.delete(f"deviceclass/{GPU}")
        assert f"deviceclass.resource.k8s.io/{GPU}" in str(client.why("pod/second"))


def test_the_flag_declares_devices_and_a_later_start_replaces_them(tmp_path):
    flags = "--nodes", 1, "--no-system-pods"
    given = "--node-device", f"{GPU}=1, model=a100,mig=true", "--node-device", f"{GPU}=1", "--node-device", "nic.io=1"
    with up(tmp_path, *flags, *given) as server, kubeling.connect(server.kubeconfig) as client:
        assert client.list("resourceslices")[0]["spec"]["devices"] == [
            {"name": "gpu-0", "attributes": {"index": {"int": 0}, "model": {"string": "a100"}, "mig": {"bool": True}}},
            {"name": "gpu-1", "attributes": {"index": {"int": 1}}},
        ]
    with up(tmp_path, *flags, "--node-device", f"{GPU}=3") as server, kubeling.connect(server.kubeconfig) as client:
        [found] = client.list("resourceslices")
        assert (len(found["spec"]["devices"]), found["spec"]["pool"]["generation"]) == (3, 2)


@pytest.mark.parametrize(
    ("devices", "cause"),
    [
        (2, "must map drivers to counts"),
        ({"nvidia.com/gpu": 1}, "An extended resource is a capacity"),
        ({GPU: 129}, "a count up to 128"),
        ({GPU: True}, "a count up to 128"),
        ({GPU: [{"a-b": 1}]}, "is named like model"),
        ({GPU: [{"size": 1.5}]}, "must be a bool, an int or a string"),
    ],
)
def test_devices_that_are_declared_wrongly_are_refused(devices, cause):
    with pytest.raises(ValueError, match=cause):
        kubeling.Node(devices=devices)


@pytest.mark.parametrize("text", [GPU, f"{GPU}=two", f"{GPU}=1,model", f"{GPU}=999"])
def test_a_malformed_flag_is_refused(text, tmp_path):
    result = CliRunner().invoke(main, ["up", "--data-dir", str(tmp_path), "--node-device", text])
    assert (result.exit_code, GPU in result.output) == (2, True)
