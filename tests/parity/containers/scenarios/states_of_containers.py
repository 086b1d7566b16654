"""Containers that start, exit and restart: regular, init, sidecar and ephemeral ones."""

from tests.parity.containers.steps import (
    at,
    conditions,
    container,
    crash_loop,
    events,
    first,
    pod,
    portable,
    ready,
    repeated,
    settled,
    status,
)

WORK = {"volumes": [{"name": "work", "emptyDir": {}}]}
MOUNT = {"volumeMounts": [{"name": "work", "mountPath": "/work"}]}
FAILS_ONCE = "test -e /work/ran || { touch /work/ran; exit 1; }"
INIT = "initContainerStatuses"


def sidecar(name="proxy", **more):
    return container(name=name, restartPolicy="Always", **more)


def scenario_order_of_statuses(c):
    pod(
        c, container(name="web"), container(name="app"), initContainers=[container("true", "z"), container("true", "a")]
    )
    c.see("status", portable(ready(c)))


def scenario_volume_mounts(c):
    mounts = [
        {"name": "work", "mountPath": "/z", "subPath": "part"},
        {"name": "work", "mountPath": "/a", "readOnly": True},
        {"name": "work", "mountPath": "/m", "readOnly": True, "recursiveReadOnly": "IfPossible"},
    ]
    pod(c, container(volumeMounts=mounts[:2]), container(name="bare"), automountServiceAccountToken=False, **WORK)
    c.see("containers", portable(ready(c)["containerStatuses"]))


def scenario_requests_are_allocated(c):
    resources = {"requests": {"cpu": "10m", "memory": "16Mi"}, "limits": {"memory": "64Mi"}}
    pod(
        c,
        container(resources=resources),
        container(name="none"),
        initContainers=[container("true", "setup", resources=resources)],
    )
    now = ready(c)
    c.see("allocated", [found.get("allocatedResources") for found in (*now[INIT], *now["containerStatuses"])])
    c.see("class", now["qosClass"])


def scenario_failed(c):
    pod(c, container("exit 3"), restartPolicy="Never", simulated="exit-code=3")
    c.see("status", portable(status(c, settled)))
    c.see("events", events(c, "Pulled", "Created", "Started"))


def scenario_one_of_two_has_ended(c):
    simulated = "container=main exit-code=3\ncontainer=other exit-after=never"
    pod(c, container("exit 3"), container(name="other"), restartPolicy="Never", simulated=simulated)
    c.see(
        "status",
        portable(status(c, lambda now: first(now)["state"]["terminated"] and now["containerStatuses"][1]["ready"])),
    )


def scenario_crash_loop(c):
    pod(c, container("exit 3"), simulated="exit-code=3")
    c.see("status", crash_loop(c))
    c.see("events", events(c, "Started", "BackOff"))
    c.see("counted", [repeated(c, "BackOff", 2), repeated(c, "Started", 3)])


def scenario_server_that_succeeds_is_restarted(c):
    pod(c, container("true"), simulated="exit-code=0")
    c.see("status", crash_loop(c))


def scenario_succeeds_at_its_second_attempt(c):
    pod(c, container(FAILS_ONCE, **MOUNT), restartPolicy="OnFailure", simulated="failures=1", **WORK)
    c.see("status", portable(status(c, settled)))


def scenario_initializing(c):
    setup = [container("true", "first"), container(name="second"), container("true", "third")]
    pod(c, container(), initContainers=setup, simulated="container=second exit-after=never")
    c.see("status", portable(status(c, lambda now: now[INIT][1]["state"]["running"])))
    c.see("log", c.get(at(c, "p", "log")))


def scenario_init_container_in_a_crash_loop(c):
    pod(c, container(), initContainers=[container("exit 4", "setup")], simulated="container=setup exit-code=4")
    c.see("status", crash_loop(c, INIT))
    c.see("events", events(c, "Started", "BackOff"))


def scenario_init_container_succeeds_at_its_second_attempt(c):
    setup = container(FAILS_ONCE, "setup", **MOUNT)
    pod(c, container(), initContainers=[setup], simulated="container=setup failures=1", **WORK)
    c.see("status", portable(ready(c)))


def scenario_sidecar(c):
    pod(c, container(), initContainers=[sidecar(), container("true", "setup")])
    c.see("status", portable(ready(c)))


def scenario_sidecar_is_stopped_after_the_task(c):
    pod(c, container("sleep 1"), initContainers=[sidecar()], restartPolicy="Never")
    c.see("status", portable(status(c, settled)))
    c.see("events", events(c, "Killing", "Started container main"))


def scenario_sidecar_is_stopped_after_a_failed_init_container(c):
    setup = [sidecar(), container("sleep 1; exit 4", "setup")]
    pod(c, container(), initContainers=setup, restartPolicy="Never", simulated="container=setup exit-code=4")
    c.see("status", portable(status(c, settled)))


def scenario_sidecar_that_has_not_started_holds_the_rest(c):
    probe = {"exec": {"command": ["false"]}, "failureThreshold": 1000}
    pod(c, container(), initContainers=[sidecar(startupProbe=probe)], simulated="container=proxy ready-after=never")
    c.see("status", portable(status(c, lambda now: first(now, INIT)["state"]["running"])))


def scenario_ephemeral_container(c):
    pod(c, container(), simulated="container=main exit-after=never")
    ready(c)
    c.patch(at(c, "p", "ephemeralcontainers"), {"spec": {"ephemeralContainers": [container(name="debugger")]}})
    c.see("status", portable(status(c, lambda now: first(now, "ephemeralContainerStatuses")["state"]["running"])))
    c.see("events", events(c, "Started container debugger"))


def scenario_readiness_gate(c):
    pod(c, container(), readinessGates=[{"conditionType": "example.com/routed"}])
    c.see("missing", portable(status(c, lambda now: conditions(now)["ContainersReady"] == "True"))["conditions"])
    c.patch(
        at(c, "p", "status"),
        {"status": {"conditions": [{"type": "example.com/routed", "status": "True"}]}},
        "strategic",
    )
    c.see("open", portable(ready(c))["conditions"])


def scenario_host_network(c):
    pod(c, container(), hostNetwork=True)
    now = ready(c)
    c.see("the node's address", [now["podIP"] == now["hostIP"], now["podIPs"] == now["hostIPs"]])


def scenario_log_as_termination_message(c):
    def ends(name, script, code):
        return container(f"{script}; exit {code}", name, terminationMessagePolicy="FallbackToLogsOnError")

    many, long = "\\n".join(map(str, range(1, 101))), "x" * 3000
    simulated = f"""
        container=failed exit-code=1 logs='no\\nquota'
        container=long exit-code=1 logs={long}end
        container=many exit-code=1 logs='{many}'
        container=silent exit-code=1
        container=succeeded logs=fine
    """
    containers = [
        ends("failed", "echo no; echo quota", 1),
        ends("long", f"echo {long}end", 1),
        ends("many", "seq 100", 1),
        ends("silent", "true", 1),
        ends("succeeded", "echo fine", 0),
    ]
    pod(c, *containers, restartPolicy="Never", simulated=simulated)
    now = status(c, settled)
    c.see(
        "messages", {found["name"]: found["state"]["terminated"].get("message") for found in now["containerStatuses"]}
    )
