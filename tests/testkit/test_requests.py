import pytest

import kubeling
from tests.support.objects import config_map, deployment
from tests.testkit.objects import pod
from tests.toolkit.objects import definition


def test_the_log_has_what_clients_asked_and_nothing_of_the_controllers(cluster, client, kubectl):
    kubectl("create", "deployment", "web", "--image=app")
    made = client.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"generateName": "x-"}})
    client.scale("deploy/web", 2)
    cluster.settle()
    writes = cluster.requests.where(verb=["create", "update", "patch", "delete"])
    assert [(write.agent, write.group, write.resource, write.name, write.code) for write in writes] == [
        ("kubectl", "apps", "deployments", "web", 201),
        ("kubeling", "", "configmaps", made["metadata"]["name"], 201),
        ("kubeling", "apps", "deployments/scale", "web", 200),
    ]
    assert str(writes[0]) == "create deployments default/web: 201, by kubectl as kubernetes-admin"
    assert writes.where(resource="deployments.apps") == writes[:1]
    assert writes.where(resource="deploy/*") == writes[2:]
    cluster.requests.clear()
    assert (cluster.requests, len(writes)) == ([], 3)


def test_a_misspelt_resource_does_not_pass_for_one_that_was_never_asked(cluster, client):
    client.apply(definition("example.test"))
    client.list("widgets")
    client.delete("crd/widgets.example.test")
    deletions = cluster.requests.where(verb="delete")
    assert deletions.where(resource=["deploy", "pods/log", "*.batch", "widgets"]) == []
    for wrong, right in {"deploymnets": "deployments", "pods/logs": "pods/log"}.items():
        with pytest.raises(LookupError, match=f"no resource '{wrong}': did you mean '{right}'"):
            deletions.where(resource=["crd", wrong])
    cluster.close()
    assert deletions.where(resource="pods") == []


def test_the_least_roles_allow_the_same_work(cluster, client):
    def work(client):
        client.apply([config_map("a"), deployment("web", 0)])
        client.logs("p")
        client.list("nodes")
        client.list("secrets", all_namespaces=True)
        client.list("secrets")
        client.list("services", namespace="kube-system")
        client.delete(["cm/a", "deploy/web"], wait=False)

    def grant(roles):
        for role in roles:
            reference = {"apiGroup": "rbac.authorization.k8s.io", "kind": role["kind"], "name": "app"}
            subjects = [{"kind": "ServiceAccount", "name": "default", "namespace": "default"}]
            header = {key: role[key] for key in ("apiVersion", "metadata")}
            client.apply(
                [role, {**header, "kind": f"{role['kind']}Binding", "roleRef": reference, "subjects": subjects}]
            )

    client.create(pod())
    cluster.settle()
    cluster.requests.clear()
    work(client)
    roles = cluster.requests.least_roles("app")
    verbs = ["create", "delete", "get", "patch"]
    assert [(role["kind"], role["metadata"].get("namespace"), role["rules"]) for role in roles] == [
        ("ClusterRole", None, [{"apiGroups": [""], "resources": ["nodes", "secrets"], "verbs": ["list"]}]),
        (
            "Role",
            "default",
            [
                {"apiGroups": [""], "resources": ["configmaps"], "verbs": verbs},
                {"apiGroups": [""], "resources": ["persistentvolumeclaims", "resourcequotas"], "verbs": ["list"]},
                {"apiGroups": [""], "resources": ["pods/log"], "verbs": ["get"]},
                {"apiGroups": ["apps"], "resources": ["deployments"], "verbs": verbs},
            ],
        ),
        ("Role", "kube-system", [{"apiGroups": [""], "resources": ["services"], "verbs": ["list"]}]),
    ]
    grant(roles)
    with kubeling.connect(cluster.kubeconfig_for("default")) as limited:
        work(limited)
        # No request has the verb `create`, but an apply needs it to make an object.
        roles[1]["rules"][0]["verbs"].remove("create")
        grant(roles)
        with pytest.raises(kubeling.ForbiddenError):
            work(limited)


def test_a_plain_path_that_is_not_open_to_all_needs_a_cluster_role(cluster, kubectl):
    kubectl("get", "--raw", "/metrics")
    kubectl("auth", "whoami")
    [role] = cluster.requests.least_roles("scraper")
    assert role["rules"] == [{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]
