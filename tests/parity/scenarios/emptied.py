"""Server-side apply of nulls, and of an empty object or list over fields that its manager owned."""

from tests.parity.scenarios.crds import define, record_of, version, widget


def scenario_built_in(c):
    path = c.path("v1", "podtemplates", "web")

    def applied(**container):
        spec = {"containers": [{"name": "a", "image": "a", **container}]}
        body = {"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "web"}, "template": {"spec": spec}}
        return c.patch(path, body, "apply", fieldManager="alice").body["template"]["spec"]["containers"]

    applied(securityContext={"runAsUser": 1}, env=[{"name": "A"}], lifecycle={"preStop": {"sleep": {"seconds": 1}}})
    c.see("emptied", applied(securityContext={}, env=[]))
    c.see("again", applied(securityContext={}, env=[]))


def scenario_custom(c):
    inner = record_of(a={"type": "integer"})
    tags = {"type": "array", "items": {"type": "string"}, "x-kubernetes-list-type": "set"}
    widgets = define(c, version(record_of(plain=inner, optional={**inner, "nullable": True}, tags=tags)))
    for field, full, empty in (("plain", {"a": 1}, {}), ("optional", {"a": 1}, {}), ("tags", ["a"], [])):
        for label, value in (("full", full), ("emptied", empty), ("again", empty)):
            reply = c.patch(f"{widgets}/{field}", widget(c, {field: value}, field), "apply", fieldManager="alice")
            c.see(f"{field} {label}", [reply.code, reply.body.get("spec", reply.body.get("details", {}).get("causes"))])


def scenario_nulls_in_a_custom_object(c):
    number = {"type": "integer"}
    items = {"type": "array", "items": record_of(a=number)}
    spec = record_of(plain=number, optional={**number, "nullable": True}, given={**number, "default": 1}, items=items)
    widgets = define(c, version(spec, subresources={"status": {}}))
    specs = {name: {name: None} for name in ("plain", "optional", "given")}
    for name, value in {**specs, "item": {"items": [{"a": None}]}, "whole": None}.items():
        reply = c.patch(f"{widgets}/{name}", widget(c, value, name, status=None), "apply", fieldManager="alice")
        c.see(name, [reply.code, reply.body.get("spec", reply.body.get("details", {}).get("causes"))])
