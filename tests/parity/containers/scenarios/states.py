"""A pod's status and events. These hold on a simulated node too."""

from tests.parity.containers.steps import FOREVER, container, event, pod, portable, ready, settled, status, waiting


def scenario_running(c):
    pod(c, container())
    c.see("status", portable(ready(c)))
    c.see("events", [event(c, reason) for reason in ("Pulled", "Created", "Started")])


def scenario_succeeded(c):
    pod(c, container("true"), restartPolicy="Never")
    c.see("status", portable(status(c, settled)))


def scenario_failed_init_container(c):
    pod(
        c,
        container(),
        initContainers=[container("exit 4", "setup")],
        restartPolicy="Never",
        simulated="container=setup exit-code=4",
    )
    c.see("status", portable(status(c, settled)))


def scenario_missing_config_map(c):
    pod(c, container(envFrom=[{"configMapRef": {"name": "settings"}}]))
    c.see("status", portable(waiting(c, "CreateContainerConfigError")))
    c.see("event", event(c, "Failed"))


def scenario_active_deadline(c):
    pod(
        c,
        container(FOREVER.replace("exit 0", "exit 143")),
        activeDeadlineSeconds=8,
        restartPolicy="Never",
        simulated="exit-after=never",
    )
    c.see("status", portable(status(c, settled)))


def scenario_deleted_behind_a_finalizer(c):
    pod(c, container())
    ready(c)
    at = c.path("v1", "pods", "p")
    c.patch(at, {"metadata": {"finalizers": ["example.com/hold"]}})
    c.delete(at)
    c.see("status", portable(status(c, settled)))
    c.see("event", event(c, "Killing"))
    c.patch(at, {"metadata": {"finalizers": None}})
