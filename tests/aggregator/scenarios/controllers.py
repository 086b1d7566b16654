import itertools

from tests.aggregator.steps import available, check_again, discovered, extension, register, widget, widgets
from tests.support.objects import config_map, reference_to


def _names(c, server):
    return sorted(name for _, name in server.objects)


def scenario_garbage_collection(c):
    maps = c.path("v1", "configmaps")
    with extension(c) as server:
        register(c, server)
        owner = c.create(maps, config_map("owner"))
        child = c.create(widgets(c, server), widget(server, "child", owner))
        c.create(widgets(c, server), widget(server, "grandchild", child))
        c.create(maps, config_map("leaf", ownerReferences=[reference_to(child)]))
        keeper = c.create(widgets(c, server), widget(server, "keeper"))
        c.create(widgets(c, server), widget(server, "orphan", keeper))
        c.delete(f"{maps}/owner")
        c.gone(f"{maps}/leaf", 90)
        c.gone(widgets(c, server, "grandchild"))
        c.see("in the background", _names(c, server))

        c.delete(widgets(c, server, "keeper"), {"propagationPolicy": "Orphan"})
        c.gone(widgets(c, server, "keeper"))
        c.see("orphaned", c.get(widgets(c, server, "orphan")).body["metadata"].get("ownerReferences") or None)


def scenario_quota(c):
    with extension(c) as server:
        register(c, server)
        c.create(widgets(c, server), widget(server, "a"))
        name = f"count/widgets.{server.group}"
        c.create(c.path("v1", "resourcequotas"), {"metadata": {"name": "a"}, "spec": {"hard": {name: "5"}}})

        def used():
            return c.get(c.path("v1", "resourcequotas", "a")).body["status"].get("used", {}).get(name)

        # Kubernetes counts a kind that is new to it only when it next looks at the quota.
        limits = itertools.count(5)
        path = c.path("v1", "resourcequotas", "a")
        c.until(lambda: c.patch(path, {"spec": {"hard": {name: str(next(limits))}}}) and used(), 120)
        c.see("counted", used())
        c.delete(widgets(c, server, "a"))
        c.see("released", c.until(lambda: used() == "0"))


def scenario_namespace_deletion(c):
    doomed = f"/api/v1/namespaces/{c.ns}-doomed"

    def problems():
        conditions = c.get(doomed).body["status"].get("conditions", ())
        return {entry["reason"]: entry["message"] for entry in conditions if entry["status"] == "True"}

    with extension(c) as server:
        path = register(c, server)
        c.create("/api/v1/namespaces", {"metadata": {"name": f"{c.ns}-doomed"}})
        content = f"/apis/{server.group}/v1/namespaces/{c.ns}-doomed/widgets"
        c.create(content, widget(server, "plain"))
        c.create(content, widget(server, "held", finalizers=["example.com/hold"]))
        c.create(widgets(c, server), widget(server, "elsewhere"))
        server.go_down()
        check_again(c, path)
        c.until(lambda: available(c, path)["status"] == "False")
        c.until(lambda: discovered(c, server.group)["freshness"] == "Stale", 90)
        c.delete(doomed)
        c.see("while it is down", [list(c.until(problems, 60)), _names(c, server)])

        server.is_down = False
        c.until(lambda: "SomeFinalizersRemain" in problems(), 120)
        c.see("held", [{key: text for key, text in problems().items() if key != "DiscoveryFailed"}, _names(c, server)])
        c.patch(f"{content}/held", {"metadata": {"finalizers": None}})
        c.gone(doomed, 180)
        c.see("left", _names(c, server))
