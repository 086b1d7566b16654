"""The real kubectl, as people use it."""

import json

from tests.support.cache_sync import caches_catch_up

APPLYSET = {"KUBECTL_APPLYSET": "true"}
WEB = "deployment/web"


def config_map(name, **data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data or {"key": "value"}}


def account(name):
    return {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}}


def several(*items):
    return {"apiVersion": "v1", "kind": "List", "items": items}


def deployment(replicas=1, name="web", **container):
    containers = [{"name": "main", "image": "app:1", **container}]
    template = {"metadata": {"labels": {"app": name}}, "spec": {"schedulerName": "manual", "containers": containers}}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def items(c, api_version, plural):
    return c.get(c.path(api_version, plural)).body["items"]


def names(c, api_version, plural):
    return [item["metadata"]["name"] for item in items(c, api_version, plural)]


def web(c, name="web"):
    return c.get(c.path("apps/v1", "deployments", name)).body


def observed(c, name="web", **counts):
    def probe():
        stored = web(c, name)
        status = stored["status"]
        return status.get("observedGeneration") == stored["metadata"]["generation"] and all(
            status.get(k, 0) == v for k, v in counts.items()
        )

    c.until(probe)


def deploy(c, replicas=1, name="web", **container):
    c.create(c.path("apps/v1", "deployments"), deployment(replicas, name, **container))
    observed(c, name, replicas=replicas)


def make_ready(c):
    for name in names(c, "v1", "pods"):
        c.patch(
            c.path("v1", "pods", name, "status"),
            {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}},
        )


def lines(output):
    """For output whose order is not specified."""
    return {"exit": output.exit, "out": sorted(output.out.splitlines()), "err": output.err}


def scenario_create_generators(c):
    for args in (
        "configmap settings --from-literal=colour=blue",
        "secret generic word --from-literal=word=hello",
        "serviceaccount robot",
        "deployment web --image=app:1 --port=8080 --replicas=0",
        "service clusterip peers --clusterip=None --tcp=80:8080",
        "role reader --verb=get,list --resource=pods,deployments",
        "rolebinding readers --role=reader --user=ada",
        "job once --image=task:1 --dry-run=server",
    ):
        made = c.kubectl("create", *args.split(), "-o", "json")
        c.see(args, [json.loads(made.out), made.err])
    c.see("twice", c.kubectl("create", "serviceaccount", "robot"))
    c.see("unknown field", c.kubectl("create", "-f", "-", stdin={**config_map("typo"), "dta": {}}))
    c.see("invalid name", c.kubectl("create", "configmap", "Not_Valid"))


def scenario_apply_client_side(c):
    first = deployment(0, env=[{"name": "A", "value": "1"}, {"name": "B", "value": "2"}])
    c.see("create", c.kubectl("apply", "-f", "-", stdin=first))
    c.see("again", c.kubectl("apply", "-f", "-", stdin=first))
    c.see("someone else", c.kubectl("set", "env", WEB, "C=3"))
    c.see("drop B", c.kubectl("apply", "-f", "-", stdin=deployment(0, env=[{"name": "A", "value": "10"}])))
    c.see("merged", web(c)["spec"]["template"]["spec"]["containers"][0]["env"])
    c.see("last applied", c.kubectl("apply", "view-last-applied", WEB))
    c.create(c.path("v1", "configmaps"), config_map("older", a="1"))
    c.see("not made by apply", c.kubectl("apply", "-f", "-", stdin=config_map("older", b="2")))
    c.see("kept both", c.get(c.path("v1", "configmaps", "older")).body["data"])


def scenario_apply_server_side(c):
    def apply(*flags, **data):
        return vars(c.kubectl("apply", "--server-side", *flags, "-f", "-", stdin=config_map("settings", **data)))

    def now():
        stored = c.get(c.path("v1", "configmaps", "settings")).body
        return [
            stored["data"],
            {
                entry["manager"]: [entry["operation"], entry["fieldsV1"]]
                for entry in stored["metadata"]["managedFields"]
            },
        ]

    c.kubectl("apply", "-f", "-", stdin=config_map("settings", a="1", b="2", old="3"))
    c.see("taking over from client-side", [apply(a="1", b="20"), now()])
    c.see("conflict", apply("--field-manager=other", a="9"))
    c.see("forced", [apply("--field-manager=other", "--force-conflicts", a="9"), now()])
    c.see("leaving a field out", [apply(d="4"), now()])


def scenario_diff(c):
    def diff(wanted, *flags):
        done = c.kubectl("diff", *flags, "-f", "-", stdin=wanted)
        return [done.exit, [line for line in done.out.splitlines() if line[:2] in ("+ ", "- ")], done.err]

    c.kubectl("apply", "-f", "-", stdin=deployment(0))
    observed(c)
    c.see("same", diff(deployment(0)))
    c.see("changed", diff(deployment(2, image="app:2")))
    c.kubectl("apply", "--server-side", "-f", "-", stdin=config_map("settings", a="1", b="2"))
    c.see("changed, server side", diff(config_map("settings", a="10"), "--server-side"))
    c.see("new", diff(account("robot")))
    c.see("nothing was written", [web(c)["metadata"]["generation"], names(c, "v1", "serviceaccounts")])


def scenario_applyset_prune(c):
    def apply(*wanted, flags=()):
        return lines(
            c.kubectl("apply", "--prune", "--applyset=shop", *flags, "-f", "-", stdin=several(*wanted), env=APPLYSET)
        )

    def state():
        parent = c.get(c.path("v1", "secrets", "shop")).body["metadata"]
        c.alias(parent["labels"]["applyset.kubernetes.io/id"], "$ID")
        c.alias(parent["annotations"]["applyset.kubernetes.io/tooling"].removeprefix("kubectl/"), "$VERSION")
        objects = items(c, "v1", "configmaps") + items(c, "v1", "serviceaccounts") + items(c, "apps/v1", "deployments")
        return {
            "labels": parent["labels"],
            "annotations": parent["annotations"],
            "objects": {obj["metadata"]["name"]: obj["metadata"].get("labels") for obj in objects},
        }

    c.create(c.path("v1", "configmaps"), config_map("outsider"))
    c.see("first", [apply(config_map("a"), config_map("b"), account("robot"), deployment()), state()])
    c.until(lambda: names(c, "v1", "pods"))
    c.see("dry run", [apply(account("robot"), flags=["--dry-run=server"]), state()])
    c.see("pruned", [apply(config_map("a"), account("robot")), state()])
    c.until(lambda: not names(c, "v1", "pods"))
    c.see(
        "parent's owners",
        [
            [entry["manager"], entry["operation"]]
            for entry in c.get(c.path("v1", "secrets", "shop")).body["metadata"]["managedFields"]
        ],
    )


def scenario_applyset_guards(c):
    def apply(parent, *flags):
        return c.kubectl("apply", f"--applyset={parent}", *flags, "-f", "-", stdin=account("robot"), env=APPLYSET)

    c.create(c.path("v1", "secrets"), {"metadata": {"name": "plain"}})
    c.create(
        c.path("v1", "secrets"),
        {"metadata": {"name": "foreign", "annotations": {"applyset.kubernetes.io/tooling": "other/v1"}}},
    )
    c.see("a parent that is not one", apply("plain", "--prune"))
    c.see("another tool's parent", apply("foreign", "--prune"))
    c.see("a kind that cannot be a parent", apply("deployments.apps/web", "--prune"))
    c.see("nothing was applied", names(c, "v1", "serviceaccounts"))


def scenario_dry_runs(c):
    deploy(c)
    for args in (
        "create configmap ghost",
        f"scale {WEB} --replicas=5",
        f"set image {WEB} main=app:2",
        f"label {WEB} a=b",
        f"delete {WEB}",
    ):
        c.see(args, c.kubectl(*args.split(), "--dry-run=server"))
    c.see("apply", c.kubectl("apply", "--dry-run=server", "-f", "-", stdin=account("ghost")))
    c.see("invalid, on the client", c.kubectl("create", "--dry-run=client", "-f", "-", stdin=deployment(-1, "bad")))
    c.see("invalid, on the server", c.kubectl("create", "--dry-run=server", "-f", "-", stdin=deployment(-1, "bad")))
    meta = web(c)["metadata"]
    c.see(
        "untouched",
        [meta["generation"], meta.get("labels"), names(c, "v1", "configmaps"), names(c, "v1", "serviceaccounts")],
    )


def scenario_delete_cascade(c):
    def remains():
        objects = items(c, "apps/v1", "replicasets") + items(c, "v1", "pods")
        return [
            [
                obj["metadata"]["labels"]["app"],
                [owner["kind"] for owner in obj["metadata"].get("ownerReferences", [])],
            ]
            for obj in objects
        ]

    for name in ("orphan", "foreground", "background"):
        deploy(c, 1, name)
    caches_catch_up(c, "replicasets", "pods")
    for name in ("orphan", "foreground", "background"):
        c.see(name, c.kubectl("delete", "deployment", name, f"--cascade={name}"))
    # A Deployment's controller may replace a collected ReplicaSet before it learns of the deletion.
    c.see("remains", c.until(lambda: len(current := remains()) == 2 and current))
    c.see("missing", c.kubectl("delete", "deployment", "orphan"))
    c.see("missing, ignored", c.kubectl("delete", "deployment", "orphan", "--ignore-not-found"))


def scenario_scale(c):
    deploy(c)
    c.see("plain", c.kubectl("scale", WEB, "--replicas=2"))
    observed(c, replicas=2)
    c.see("wrong current size", c.kubectl("scale", WEB, "--current-replicas=1", "--replicas=3"))
    c.see("right current size", c.kubectl("scale", WEB, "--current-replicas=2", "--replicas=3", "--timeout=30s"))
    observed(c, replicas=3)
    c.see("stale version", c.kubectl("scale", WEB, "--resource-version=1", "--replicas=4").exit)
    c.see("not scalable", c.kubectl("scale", "serviceaccount/default", "--replicas=1"))
    c.see(
        "size",
        c.kubectl(
            "get", WEB, "--subresource=scale", "-o", "jsonpath={.spec.replicas} {.status.replicas} {.status.selector}"
        ),
    )


def scenario_rollout_status(c):
    def status(*flags):
        return c.kubectl("rollout", "status", WEB, *flags)

    deploy(c, 2)
    c.see("unavailable", status("--watch=false"))
    make_ready(c)
    observed(c, availableReplicas=2)
    c.see("done", status())
    c.see("set image", c.kubectl("set", "image", WEB, "main=app:2"))
    observed(c, replicas=3, updatedReplicas=1)
    c.see("under way", status("--watch=false"))
    c.see("times out", status("--timeout=1s").exit)
    c.see("another revision", status("--revision=1"))
    c.patch(c.path("apps/v1", "deployments", "web"), {"spec": {"progressDeadlineSeconds": 1}})
    c.until(
        lambda: any(condition["reason"] == "ProgressDeadlineExceeded" for condition in web(c)["status"]["conditions"])
    )
    c.see("too slow", status())


def scenario_rollout_history_and_undo(c):
    def revision(number):
        c.until(lambda: web(c)["metadata"]["annotations"]["deployment.kubernetes.io/revision"] == str(number))
        observed(c)
        return web(c)["spec"]["template"]["spec"]["containers"][0]["image"]

    deploy(c, 0)
    c.see("nothing to undo", c.kubectl("rollout", "undo", WEB))
    for number in (2, 3):
        c.kubectl("set", "image", WEB, f"main=app:{number}")
        revision(number)
        c.kubectl("annotate", WEB, "--overwrite", f"kubernetes.io/change-cause=release {number}")
        observed(c)
    for replica_set in items(c, "apps/v1", "replicasets"):
        c.alias(replica_set["metadata"]["labels"]["pod-template-hash"], "$HASH")
    c.see("one revision", c.kubectl("rollout", "history", WEB, "--revision=1"))
    c.see("undo", [vars(c.kubectl("rollout", "undo", WEB)), revision(4)])
    c.see("undo to 1", [vars(c.kubectl("rollout", "undo", WEB, "--to-revision=1")), revision(5)])
    c.see("renumbered away", c.kubectl("rollout", "undo", WEB, "--to-revision=2"))
    c.see("history", c.kubectl("rollout", "history", WEB))


def scenario_rollout_pause_and_restart(c):
    deploy(c, 0)
    for step, verb in enumerate(("pause", "pause", "restart", "resume", "resume", "restart"), 1):
        c.see(f"{step}: {verb}", c.kubectl("rollout", verb, WEB))
    c.until(lambda: len(items(c, "apps/v1", "replicasets")) == 2)
    c.see("template annotations", list(web(c)["spec"]["template"]["metadata"]["annotations"]))


def scenario_wait(c):
    deploy(c)
    c.see("times out", c.kubectl("wait", WEB, "--for=condition=Available", "--timeout=1s").exit)
    c.see("false", c.kubectl("wait", WEB, "--for=condition=Available=False"))
    make_ready(c)
    c.see("condition", c.kubectl("wait", WEB, "--for=condition=Available"))
    c.see("jsonpath", c.kubectl("wait", WEB, "--for=jsonpath={.status.readyReplicas}=1"))
    c.see("create", c.kubectl("wait", WEB, "--for=create"))
    c.see("missing", c.kubectl("wait", "deployment/none", "--for=condition=Available"))
    c.delete(c.path("apps/v1", "deployments", "web"))
    c.see("delete", c.kubectl("wait", "pods", "-l", "app=web", "--for=delete").exit)
    c.see("pods", names(c, "v1", "pods"))


def scenario_label_patch_and_expose(c):
    deploy(c, 0, ports=[{"containerPort": 8080}])
    c.see("label", c.kubectl("label", WEB, "tier=front", "spare=yes"))
    c.see("no overwrite", c.kubectl("label", WEB, "tier=back"))
    c.see("unlabel", c.kubectl("label", WEB, "spare-"))
    sidecar = json.dumps({"spec": {"template": {"spec": {"containers": [{"name": "side", "image": "side:1"}]}}}})
    c.see("strategic", c.kubectl("patch", WEB, "-p", sidecar))
    c.see(
        "json",
        c.kubectl("patch", WEB, "--type=json", "-p", '[{"op": "add", "path": "/spec/minReadySeconds", "value": 5}]'),
    )
    c.see("invalid", c.kubectl("patch", WEB, "--type=merge", "-p", '{"spec": {"replicas": -1}}'))
    c.see("containers", [container["name"] for container in web(c)["spec"]["template"]["spec"]["containers"]])
    c.see("expose", c.kubectl("expose", WEB, "--port=80", "--target-port=8080"))
    service = c.get(c.path("v1", "services", "web")).body
    c.alias(service["spec"]["clusterIP"], "$IP")
    c.see("service", service)


def scenario_auth_can_i(c):
    def can(question):
        return c.kubectl("auth", "can-i", *question.split(), f"--as=system:serviceaccount:{c.ns}:default")

    c.see("before", can("list pods"))
    c.kubectl("create", "role", "reader", "--verb=get,list", "--resource=pods,deployments/scale")
    c.kubectl("create", "rolebinding", "reader", "--role=reader", f"--serviceaccount={c.ns}:default")
    c.until(lambda: can("list pods").exit == 0)
    for question in (
        "get pods/web",
        "delete pods",
        "list pods --all-namespaces",
        "get deployments",
        "get deployments --subresource=scale",
    ):
        c.see(question, can(question))
    c.see("refused", c.kubectl("get", "secrets", f"--as=system:serviceaccount:{c.ns}:default"))


def scenario_get(c):
    c.see("none", c.kubectl("get", "deployments"))
    deploy(c, 2)
    for name, rank in {"a": "3", "b": "1", "c": "2"}.items():
        c.create(
            c.path("v1", "configmaps"),
            {"metadata": {"name": name, "labels": {"ranked": "yes"}}, "data": {"rank": rank}},
        )
    c.see(
        "jsonpath",
        c.kubectl("get", WEB, "-o", 'jsonpath={.spec.strategy} {.status.conditions[?(@.type=="Available")].reason}'),
    )
    c.see(
        "range",
        c.kubectl(
            "get",
            "cm",
            "-l",
            "ranked",
            "--chunk-size=2",
            "-o",
            "jsonpath={range .items[*]}{.metadata.name}={.data.rank};{end}",
        ),
    )
    c.see(
        "columns",
        c.kubectl(
            "get",
            "cm",
            "-l",
            "ranked",
            "--sort-by=.data.rank",
            "-o",
            "custom-columns=NAME:.metadata.name,RANK:.data.rank",
        ),
    )
    c.see("several kinds", c.kubectl("get", "deploy,sa", "-o", "name"))
    c.see("table without age", [line.split()[:-1] for line in c.kubectl("get", "deploy").out.splitlines()])
    c.see("missing", c.kubectl("get", "pod", "none"))
    c.see("unknown kind", c.kubectl("get", "unicorns"))
