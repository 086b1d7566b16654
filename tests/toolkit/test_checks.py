"""What an apply finds before its first write, and what it must leave to the write."""

import contextlib

import pytest

import kubeling
from tests.support import webhooks
from tests.toolkit.objects import (
    account,
    actions,
    binding,
    config,
    definition,
    everywhere,
    living,
    namespace,
    node_port,
    note,
    pod,
    role,
    secret,
    service,
    stream,
    thing,
    widget,
    with_pod,
    workload,
)
from tests.toolkit.relay import status
from tests.toolkit.releases import argo, hook, job

SHOP = {"applyset": "shop", "prune": True}
READ = ["get", "list", "watch"]


def problems(client, *args, **options):
    with pytest.raises(kubeling.KubelingError) as failure:
        client.apply(*args, **options)
    return list(getattr(failure.value, "exceptions", [failure.value]))


def with_schema(group, **properties):
    crd = definition(group)
    spec = {"type": "object", "properties": {"size": {"type": "integer", "maximum": 9}, **properties}}
    schema = {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}}
    crd["spec"]["versions"] = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    return crd


def quota(**hard):
    return thing("v1", "ResourceQuota", "limits", spec={"hard": hard})


def with_quota(client, **hard):
    client.apply(quota(**hard))
    client.wait("quota/limits", lambda obj: "used" in obj.get("status", {}))


@contextlib.contextmanager
def guard(client, resource, verdict):
    """A webhook for the client's namespace, which denies with the text that `verdict` gives for an object."""

    def answer(_, review):
        calls.append(review)
        reason = verdict(review["request"]["object"])
        # This is how a webhook that was made with kubebuilder reports an invalid field.
        causes = [{"reason": "FieldValueInvalid", "field": "spec", "message": reason}]
        denial = {"message": reason, "code": 422, "reason": "Invalid", "details": {"causes": causes}}
        return webhooks.response_to(review, **({"allowed": False, "status": denial} if reason else {}))

    calls, home = [], client.namespace
    with webhooks.webhook(answer) as server:
        entry = {
            "name": "guard.example.com",
            "clientConfig": server.client_config(),
            "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": [resource]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": home}},
            "sideEffects": "NoneOnDryRun",
            "admissionReviewVersions": ["v1"],
        }
        made = client.create(
            thing("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", home, webhooks=[entry])
        )
        try:
            while not calls:
                with contextlib.suppress(kubeling.ApiError):
                    client.create(service("probe"), dry_run="server")
            yield
        finally:
            client.delete(made)


@everywhere
def test_all_problems_are_raised_at_once_each_in_a_sentence_and_nothing_is_written(client, relay, relayed, home):
    client.apply([workload("Job", "migrate"), holder := node_port("holder")])
    client.apply(config("shared", {"key": "theirs"}), field_manager="helm")
    port = client.get(holder)["spec"]["ports"][0]["nodePort"]
    changed = workload("Job", "migrate", image="app:2", env=["NEW"])
    objects = [account("fine"), config("shared"), node_port("web", port), changed, workload("Deployment", "web", -1)]
    conflict, taken, job, invalid = problems(relayed, objects, **SHOP)
    assert relay.writes == []
    assert [type(error) for error in (conflict, taken, job)] == [kubeling.ConflictError, *[kubeling.InvalidError] * 2]
    assert str(conflict) == (
        f'object 2: configmap/shared in {home}: conflict with "helm": .data.key: '
        "remove these fields from the manifest, or take them with --force-conflicts"
    )
    assert str(taken).endswith(f"the node port {port} is already allocated to service/holder in {home}")
    assert str(job) == (
        f"object 4: job.batch/migrate in {home}: spec.template.spec.containers[0].image, "
        "spec.template.spec.containers[0].env are immutable: to delete it and create it again, "
        'pass --replace=job.batch/migrate, or annotate it kubeling.dev/replace: "true"'
    )
    assert job.details["causes"][0]["field"] == "spec.template"
    assert "spec.replicas: Invalid value: -1" in str(invalid)


def test_the_command_and_diff_report_the_same(cli):
    text = stream(config("a", {"a b": ""}), workload("Deployment", "web", -1), config("fine"))
    for done in (cli("apply", "-f-", stdin=text, status=1), cli("diff", "-f-", stdin=text, status=2)):
        assert (done.stdout, done.stderr.count("is invalid"), "2 failures" in done.stderr) == ("", 2, True)


def test_failures_of_one_type_are_caught_as_that_type(client):
    with pytest.raises(kubeling.InvalidError) as failure:
        client.apply([config("a", {"a b": ""}), workload("Deployment", "web", -1)])
    assert (len(failure.value.exceptions), failure.value.code, failure.value.details["name"]) == (2, 422, "a")


def test_each_unknown_kind_is_one_problem_among_the_others(client):
    strangers = [widget("absent.test", "a"), widget("absent.test", "b"), thing("batch/v1beta1", "CronJob", "old")]
    absent, old, invalid = map(str, problems(client, [*strangers, config("a", {"a b": ""})], **SHOP))
    assert absent.startswith('object 1: the server has no kind "Widget"')
    assert (old.endswith("it is served as batch/v1"), "is invalid" in invalid) == (True, True)
    assert living(client, "secrets") == set()


def test_a_missing_namespace_is_one_problem(client):
    [error] = problems(client, [config(name, namespace="nowhere") for name in "abc"])
    assert str(error).endswith('namespaces "nowhere" not found, as for 2 more')


def test_an_unchanged_object_is_not_written_unless_it_has_gone_meanwhile(client, relay, relayed):
    client.apply(objects := [account("robot"), config("same"), config("lost")], **SHOP)
    relay.before("PATCH", "/shop", lambda: client.delete("cm/lost"))
    relayed.apply(objects, **SHOP)
    assert [request.path.rpartition("/")[2] for request in relay.writes if "secrets" not in request.path] == ["lost"]


def test_a_dry_run_that_times_out_is_no_refusal(relay, relayed):
    answers = [status(504, "Timeout")]
    relay.answer = lambda request: answers.pop() if answers and request.method == "PATCH" else None
    assert actions(relayed.apply(config("slow"))) == {"ConfigMap/slow": "created"}
    assert (answers, len(relay.writes)) == ([], 1)


@everywhere
def test_addresses_that_are_taken_or_asked_for_twice(client, home):
    held = client.apply(node_port("holder"))[0].after["spec"]
    [spare] = client.apply(node_port("spare"))
    client.delete(spare.after)
    free, thief = spare.after["spec"]["ports"][0]["nodePort"], service("thief")
    thief["spec"]["clusterIP"] = held["clusterIP"]
    assert [
        str(error).split(": ")[2] for error in problems(client, [thief, node_port("a", free), node_port("b", free)])
    ] == [
        f"the cluster IP {held['clusterIP']} is already allocated to service/holder in {home}",
        f"the node port {free} is asked for by service/a in {home} too",
    ]
    assert living(client, "svc") == {"holder"}


@everywhere
def test_a_node_port_that_the_run_frees_may_be_taken_but_two_cannot_be_swapped(client):
    first, second = (change.after["spec"]["ports"][0]["nodePort"] for change in client.apply([*map(node_port, "ab")]))
    client.apply([node_port("a", first), node_port("b", second)])
    swapped = problems(client, [node_port("a", second), node_port("b", first)])
    assert ["cannot give it up first" in str(error) for error in swapped] == [True, True]
    assert actions(client.apply([node_port("c", first), service("a")])) == {
        "Service/c": "created",
        "Service/a": "configured",
    }


@everywhere
def test_objects_of_a_namespace_that_is_yet_to_be_made_are_validated(client, names):
    new = names()
    needs = pod("needs", namespace=new)
    needs["spec"]["serviceAccountName"] = "robot"
    good = [
        namespace(new),
        account("robot", namespace=new),
        needs,
        secret("key", a="b") | {"metadata": {"name": "key", "namespace": new}},
    ]
    bad = [workload("Deployment", "web", -1, metadata={"namespace": new}), config("typo", namespace=new) | {"dta": {}}]
    typo, invalid = problems(client, [*good, *bad])
    assert ("dta: field not declared" in str(typo), "spec.replicas" in str(invalid)) == (True, True)
    assert not client.list("ns", field_selector=f"metadata.name={new}")
    assert set(actions(client.apply(good)).values()) == {"created"}


@everywhere
def test_a_pod_may_need_a_class_an_account_and_a_higher_limit(client, names):
    def limit(most):
        return thing("v1", "LimitRange", "limit", spec={"limits": [{"type": "Container", "max": {"cpu": most}}]})

    client.apply(limit("1"))
    large, urgent, priority = (
        pod("large"),
        pod("urgent"),
        thing("scheduling.k8s.io/v1", "PriorityClass", names(), value=1),
    )
    large["spec"]["containers"][0]["resources"] = {"limits": {"cpu": "2"}}
    urgent["spec"] |= {"priorityClassName": priority["metadata"]["name"], "hostname": "Not valid"}
    [error] = problems(client, [limit("2"), large, priority, urgent])
    assert "spec.hostname" in str(error)
    del urgent["spec"]["hostname"]
    assert "no PriorityClass" in str(problems(client, [limit("2"), large, urgent])[0])
    client.apply([limit("2"), large, priority, urgent])
    client.delete(priority)
    assert living(client, "pods") == {"large", "urgent"}


@everywhere
def test_custom_objects_are_checked_against_the_schema_in_the_input(client, group):
    large, coloured = widget(group, "large"), widget(group, "coloured")
    large["spec"]["size"], coloured["spec"]["colour"] = 10, "red"
    too_large, unknown = problems(client, [with_schema(group), large, coloured])
    assert "less than or equal to 9" in str(too_large)
    assert ".spec.colour: field not declared" in str(unknown)
    client.apply([with_schema(group), widget(group, "plain")])
    client.apply([with_schema(group, colour={"type": "string"}), coloured])
    assert ".spec.colour: field not declared" in str(problems(client, [with_schema(group), coloured])[0])


@everywhere
def test_a_quota_counts_the_whole_input_and_may_be_raised_by_it(client):
    with_quota(client, services="1")
    [error] = problems(client, [service("a"), service("b")])
    assert "service/b" in str(error)
    assert "exceeded quota: limits, requested: services=2, used: services=0, limited: services=1" in str(error)
    client.apply(service("a"))
    assert isinstance(problems(client, [config("first"), service("b")])[0], kubeling.ForbiddenError)
    assert living(client, "cm,svc") == {"a"}
    client.apply([quota(services="2"), service("b")])


@everywhere
def test_a_webhook_is_asked_first_unless_it_wants_what_the_run_makes(client, other):
    def verdict(obj):
        name = obj["metadata"]["name"]
        if name == "licensed" and not other.list("cm", field_selector="metadata.name=licence"):
            return "it needs the licence"
        return "that name is not allowed" if name == "banned" else ""

    with guard(client, "services", verdict):
        [error] = problems(client, [config("licence"), service("banned"), service("licensed")])
        assert str(error).endswith("denied the request: that name is not allowed")
        assert living(client, "cm,svc") == set()
        client.apply([config("licence"), service("licensed")])


@everywhere
def test_missing_rights_are_found_for_objects_the_parent_and_the_prune(client, acting_as, home):
    rules = role("deployer", ["configmaps"], [*READ, "create", "patch"])
    rules["rules"] += role("", ["secrets", "services"], READ)["rules"]
    client.apply([rules, binding("deployer", "Role", "deployer", user=home)])
    client.apply([config("stays"), config("goes")], **SHOP)
    errors = problems(acting_as(home, "cm"), [config("stays", {"new": ""}), service("web"), account("robot")], **SHOP)
    text = "\n".join(map(str, errors))
    assert {type(error) for error in errors} == {kubeling.ForbiddenError}
    for missing in ('patch resource "secrets', 'patch resource "services', 'get resource "serviceaccounts'):
        assert f"cannot {missing}" in text
    assert 'the set cannot be pruned: serviceaccounts is forbidden: you cannot list resource "serviceaccounts"' in text
    errors = problems(acting_as(home, "cm"), config("stays"), **SHOP)
    assert f"configmap/goes in {home} cannot be pruned: " in str(errors[-1])
    assert client.get("cm/stays")["data"] == {"key": "value"}


@everywhere
def test_the_rights_that_a_wait_needs_are_checked_first(client, acting_as, home):
    rules = role("deployer", ["configmaps"], ["get", "list", "create", "patch"])
    writer = {"apiGroups": ["apps", "batch"], "resources": ["*"], "verbs": ["get", "list", "create", "patch", "delete"]}
    client.apply([{**rules, "rules": [*rules["rules"], writer]}, binding("deployer", "Role", "deployer", user=home)])
    deployer, release = acting_as(home, "cm"), [config("settings"), workload("Deployment", "web")]
    [error] = problems(deployer, release, wait=True)
    assert "deployment.apps/web" in str(error)
    assert 'it cannot be waited for: deployments.apps "web" is forbidden: you cannot watch' in str(error)
    [error] = problems(deployer, [*release, hook(job("migrate"), "post-install")])
    assert 'you cannot watch resource "jobs"' in str(error)
    assert living(client, "cm,deploy,job") == set()
    assert [change.action for change in deployer.apply(config("settings"), wait=True)] == ["created"]
    assert [change.action for change in deployer.apply(release)] == ["unchanged", "created"]


def test_no_right_is_needed_to_prune_what_is_kept(client, acting_as, home):
    rules = role("deployer", ["*"], [*READ, "create", "patch"])
    rules["rules"] += role("", ["secrets"])["rules"]
    client.apply([rules, binding("deployer", "Role", "deployer", user=home)])
    client.apply([config("stays"), account("default")], **SHOP)
    client.create(pod("user"))
    assert actions(acting_as(home, "cm").apply(config("stays"), **SHOP))["ServiceAccount/default"] == "kept"


@everywhere
def test_a_run_may_use_the_rights_that_it_grants(client, acting_as, home):
    rules = role("granter", ["roles", "rolebindings"])
    rules["rules"] += role("", ["configmaps", "deployments"], READ)["rules"]
    client.apply([rules, binding("granter", "Role", "granter", user=home)])
    granter, web = acting_as(home, "cm"), workload("Deployment", "web", 0)
    others = [role("deployer", ["deployments", "services"]), binding("deployer", "Role", "deployer", user=home)]
    assert len(problems(granter, [role("reader", ["pods"], READ), web])) == 1
    assert living(client, "roles") == {"granter"}
    assert set(actions(granter.apply([*others, web, service("unreadable")])).values()) == {"created"}
    client.apply(job := workload("Job", "hidden", 0))
    others[0] = role("deployer", ["jobs"])
    assert str(problems(granter, [*others, job])[0]).endswith("the right to read it: run it again")
    assert set(actions(granter.apply([*others, job])).values()) == {"unchanged"}


def test_a_missing_namespace_is_left_to_the_write_only_after_a_wait(client, widgets):
    operator, lost = workload("Deployment", "operator", 0), widget(widgets, "lost", namespace="nowhere")
    assert isinstance(problems(client, [operator, lost])[0], kubeling.NotFoundError)
    assert living(client, "deploy") == set()
    changes = client.apply([operator, argo(lost, wave=1)], dry_run="server")
    assert note(changes, "lost").startswith("not checked, as deployment.apps/operator")


@everywhere
def test_a_webhook_whose_server_is_not_ready_counts_only_in_its_own_wave(client, home):
    entry = {
        "name": "down.example.com",
        "clientConfig": {"service": {"namespace": home, "name": "absent"}},
        "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": home}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    down = thing("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", home, webhooks=[entry])
    client.apply([server := workload("Deployment", "server"), down])
    try:
        with contextlib.suppress(kubeling.ApiError):
            while client.create(secret("probe"), dry_run="server"):
                pass
        assert "failed calling webhook" in str(problems(client, [server, down, secret("key")])[0])
        changes = client.apply([server, down, argo(secret("key"), wave=1)], dry_run="server")
        assert note(changes, "key") == f"not checked, as deployment.apps/server in {home} comes first"
    finally:
        client.delete(down)


@pytest.mark.parametrize(("verb", "is_left_to_the_write"), [("delete", True), ("get", False)])
def test_a_hook_may_delete_what_cannot_be_changed(client, verb, is_left_to_the_write):
    robot = {"kind": "ServiceAccount", "name": "robot"}
    rights = [account("robot"), role("clean", ["jobs"], [verb]), binding("clean", "Role", "clean", subject=robot)]
    client.apply([*rights, workload("Job", "seed", 0)])
    cleaner = hook(with_pod(workload("Job", "clean"), serviceAccountName="robot"), "pre-upgrade")
    changed = [*rights, cleaner, workload("Job", "seed", 0, image="app:2")]
    if is_left_to_the_write:
        assert note(client.apply(changed, dry_run="server"), "seed").endswith("runs first")
    else:
        assert "is immutable" in str(problems(client, changed)[0])
