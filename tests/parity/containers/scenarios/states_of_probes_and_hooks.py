"""The times and the failures of probes and hooks."""

from tests.parity.containers.steps import (
    container,
    deleted,
    events,
    first,
    pod,
    portable,
    ready,
    repeated,
    seconds_between,
    settled,
    since,
    status,
    stopping,
)

PASSES, FAILS = (
    {"exec": {"command": ["true"]}, "periodSeconds": 1},
    {"exec": {"command": ["false"]}, "periodSeconds": 1},
)


def started_at(now):
    return first(now)["state"]["running"]["startedAt"]


def scenario_readiness_waits_for_its_initial_delay(c):
    pod(c, container(readinessProbe={**PASSES, "initialDelaySeconds": 8}))
    c.see("before", portable(status(c, started_at)))
    now = ready(c)
    c.see("waited", seconds_between(started_at(now), since(now, "Ready")) >= 8)


def scenario_startup_waits_for_its_initial_delay(c):
    pod(c, container(startupProbe={**PASSES, "initialDelaySeconds": 8}))
    c.see("before", portable(status(c, started_at)))
    now = ready(c)
    c.see("waited", seconds_between(started_at(now), since(now, "Ready")) >= 8)


def scenario_liveness_delays_nothing(c):
    pod(c, container(livenessProbe={**PASSES, "initialDelaySeconds": 600}))
    c.see("ready", first(ready(c))["ready"])


def scenario_readiness_fails(c):
    probes = {
        "exec": FAILS,
        "http": {"httpGet": {"path": "/healthz", "port": "web"}},
        "tcp": {"tcpSocket": {"port": 81}},
    }
    ports = [{"name": "web", "containerPort": 80}]
    containers = [
        container(name=name, readinessProbe={**probe, "periodSeconds": 1}, ports=ports * (name == "http"))
        for name, probe in probes.items()
    ]
    pod(c, *containers, simulated="ready-after=never")
    now = status(c, lambda now: all(found["state"]["running"] for found in now["containerStatuses"]))
    c.alias(now["podIP"], "$ADDRESS")
    c.see("status", portable(now))
    c.see("counted", repeated(c, "Unhealthy", 5))
    c.see("events", [line for line in events(c, "failed: Get", "failed: dial") if "Unhealthy" in line])


def scenario_startup_probe_runs_out(c):
    pod(c, container(startupProbe={**FAILS, "periodSeconds": 3, "failureThreshold": 3}), simulated="ready-after=never")
    now = status(c, lambda now: first(now)["restartCount"] == 1 and started_at(now))
    c.see("status", portable(now))
    c.see("events", events(c, "Unhealthy", "Killing"))


def scenario_startup_probe_fails_a_pod_that_never_restarts(c):
    script = "trap 'exit 143' TERM; while :; do sleep 0.1; done"
    simulated = "ready-after=never exit-after=never"
    pod(c, container(script, startupProbe={**FAILS, "failureThreshold": 3}), restartPolicy="Never", simulated=simulated)
    c.see("status", portable(status(c, settled)))
    c.see("events", events(c, "Unhealthy", "Killing"))


def scenario_post_start_sleep(c):
    pod(c, container(lifecycle={"postStart": {"sleep": {"seconds": 8}}}))
    now = status(c, started_at)
    c.see("when first shown as running", portable(now["containerStatuses"]))
    c.see("events", events(c, "Started"))
    c.see("waited", seconds_between(started_at(now), since(now, "Ready")) >= 8)


def scenario_pre_stop_sleep(c):
    pod(c, container(lifecycle={"preStop": {"sleep": {"seconds": 8}}}))
    ready(c)
    with deleted(c) as old:
        c.see("meanwhile", portable(stopping(c)))
        ended = first(status(c, settled))["state"]["terminated"]
    c.see(
        "waited",
        [ended["exitCode"], -22 <= seconds_between(old["metadata"]["deletionTimestamp"], ended["finishedAt"]) < 0],
    )


def scenario_pre_stop_sleep_outlasts_a_shorter_grace_period(c):
    pod(c, container(lifecycle={"preStop": {"sleep": {"seconds": 30}}}))
    ready(c)
    with deleted(c, gracePeriodSeconds=3) as old:
        ended = first(status(c, settled))["state"]["terminated"]
    c.see(
        "cut short",
        [ended["exitCode"], 0 <= seconds_between(old["metadata"]["deletionTimestamp"], ended["finishedAt"]) < 20],
    )
