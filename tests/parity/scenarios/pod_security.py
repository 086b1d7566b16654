"""Every check of the Pod Security Standards, at each version where it changes."""

from tests.parity.scenarios.admission import create, pod, try_pod


def label(c, query=None, **modes):
    labels = {f"pod-security.kubernetes.io/{mode.replace('_', '-')}": value for mode, value in modes.items()}
    return c.patch(f"/api/v1/namespaces/{c.ns}", {"metadata": {"labels": labels}}, **query or {})


def hold_to(c, mode, level, version="latest"):
    def is_in_force():
        reply = try_pod(c, hostPID=True)
        return f"{level}:{version}" in str([reply.body.get("message"), reply.warnings])

    label(c, **{mode: level, f"{mode}_version": version})
    c.until(is_in_force)


def with_contexts(*contexts, annotations=None, **spec):
    containers = [
        {"name": name, "image": "a", "securityContext": context} for name, context in zip("zab", contexts, strict=False)
    ]
    made = pod(containers=containers, **spec)
    made["metadata"]["annotations"] = annotations
    return made


def adding(*names):
    return {"capabilities": {"add": names, "drop": ["ALL"]}}


UNCONFINED = {"type": "Unconfined"}
SYSCTLS = ("net.ipv4.tcp_rmem", "net.ipv4.tcp_fin_timeout", "net.ipv4.ip_local_reserved_ports", "kernel.msgmax")
PROBED = {
    "livenessProbe": {"httpGet": {"host": "b.example", "port": 80}},
    "lifecycle": {"preStop": {"httpGet": {"host": "a.example", "port": 80}}},
    "ports": [{"containerPort": port, "hostPort": port} for port in (9, 10)],
}
VOLUMES = [
    {"name": "host", "hostPath": {"path": "/a"}},
    {"name": "remote", "nfs": {"server": "a.example", "path": "/a"}},
    {"name": "scratch", "emptyDir": {}},
]
PODS = {
    "plain": with_contexts({}),
    "capabilities": with_contexts(adding("SYS_TIME", "CHOWN"), adding("NET_ADMIN"), adding("NET_BIND_SERVICE")),
    "profiles": with_contexts(
        {"appArmorProfile": UNCONFINED, "seccompProfile": UNCONFINED},
        {},
        securityContext={"seccompProfile": UNCONFINED},
    ),
    "annotations": with_contexts(
        {},
        annotations={
            "container.apparmor.security.beta.kubernetes.io/z": "unconfined",
            "seccomp.security.alpha.kubernetes.io/pod": "unconfined",
        },
    ),
    "selinux": with_contexts(
        {"seLinuxOptions": {"type": "container_engine_t"}},
        {"seLinuxOptions": {"type": "spc_t", "role": "a"}},
        securityContext={
            "seLinuxOptions": {"user": "a"},
            "sysctls": [{"name": sysctl, "value": "1"} for sysctl in SYSCTLS],
        },
    ),
    "root": with_contexts(
        {"runAsUser": 0, "runAsNonRoot": False, "privileged": True},
        {"procMount": "Unmasked", "runAsNonRoot": True},
        securityContext={"runAsUser": 0, "runAsNonRoot": False},
        hostUsers=False,
    ),
    "inherited": with_contexts(
        {}, securityContext={"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}
    ),
    "host": pod(PROBED, volumes=VOLUMES, hostIPC=True, hostPID=True),
    "windows": with_contexts(
        {}, os={"name": "windows"}, hostNetwork=True, securityContext={"windowsOptions": {"hostProcess": True}}
    ),
}


def try_all(c, level, *versions):
    for version in versions:
        hold_to(c, "enforce", level, version)
        for name, body in PODS.items():
            reply = c.post(c.path("v1", "pods"), body, dryRun="All")
            c.see(f"{name} at {version}", reply.body.get("message", reply.code))


def scenario_baseline(c):
    try_all(c, "baseline", "v1.18", "v1.27", "v1.29", "v1.31", "v1.33", "latest")


def scenario_restricted(c):
    try_all(c, "restricted", "v1.7", "v1.8", "v1.19", "v1.22", "v1.24", "v1.25", "v1.99")


def scenario_namespace_labels(c):
    c.see("bad", label(c, enforce="x", warn_version="1.2", audit="", enforce_version="v1.01"))
    body = {"metadata": {"name": f"{c.ns}-b", "labels": {"pod-security.kubernetes.io/warn": "strict"}}}
    c.see("bad when new", c.post("/api/v1/namespaces", body, dryRun="All"))
    for name in "cab":
        c.create(c.path("v1", "pods"), pod(None, name, hostPID=True))
    c.create(c.path("v1", "pods"), pod(None, "d"))
    c.until(lambda: len(label(c, {"dryRun": "All"}, enforce="restricted").warnings) == 3)
    for level in ("restricted", "baseline"):
        c.see(level, label(c, enforce=level).warnings)
    c.see("another version", label(c, enforce_version="v1.30").warnings)


def scenario_updates_and_workloads(c):
    path = c.path("v1", "pods", "web")
    c.create(c.path("v1", "pods"), pod(hostPID=True))
    hold_to(c, "enforce", "baseline", "v1.30")
    c.see("a label", c.patch(path, {"metadata": {"labels": {"a": "b"}}}).code)
    c.see("an image", c.patch(path, {"spec": {"containers": [{"name": "app", "image": "app:2"}]}}, "strategic"))
    c.see(
        "a debugger",
        c.patch(f"{path}/ephemeralcontainers", {"spec": {"ephemeralContainers": [{"name": "a", "image": "a"}]}}),
    )
    template = {"spec": pod(hostPID=True, restartPolicy="Never")["spec"]}
    spec = {"schedule": "@yearly", "suspend": True, "jobTemplate": {"spec": {"template": template}}}
    job = create(c, "batch/v1", "cronjobs", "a", spec=spec)
    c.see("a workload", c.patch(job, {"metadata": {"labels": {"a": "b"}}}).warnings)
    body = {"metadata": {"name": "a"}, "template": template}
    c.see("a template", c.post(c.path("v1", "podtemplates"), body, dryRun="All").warnings)
    label(c, warn="privileged")
    c.until(lambda: not c.post(c.path("v1", "podtemplates"), body, dryRun="All").warnings)
