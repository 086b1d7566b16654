"""What the API server answers about logs and exec before it turns to a kubelet."""


def at(c, *rest):
    return c.path("v1", "pods", *rest)


def pod(c, name, *containers, **spec):
    spec = {
        "schedulerName": "manual",
        "containers": [{"name": container, "image": "app:1"} for container in containers],
        **spec,
    }
    c.create(at(c), {"metadata": {"name": name}, "spec": spec})


def scenario_log_options(c):
    pod(c, "one", "main")
    pod(c, "several", "a", "b", initContainers=[{"name": "init", "image": "app:1"}])
    pod(c, "initialized", "main", initContainers=[{"name": "init", "image": "app:1"}])
    for name in ("absent", "one", "several", "initialized"):
        c.see(name, c.get(at(c, name, "log")))
    c.see("init container", c.get(at(c, "several", "log"), container="init"))
    for query in (
        {"container": "other"},
        {"tailLines": "-1"},
        {"tailLines": "few"},
        {"limitBytes": "0"},
        {"sinceSeconds": "0"},
        {"sinceSeconds": "5", "sinceTime": "2020-01-01T00:00:00Z"},
        {"sinceTime": "yesterday"},
        {"stream": "Stdout"},
    ):
        c.see(str(query), c.get(at(c, "one", "log"), **query))
    c.see("bad option and no pod", c.get(at(c, "absent", "log"), tailLines="-1"))


def scenario_exec_options(c):
    pod(c, "one", "main")
    pod(c, "several", "a", "b")
    for name in ("absent", "one", "several"):
        c.see(name, c.get(at(c, name, "exec"), command="ls", stdout="true"))
    c.see("no such container", c.call("POST", at(c, "one", "exec"), command="ls", stdout="true", container="other"))
