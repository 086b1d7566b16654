import base64
import json
import stat
from datetime import UTC, datetime

import pytest

import kubeling
from tests.apiserver.audit.history import POLICY, RECORDING, events_of, named
from tests.parity.context import PATCH_TYPES, Context, Server
from tests.parity.runner import difference
from tests.support.webhooks import response_to, webhook

EVERYTHING = "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: RequestResponse}]\n"
ADMISSION = "/apis/admissionregistration.k8s.io/v1"


@pytest.fixture
def log(tmp_path):
    return tmp_path / "logs" / "audit.log"


@pytest.fixture
def audited(tmp_path, log):
    (tmp_path / "policy.yaml").write_text(EVERYTHING)
    return {"audit_policy_file": tmp_path / "policy.yaml", "audit_log_path": log}


@pytest.fixture
def cluster(audited):
    with kubeling.Cluster(**audited) as cluster:
        yield cluster


def logged(log, stage="ResponseComplete"):
    return [event for event in map(json.loads, log.read_text().splitlines()) if event["stage"] == stage]


def headers_of(cluster, **headers):
    server = Server(cluster.kubeconfig)
    connection = server.connect()
    connection.request("GET", "/api/v1/nodes", None, server.headers | headers)
    found = connection.getresponse().headers
    connection.close()
    return found


def test_events_are_those_of_kubernetes(log):
    with kubeling.Cluster(audit_policy_file=POLICY, audit_log_path=log, nodes=0) as cluster:
        problem = difference(json.loads(RECORDING.read_text()), events_of(cluster.kubeconfig, log))
    assert not problem, problem


def test_an_answer_names_its_events(cluster, log):
    made = headers_of(cluster)["Audit-Id"]
    assert headers_of(cluster, **{"Audit-ID": "mine"})["Audit-Id"] == "mine"
    replaced = headers_of(cluster, **{"Audit-ID": "x" * 1000})["Audit-Id"]
    assert len(made) == len(replaced) == 36
    assert [event["auditID"] for event in logged(log) if event["userAgent"] == "parity"] == [made, "mine", replaced]
    assert stat.S_IMODE(log.stat().st_mode) == 0o600


def test_the_requests_of_controllers_are_logged(cluster, http, log):
    labels = {"pod-security.kubernetes.io/audit": "restricted"}
    http.patch(f"/api/v1/namespaces/{http.ns}", {"metadata": {"labels": labels}})
    template = {"spec": {"restartPolicy": "Never", "containers": [{"name": "a", "image": "a"}]}}
    http.create(http.path("batch/v1", "jobs"), named("once", spec={"template": template}))
    cluster.settle()
    writes = [event for event in logged(log) if event["requestURI"].startswith(http.path("v1", "pods"))]
    created, bound, reported = (
        next(event for event in writes if event["objectRef"].get("subresource", "") == part)
        for part in ("", "binding", "status")
    )
    users = [event["user"]["username"] for event in (created, bound, reported)]
    assert users == ["system:kube-controller-manager", "system:kube-scheduler", "system:kubelet"]
    assert (created["verb"], created["responseStatus"]["code"]) == ("create", 201)
    assert created["requestObject"]["metadata"]["generateName"] == "once-"
    assert created["responseObject"]["metadata"]["name"] == bound["objectRef"]["name"]
    assert "restricted:latest" in created["annotations"]["pod-security.kubernetes.io/audit-violations"]
    assert "/api/v1/pods?watch=true" in [event["requestURI"] for event in logged(log, "ResponseStarted")]


def test_a_list_that_is_sent_in_pieces_is_logged_whole(http, log):
    maps = http.path("v1", "configmaps")
    for name in "abcd":
        http.create(maps, named(name, data={"k": "x" * 300_000}))
    listed = http.get(maps).body
    assert [event["responseObject"] for event in logged(log) if event["requestURI"] == maps][-1] == listed


def test_a_stream_is_logged_when_it_starts_and_when_it_ends(cluster, http, log):
    cluster.on_exec(lambda process: 0)
    http.create(http.path("v1", "pods"), named("a", spec={"containers": [{"name": "a", "image": "a"}]}))
    cluster.settle()
    assert http.kubectl("exec", "a", "--", "true").exit == 0
    for stage in ("ResponseStarted", "ResponseComplete"):
        (event,) = http.until(lambda stage=stage: [e for e in logged(log, stage) if "/exec?" in e["requestURI"]])
        assert event["responseStatus"]["code"] == 101


def test_no_secret_value_or_token_reaches_the_log(cluster, http, log):
    plain = "hunter2hunter2"
    value, secrets = base64.b64encode(plain.encode()).decode(), http.path("v1", "secrets")
    rule = {"operations": ["*"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"]}

    def indiscreet(_path, review):
        patch = [{"op": "add", "path": "/data", "value": {"k": value}}]
        status = {"message": plain, "reason": plain, "details": {"name": plain}}
        is_allowed = review["request"]["name"] != "refused"
        return response_to(review, patch, auditAnnotations={"seen": plain}, allowed=is_allowed, status=status)

    def add_policy(name, resource, source, binding, **spec):
        spec |= {
            "matchConstraints": {"resourceRules": [{**rule, "resources": [resource]}]},
            "validations": [{"expression": "false", "messageExpression": source}],
            "auditAnnotations": [{"key": "seen", "valueExpression": source}],
        }
        http.create(f"{ADMISSION}/validatingadmissionpolicies", named(name, spec=spec))
        http.create(f"{ADMISSION}/validatingadmissionpolicybindings", named(name, spec={"policyName": name, **binding}))

    with webhook(indiscreet) as hooks:
        hook = {"name": "a.example.com", "clientConfig": hooks.client_config(), "rules": [rule], "sideEffects": "None"}
        hook["admissionReviewVersions"] = ["v1"]
        http.create(f"{ADMISSION}/mutatingwebhookconfigurations", named("m", webhooks=[hook]))
        add_policy("own", "secrets", "string(object.data.k)", {"validationActions": ["Audit"]})
        secret = {"kind": "Secret", "metadata": {"name": "a", "annotations": {"copy": plain}}, "data": {"k": value}}
        http.create(secrets, secret)
        assert http.post(secrets, named("refused")).code == 400
        assert http.patch(f"{secrets}/a", {"stringData": {"k": plain}}).code == 200
        assert plain in str(http.get(secrets).body)
    http.delete(f"{ADMISSION}/mutatingwebhookconfigurations/m")
    assert http.post(http.path("v1", "configmaps"), secret).code == 400
    assert http.patch(http.path("v1", "configmaps", "a"), secret, "apply", fieldManager="m").code == 400
    reference = {"name": "a", "parameterNotFoundAction": "Deny"}
    binding = {"validationActions": ["Audit", "Deny"], "paramRef": reference}
    add_policy(
        "by-param", "configmaps", "string(params.data.k)", binding, paramKind={"apiVersion": "v1", "kind": "Secret"}
    )
    assert value in http.post(http.path("v1", "configmaps"), named("b")).body["message"]
    token = http.create(http.path("v1", "serviceaccounts", "default", "token"), {"spec": {}})["status"]["token"]
    http.create("/apis/authentication.k8s.io/v1/tokenreviews", {"spec": {"token": token}})
    http.call("GET", "/apis", None, {"Authorization": f"Bearer {token}"})
    http.delete(f"{ADMISSION}/validatingadmissionpolicies/own")
    legacy = {"name": "legacy", "annotations": {"kubernetes.io/service-account.name": "default"}}
    http.create(secrets, {"metadata": legacy, "type": "kubernetes.io/service-account-token"})
    cluster.settle()
    issued = http.get(f"{secrets}/legacy").body["data"]["token"]

    text, admin_token = log.read_text(), http.server.headers.get("Authorization", "no token").removeprefix("Bearer ")
    assert [leak for leak in (plain, value, token, issued, admin_token) if leak in text] == []
    first, refused, *_ = (event for event in logged(log) if event["requestURI"] == secrets)
    assert (first["level"], first["objectRef"]["name"]) == ("Metadata", "a")
    assert first["annotations"]["own/seen"] == first["annotations"]["a.example.com/seen"] == "(withheld)"
    assert refused["responseStatus"] == {"metadata": {}, "status": "Failure", "message": "(withheld)", "code": 400}


def test_the_error_for_a_missing_secret_is_logged(http, log):
    missing = http.get(http.path("v1", "secrets", "a")).body
    (event,) = (event for event in logged(log) if event["requestURI"].endswith("/secrets/a"))
    assert {"kind": "Status", "apiVersion": "v1", **event["responseStatus"]} == missing


def test_a_malformed_request_gets_the_same_answer_and_one_event(cluster, log):
    maps, yaml = "/api/v1/namespaces/default/configmaps", {"Content-Type": "application/yaml"}
    requests = [
        *((method, f"{maps}/%ff%00%0a") for method in ("GET", "HEAD", "OPTIONS", "DELETE")),
        ("GET", "/%ff", None, {"X-Forwarded-For": "a,,::1%\xff", "User-Agent": "\xff" * 2000, "Audit-ID": "\xff\t"}),
        ("GET", maps, None, {"Impersonate-Group": "alone"}),
        ("GET", maps, None, {"Impersonate-User": "\xff", "Impersonate-Extra-%ff": "a"}),
        *(
            ("POST", maps, body)
            for body in (b"[]", b"{", b'{"kind":[]}', b'{"metadata":{"name":"\\ud800"}}', b"[" * 9999)
        ),
        ("POST", maps, b"# nothing", yaml),
        ("POST", maps, b"a", {"Content-Type": "text/plain"}),
        ("DELETE", f"{maps}/a", b"[]"),
        (
            "PATCH",
            f"{maps}/a",
            b'{"metadata":{},"items":[1],"kind":"Table","rows":[1]}',
            {"Content-Type": PATCH_TYPES["merge"]},
        ),
    ]

    def codes(kubeconfig):
        server = Server(kubeconfig)
        for method, path, *rest in requests:
            body, headers = (*rest, None, None)[:2]
            connection = server.connect()
            connection.request(method, path, body, server.headers | (headers or {}))
            yield connection.getresponse().status
            connection.close()

    with kubeling.Cluster(nodes=0) as plain:
        expected = list(codes(plain.kubeconfig))
    assert list(codes(cluster.kubeconfig)) == expected
    assert [e["responseStatus"]["code"] for e in logged(log) if e["user"]["username"] == "kubernetes-admin"] == expected


def test_auditing_changes_no_name_that_a_seed_gives(audited):
    def generated(**options):
        with kubeling.Cluster(seed=1, frozen_at=datetime(2030, 1, 1, tzinfo=UTC), **options) as cluster:
            maps = "/api/v1/namespaces/default/configmaps"
            return Context(Server(cluster.kubeconfig)).create(maps, {"metadata": {"generateName": "a-"}})

    assert generated(**audited) == generated()
