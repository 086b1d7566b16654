"""What only a container that really runs can show."""

from tests.parity.containers.steps import (
    FOREVER,
    container,
    ended,
    event,
    logs,
    output,
    pod,
    portable,
    ready,
    service,
    status,
    web,
)


def scenario_environment(c):
    c.create(c.path("v1", "secrets"), {"metadata": {"name": "db"}, "stringData": {"PASS": "a b"}})
    env = [
        {"name": "WHO", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        {"name": "BOTH", "value": "$(WHO)/$(DB_PASS)/$(NONE)"},
    ]
    fields = {"env": env, "envFrom": [{"prefix": "DB_", "secretRef": {"name": "db"}}], "workingDir": "/tmp"}
    c.see(
        "output",
        output(
            c,
            'echo "$BOTH" $KUBERNETES_SERVICE_PORT; hostname; pwd; ls /var/run/secrets/kubernetes.io/serviceaccount',
            container_fields=fields,
        ),
    )


def scenario_config_map_volume_follows_its_source(c):
    c.create(c.path("v1", "configmaps"), {"metadata": {"name": "conf"}, "data": {"level": "1"}})
    pod(
        c,
        container(volumeMounts=[{"name": "conf", "mountPath": "/conf"}]),
        volumes=[{"name": "conf", "configMap": {"name": "conf"}}],
    )
    ready(c)
    c.see("before", c.kubectl("exec", "p", "--", "sh", "-c", "cat /conf/level; readlink /conf/level; touch /conf/x"))
    c.patch(c.path("v1", "configmaps", "conf"), {"data": {"level": "2"}})
    c.patch(c.path("v1", "pods", "p"), {"metadata": {"labels": {"nudge": "1"}}})
    c.see("after", c.until(lambda: c.kubectl("exec", "p", "--", "cat", "/conf/level").out == "2", 120))


def scenario_init_container_hands_over_a_file(c):
    mounts = [{"name": "work", "mountPath": "/work"}]
    c.see(
        "output",
        output(
            c,
            "cat /work/note",
            container_fields={"volumeMounts": mounts},
            volumes=[{"name": "work", "emptyDir": {}}],
            initContainers=[container("echo prepared >/work/note", "setup", volumeMounts=mounts)],
        ),
    )


def scenario_termination_message(c):
    pod(c, container("echo -n no quota >/dev/termination-log; exit 7"), restartPolicy="Never")
    c.see("state", portable(ended(c)["containerStatuses"][0]["state"]))


def scenario_liveness_probe_restarts(c):
    probe = {"exec": {"command": ["test", "!", "-e", "/tmp/broken"]}, "periodSeconds": 1, "failureThreshold": 1}
    pod(c, container("echo started; " + FOREVER, livenessProbe=probe))
    ready(c)
    c.kubectl("exec", "p", "--", "touch", "/tmp/broken")
    now = status(
        c, lambda now: now["containerStatuses"][0]["restartCount"] == 1 and now["containerStatuses"][0]["ready"]
    )
    c.see("container", portable(now["containerStatuses"][0]))
    c.see("events", [event(c, "Unhealthy"), event(c, "Killing")])
    c.see("previous log", logs(c, previous="true"))


def scenario_service_reaches_every_ready_pod(c):
    for name in ("a", "b"):
        pod(c, web(), name=name, labels={"app": "web"})
    address = service(c, "web", "web")["clusterIP"]
    ready(c, "a"), ready(c, "b")
    ask = f"for n in $(seq 30); do timeout 2 wget -qO- http://{address}/; done | sort -u"
    c.see("answers", c.until(lambda: c.kubectl("exec", "a", "--", "sh", "-c", ask).out == "a\nb\n", 60))
    c.see("through the API server", c.get(c.path("v1", "pods", "b:8080", "proxy", "index.html")).body)


def scenario_exec(c):
    pod(c, container())
    ready(c)
    c.see(
        "streams and code",
        c.kubectl("exec", "-i", "p", "--", "sh", "-c", "tr a-z A-Z; echo oops >&2; exit 3", stdin="hello\n"),
    )
    c.see("over SPDY", c.kubectl("exec", "p", "--", "echo", "hi", env={"KUBECTL_REMOTE_COMMAND_WEBSOCKETS": "false"}))


def scenario_security_context(c):
    fields = {"securityContext": {"runAsUser": 1234, "runAsGroup": 55, "readOnlyRootFilesystem": True}}
    c.see("output", output(c, "id -u; id -g; touch /tmp/x 2>&1", container_fields=fields))
