"""What may change in a stored pod, through which subresource, and how its row reads in odd states."""

from tests.parity.pod_trials import LABELS, container, pod_spec, see_patches, verdict
from tests.parity.scenarios.pods import at, evict, node, report
from tests.parity.scenarios.tables import cells, fetch

SMALL, LARGE = {"cpu": "1", "memory": "1Gi"}, {"cpu": "2", "memory": "2Gi"}
BURSTABLE = {"resources": {"requests": SMALL, "limits": LARGE}}
RUNNING = {"running": {}}


def create(c, name, spec, **metadata):
    c.create(at(c), {"metadata": {"name": name, "labels": LABELS, **metadata}, "spec": spec})
    return at(c, name)


def state(name, current, **fields):
    return {
        "name": name,
        "image": "app:1",
        "imageID": "",
        "state": current,
        "ready": False,
        "restartCount": 0,
        **fields,
    }


def ended(code, **fields):
    return {"terminated": {"exitCode": code, **fields}}


def waiting(reason):
    return {"waiting": {"reason": reason}}


def scenario_gated_pod(c):
    def terms(*keys_by_term):
        listed = [{"matchExpressions": [{"key": key, "operator": "Exists"} for key in keys]} for keys in keys_by_term]
        return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": listed}}}

    preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": {}}]}
    gates = [{"name": "a"}, {"name": "b"}]
    changes = {
        "a gate removed": {"schedulingGates": gates[1:]},
        "a gate added": {"schedulingGates": [*gates, {"name": "c"}]},
        "a label added": {"nodeSelector": {"b": "1"}},
        "a label changed": {"nodeSelector": {"a": "2"}},
        "no labels": {"nodeSelector": None},
        "a requirement added": {"affinity": terms("ab")},
        "a requirement changed": {"affinity": terms("b")},
        "a term added": {"affinity": terms("a", "b")},
        "no affinity": {"affinity": None},
        "a preference": {"affinity": {"nodeAffinity": preferred}},
        "pod affinity": {"affinity": {"podAffinity": {}}},
        "released and narrowed": {"schedulingGates": None, "nodeSelector": {"b": "1"}},
        "placed": {"nodeName": "a"},
    }
    patches = {label: {"spec": spec} for label, spec in changes.items()}
    narrow = pod_spec(schedulingGates=gates, nodeSelector={"a": "1"}, affinity=terms("a"))
    see_patches(c, "narrow", create(c, "narrow", narrow), patches)
    see_patches(c, "free", create(c, "free", pod_spec(schedulingGates=gates)), patches)


def scenario_ephemeral_containers(c):
    volumes = [{"name": "v"}]
    path = f"{create(c, 'web', pod_spec(volumes=volumes, initContainers=[container('init')]))}/ephemeralcontainers"
    first = {"spec": {"ephemeralContainers": [container("debug")], "hostname": "a"}, "metadata": {"labels": {"a": "b"}}}
    added = c.patch(path, first).body
    c.see("added", [added["metadata"], added["spec"]])
    probe = {"exec": {"command": ["a"]}}
    lists = {
        "removed": None,
        "changed": [container("debug", tty=True)],
        "before": [container("other", targetContainerName="init"), container("debug")],
        **{
            label: [container("debug"), container(**{"name": "other", **fields})]
            for label, fields in {
                "name taken": {"name": "app"},
                "name twice": {"name": "debug"},
                "no name": {"name": ""},
                "no image": {"image": ""},
                "padded image": {"image": " a"},
                "no such target": {"targetContainerName": "debug"},
                "ports and resources": {"ports": [{"containerPort": 80}], **BURSTABLE},
                "hooks": {"livenessProbe": probe, "lifecycle": {"preStop": probe}},
                "restart": {"restartPolicy": "Always"},
                "resize": {"resizePolicy": [{"resourceName": "cpu", "restartPolicy": "NotRequired"}]},
                "sub-path": {"volumeMounts": [{"name": "v", "mountPath": "/v", "subPath": "a"}]},
                "no such volume": {"volumeMounts": [{"name": "w", "mountPath": "/v"}]},
            }.items()
        },
    }
    see_patches(
        c, "then", path, {label: {"spec": {"ephemeralContainers": containers}} for label, containers in lists.items()}
    )
    see_patches(c, "pod", at(c, "web"), {"removed": {"spec": {"ephemeralContainers": None}}})


def scenario_resize(c):
    def change(key, name, **fields):
        return {"spec": {key: [{"name": name, **fields}]}}

    def app(**resources):
        return change("containers", "app", resources=resources)

    policy = [{"resourceName": "cpu", "restartPolicy": "RestartContainer"}]
    more, helpers = {"requests": {"cpu": "1500m"}}, [container("init"), container("sidecar", restartPolicy="Always")]
    path = create(c, "web", pod_spec(BURSTABLE, initContainers=[helper | BURSTABLE for helper in helpers]))
    patches = {
        "more": app(**more),
        "less memory": app(limits={"memory": "1Gi"}),
        "above the limit": app(requests={"cpu": "3"}),
        "a limit removed": app(limits={"cpu": None}),
        "all removed": change("containers", "app", resources=None),
        "storage": app(requests={"ephemeral-storage": "1Gi"}),
        "policy": change("containers", "app", resizePolicy=policy),
        "bad policy": change("containers", "app", resizePolicy=[{"resourceName": "a", "restartPolicy": "b"}]),
        "image": change("containers", "app", image="app:2"),
        "new container": change("containers", "other", image="app:2"),
        "sidecar": change("initContainers", "sidecar", resources=more),
        "sidecar's storage": change("initContainers", "sidecar", resources={"requests": {"ephemeral-storage": "1"}}),
        "sidecar's policy": change("initContainers", "sidecar", resizePolicy=policy),
        "a claim": app(claims=[{"name": "a"}]),
        "sidecar's limit": change("initContainers", "sidecar", resources={"limits": {"cpu": None}}),
        "init": change("initContainers", "init", resources=more),
        "init's policy": change("initContainers", "init", resizePolicy=policy),
        "init's limit": change("initContainers", "init", resources={"limits": {"cpu": None}}),
        "the pod's own": {"spec": {"resources": {"limits": {"cpu": "9"}}}},
    }
    see_patches(c, "resize", f"{path}/resize", patches, "strategic")
    rearranged = {"renamed": {"spec": {"containers": [container("other", **BURSTABLE)]}}}
    rearranged["reordered"] = {"spec": {"initContainers": [helper | BURSTABLE for helper in helpers[::-1]]}}
    see_patches(c, "resize", f"{path}/resize", rearranged)
    see_patches(c, "pod", path, {"more": app(**more)}, "strategic")
    resized = c.patch(f"{path}/resize", app(**more), "strategic").body
    c.see("resized", [resized["metadata"]["generation"], resized["spec"]["containers"], resized["status"]])
    c.patch(f"{path}/status", {"status": {"containerStatuses": [state("app", RUNNING)]}})
    see_patches(c, "old kubelet", f"{path}/resize", {"more": app(requests={"cpu": "2"})}, "strategic")
    claims = {"resources": {"requests": SMALL, "claims": [{"name": "a"}]}}
    for name, spec in {
        "best-effort": pod_spec(),
        "guaranteed": pod_spec({"resources": {"limits": LARGE}}),
        "claims": pod_spec(claims, resourceClaims=[{"name": "a", "resourceClaimName": "a"}]),
        "device": pod_spec({"resources": {"requests": SMALL, "limits": {"example.com/a": "1"}}}),
    }.items():
        patches = {"more": app(**more), "policy": change("containers", "app", resizePolicy=policy)}
        see_patches(c, name, f"{create(c, name, spec)}/resize", patches, "strategic")


def scenario_status(c):
    def containers(current):
        return {
            "status": {
                "initContainerStatuses": [state("init", current), state("sidecar", current)],
                "containerStatuses": [state("app", current)],
            }
        }

    helpers = [container("init"), container("sidecar", restartPolicy="Always")]
    for policy in ("Always", "OnFailure", "Never"):
        path = f"{create(c, policy.lower(), pod_spec(restartPolicy=policy, initContainers=helpers))}/status"
        for code in (1, 0):
            c.patch(path, containers(ended(code)))
            see_patches(c, f"{policy} after {code}", path, {"runs": containers(RUNNING)})
    changes = {
        "class": {"qosClass": "Guaranteed"},
        "one family twice": {"podIPs": [{"ip": "192.0.2.1"}, {"ip": "192.0.2.2"}]},
        "one address twice": {"hostIP": "192.0.2.1", "hostIPs": [{"ip": "192.0.2.1"}] * 2},
        "padded address": {"podIP": "192.000.2.1"},
        "nominated": {"nominatedNodeName": "a"},
    }
    patches = {label: {"status": status} for label, status in changes.items()}
    see_patches(c, "unplaced", path, patches)
    see_patches(c, "placed", f"{create(c, 'placed', pod_spec(nodeName=node(c)))}/status", patches)


def scenario_rows(c):
    helpers = [container("init"), container("sidecar", restartPolicy="Always")]
    spec = pod_spec(initContainers=helpers, readinessGates=[{"conditionType": "a"}, {"conditionType": "b"}])
    spec["containers"].append(container("other"))
    path = create(c, "web", spec)
    done, started = state("init", ended(0), restartCount=2), state("sidecar", RUNNING, started=True, ready=True)
    up = state("other", RUNNING, ready=True)

    def true(*types):
        return [{"type": type_, "status": "True"} for type_ in types]

    def initializing(*statuses, **status):
        return {"initContainerStatuses": statuses, **status}

    def running(first, second=up, **status):
        return initializing(done, started, containerStatuses=[state("app", first), second], **status)

    for label, status in {
        "init waits": initializing(state("init", waiting("PodInitializing"))),
        "init cannot pull": initializing(state("init", waiting("ErrImagePull"), restartCount=1)),
        "init fails": initializing(state("init", ended(2))),
        "init is killed": initializing(state("init", ended(137, signal=9))),
        "sidecar starts": initializing(done, state("sidecar", RUNNING, restartCount=1)),
        "sidecar crashes later": initializing(
            done,
            state("sidecar", waiting("CrashLoopBackOff"), restartCount=3),
            containerStatuses=[up],
            conditions=true("Initialized"),
        ),
        "one completed": running(ended(0, reason="Completed")),
        "one completed, ready": running(ended(0, reason="Completed"), conditions=true("Ready", "a")),
        "completed and failed": running(ended(0, reason="Completed"), state("other", ended(1, reason="Error"))),
        "failed and completed": running(ended(1, reason="Error"), state("other", ended(0, reason="Completed"))),
        "killed": running(ended(137, signal=9)),
        "evicted": {"phase": "Failed", "reason": "Evicted"},
        "succeeded": {"phase": "Succeeded", "nominatedNodeName": "a"},
    }.items():
        reply = c.patch(f"{path}/status", [{"op": "replace", "path": "/status", "value": status}], "json")
        c.see(label, [reply.code, cells(c, path), fetch(c, path).body["rows"][0].get("conditions")])
    path = create(c, "leaving", pod_spec(nodeName=node(c)), finalizers=["example.com/hold"])
    c.delete(path)
    for status in ({}, {"reason": "NodeLost"}, {"reason": None, "phase": "Succeeded"}):
        c.patch(f"{path}/status", {"status": status})
        c.see(f"leaving {status}", cells(c, path))
    c.patch(path, {"metadata": {"finalizers": None}})


def scenario_binding(c):
    path = create(c, "web", pod_spec())
    target = {"name": node(c)}

    def bind(where=f"{path}/binding", target=target, dry_run="All", **metadata):
        body = {"apiVersion": "v1", "kind": "Binding", "metadata": {"name": "web", **metadata}, "target": target}
        return c.post(where, body, **({"dryRun": dry_run} if dry_run else {}))

    c.see("dry run", [bind(), c.get(path).body["spec"].get("nodeName")])
    c.see("no target", bind(target={}))
    c.see("not a node", bind(target={"kind": "Pod", "name": "a"}))
    c.see("neither", bind(target={"kind": "Pod"}))
    c.see("another name", bind(name="other"))
    c.see("another UID", bind(uid="other").code)
    c.see("an old version", bind(resourceVersion="1").code)
    c.see("through bindings", bind(c.path("v1", "bindings"), dry_run="", labels={"a": "b"}, annotations={"c": "d"}))
    c.see("bound", c.get(path).body["metadata"])


def scenario_eviction_of_unhealthy_pods(c):
    node_name, budgets = node(c), c.path("policy/v1", "poddisruptionbudgets")
    for name, ready in (("ready", "True"), ("unready", "False")):
        create(c, name, pod_spec(nodeName=node_name))
        report(c, name, ready=ready)

    def see(label, **spec):
        c.create(budgets, {"metadata": {"name": label}, "spec": {"selector": {"matchLabels": LABELS}, **spec}})
        c.until(lambda: c.get(f"{budgets}/{label}").body["status"].get("observedGeneration"))
        c.see(label, [evict(c, name, deleteOptions={"dryRun": ["All"]}) for name in ("ready", "unready")])

    for label, spec in {
        "met": {"minAvailable": 1},
        "short": {"minAvailable": 2},
        "lenient": {"minAvailable": 2, "unhealthyPodEvictionPolicy": "AlwaysAllow"},
        "everything": {"minAvailable": 2, "selector": {}},
        "nothing": {"minAvailable": 2, "selector": None},
        "spare": {"minAvailable": 0},
    }.items():
        see(label, **spec)
        if label != "spare":
            c.delete(f"{budgets}/{label}")
    see("second", minAvailable=0)
    c.delete(budgets)
    c.see("another UID", verdict(evict(c, "ready", deleteOptions={"preconditions": {"uid": "other"}}))[0])
    c.see("another name", evict(c, "ready", metadata={"name": "other"}))
    c.see("older version", evict(c, "unready", apiVersion="policy/v1beta1"))
