"""Kubeconfigs that kubectl takes or refuses. Each test runs once with the real kubectl, and once with Kubeling."""

import json
import sys

import pytest

from tests.toolkit import scripted_server
from tests.toolkit.relay import Server, write_kubeconfig

identity, server, list_pods = scripted_server.identity, scripted_server.server, scripted_server.list_pods

VERSION = "client.authentication.k8s.io/v1"
CREDENTIAL = {"apiVersion": VERSION, "kind": "ExecCredential", "status": {"token": "issued"}}
AS_JSON = json.dumps(CREDENTIAL)
AS_YAML = f"apiVersion: {VERSION}\nkind: ExecCredential\nstatus:\n  token: issued\n"
GIVEN = {"token": "given"}
USER_FIELDS = "client-certificate client-certificate-data client-key client-key-data tokenFile username password exec"
USER_FIELDS += " auth-provider as as-uid as-groups as-user-extra extensions"
CLUSTER_FIELDS = "certificate-authority-data insecure-skip-tls-verify proxy-url disable-compression extensions"


def printing(output=AS_JSON, encoding="utf-8", **fields):
    script = f"import os; os.write(1, {output.encode(encoding)!r})"
    plugin = {"apiVersion": VERSION, "interactiveMode": "Never", "command": sys.executable, "args": ["-Sc", script]}
    return {"exec": plugin | fields}


def with_status(**fields):
    return printing(json.dumps(CREDENTIAL | {"spec": None, "status": {"token": "issued", **fields}}))


USERS = {
    "nulls from a plugin": (
        with_status(expirationTimestamp=None, clientCertificateData=None, clientKeyData=None),
        "issued",
    ),
    "a time with an offset": (with_status(expirationTimestamp="2999-01-01T00:00:00.123456789+02:00"), "issued"),
    "a BOM": (printing(encoding="utf-8-sig"), "issued"),
    "UTF-16": (printing(encoding="utf-16"), "issued"),
    "JSON that is not YAML": (printing("\n\t" + json.dumps(CREDENTIAL | {"note": "😀"}, indent="\t")), "issued"),
    "YAML": (printing(AS_YAML), "issued"),
    "YAML with a time": (printing(f"---\n{AS_YAML}  expirationTimestamp: 2999-01-01T00:00:00Z\n"), "issued"),
    "a null env, as aws writes it": (printing(env=None, installHint=None, provideClusterInfo=None), "issued"),
    "a null variable": (printing(env=[{"name": "AWS_PROFILE", "value": None}]), "issued"),
    "a null argument": (printing(args=[*printing()["exec"]["args"], None]), "issued"),
    "a PATH for the plugin alone": (
        printing(command="sh", args=["-c", f"echo '{AS_JSON}'"], env=[{"name": "PATH", "value": "/absent"}]),
        "issued",
    ),
    "a token beside a plugin": (GIVEN | printing(), "given"),
    "a missing token file": (GIVEN | {"tokenFile": "absent"}, "given"),
    "an empty token file": (GIVEN | {"tokenFile": "blank"}, "given"),
    "a folder as the token file": (GIVEN | {"tokenFile": "."}, "given"),
    "a token file beside a token": (GIVEN | {"tokenFile": "token"}, "filed"),
    "a path through a missing folder": ({"tokenFile": "absent/../token"}, "filed"),
    "a key with no certificate": (GIVEN | {"client-key": "absent"}, "given"),
    "null for every field": (GIVEN | dict.fromkeys(USER_FIELDS.split()), "given"),
    "nulls to impersonate": (GIVEN | {"as": "ada", "as-groups": [None, "a"], "as-user-extra": {"a": None}}, "given"),
}


@pytest.fixture(autouse=True)
def token_files(tmp_path):
    (tmp_path / "token").write_text("filed\n")
    (tmp_path / "blank").write_text(" \n")


@pytest.mark.parametrize(("user", "token"), USERS.values(), ids=USERS)
def test_a_user_gives_its_token(server, list_pods, tmp_path, user, token):
    assert list_pods(write_kubeconfig(tmp_path / "config", server.entry, user)) is None
    assert server.calls[-1].headers["Authorization"] == f"Bearer {token}"


@pytest.mark.parametrize(
    ("user", "message"),
    [
        ({"tokenFile": "blank"}, "is empty"),
        ({"client-key-data": "hunter22", "client-certificate-data": "hunter22"}, "not usable"),
        ({"auth-provider": {"name": "azure", "config": {"access-token": "hunter2"}}}, '"azure" is not supported'),
        (printing("hunter2"), "did not print an ExecCredential"),
        (printing("status: {token: *hunter2}"), "line 1 is not valid YAML"),
        (printing(AS_JSON + " hunter2"), "did not print an ExecCredential"),
        (printing(AS_JSON.replace("/v1", "/v1beta1")), "of version"),
        (printing(json.dumps(CREDENTIAL | {"status": None})), "`status`"),
        (with_status(token=None), "must print a token"),
        (with_status(clientKeyData="hunter2"), "a certificate with its key"),
        (with_status(expirationTimestamp="hunter2"), "not an RFC 3339 time"),
    ],
)
def test_a_user_is_refused_and_no_secret_is_shown(server, list_pods, tmp_path, user, message):
    error = list_pods(write_kubeconfig(tmp_path / "config", server.entry, user))
    assert error
    assert not server.requests
    if list_pods.is_ours:
        assert message in error
        assert "hunter" not in error


def test_a_plugin_is_found_from_its_kubeconfig_and_is_told_of_the_cluster(server, list_pods, tmp_path):
    (tmp_path / "plugin").write_text(f"#!/bin/sh\necho \"$KUBERNETES_EXEC_INFO\" >> $0.log\necho '{AS_JSON}'\n")
    (tmp_path / "plugin").chmod(0o755)
    extension = {"name": "client.authentication.k8s.io/exec", "extension": {"audience": None}}
    cluster = server.entry | {"disable-compression": True, "extensions": [extension]}
    user = printing(command="./plugin", args=None, provideClusterInfo=True)
    assert list_pods(write_kubeconfig(tmp_path / "config", cluster, user)) is None
    told = json.loads((tmp_path / "plugin.log").read_text())["spec"]["cluster"]
    assert (told["server"], told["disable-compression"]) == (server.entry["server"], True)
    assert told["config"] == {"audience": None}


def test_the_zero_time_never_expires(server, list_pods, tmp_path):
    output = json.dumps(CREDENTIAL | {"status": {"token": "issued", "expirationTimestamp": "0001-01-01T00:00:00Z"}})
    user = printing(command="sh", args=["-c", f"echo ran >> {tmp_path}/log; echo '{output}'"])
    assert list_pods(write_kubeconfig(tmp_path / "config", server.entry, user)) is None
    assert (tmp_path / "log").read_text() == "ran\n"


def test_a_cluster_may_have_nulls_and_its_authority_in_other_forms(server, identity, list_pods, tmp_path):
    authority = identity[0].read_text()
    (tmp_path / "bundle").write_text(f"é\n-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n{authority}")
    for cluster in (
        dict.fromkeys(CLUSTER_FIELDS.split()),
        {"extensions": [None, {"name": "minikube", "extension": "text"}]},
        {"certificate-authority": "bundle"},
        {"certificate-authority": None, "certificate-authority-data": list(authority.encode())},
    ):
        assert list_pods(write_kubeconfig(tmp_path / "config", server.entry | cluster, GIVEN, namespace=None)) is None


@pytest.mark.parametrize(
    ("url", "prefix", "authorization"),
    [
        ("HTTPS://{}/", "", "Bearer given"),
        ("https://{}/k8s/clusters/c-1", "/k8s/clusters/c-1", "Bearer given"),
        ("https://{}//a//b/?query=1#fragment", "/a/b", "Bearer given"),
        ("https://ada:p%40ss@{}", "", "Basic YWRhOnBAc3M="),
    ],
)
def test_a_servers_url(server, list_pods, tmp_path, url, prefix, authorization):
    server.prefix, cluster = prefix, server.entry | {"server": url.format(f"127.0.0.1:{server.server_port}")}
    assert list_pods(write_kubeconfig(tmp_path / "config", cluster, GIVEN)) is None
    assert server.calls[-1].path == f"{prefix}/api/v1/namespaces/default/pods"
    assert server.calls[-1].headers["Authorization"] == authorization


@pytest.mark.parametrize(
    ("url", "user", "context"),
    [
        ("127.0.0.1:{}", GIVEN, {}),
        ("HTTP://127.0.0.1:{}", GIVEN, {}),
        ("http://127.0.0.1:{}", {"auth-provider": {"name": "gcp"}}, {}),
        ("http://127.0.0.1:{}", GIVEN, {"user": "undefined"}),
    ],
)
def test_plain_http_needs_and_gets_no_credentials(server, list_pods, tmp_path, url, user, context):
    with Server(server.answer) as plain:
        path = write_kubeconfig(tmp_path / "config", server.entry | {"server": url.format(plain.server_port)}, user)
        config = json.loads(path.read_text())
        config["contexts"][0]["context"] |= context
        path.write_text(json.dumps(config))
        assert list_pods(path) is None
    assert {request.headers["Authorization"] for request in plain.requests} == {None}


@pytest.mark.parametrize("url", ["https://ada:hunter2@127.0.0.1:99999", "ftp://ada:hunter2@127.0.0.1", "https://[::1"])
def test_a_bad_url_is_refused_and_not_shown(list_pods, tmp_path, url):
    error = list_pods(write_kubeconfig(tmp_path / "config", {"server": url}, GIVEN))
    assert error
    if list_pods.is_ours:
        assert error == 'the server of the kubeconfig\'s cluster "test" is not an http or https URL, or host:port'


def test_a_list_may_have_a_null_but_no_name_twice(server, list_pods, tmp_path):
    path = write_kubeconfig(tmp_path / "config", server.entry, GIVEN)
    config = json.loads(path.read_text()) | {"preferences": None}
    path.write_text(json.dumps(config | {"users": [None, *config["users"], {"name": "other", "user": None}]}), "utf-16")
    assert list_pods(path) is None
    path.write_text(json.dumps(config | {"clusters": config["clusters"] * 2}))
    assert '"test"' in list_pods(path)
