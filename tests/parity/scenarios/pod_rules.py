"""The rules and warnings for a new pod that take more than one field to reach."""

from tests.parity.pod_trials import LABELS, container, pod_spec, template, try_create, verdict

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
APP_ARMOR = "container.apparmor.security.beta.kubernetes.io/app"
SECCOMP = "container.seccomp.security.alpha.kubernetes.io/app"
SIDECAR = container("sidecar", restartPolicy="Always")


def see_pods(c, specs):
    for label, spec in specs.items():
        c.see(label, verdict(try_create(c, c.path("v1", "pods"), spec=spec)))


def bounded(requests=None, limits=None):
    return {"resources": {"requests": requests, "limits": limits}}


def files(*paths):
    return [{"key": "k", "path": path} for path in paths]


def volume(**source):
    return pod_spec(volumes=[{"name": "files", **source}])


def listening(*ports):
    return pod_spec({"ports": [{"containerPort": 80, **port} for port in ports]})


def scenario_resources(c):
    small, large, pages = {"cpu": "1", "memory": "1Gi"}, {"cpu": "2", "memory": "2Gi"}, {"hugepages-2Mi": "4Mi"}
    for label, spec in {
        "pod limits only": pod_spec(bounded(small), **bounded(limits=large)),
        "pod requests only": pod_spec(bounded(limits=small), **bounded(large)),
        "pod and sidecar": pod_spec(bounded(small), initContainers=[SIDECAR | bounded(small)], **bounded(None, large)),
        "pod guaranteed": pod_spec(**bounded(large, large)),
        "pod resources empty": pod_spec(bounded(small, small), resources={}),
        "pod below containers": pod_spec(bounded(large, large), **bounded(small, small)),
        "pod takes huge pages": pod_spec(bounded(limits=small | pages), **bounded(small)),
        "pod with few pages": pod_spec(
            bounded(limits=small | pages), **bounded(None, large | {"hugepages-2Mi": "2Mi"})
        ),
        "only huge pages": pod_spec(bounded(limits=pages)),
        "uneven huge pages": pod_spec(bounded(limits=small | {"hugepages-2Mi": "3Mi"})),
        "init is not guaranteed": pod_spec(bounded(small, small), initContainers=[container("init")]),
        "zero limits": pod_spec(bounded(limits={"cpu": "0", "memory": "0"})),
        "fractional bytes": pod_spec(bounded({"memory": "100m"}, {"ephemeral-storage": "1.5", "memory": "1.5"})),
    }.items():
        reply = try_create(c, c.path("v1", "pods"), spec=spec)
        accepted = reply.code == 201 and [reply.body["spec"].get("resources"), reply.body["status"]["qosClass"]]
        c.see(label, [verdict(reply), accepted])


def scenario_status_of_a_new_pod(c):
    sent = {"phase": "Running", "podIP": "192.0.2.1", "qosClass": "Guaranteed"}
    c.see("kept", try_create(c, c.path("v1", "pods"), spec=pod_spec(), status=sent).body["status"])


def scenario_hosts(c):
    linux_only = {"runAsUser": 1, "runAsGroup": 1, "seLinuxOptions": {}, "seccompProfile": {"type": "Unconfined"}}
    host_process = {"securityContext": {"windowsOptions": {"hostProcess": True}}}
    sysctls = [{"name": name, "value": "1"} for name in ("net/ipv4/a", "kernel.shmmax", "fs.mqueue.a", "kernel.a")]
    exposed = {"ports": [{"containerPort": 80, "hostPort": 80}]}
    see_pods(
        c,
        {
            "windows": pod_spec(
                {"securityContext": linux_only | {"privileged": False, "capabilities": {}, "procMount": "Default"}},
                os={"name": "windows"},
                hostPID=True,
                hostUsers=True,
                securityContext=linux_only | {"fsGroup": 1, "supplementalGroups": [1], "sysctls": sysctls},
            ),
            "linux": pod_spec(host_process, os={"name": "linux"}, hostNetwork=True, **host_process),
            "some host processes": pod_spec(host_process, initContainers=[container("init")]),
            "user namespace": pod_spec(hostUsers=False, hostNetwork=True, hostPID=True, hostIPC=True),
            "sysctls": pod_spec(hostNetwork=True, hostIPC=True, securityContext={"sysctls": sysctls}),
            "shared processes": pod_spec(hostPID=True, shareProcessNamespace=True),
            "administrator": pod_spec(
                {"securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"add": ["CAP_SYS_ADMIN"]}}}
            ),
            "host port twice": pod_spec(containers=[container(**exposed), container("other", **exposed)]),
            "host port of a sidecar": pod_spec(exposed, initContainers=[SIDECAR | exposed]),
            "init on the host's network": pod_spec(
                hostNetwork=True, initContainers=[container("init", ports=[{"containerPort": 80, "hostPort": 81}])]
            ),
            "init resize policy": pod_spec(
                initContainers=[
                    container("init", resizePolicy=[{"resourceName": "cpu", "restartPolicy": "RestartContainer"}])
                ]
            ),
            "gated and placed": pod_spec(nodeName="a", schedulingGates=[{"name": "a"}]),
        },
    )


def scenario_gated_fields(c):
    rules = [{"action": "Restart", "exitCodes": {"operator": "In", "values": [1]}}]
    mounts = [{"name": "model", "mountPath": "/model"}]
    for label, spec in {
        "restarts": pod_spec(
            {"restartPolicy": "Always", "restartPolicyRules": rules},
            initContainers=[container("init", restartPolicy="Never"), SIDECAR | {"restartPolicyRules": rules}],
        ),
        "image volume": pod_spec({"volumeMounts": mounts}, volumes=[{"name": "model", "image": {"reference": "a"}}]),
        "signal": pod_spec({"lifecycle": {"stopSignal": "SIGUSR1"}}, os={"name": "linux"}, hostnameOverride="a"),
        "trust bundle": volume(projected={"sources": [{"clusterTrustBundle": {"name": "a", "path": "a"}}]}),
        "variable from a file": pod_spec(
            {"env": [{"name": "A", "valueFrom": {"fileKeyRef": {"volumeName": "a", "path": "a", "key": "A"}}}]}
        ),
    }.items():
        reply = try_create(c, c.path("v1", "pods"), spec=spec)
        c.see(label, [verdict(reply), reply.body.get("spec")])


def scenario_profiles_in_annotations(c):
    local, unconfined = {"type": "Localhost", "localhostProfile": "a"}, {"type": "Unconfined"}
    for label, (annotations, of_container, of_pod) in {
        "copied": ({APP_ARMOR: "localhost/a"}, {}, {}),
        "same as the field": ({APP_ARMOR: "localhost/a"}, {"appArmorProfile": local}, {}),
        "same as the pod's": ({APP_ARMOR: "unconfined"}, {}, {"appArmorProfile": unconfined}),
        "other than the pod's": ({APP_ARMOR: "localhost/a"}, {}, {"appArmorProfile": unconfined}),
        "other type": ({APP_ARMOR: "unconfined"}, {"appArmorProfile": local}, {}),
        "other name": ({APP_ARMOR: "localhost/b"}, {"appArmorProfile": local}, {}),
        "empty": ({APP_ARMOR: ""}, {}, {}),
        "seccomp": ({SECCOMP: "docker/default", "seccomp.security.alpha.kubernetes.io/pod": "unconfined"}, {}, {}),
        "other seccomp": ({SECCOMP: "localhost/b"}, {"seccompProfile": local}, {}),
        "obsolete": (
            {"scheduler.alpha.kubernetes.io/critical-pod": "", "security.alpha.kubernetes.io/sysctls": ""},
            {},
            {},
        ),
    }.items():
        spec = pod_spec({"securityContext": of_container}, securityContext=of_pod)
        pod = try_create(c, c.path("v1", "pods"), annotations=annotations, spec=spec)
        held = try_create(
            c, c.path("v1", "podtemplates"), template={"metadata": {"annotations": annotations}, "spec": spec}
        )
        c.see(label, [verdict(pod), pod.code == 201 and pod.body["spec"]["containers"][0], verdict(held)])


def scenario_label_keys(c):
    selectors = {
        "none": None,
        "empty": {},
        "by label": {"matchLabels": LABELS},
        "by expression": {"matchExpressions": [{"key": "app", "operator": "Exists"}]},
    }
    for label, selector in selectors.items():
        term = {"topologyKey": "zone", "labelSelector": selector, "matchLabelKeys": ["app", "absent"]}
        for use, fields in {
            "affinity": {"affinity": {"podAffinity": {REQUIRED: [term]}}},
            "spread": {"topologySpreadConstraints": [term | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]},
        }.items():
            pod = try_create(c, c.path("v1", "pods"), spec=pod_spec(**fields))
            held = try_create(c, c.path("v1", "podtemplates"), template=template(**fields))
            c.see(
                f"{use}, {label}", [verdict(pod), [pod.body.get("spec", {}).get(key) for key in fields], verdict(held)]
            )


def scenario_warnings(c):
    old_labels = ["beta.kubernetes.io/os", "failure-domain.beta.kubernetes.io/zone", "node-role.kubernetes.io/master"]
    old_terms = {"matchExpressions": [{"key": key, "operator": "Exists"} for key in old_labels]}
    odd_value = {"matchExpressions": [{"key": "a", "operator": "In", "values": ["not valid"]}]}
    unselective = {"topologyKey": old_labels[1]}

    def variables(*values):
        return pod_spec({"env": [dict(zip(("name", "value"), pair.split("="), strict=True)) for pair in values]})

    c.see("name", verdict(try_create(c, c.path("v1", "pods"), "a.b", spec=pod_spec())))
    see_pods(
        c,
        {
            "node labels": pod_spec(
                nodeSelector=dict.fromkeys(old_labels, "a"),
                affinity={
                    "nodeAffinity": {
                        REQUIRED: {"nodeSelectorTerms": [old_terms]},
                        PREFERRED: [{"weight": 1, "preference": term} for term in (old_terms, odd_value)],
                    },
                    "podAffinity": {REQUIRED: [unselective]},
                    "podAntiAffinity": {PREFERRED: [{"weight": 1, "podAffinityTerm": unselective}]},
                },
                topologySpreadConstraints=[unselective | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}],
            ),
            "repeats": pod_spec(
                hostAliases=[{"ip": "192.0.2.1"}] * 2, imagePullSecrets=[{"name": "a"}, {"name": "a"}, {}, {}]
            ),
            "addresses": pod_spec(hostAliases=[{"ip": "192.000.2.1"}], dnsConfig={"nameservers": ["2001:DB8::1"]}),
            "hidden variable": variables("A=1", "A=2", "A=3"),
            "variable set to itself": variables("A=1", "A=$(A)"),
            "same variable": variables("A=1", "A=1"),
            "extended variable": variables("A=1", "A=$(A):2", "A=3"),
            "variable used between": variables("A=1", "B=$(A)", "A=2"),
            "variable used before": variables("A=1", "A=2", "B=$(A)"),
            "same port": listening({}, {}, {"protocol": "UDP"}),
            "port with and without a host": listening({"hostPort": 80}, {}),
            "port on two host ports": listening({"hostPort": 80}, {"hostPort": 81}),
            "port on any address": listening({"hostPort": 80}, {"hostPort": 80, "hostIP": "192.0.2.1"}),
            "address without a port": listening({"hostIP": "192.0.2.1"}, {}),
            "port name twice": pod_spec(
                containers=[container(name, ports=[{"name": "http", "containerPort": ord(name)}]) for name in "abc"]
            ),
        },
    )


def scenario_overlapping_files(c):
    def about(*paths):
        return {"items": [{"path": path, "fieldRef": {"fieldPath": "metadata.name"}} for path in paths]}

    def projected(*sources):
        return volume(projected={"sources": list(sources)})

    def named(*paths):
        return {"name": "n", "items": files(*paths)}

    see_pods(
        c,
        {
            "config map": volume(configMap=named("a", "a", "a/b", "ab", "c/d", "c")),
            "secret": volume(secret={"secretName": "n", "items": files("a/", "a", "b", "b/c/")}),
            "downward": volume(downwardAPI=about("a/b", "a", "a/b/c")),
            "within a source": projected({"configMap": named("a", "a/b")}),
            "across sources": projected(
                {"configMap": named("a/b")}, {"secret": named("a")}, {"downwardAPI": about("a/b/c")}
            ),
            "token first": projected({"serviceAccountToken": {"path": "a"}}, {"secret": named("a")}),
            "token last": projected({"secret": named("a/b")}, {"serviceAccountToken": {"path": "a"}}),
            "same path": projected({"configMap": named("a")}, {"secret": named("a")}, {"downwardAPI": about("a")}),
            "no sources": projected(),
            "empty sources": projected({}, {"secret": named("a")}, {}),
        },
    )


def scenario_tolerations_in_an_annotation(c):
    key = "scheduler.alpha.kubernetes.io/tolerations"
    for label, text in {
        "no seconds": '[{"key": "a", "effect": "NoSchedule", "tolerationSeconds": 0}]',
        "unknown field": '[{"key": "a", "other": [true]}]',
        "null item": "[null]",
        "null": "null",
    }.items():
        c.see(label, verdict(try_create(c, c.path("v1", "pods"), annotations={key: text}, spec=pod_spec())))
    mistyped = try_create(c, c.path("v1", "pods"), annotations={key: '[{"key": 1}]'}, spec=pod_spec())
    c.see("a number for a key", mistyped.code)


def scenario_fractional_claim(c):
    claim = {"accessModes": ["ReadWriteOnce"], **bounded({"storage": "1.5"}, {"storage": "2.5"})}
    reply = try_create(c, c.path("v1", "pods"), spec=volume(ephemeral={"volumeClaimTemplate": {"spec": claim}}))
    c.see("warnings in order", reply.warnings)
