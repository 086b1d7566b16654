"""Histories of an autoscaler, which run against kube-controller-manager's controller and against ours.

An autoscaler is synced every 15 s from its creation. A case looks, and acts, halfway between two syncs.
"""

import re

from kubeling.testing import Behaviour
from tests.support.objects import definition, namespace

PERIOD = 15
GROUP = "scaling.example.com"


def scalable_definition(kind, **scale):
    made = definition(GROUP, kind)
    made["spec"]["scope"] = "Namespaced"
    (version,) = made["spec"]["versions"]
    version["schema"]["openAPIV3Schema"]["x-kubernetes-preserve-unknown-fields"] = True
    version["subresources"] = {
        "scale": {"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.size", **scale}
    }
    return made


DEFINITIONS = [scalable_definition("Pool", labelSelectorPath=".status.selector"), scalable_definition("Blind")]


def container(name="main", **requests):
    return {"name": name, "image": "app:1", "resources": {"requests": requests}}


def resource(name, target, container=None):
    """A number is a utilization, and a quantity an average value."""
    kind, field = ("Utilization", "averageUtilization") if type(target) is int else ("AverageValue", "averageValue")
    source = {"name": name, "target": {"type": kind, field: target}}
    if container:
        return {"type": "ContainerResource", "containerResource": {**source, "container": container}}
    return {"type": "Resource", "resource": source}


def autoscaler(*metrics, name="web", least=1, most=10, target=("apps/v1", "Deployment", "web"), **behavior):
    spec = {
        "scaleTargetRef": dict(zip(("apiVersion", "kind", "name"), target, strict=True)),
        "minReplicas": least,
        "maxReplicas": most,
        "metrics": list(metrics) or [resource("cpu", 50)],
        **({"behavior": behavior} if behavior else {}),
    }
    return {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": name}, "spec": spec}


def rules(*policies, window=0, select="Max"):
    listed = [dict(zip(("type", "value", "periodSeconds"), policy, strict=True)) for policy in policies]
    return {"stabilizationWindowSeconds": window, "selectPolicy": select, **({"policies": listed} if listed else {})}


class Case:
    """One case's namespace. `wait_until` is given seconds since the first autoscaler was made, and first 0."""

    def __init__(self, cluster, client, name, wait_until):
        self.cluster, self.client, self.wait_until = cluster, client, wait_until
        self.namespace, self.elapsed, self.seen = name.replace("_", "-"), 0, {}
        client.create(namespace(self.namespace))

    def create(self, obj):
        self.client.create(obj, namespace=self.namespace)

    def patch(self, target, patch):
        self.client.patch(target, patch, namespace=self.namespace)

    def workload(self, replicas, *containers, kind="Deployment", name="web", **pod_spec):
        pod_spec["containers"] = list(containers) or [container(cpu="100m", memory="100Mi")]
        template = {"metadata": {"labels": {"app": "web"}}, "spec": pod_spec}
        spec = {"replicas": replicas, "selector": {"matchLabels": {"app": "web"}}, "template": template}
        spec |= {"podManagementPolicy": "Parallel"} if kind == "StatefulSet" else {}
        self.create({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})

    def use(self, name="*", container=None, **behaviour):
        choice = {"container": container} if container else {}
        self.cluster.script(Behaviour(**behaviour), namespace=self.namespace, name=name, **choice)

    def autoscale(self, *metrics, **options):
        self.cluster.settle()
        self.wait_until(0)
        self.create(autoscaler(*metrics, **options))

    def syncs(self, count=1, target="deployment/web", field="replicas"):
        """Notes the state after each of so many syncs, unless it is the same as the last that was noted."""
        for _ in range(count):
            self.elapsed += PERIOD
            self.wait_until(self.elapsed + PERIOD / 2)
            replicas = self.client.get(target, namespace=self.namespace)["spec"][field] if target else None
            statuses = {
                found["metadata"]["name"]: _status(found["status"])
                for found in self.client.list("hpa", namespace=self.namespace)
            }
            state = {"replicas": replicas, **statuses}
            if state != next(reversed(self.seen.values()), None):
                self.seen[f"{self.elapsed} s"] = state

    def result(self):
        events = self.client.list(
            "events", namespace=self.namespace, field_selector="involvedObject.kind=HorizontalPodAutoscaler"
        )
        line = "{involvedObject[name]}: {type} {reason} from {source[component]}, {count} times: {message}"
        return {**self.seen, "events": sorted(_steady(line.format(**event)) for event in events)}


def _status(status):
    conditions = [
        _steady("{type}={status} {reason}: {message}".format(**entry)) for entry in status.get("conditions", ())
    ]
    return {**status, "conditions": conditions, "lastScaleTime": "lastScaleTime" in status}


def _steady(text):
    """Without generated names, and without the order of a Go map."""
    text = re.sub(r"\bweb-\w+-\w{5}\b", "web-POD", text)
    return re.sub(r"(?<=HPAs: \[).*(?=\])", lambda names: " ".join(sorted(names[0].split())), text)


STATEFUL = {"target": ("apps/v1", "StatefulSet", "web")}
PER_POD = {"type": "AverageValue", "averageValue": "10"}
WHOLE = {"type": "Value", "value": "10"}
INGRESS = {"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "name": "front"}
PODS_METRIC = {"type": "Pods", "pods": {"metric": {"name": "requests"}, "target": PER_POD}}


def case_below_the_least(c):
    c.workload(1)
    c.autoscale(least=3)
    c.syncs(3)


def case_above_the_most(c):
    c.use(cpu="50m")
    c.workload(6)
    c.autoscale(most=4)
    c.syncs(2)
    c.patch("hpa/web", {"spec": {"maxReplicas": 2}})
    c.syncs(2)


def case_a_target_at_zero_is_left_alone(c):
    c.use(cpu="90m")
    c.workload(0)
    c.autoscale(least=2, most=3)
    c.syncs(2)
    c.patch("deployment/web", {"spec": {"replicas": 1}})
    c.syncs(3)
    c.patch("deployment/web", {"spec": {"replicas": 0}})
    c.syncs(2)


def case_default_steps_up(c):
    c.use(cpu="400m")
    c.workload(1)
    c.autoscale()
    c.syncs(5)


def case_default_window_down(c):
    c.use(cpu="100m")
    c.workload(2)
    c.autoscale()
    c.syncs(1)
    c.use(cpu="30m")
    c.syncs(2)
    c.use(cpu="0")
    c.syncs(22)


def case_an_idle_workload_keeps_its_size_for_the_first_window(c):
    c.workload(3)
    c.autoscale(least=2)
    c.syncs(23)


def case_a_long_steady_load_counts_until_it_ends(c):
    c.use(cpu="50m")
    c.workload(3)
    c.autoscale(scaleDown=rules(window=45))
    c.syncs(21)
    c.use(cpu="10m")
    c.syncs(4)


def case_tolerance(c):
    c.workload(4)
    c.autoscale(resource("cpu", 100), scaleDown=rules())
    for cpu in ("109m", "110m", "90m", "111m", "89m", "79m"):
        c.use(cpu=cpu)
        c.syncs(1)


def case_average_values_of_cpu_and_memory(c):
    c.use(cpu="250500u", memory="100Mi")
    c.workload(2, container())
    c.autoscale(resource("cpu", "200m"), resource("memory", "128Mi"), scaleDown=rules())
    c.syncs(1)
    c.use(cpu="10m", memory="200M")
    c.syncs(1)
    c.use(cpu="10m", memory="20Mi")
    c.syncs(2)


def case_uneven_memory(c):
    c.use(memory="70Mi")
    c.use("web-0", memory=100_000_001)
    c.workload(3, kind="StatefulSet")
    c.autoscale(resource("memory", 60), **STATEFUL)
    c.syncs(2, "statefulset/web")


def case_one_container_of_two(c):
    c.use(container="main", cpu="90m", memory="10Mi")
    c.use(container="proxy", cpu="1m", memory="300Mi")
    c.workload(2, container(cpu="100m"), container("proxy"))
    c.autoscale(resource("cpu", 60, "main"), resource("memory", "100Mi", "proxy"), most=20)
    c.syncs(1)
    c.use(container="proxy", memory="50Mi")
    c.syncs(2)


def case_a_container_that_is_not_there(c):
    c.workload(1)
    c.autoscale(resource("cpu", 60, "absent"), resource("memory", "1Mi", "absent"))
    c.syncs(2)


def case_a_container_that_only_some_pods_have(c):
    c.use(container="proxy", cpu="90m")
    c.workload(2, container(cpu="100m"), container("proxy", cpu="100m"))
    c.workload(1, kind="StatefulSet", name="older")
    c.autoscale(resource("cpu", 30, "proxy"))
    c.syncs(2)


def case_a_sidecar_counts_and_an_init_container_does_not(c):
    c.use(container="main", cpu="20m")
    c.use(container="proxy", cpu="200m")
    first = [container("setup", cpu="1"), {**container("proxy", cpu="100m"), "restartPolicy": "Always"}]
    c.workload(1, initContainers=first)
    c.autoscale(most=3)
    c.syncs(2)


def case_the_requests_of_a_pod_as_a_whole(c):
    c.use(cpu="150m", memory="30Mi")
    c.workload(1, container(memory="50Mi"), container("proxy"), resources={"requests": {"cpu": "400m"}})
    c.autoscale(resource("cpu", 50), resource("memory", 200), most=3)
    c.syncs(2)


def case_a_pod_as_a_whole_that_requests_only_memory(c):
    c.use(cpu="150m")
    c.workload(1, container(), resources={"requests": {"memory": "50Mi"}})
    c.autoscale()
    c.syncs(1)


def case_a_container_that_only_some_pods_have_and_a_fall(c):
    c.use(container="proxy", cpu="1m")
    c.workload(6, container(cpu="100m"), container("proxy", cpu="100m"))
    c.workload(2, kind="StatefulSet", name="older")
    c.autoscale(resource("cpu", 30, "proxy"), scaleDown=rules())
    c.syncs(2)


def case_no_requests(c):
    c.workload(1, container(cpu="100m"), container("proxy"))
    c.autoscale()
    c.syncs(3)


def case_a_request_of_zero_and_a_resource_that_is_not_measured(c):
    c.workload(1, container(cpu="0"))
    c.autoscale(resource("cpu", 50), resource("ephemeral-storage", "1Gi"))
    c.syncs(2)


def case_pods_that_never_start(c):
    c.use(start_after="never")
    c.workload(2)
    c.autoscale()
    c.syncs(2)


def case_pods_that_are_not_ready_count_for_memory_only(c):
    c.use(ready_after="never", cpu="100m", memory="100Mi")
    c.workload(2)
    c.autoscale(resource("cpu", 50))
    c.syncs(1)
    c.patch("hpa/web", {"spec": {"metrics": [resource("memory", 80)]}})
    c.syncs(1)


def case_unready_pods_damp_a_rise(c):
    c.use(cpu="90m")
    c.use("web-[23]", cpu="500m", ready_after="never")
    c.workload(4, kind="StatefulSet")
    c.autoscale(**STATEFUL, scaleDown=rules())
    c.syncs(1, "statefulset/web")
    c.use("web-[01]", cpu="140m")
    c.syncs(1, "statefulset/web")
    c.use("web-[0145]", cpu="10m")
    c.syncs(2, "statefulset/web")


def case_a_pod_that_turns_unready_counts_after_five_minutes(c):
    c.use(cpu="50m")
    c.use("web-1", cpu="500m", ready_after="never")
    c.workload(3, kind="StatefulSet")
    c.autoscale(**STATEFUL, scaleDown=rules(select="Disabled"), most=4)
    c.syncs(2, "statefulset/web")
    c.use("web-2", cpu="200m", ready_after="never")
    c.syncs(20, "statefulset/web")


def case_pods_without_metrics_damp_a_fall_and_a_rise(c):
    c.use(cpu="5m", memory="5Mi")
    c.workload(8, kind="StatefulSet")
    c.cluster.settle()
    c.use("web-[01]", exit_code=1, start_after="never")
    c.autoscale(**STATEFUL, scaleDown=rules())
    c.syncs(2, "statefulset/web")
    c.patch("hpa/web", {"spec": {"metrics": [resource("memory", "50Mi")]}})
    c.syncs(1, "statefulset/web")
    c.use("web-[2-9]", memory="90Mi")
    c.syncs(1, "statefulset/web")
    c.use("web-[2-9]", memory="250Mi")
    c.syncs(1, "statefulset/web")


def case_pods_that_are_stopping_do_not_count(c):
    c.use(cpu="10m")
    c.use("web-[23]", cpu="30m", stop_after="never")
    c.workload(4, kind="StatefulSet", terminationGracePeriodSeconds=600)
    c.autoscale(**STATEFUL, scaleDown=rules())
    c.syncs(3, "statefulset/web")


def case_policies_up(c):
    c.use(cpu="500m")
    c.workload(2)
    c.autoscale(most=12, scaleUp=rules(("Pods", 1, 15), ("Percent", 70, 45)))
    c.syncs(8)


def case_the_smaller_policy_up(c):
    c.use(cpu="500m")
    c.workload(1)
    c.autoscale(scaleUp=rules(("Pods", 3, 30), ("Percent", 100, 15), select="Min"))
    c.syncs(7)


def case_policies_down(c):
    c.workload(10)
    c.autoscale(least=2, scaleDown=rules(("Pods", 1, 15), ("Percent", 30, 60)))
    c.syncs(8)


def case_the_smaller_policy_down_and_then_up(c):
    c.workload(8)
    down, up = rules(("Pods", 3, 30), ("Percent", 25, 15), select="Min"), rules(("Pods", 1, 90))
    c.autoscale(scaleDown=down, scaleUp=up)
    c.syncs(4)
    c.use(cpu="400m")
    c.syncs(8)


def case_both_directions_disabled(c):
    c.use(cpu="200m")
    c.workload(2)
    c.autoscale(scaleUp=rules(select="Disabled"), scaleDown=rules(select="Disabled"))
    c.syncs(1)
    c.use(cpu="1m")
    c.syncs(1)


def case_a_window_up_passes_over_a_spike(c):
    c.use(cpu="50m")
    c.workload(2)
    c.autoscale(scaleUp=rules(window=40))
    c.syncs(1)
    for cpu, syncs in (("200m", 2), ("50m", 1), ("100m", 1), ("200m", 5)):
        c.use(cpu=cpu)
        c.syncs(syncs)


def case_a_target_that_comes_and_goes(c):
    c.use(cpu="50m")
    c.autoscale()
    c.syncs(2, None)
    c.workload(0)
    c.patch("deployment/web", {"spec": {"replicas": 12}})
    c.syncs(2)
    c.client.delete("deployment/web", namespace=c.namespace)
    c.syncs(1, None)


def case_a_kind_that_is_unknown(c):
    c.autoscale(target=("argoproj.io/v1alpha1", "Rollout", "web"))
    c.syncs(1, None)
    c.patch("hpa/web", {"spec": {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "deployment"}}})
    c.syncs(1, None)


def case_a_kind_that_cannot_be_scaled(c):
    c.autoscale(target=("apps/v1", "DaemonSet", "web"))
    c.syncs(1, None)


def case_the_version_of_a_target_does_not_matter(c):
    c.workload(1)
    c.autoscale(least=2, target=("apps/v1beta1", "Deployment", "web"))
    c.syncs(1)


def custom(kind, size, **status):
    spec = {"spec": {"size": size}, "status": {"size": size, **status}}
    return {"apiVersion": f"{GROUP}/v1", "kind": kind, "metadata": {"name": "web"}, **spec}


def case_a_custom_resource(c):
    c.use(cpu="100m")
    c.workload(2)
    c.create(custom("Pool", 2, selector="app in (web)"))
    c.autoscale(target=(f"{GROUP}/v1", "Pool", "web"))
    c.syncs(2, "pool/web", "size")
    for selector in ("app=other", "app web", "app!=web", "rank>1"):
        c.patch("pool/web", {"status": {"selector": selector}})
        c.syncs(1, "pool/web", "size")


def case_a_custom_resource_without_a_selector(c):
    c.create(custom("Blind", 1))
    c.autoscale(least=2, target=(f"{GROUP}/v1", "Blind", "web"))
    c.syncs(3, "blind/web", "size")


def case_a_change_of_scale_that_is_refused(c):
    rule = {"apiGroups": ["apps"], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": ["deployments/scale"]}
    here = {"matchLabels": {"kubernetes.io/metadata.name": c.namespace}}
    policy = {
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": here},
        "validations": [{"expression": "false", "message": "frozen"}],
    }
    common = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "freeze"}}
    c.client.create({**common, "kind": "ValidatingAdmissionPolicy", "spec": policy})
    binding = {"policyName": "freeze", "validationActions": ["Deny"]}
    c.client.create({**common, "kind": "ValidatingAdmissionPolicyBinding", "spec": binding})
    c.use(cpu="100m")
    c.workload(1)
    c.autoscale()
    c.syncs(2)


def case_two_autoscalers_for_the_same_pods(c):
    c.use(cpu="50m")
    c.workload(2)
    c.autoscale()
    c.wait_until(3)
    c.create(autoscaler(name="second"))
    c.syncs(2)
    c.client.delete("hpa/second", namespace=c.namespace)
    c.syncs(1)


def case_metrics_of_other_apis(c):
    queue = {"name": "queue", "selector": {"matchLabels": {"b": "2", "a": "1"}}}
    ranked = {"name": "queue", "selector": {"matchExpressions": [{"key": "a", "operator": "In", "values": ["x", "y"]}]}}
    c.workload(1)
    c.autoscale(PODS_METRIC)
    c.syncs(1)
    for type_, source in (
        ("Object", {"metric": {"name": "hits"}, "describedObject": INGRESS, "target": WHOLE}),
        ("Object", {"metric": {"name": "hits"}, "describedObject": INGRESS, "target": PER_POD}),
        ("External", {"metric": {"name": "queue"}, "target": WHOLE}),
        ("External", {"metric": queue, "target": PER_POD}),
        ("External", {"metric": ranked, "target": WHOLE}),
    ):
        c.patch("hpa/web", {"spec": {"metrics": [{"type": type_, type_.lower(): source}]}})
        c.syncs(1)


def case_a_failing_metric_allows_a_rise_and_no_fall(c):
    c.use(cpu="100m")
    c.workload(2)
    c.autoscale(PODS_METRIC, resource("cpu", 50), scaleDown=rules())
    c.syncs(1)
    c.use(cpu="50m")
    c.syncs(1)
    c.use(cpu="5m")
    c.syncs(2)


CASES = {name.removeprefix("case_"): case for name, case in [*globals().items()] if name.startswith("case_")}
