"""What built-in kinds do over several requests, which a dry run of one change cannot show."""

import base64
import runpy
from pathlib import Path

TABLE = {"Accept": "application/json;as=Table;v=v1;g=meta.k8s.io"}
LONG_AGO = "2001-02-03T04:05:06Z"
REQUEST = runpy.run_path(str(Path(__file__).with_name("every_resource.py")))["REQUEST"]


def create(c, collection, name, **fields):
    c.create(collection, {"metadata": {"name": name}, **fields})
    return f"{collection}/{name}"


def content(reply):
    if reply.code >= 300:
        return [reply.code, reply.body["message"]]
    return {key: value for key, value in reply.body.items() if key != "metadata"}


def row(c, path):
    table = c.call("GET", path, headers=TABLE).body
    names = [column["name"] for column in table["columnDefinitions"]]
    cells = zip(names, table["rows"][0]["cells"], strict=True)
    return {name: cell for name, cell in cells if name not in ("Age", "Last Seen", "First Seen")}


def selected(c, collection, *selectors):
    replies = {selector: c.get(collection, fieldSelector=selector) for selector in selectors}
    return {
        selector: [item["metadata"]["name"] for item in reply.body["items"]] if reply.code == 200 else content(reply)
        for selector, reply in replies.items()
    }


def scenario_string_data(c):
    path = create(c, c.path("v1", "secrets"), "a", data={"a": "AA==", "b": "AA=="}, stringData={"b": "wins"})
    c.see("created", content(c.get(path)))
    c.see("patched", content(c.patch(path, {"stringData": {"a": "", "c": "é"}})))
    applied = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "stringData": {"d": "text"}}
    c.see("applied", c.patch(path, applied, "apply", fieldManager="test"), managed_fields=True)
    version = c.get(path).body["metadata"]["resourceVersion"]
    again = c.patch(path, {"stringData": {"d": "text"}})
    c.see("the same text changes nothing", again.body["metadata"]["resourceVersion"] == version)


def scenario_secret_types(c):
    secrets = c.path("v1", "secrets")
    create(c, secrets, "opaque")
    path = create(c, secrets, "login", type="kubernetes.io/basic-auth", stringData={"username": "ann"})
    c.see("another type", content(c.patch(path, {"type": "Opaque"})))
    c.see("without its keys", content(c.patch(path, {"data": None})))
    c.see("selected", selected(c, secrets, "type=Opaque", "type!=Opaque"))
    c.see("row", row(c, path))


def scenario_immutable_data(c):
    for plural in ("configmaps", "secrets"):
        path = create(c, c.path("v1", plural), "a", data={"a": "AA=="})
        changes = {
            "sealed with a last change": {"immutable": True, "data": {"a": "AQ=="}},
            "data": {"data": {"a": "Ag=="}},
            "unsealed": {"immutable": False},
            "labels": {"metadata": {"labels": {"app": "web"}}},
        }
        c.see(plural, {label: content(c.patch(path, change)) for label, change in changes.items()})
        c.see(f"{plural} can still be deleted", c.delete(path).code)


def scenario_events_have_two_faces(c):
    classic, modern = c.path("v1", "events"), c.path("events.k8s.io/v1", "events")
    subject = {"kind": "Pod", "namespace": c.ns, "name": "web"}
    old = {"source": {"component": "kubelet", "host": "one"}, "firstTimestamp": LONG_AGO, "count": 2}
    create(c, classic, "a", involvedObject=subject, reason="Pulled", message="Done.", type="Normal", **old)
    new = {"reportingController": "example.com/a", "reportingInstance": "a-1", "action": "Bind", "type": "Warning"}
    moment = LONG_AGO.replace("Z", ".000007Z")
    create(c, modern, "b", regarding=subject, reason="Failed", note="No room.", eventTime=moment, **new)
    for label, collection in (("classic", classic), ("modern", modern)):
        c.see(label, c.get(collection).body["items"], managed_fields=True)
        c.see(f"{label} rows", [row(c, f"{collection}/{name}") for name in "ab"])
        c.see(f"{label} watch", [event["object"]["apiVersion"] for event in c.watch(collection).body])
        selectors = ("involvedObject.name=web", "regarding.name=web", "source=kubelet", "source=example.com/a")
        c.see(
            f"{label} selected",
            selected(c, collection, *selectors, "reportingController=example.com/a", "reason=Failed", "type=Normal"),
        )
    c.see("one name", content(c.post(classic, {"metadata": {"name": "b"}, "involvedObject": subject})))
    c.see("a series", content(c.patch(f"{modern}/b", {"series": {"count": 2, "lastObservedTime": moment}})))
    c.see("the note is fixed", content(c.patch(f"{modern}/b", {"note": "Other."})))
    c.see("but not for old clients", content(c.patch(f"{classic}/b", {"message": "Other."})))
    c.delete(f"{modern}/a")
    c.see("deleted for both", content(c.get(f"{classic}/a")))


def scenario_autoscalers_have_two_versions(c):
    v1, v2 = (c.path(f"autoscaling/{version}", "horizontalpodautoscalers") for version in ("v1", "v2"))
    target = {"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "none"}, "maxReplicas": 3}

    def spec(reply):
        annotations = reply.body["metadata"].get("annotations", {})
        return [reply.body["spec"], {key: text for key, text in annotations.items() if key.endswith(("/metrics", "r"))}]

    create(c, v1, "a", spec={**target, "targetCPUUtilizationPercentage": 50})
    c.see("from v1", spec(c.get(f"{v2}/a")))
    queue = {"metric": {"name": "queue"}, "target": {"type": "AverageValue", "averageValue": "30"}}
    rich = {"metrics": [{"type": "External", "external": queue}], "behavior": {"scaleUp": {"selectPolicy": "Min"}}}
    create(c, v2, "b", spec={**target, **rich})
    c.see("from v2", spec(c.get(f"{v1}/b")))
    c.see("edited in v1", spec(c.patch(f"{v1}/b", {"spec": {"targetCPUUtilizationPercentage": 70}})))
    c.see("loses nothing", spec(c.get(f"{v2}/b")))
    applied = {"apiVersion": "autoscaling/v1", "kind": "HorizontalPodAutoscaler", "spec": {"maxReplicas": 9}}
    c.see("owners span versions", content(c.patch(f"{v1}/b", applied, "apply", fieldManager="test")))


def scenario_signing_requests(c):
    collection = "/apis/certificates.k8s.io/v1/certificatesigningrequests"
    spec = {"request": base64.b64encode(REQUEST).decode(), "signerName": f"{c.ns}.example.com/a", "usages": ["any"]}
    c.later_delete(path := create(c, collection, c.ns, spec={**spec, "expirationSeconds": 3600}))

    def write(label, route, **status):
        reply = c.patch(path + route, {"status": status})
        c.see(label, [reply.body["status"] if reply.code == 200 else content(reply), row(c, path)["Condition"]])

    approved, denied, failed = ({"type": type_, "status": "True"} for type_ in ("Approved", "Denied", "Failed"))
    write("not through the object", "", conditions=[approved])
    write("not through the status", "/status", conditions=[approved])
    write("no certificate through the approval", "/approval", certificate="AA==")
    write("approved", "/approval", conditions=[approved])
    write("not denied too", "/approval", conditions=[approved, denied])
    write("not taken back", "/approval", conditions=[])
    write("not a certificate", "/status", certificate="AA==")
    write("failed", "/status", conditions=[approved, failed])
    c.see("the request is fixed", c.patch(path, {"spec": {"usages": ["signing"]}}).body["spec"]["usages"])
    c.see("selected", selected(c, collection, f"spec.signerName={spec['signerName']}"))


def scenario_quota_rows(c):
    hard = {"limits.cpu": "2", "requests.cpu": "3", "pods": "5"}
    path = create(c, c.path("v1", "resourcequotas"), "a", spec={"hard": hard})
    c.patch(f"{path}/status", {"status": {"hard": hard, "used": dict.fromkeys(hard, "0")}})
    c.see("row", row(c, path))


def scenario_field_selectors(c):
    """Which of the fields that any kind can be selected by are known to each."""
    fields = [
        *("metadata.name", "metadata.namespace", "name", "type", "status.phase", "spec.unschedulable", "spec.type"),
        *("spec.signerName", "spec.nodeName", "spec.driver", "spec.pool.name", "spec.ports"),
    ]
    collections = {
        "/api/v1": "namespaces nodes persistentvolumes persistentvolumeclaims secrets configmaps services endpoints",
        "/apis/certificates.k8s.io/v1": "certificatesigningrequests",
        "/apis/resource.k8s.io/v1": "resourceslices resourceclaims",
        "/apis/storage.k8s.io/v1": "volumeattachments",
    }
    for root, plurals in collections.items():
        for plural in plurals.split():
            known = [field for field in fields if c.get(f"{root}/{plural}", fieldSelector=f"{field}=none").code == 200]
            c.see(plural, known)


def scenario_new_cluster(c):
    def stable(obj):
        metadata = {key: obj["metadata"].get(key) for key in ("labels", "annotations", "finalizers", "generation")}
        return {**metadata, **{key: value for key, value in obj.items() if key not in ("metadata", "status")}}

    named = {
        "/api/v1/namespaces": "default kube-node-lease kube-public kube-system",
        "/apis/networking.k8s.io/v1/servicecidrs": "kubernetes",
        "/apis/networking.k8s.io/v1/ipaddresses": "10.96.0.1",
        "/apis/scheduling.k8s.io/v1/priorityclasses": "system-cluster-critical system-node-critical",
    }
    for collection, names in named.items():
        c.see(collection, {name: stable(c.get(f"{collection}/{name}").body) for name in names.split()})
    service = stable(c.get("/api/v1/namespaces/default/services/kubernetes").body)
    del service["spec"]["ports"][0]["targetPort"]
    c.see("service", service)
    for plural in ("flowschemas", "prioritylevelconfigurations"):
        items = c.get(f"/apis/flowcontrol.apiserver.k8s.io/v1/{plural}").body["items"]
        c.see(plural, {obj["metadata"]["name"]: stable(obj) for obj in items if "annotations" in obj["metadata"]})
