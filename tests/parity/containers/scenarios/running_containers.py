"""What real containers see of their security contexts and namespaces, and how they start, are probed and stop."""

from tests.parity.containers.steps import (
    FOREVER,
    at,
    conditions,
    container,
    deleted,
    ended,
    events,
    first,
    logs,
    output,
    pod,
    ready,
    status,
    waiting,
)

WORK = {"volumes": [{"name": "work", "emptyDir": {}}]}
MOUNT = {"volumeMounts": [{"name": "work", "mountPath": "/work"}]}
PRIVILEGES = "grep -E '^(Cap(Inh|Prm|Eff|Amb)|NoNewPrivs|Seccomp):' /proc/self/status"
# It answers each request with the file of that name, and prints the request.
HTTP_SERVER = """
cat >/tmp/serve <<'END'
read -r method path rest; echo "$method $path" >>/tmp/requests
while read -r line && [ ${#line} -gt 1 ]; do echo "$line" | tr -d '\\r' >>/tmp/requests; done
case $path in
  /moved) printf 'HTTP/1.1 302 Found\\r\\nLocation: /fails\\r\\nContent-Length: 0\\r\\n\\r\\n' ;;
  /fails) printf 'HTTP/1.1 503 No\\r\\nContent-Length: 4\\r\\n\\r\\nbusy' ;;
  /slow) sleep 3 ;;
  *) printf 'HTTP/1.1 204 Fine\\r\\n\\r\\n' ;;
esac
END
nc -ll -p 8080 -e sh /tmp/serve &
"""


def outputs(c, script, contexts, **spec):
    """What the script prints in a container with each security context."""
    containers = [container(script, name, securityContext=context) for name, context in contexts.items()]
    pod(c, *containers, restartPolicy="Never", **spec)
    ended(c)
    return {name: logs(c, container=name) for name in contexts}


def scenario_capabilities(c):
    contexts = {
        "default": {},
        "changed": {"capabilities": {"add": ["NET_ADMIN", "SYS_TIME"], "drop": ["CHOWN"]}},
        "one": {"capabilities": {"add": ["NET_BIND_SERVICE"], "drop": ["ALL"]}, "allowPrivilegeEscalation": False},
        "user": {"runAsUser": 1000, "capabilities": {"add": ["NET_ADMIN"]}},
    }
    c.see("privileges", outputs(c, PRIVILEGES, contexts))


def scenario_default_seccomp_profile(c):
    script = "grep ^Seccomp: /proc/self/status; unshare -U true 2>&1"
    contexts = {"default": {"seccompProfile": {"type": "RuntimeDefault"}}, "none": {}}
    c.see("filtered", outputs(c, script, contexts))


def scenario_only_a_privileged_container_mounts(c):
    script = "mount -t tmpfs none /tmp 2>&1; hostname x 2>&1"
    c.see("mount", outputs(c, script, {"plain": {}, "privileged": {"privileged": True}}))


def scenario_users_and_groups(c):
    contexts = {"pod": {}, "user": {"runAsUser": 7}, "both": {"runAsUser": 7, "runAsGroup": 8}}
    security = {"runAsUser": 1000, "supplementalGroups": [30, 20], "fsGroup": 40}
    script = "id -u; id -g; id -G; echo $HOME; umask; echo reopened >/dev/stdout"
    c.see("ids", outputs(c, script, contexts, securityContext=security))


def scenario_image_of_root_where_that_is_forbidden(c):
    pod(c, container(), securityContext={"runAsNonRoot": True})
    c.see("state", first(waiting(c, "CreateContainerConfigError"))["state"])


def scenario_what_is_read_only(c):
    paths = (
        "/x /tmp/x /dev/shm/x /dev/termination-log /etc/hosts /etc/hostname /etc/resolv.conf /proc/sys/kernel/hostname"
    )
    script = f"for path in {paths}; do (: >>$path) 2>/dev/null && echo $path; done"
    c.see("writable", outputs(c, script, {"plain": {}, "read-only": {"readOnlyRootFilesystem": True}}))


def scenario_command_arguments_and_folder(c):
    containers = [
        {"name": "args", "image": "busybox:1", "args": ["echo", "$(A)", "$$(A)"], "env": [{"name": "A", "value": "a"}]},
        container("pwd; echo $$; env | cut -d= -f1 | grep -v ^KUBERNETES_ | sort; cat", "new", workingDir="/new/dir"),
        container("tty; echo $TERM", "terminal", tty=True),
    ]
    pod(c, *containers, restartPolicy="Never")
    c.see("phase", ended(c)["phase"])
    c.see("logs", {spec["name"]: logs(c, container=spec["name"]) for spec in containers})


def scenario_command_that_cannot_start(c):
    commands = {"absent": "nothing", "absent-path": "/bin/nothing", "folder": "/tmp"}
    pod(c, *(container(name=name, command=[word]) for name, word in commands.items()), restartPolicy="Never")
    for found in ended(c)["containerStatuses"]:
        exit_ = found["state"]["terminated"]
        cause = exit_["message"].partition("exec: ")[2].removesuffix(": unknown")
        c.see(found["name"], [exit_["exitCode"], exit_["reason"], cause])


def scenario_root_is_new_at_each_attempt(c):
    script = "ls /tmp /work /dev/shm; touch /tmp/ran /dev/shm/ran; test -e /work/ran || { touch /work/ran; exit 1; }"
    pod(c, container(script, **MOUNT), restartPolicy="OnFailure", **WORK)
    ended(c)
    c.see("second", logs(c))


def scenario_containers_share_ipc_and_loopback(c):
    script = "readlink /proc/self/ns/$kind"
    script = f"for kind in ipc net uts pid mnt; do {script}; done; sleep 1"
    pod(c, container(script, "a"), container(script, "b"), restartPolicy="Never")
    ended(c)
    lines = zip(*(logs(c, container=name).split() for name in "ab"), strict=True)
    c.see("shared", [one.partition(":")[0] for one, other in lines if one == other and one[:3] in ("ipc", "net")])


def scenario_shared_processes(c):
    leaves = container("(sleep 1001 &); touch /work/ready; until test -e /work/end; do sleep 0.1; done", **MOUNT)
    pod(c, leaves, container(name="other", **MOUNT), shareProcessNamespace=True, restartPolicy="Never", **WORK)
    ready(c)

    def seen(script):
        return c.kubectl("exec", "p", "-c", "other", "--", "sh", "-c", script).out

    count = "ps -o stat,args | grep -c '^S *sleep 100[1]'"
    c.see("the other's process", c.until(lambda: seen(count) == "1\n"))
    seen("touch /work/end")
    c.see("exit", status(c, lambda now: first(now)["state"]["terminated"])["phase"])


def scenario_ephemeral_container_sees_its_target(c):
    pod(c, container("touch /tmp/mine; " + FOREVER))
    ready(c)
    debugger = container("until test -e /proc/1/root/tmp/mine; do sleep 0.1; done; ls /proc/1/root/tmp", "debugger")
    c.patch(
        at(c, "p", "ephemeralcontainers"),
        {"spec": {"ephemeralContainers": [{**debugger, "targetContainerName": "main"}]}},
    )
    status(c, lambda now: first(now, "ephemeralContainerStatuses")["state"]["terminated"])
    c.see("log", logs(c, container="debugger"))


def scenario_sysctls_and_host_name(c):
    sysctls = {"kernel.shm_rmid_forced": "1", "net.ipv4.ip_local_port_range": "2000 3000"}
    script = f"sysctl -n {' '.join(sysctls)}; hostname; cat /etc/hostname"
    security = {"sysctls": [{"name": name, "value": value} for name, value in sysctls.items()]}
    c.see("output", output(c, script, securityContext=security, hostname="db"))


def scenario_long_termination_message(c):
    containers = [
        container("seq 2000 >/dev/termination-log", "long"),
        container(
            "echo -n done >/tmp/why", "elsewhere", terminationMessagePath="/tmp/why", securityContext={"runAsUser": 9}
        ),
    ]
    pod(c, *containers, restartPolicy="Never")
    messages = [found["state"]["terminated"]["message"] for found in ended(c)["containerStatuses"]]
    c.see("messages", [[len(message), message[-10:]] for message in messages])


def scenario_hooks_run_around_the_signal(c):
    script = "trap 'echo signalled >>/work/order; cat /work/order >/dev/termination-log; exit 0' TERM; "
    hooks = {
        name: {"exec": {"command": ["sh", "-c", f"sleep 1; echo {name} >>/work/order"]}}
        for name in ("postStart", "preStop")
    }
    pod(c, container(script + "while :; do sleep 0.1; done", lifecycle=hooks, **MOUNT), **WORK)
    ready(c)
    with deleted(c):
        c.see(
            "order", first(status(c, lambda now: first(now)["state"]["terminated"]))["state"]["terminated"]["message"]
        )


def scenario_hooks_that_fail(c):
    fails = {"exec": {"command": ["sh", "-c", "sleep 1; echo secret; exit 2"]}}
    pod(c, container(lifecycle={"postStart": fails}), name="start", restartPolicy="Never")
    pod(c, container(lifecycle={"preStop": fails}), name="stop")
    c.see("phase", ended(c, "start")["phase"])
    c.see("after postStart", [line for line in events(c, "Killing", name="start") if "Hook" in line])
    ready(c, "stop")
    with deleted(c, "stop"):
        c.see("after preStop", [line for line in events(c, "FailedPreStopHook", name="stop") if "Hook" in line])


def scenario_http_probes(c):
    def probed(name, path, **action):
        probe = {"httpGet": {"path": path, "port": 8080, **action}, "periodSeconds": 1, "initialDelaySeconds": 2}
        probe["timeoutSeconds"] = 1 if name == "slow" else 20
        pod(c, container(HTTP_SERVER + FOREVER, readinessProbe=probe), name=name)

    probed("passes", "a b?c=d", httpHeaders=[{"name": "X-Mine", "value": "1"}, {"name": "Accept", "value": "text/*"}])
    probed("redirected", "/moved")
    probed("slow", "/slow")
    for name in ("passes", "redirected", "slow"):
        c.alias(status(c, lambda now: now["podIP"], name)["podIP"] + ":", "$ADDRESS:")
    ready(c, "passes")
    c.see("request", sorted(set(c.kubectl("exec", "passes", "--", "cat", "/tmp/requests").out.splitlines())))
    for name, text in {"redirected": "statuscode", "slow": "deadline"}.items():
        c.see(name, [line for line in events(c, text, name=name) if text in line])


def scenario_command_probes(c):
    def probed(name, *command):
        probe = {"exec": {"command": command}, "periodSeconds": 1, "timeoutSeconds": 1 if name == "slow" else 20}
        pod(c, container(readinessProbe=probe, env=[{"name": "WORD", "value": "yes"}]), name=name)

    probed("prints", "sh", "-c", "echo $(WORD) $WORD; exit 1")
    probed("slow", "sleep", "30")
    for name, text in {"prints": "yes", "slow": "timed out"}.items():
        c.see(name, [line for line in events(c, text, name=name) if text in line])


def scenario_readiness_comes_and_goes(c):
    probe = {"exec": {"command": ["test", "-e", "/tmp/ready"]}, "periodSeconds": 1, "successThreshold": 2}
    pod(c, container(readinessProbe={**probe, "failureThreshold": 2}))
    status(c, lambda now: first(now)["state"]["running"])
    for command, wanted in (("touch", "True"), ("rm", "False")):
        c.kubectl("exec", "p", "--", command, "/tmp/ready")
        c.see(command, first(status(c, lambda now, wanted=wanted: conditions(now)["Ready"] == wanted))["restartCount"])
