import base64
import json

from tests.aggregator.steps import (
    AUTHENTICATION,
    available,
    check_again,
    discovered,
    extension,
    register,
    widget,
    widgets,
)
from tests.support.streams import Upgraded, send
from tests.support.webhooks import self_signed


def scenario_what_extension_servers_are_told(c):
    data = c.get(AUTHENTICATION).body["data"]
    c.see("settings", {key: "PEM" if value.startswith("-----BEGIN CERT") else value for key, value in data.items()})
    c.see("one authority", data["client-ca-file"] == data["requestheader-client-ca-file"])


def scenario_every_verb(c):
    with extension(c) as server:
        register(c, server)
        path = widgets(c, server, "a")
        c.see("created", created := c.post(widgets(c, server), widget(server, "a")))
        c.see("twice", c.post(widgets(c, server), widget(server, "a")))
        c.see("put", c.put(path, {**created.body, "size": 1}))
        c.see("patched", c.patch(path, {"size": 2}))
        c.see("listed", c.get(f"/apis/{server.group}/v1/widgets"))
        c.see("kubectl", c.kubectl("get", f"widgets.{server.group}", "-o", "name"))
        since = created.body["metadata"]["resourceVersion"]
        watch = send(c.server, "GET", f"{widgets(c, server)}?watch=true&resourceVersion={since}")
        c.see("watch", watch.head().code)
        c.see("deleted", c.delete(path).code)
        lines = (line for line in watch.reader if line.startswith(b"{"))
        c.see("events while it is open", [json.loads(next(lines))["type"] for _ in range(3)])
        watch.close()
        c.see("gone", c.get(path))
        c.see("all deleted", c.delete(widgets(c, server)))
        c.see("no such resource", c.get(f"/apis/{server.group}/v1/gadgets"))
        c.see("no such version", c.get(f"/apis/{server.group}/v2/widgets").code)
        for method in ("GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"):
            seen = c.call(method, f"{path}/echo/a%20b/", None if method == "GET" else b"text", q="a b&c").body
            c.see(method, {key: seen[key] for key in ("method", "path", "query", "body")})


def scenario_identity(c):
    with extension(c) as server:
        register(c, server)
        path = widgets(c, server, "a", "echo", "more")
        ann = {"Impersonate-User": "ann", "Impersonate-Group": "staff", "Impersonate-Uid": "7"}
        ann |= {"Impersonate-Extra-example.com%2fscope": "all"}
        own = {"X-Remote-User": "bob", "X-Remote-Group": "admins", "X-Remote-Uid": "0", "X-Remote-Extra-Scope": "any"}
        c.see("without a role", c.call("GET", path, headers=ann | own))

        rule = {"apiGroups": [server.group], "resources": ["widgets/echo"], "verbs": ["get"]}
        c.create(c.path("rbac.authorization.k8s.io/v1", "roles"), {"metadata": {"name": "a"}, "rules": [rule]})
        binding = {"roleRef": {"kind": "Role", "name": "a"}, "subjects": [{"kind": "User", "name": "ann"}]}
        c.create(c.path("rbac.authorization.k8s.io/v1", "rolebindings"), {"metadata": {"name": "a"}, **binding})
        seen = c.until(lambda: c.call("GET", path, headers=ann | own | {"X-Own": "kept"}).body.get("headers"))
        c.alias(c.server.url.netloc, "$SERVER")
        c.see("headers", {name: seen[name] for name in seen.keys() - {"audit-id", "traceparent"}})
        c.see("client", c.get(path).body["client"])
        checks = (headers for _, asked, _, headers in server.requests if asked.count("/") < 4 and "apis" in asked)
        c.see(
            "who reads discovery", sorted({headers["X-Remote-User"] for headers in checks} & {"system:kube-aggregator"})
        )


def scenario_upgrade(c):
    with extension(c) as server:
        register(c, server)
        headers = {"Connection": "Upgrade", "Upgrade": "lines", "X-Remote-User": "bob"}
        headers |= {"Impersonate-User": "ann", "Impersonate-Group": "system:masters"}
        with Upgraded(send(c.server, "GET", widgets(c, server, "a", "echo"), **headers)) as stream:
            c.see("code", stream.answer.code)
            c.see("greeting", stream.wire.reader.readline().decode())
            stream.wire.send(b"ping\n")
            c.see("echo", stream.wire.reader.readline().decode())


def scenario_answers_of_the_backend(c):
    with extension(c) as server:
        register(c, server)
        root = f"/apis/{server.group}/v1"
        server.answers = {
            f"{root}/moved": (302, {"Location": "/version"}, b""),
            f"{root}/unchanged": (304, {}, None),
            f"{root}/warns": (200, {"Warning": '299 - "old"', "Content-Type": "text/plain"}, b"ok"),
            f"{root}/breaks": (500, {"Content-Type": "text/plain"}, b"broken"),
        }
        for name in ("moved", "unchanged", "warns", "breaks"):
            c.see(name, c.get(f"{root}/{name}"))


def scenario_a_backend_that_fails(c):
    with extension(c) as server:
        path = register(c, server)
        c.see("available", available(c, path))
        server.go_down()
        check_again(c, path)
        c.until(lambda: available(c, path)["status"] == "False")
        c.see("unavailable", available(c, path))
        c.until(lambda: c.get(widgets(c, server)).code == 503)
        c.see("resource", c.get(widgets(c, server)))
        c.see("version", c.get(f"/apis/{server.group}/v1"))
        c.see("group", c.get(f"/apis/{server.group}"))
        c.until(lambda: discovered(c, server.group)["freshness"] == "Stale", 90)
        c.see("discovery", discovered(c, server.group))
        server.is_down = False
        c.until(lambda: available(c, path)["status"] == "True", 60)
        c.see("back", c.until(lambda: c.get(widgets(c, server)).code == 200))


def scenario_certificates(c):
    stranger = base64.b64encode(self_signed(f"extension.{c.ns}.svc")[0]).decode()
    settings = {
        "v1": {"caBundle": stranger},
        "v2": {"caBundle": None, "insecureSkipTLSVerify": True},
        "v3": {"caBundle": None},
        "v4": {"caBundle": "AAAA"},
    }
    with extension(c) as server:
        for version, spec in settings.items():
            path = register(c, server, version, wait=False, **spec)
            condition = c.until(lambda path=path: available(c, path))
            c.server.sleep(0.2)
            reply = c.get(f"/apis/{server.group}/{version}/widgets")
            # Go adds a guess at the cause.
            text = reply.body.partition(" (")[0].strip() if isinstance(reply.body, str) else reply.body["kind"]
            c.see(version, [condition["reason"], reply.code, text])


def scenario_nothing_listens(c):
    with extension(c) as server:
        server.shutdown()
        server.server_close()
        path = register(c, server, wait=False)
        condition = c.until(lambda: available(c, path))
        c.alias("[::1]", "localhost")
        c.alias("127.0.0.1", "localhost")
        c.see("condition", condition)
