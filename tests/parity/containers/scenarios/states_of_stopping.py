"""Pods that are deleted, evicted or past their deadline, at each stage of their life."""

from tests.parity.containers.steps import (
    FOREVER,
    at,
    conditions,
    container,
    deleted,
    events,
    first,
    pod,
    portable,
    ready,
    settled,
    status,
    stopping,
    waiting,
)

DEAF, TERMINATES = "trap '' TERM; while :; do sleep 0.1; done", FOREVER.replace("exit 0", "exit 143")
NO_CONFIG = {"envFrom": [{"configMapRef": {"name": "settings"}}]}
INIT = "initContainerStatuses"


def initializing(c, **spec):
    setup = [container(TERMINATES, "setup"), container("true", "second")]
    pod(c, container(), initContainers=setup, simulated="container=setup exit-after=never", **spec)
    status(c, lambda now: first(now, INIT)["state"]["running"])


def shorten_deadline(c):
    c.patch(at(c), {"spec": {"activeDeadlineSeconds": 1}})


def unmounted(c):
    volumes = [{"name": "conf", "configMap": {"name": "settings"}}]
    pod(c, container(volumeMounts=[{"name": "conf", "mountPath": "/conf"}]), volumes=volumes)
    events(c, "FailedMount")


def scenario_deleted_during_init(c):
    initializing(c)
    with deleted(c):
        c.see("status", portable(status(c, settled)))


def scenario_deadline_during_init(c):
    initializing(c)
    shorten_deadline(c)
    c.see("status", portable(status(c, settled)))
    c.see("events", events(c, "DeadlineExceeded", "Killing"))


def scenario_deleted_without_its_config(c):
    pod(c, container(**NO_CONFIG))
    waiting(c, "CreateContainerConfigError")
    with deleted(c):
        c.see("status", portable(status(c, settled)))
        c.see("log", c.get(at(c, "p", "log")))


def scenario_deadline_without_its_config(c):
    pod(c, container(**NO_CONFIG))
    waiting(c, "CreateContainerConfigError")
    shorten_deadline(c)
    c.see("status", portable(status(c, lambda now: settled(now) and first(now)["state"]["terminated"])))


def scenario_deleted_without_its_volume(c):
    unmounted(c)
    with deleted(c):
        c.see("status", portable(status(c, settled)))


def scenario_deleted_in_a_crash_loop(c):
    pod(c, container("exit 3"), simulated="exit-code=3")
    waiting(c, "CrashLoopBackOff")
    with deleted(c):
        now = status(c, settled)
        c.see("restarted", first(now).pop("restartCount") > 0)
        # A real kubelet may or may not have removed the attempt before by now.
        del first(now)["lastState"]
        c.see("status", portable(now))


def scenario_killed_after_the_grace_period(c):
    pod(c, container(DEAF), terminationGracePeriodSeconds=8, simulated="stop-after=never")
    ready(c)
    with deleted(c):
        c.see("meanwhile", portable(stopping(c)))
        c.see("status", portable(status(c, settled)))


def scenario_readiness_probe_of_a_deleted_pod(c):
    probe = {"exec": {"command": ["true"]}, "periodSeconds": 1}
    pod(c, container(DEAF, readinessProbe=probe), terminationGracePeriodSeconds=8, simulated="stop-after=never")
    ready(c)
    with deleted(c):
        c.see("meanwhile", conditions(stopping(c)))


def scenario_overdue_pod_is_slow_to_stop(c):
    pod(c, container(DEAF), terminationGracePeriodSeconds=10, simulated="stop-after=never")
    ready(c)
    shorten_deadline(c)
    c.see("meanwhile", portable(status(c, lambda now: conditions(now)["Ready"] == "False")))
    c.see("status", portable(status(c, settled)))


def scenario_overdue_pod_that_exits_well(c):
    pod(c, container())
    ready(c)
    shorten_deadline(c)
    c.see("status", portable(status(c, settled)))


def scenario_sidecar_stops_last(c):
    slow = container(lifecycle={"preStop": {"sleep": {"seconds": 3}}})
    pod(c, slow, initContainers=[container(name="proxy", restartPolicy="Always")])
    ready(c)
    with deleted(c):
        now = status(c, settled)
        c.see("status", portable(now))
        ends = [first(now, among)["state"]["terminated"]["finishedAt"] for among in ("containerStatuses", INIT)]
        c.see("in order", ends == sorted(ends))


def scenario_evicted(c):
    pod(c, container())
    ready(c)
    c.patch(at(c), {"metadata": {"finalizers": ["example.com/hold"]}})
    c.post(at(c, "p", "eviction"), {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "p"}})
    c.see("status", portable(status(c, settled)))
    c.patch(at(c), {"metadata": {"finalizers": None}})


def scenario_deleted_after_it_ended(c):
    pod(c, container("true"), restartPolicy="Never")
    status(c, settled)
    c.see("grace period", c.delete(at(c)).body["metadata"]["deletionGracePeriodSeconds"])
    c.gone(at(c))
