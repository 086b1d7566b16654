"""A function has its pod's identity, files and output."""

import asyncio
import builtins
import sys
import threading
from datetime import timedelta

import pytest

import kubeling
from tests.support.objects import config_map
from tests.testkit.objects import container, pod, secret, state

TOKEN = "/var/run/secrets/kubernetes.io/serviceaccount/token"


def typed(api_version, kind, name, namespace=None, **fields):
    metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


@pytest.fixture
def started(cluster, client):
    """Creates a pod whose function sleeps, and returns its `Process`."""

    def started(manifest):
        seen = []
        cluster.script(lambda process: seen.append(process) or process.sleep())
        client.create(manifest)
        cluster.settle()
        return seen[0]

    return started


def test_its_kubeconfig_has_the_pods_account_and_namespace(cluster, client):
    rbac, subjects = "rbac.authorization.k8s.io/v1", [{"kind": "ServiceAccount", "name": "writer"}]
    rules = [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["create"]}]
    worker = pod(serviceAccountName="writer", restartPolicy="Never")

    def work(process):
        with kubeling.connect(process.kubeconfig) as own:
            own.create(config_map("result"))
            with pytest.raises(kubeling.ApiError, match='"system:serviceaccount:shop:writer" cannot list'):
                own.list("secrets")

    cluster.script(work)
    client.apply(
        [
            typed("v1", "Namespace", "shop"),
            typed("v1", "ServiceAccount", "writer", "shop"),
            typed(rbac, "Role", "writer", "shop", rules=rules),
            typed(rbac, "RoleBinding", "w", "shop", subjects=subjects, roleRef={"kind": "Role", "name": "writer"}),
            {**worker, "metadata": {"name": "p", "namespace": "shop"}},
        ]
    )
    cluster.settle()
    assert state(client.get("pod/p", namespace="shop")) == "Completed 0"
    assert client.get("configmap/result", namespace="shop")


def test_its_token_is_renewed_and_ends_with_the_pod(cluster, client, started):
    def user(token):
        review = {"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": token.decode()}}
        return client.create({**review, "metadata": {"name": "r"}})["status"]["user"].get("username")

    process = started(pod())
    first, kubeconfig = process.files[TOKEN], process.kubeconfig
    cluster.clock.advance(timedelta(minutes=40))
    assert (process.files[TOKEN], process.kubeconfig) == (first, kubeconfig)
    cluster.clock.advance(timedelta(minutes=10))
    second = process.files[TOKEN]
    assert (second != first, user(second)) == (True, "system:serviceaccount:default:default")
    assert second in process.kubeconfig.read_bytes()
    client.delete("pod/p")
    assert user(second) is None


def test_a_pod_without_a_token_has_no_kubeconfig(started):
    process = started(pod(automountServiceAccountToken=False))
    assert process.files == {}
    with pytest.raises(kubeling.KubelingError, match=r"no token at .*automountServiceAccountToken"):
        _ = process.kubeconfig


def test_files_follow_their_sources_as_a_kubelets_volumes_do(cluster, client, started):
    volumes = [
        {"name": "settings", "configMap": {"name": "settings"}},
        {"name": "login", "secret": {"secretName": "login", "optional": True}},
        {"name": "self", "downwardAPI": {"items": [{"path": "labels", "fieldRef": {"fieldPath": "metadata.labels"}}]}},
    ]
    mounts = [{"name": volume["name"], "mountPath": f"/{volume['name']}"} for volume in volumes]
    main = container(volumeMounts=[*mounts, {"name": "settings", "mountPath": "/fixed", "subPath": "a"}])
    client.apply(config_map("settings", {"a": "1", "b": "1"}))
    process = started(pod(labels={"v": "1"}, containers=[main], volumes=volumes, automountServiceAccountToken=False))
    assert process.files == {"/settings/a": b"1", "/settings/b": b"1", "/fixed": b"1", "/self/labels": b'v="1"'}

    client.apply([config_map("settings", {"a": "2"}), secret("login", password="2")])
    client.patch("pod/p", {"metadata": {"labels": {"v": "2"}}})
    cluster.settle()
    kept = {"/settings/a": b"2", "/fixed": b"1", "/self/labels": b'v="2"'}
    assert process.files == {**kept, "/login/password": b"2"}

    client.delete(["configmap/settings", "secret/login"])
    cluster.settle()
    assert process.files == kept


def test_a_command_has_the_services_and_the_token_too(cluster, client, started, official):
    from kubernetes.stream import stream

    client.apply(typed("v1", "Service", "my-db", spec={"ports": [{"port": 5432}]}))
    assert started(pod()).env["MY_DB_SERVICE_PORT"] == "5432"
    cluster.on_exec(lambda process: print(process.env["MY_DB_SERVICE_PORT"], process.kubeconfig.exists()))
    assert (
        stream(official.connect_get_namespaced_pod_exec, "p", "default", command=["id"], stdout=True) == "5432 True\n"
    )


def test_print_goes_to_the_functions_own_log_and_no_other_threads_does(cluster, client, capsys):
    original = builtins.print

    async def later(name):
        print("task of", name)

    def talk(process):
        name = process.pod["metadata"]["name"]
        print("out", name, sep="-")
        process.sleep(1)
        print("err", file=sys.stderr)
        asyncio.run(later(name))

    cluster.script(talk)
    client.apply([pod(name, restartPolicy="Never") for name in "ab"])
    cluster.settle()
    print("the test")
    other = threading.Thread(target=lambda: print("another thread", file=sys.stderr))
    other.start()
    other.join()
    assert capsys.readouterr() == ("the test\n", "another thread\n")
    # This replaces sys.stdout, as each phase of a test does.
    with capsys.disabled():
        cluster.clock.advance(1)
    assert [client.logs(name) for name in "ab"] == [f"out-{name}\nerr\ntask of {name}\n" for name in "ab"]
    assert builtins.print is original
