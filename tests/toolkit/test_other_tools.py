"""Objects that kubectl, Helm or another tool made or manages."""

import json
import os
import subprocess

import pytest

import kubeling
from tests.support.programs import program
from tests.toolkit.objects import actions, config, everywhere, living, note, secret, service, stream, thing, workload

pytestmark = everywhere

SHOP = {"applyset": "shop", "prune": True}


@pytest.fixture
def helm(kubeconfig, home, tmp_path):
    """Runs Helm. Its chart, `helm.chart(*objects)`, is made of plain manifests."""

    def helm(*arguments):
        command = [program("helm"), "--kubeconfig", kubeconfig, "-n", home, *arguments]
        homes = {f"HELM_{kind}_HOME": str(tmp_path) for kind in ("CACHE", "CONFIG", "DATA")}
        return subprocess.run(command, capture_output=True, text=True, timeout=120, env=os.environ | homes)

    def chart(*objects):
        (tmp_path / "chart" / "templates").mkdir(parents=True, exist_ok=True)
        (tmp_path / "chart" / "Chart.yaml").write_text("{apiVersion: v2, name: chart, version: 1.0.0}")
        (tmp_path / "chart" / "templates" / "all.yaml").write_text(stream(*objects))
        return tmp_path / "chart"

    helm.chart = chart
    return helm


def container_of(client):
    return client.get("deploy/web")["spec"]["template"]["spec"]["containers"][0]


def web(**container):
    manifest = workload("Deployment", "web", 0)
    manifest["spec"]["template"]["spec"]["containers"][0] |= container
    return manifest


def changed_lines(changes):
    lines = "".join(change.diff for change in changes).splitlines()
    return [line[0] + line[1:].strip() for line in lines if line[0] in "+-" and line[:3] not in ("+++", "---")]


@pytest.mark.parametrize("server_side", ["true", "false"])
def test_an_object_of_a_helm_release_is_taken_over_only_on_request_and_then_wholly(client, helm, server_side):
    chart = helm.chart(web(workingDir="/old"), service("web"), config("theirs"))
    assert helm("install", "release", chart, f"--server-side={server_side}").returncode == 0
    ours = [web(image="app:2"), service("web")]
    with pytest.raises(kubeling.ErrorGroup, match="several") as refusal:
        client.apply(ours, **SHOP, force_conflicts=True)
    assert "belongs to the Helm release release: pass --take-over" in str(refusal.value)

    with pytest.raises(kubeling.InvalidError):
        client.apply([config("theirs", {"a b": ""}), *ours], **SHOP, take_over=True)
    assert helm("get", "manifest", "release").stdout.count('"kind"') == 3

    foreseen = client.diff(ours, **SHOP, take_over=True)
    assert changed_lines(client.apply(ours, **SHOP, take_over=True)) == changed_lines(foreseen)
    assert "workingDir" not in container_of(client)
    assert "helm" not in json.dumps([client.get(manifest) for manifest in ours]).lower()
    assert set(actions(client.apply(ours, **SHOP)).values()) == {"unchanged"}
    assert "invalid ownership metadata" in helm("upgrade", "release", chart).stderr
    assert helm("uninstall", "release").returncode == 0
    assert [
        found["kind"] for found in client.list("deploy,svc,cm") if found["metadata"]["name"] != "kube-root-ca.crt"
    ] == [
        "Deployment",
        "Service",
    ]


@pytest.mark.parametrize(
    "metadata",
    [
        {"annotations": {"argocd.argoproj.io/tracking-id": "shop:/ConfigMap:x/a"}},
        {"labels": {"kustomize.toolkit.fluxcd.io/name": "shop"}},
        {"labels": {"kapp.k14s.io/app": "shop"}},
        {"annotations": {"config.k8s.io/owning-inventory": "shop"}},
    ],
)
def test_what_another_tool_manages_is_neither_adopted_nor_pruned(client, other, metadata):
    other.create(config("a", **metadata))
    with pytest.raises(kubeling.RefusedError, match=r"belongs to .* shop"):
        client.apply([config("a"), config("b")], **SHOP)
    client.apply([config("a"), config("b")], **SHOP, take_over=True)
    assert "shop" not in json.dumps(client.get("cm/a")["metadata"])
    other.patch("cm/a", {"metadata": metadata})
    assert note(client.apply(config("b"), **SHOP), "a").startswith("it belongs to")


def test_a_tools_mark_in_our_own_manifest_means_nothing(client):
    exported = config("a", annotations={"meta.helm.sh/release-name": "long-gone"})
    for _ in range(2):
        client.apply([exported, config("b")], **SHOP)
    client.apply(config("b"), **SHOP)
    assert living(client, "cm") == {"b"}


@pytest.mark.parametrize("options", [{}, {"take_over": True}, SHOP], ids=["plain", "take-over", "set"])
def test_what_a_client_side_apply_set_is_dropped(client, kubectl, options):
    old = web(securityContext={"privileged": True}, readinessProbe={"httpGet": {"port": 80}})
    kubectl("apply", "-f-", stdin=stream(old))
    new = web(readinessProbe={"tcpSocket": {"port": 80}})
    new["spec"]["template"]["spec"]["containers"].append({"name": "sidecar", "image": "app:1"})
    removed = [line for line in changed_lines(client.diff(new, **options)) if line[0] == "-"]
    assert "-privileged: true" in removed
    assert not [
        line for line in removed if "imagePullPolicy" in line or "timeoutSeconds" in line or "dnsPolicy" in line
    ]
    assert actions(client.apply(new, **options)) == {"Deployment/web": "configured"}
    assert "securityContext" not in container_of(client)
    assert client.diff(new, **options) == []


def test_a_port_is_added_beside_one_of_the_same_number_that_kubectl_applied(client, kubectl):
    udp = {"name": "udp", "port": 53, "protocol": "UDP"}
    kubectl("apply", "-f-", stdin=stream(thing("v1", "Service", "dns", spec={"ports": [udp]})))
    [change] = client.apply(thing("v1", "Service", "dns", spec={"ports": [udp, {"name": "tcp", "port": 53}]}))
    assert [port["protocol"] for port in change.after["spec"]["ports"]] == ["UDP", "TCP"]


def test_a_secrets_values_are_masked_wherever_they_can_be(client, cli):
    manifest = secret("keys", password="hunter2")
    copies = {"kapp.k14s.io/original": json.dumps(manifest), "example.com/backup": "aHVudGVyMQ=="}
    client.apply({**manifest, "metadata": {"name": "keys", "annotations": copies, "labels": {"a": "hunter2"}}})
    new = stream(secret("keys", password="other"))
    shown = cli("diff", "-f-", stdin=new, status=1).output
    assert "-    kapp.k14s.io/original: '***'" in shown
    for command in (["plan", "apply", "-f-"], ["plan", "delete", "secret/keys"], ["apply", "-f-", "--dry-run=client"]):
        shown += cli(*command, "-oyaml", stdin=new).output
    shown += cli("diff", "-f-", stdin=stream(thing("v1", "Secret", "a", type={"password": "hunter4"})), status=2).output
    misspelt = stream(thing("v1", "Secret", "typo", {"stringData": {"a": "hunter5"}}, stringdata={"a": "hunter3"}))
    shown += cli("apply", "-f-", "--dry-run=client", "-ojson", stdin=misspelt).output
    shown += "".join(change.diff for change in kubeling.plan(client).delete("secret/keys").changes)
    assert ("hunter" in shown, "aHVudGVy" in shown) == (False, False)
