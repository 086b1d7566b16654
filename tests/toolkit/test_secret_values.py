"""A Secret's value reaches no output, also where a program or a policy repeats it."""

import base64

import pytest

import kubeling
from kubeling.testing import Behaviour
from tests.toolkit.objects import secret, stream, thing
from tests.toolkit.releases import SHOP, hook, job

OLD, NEW = "correct-horse", "battery-staple"
POLICIES = "admissionregistration.k8s.io/v1"


def leaked(*texts):
    spellings = [text for value in (OLD, NEW) for text in (value, base64.b64encode(value.encode()).decode())]
    return [spelling for spelling in spellings if any(spelling in text for text in texts)]


def test_no_view_of_a_changed_secret_shows_it(client, cli):
    client.apply(secret("db", password=OLD), **SHOP)
    release = stream(secret("db", password=NEW))
    flags = "-f-", "--applyset=shop", "--prune"
    runs = [cli("plan", "apply", *flags, *form, stdin=release) for form in ([], ["-omarkdown"], ["-ojson"])]
    runs += [cli("diff", *flags, stdin=release, status=1), cli("apply", *flags, "-oyaml", stdin=release)]
    runs += [cli("rollout", "history", "--applyset=shop", *form) for form in (["--diff", 1, 2], ["--revision=1"])]
    client.patch("secret/db", {"stringData": {"password": OLD}})
    runs += [cli("get", "--applyset=shop", *form) for form in ([], ["-oyaml"])]
    assert ["***" in done.stdout for done in runs] == [True] * 9
    assert leaked(*(done.output for done in runs)) == []


@pytest.mark.parametrize("password", [OLD, "hunter2", "p4$$", "post"])
def test_a_failed_hooks_log_is_shown_without_the_secrets_of_its_pod(cluster, client, password):
    cluster.script(Behaviour(exit_code=1, logs=f"cannot reach postgres://app:{password}@db"), image="app")
    client.apply(secret("db", password=password))
    migration = hook(job("migrate"), "pre-install")
    migration["spec"]["template"]["spec"]["containers"][0]["envFrom"] = [{"secretRef": {"name": "db"}}]
    with pytest.raises(kubeling.WaitFailedError, match=r"cannot reach postgres://app:\*\*\*@db"):
        client.apply(migration)


def test_a_refusal_that_quotes_it_is_masked(cluster, client):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["secrets"]}
    check = {"expression": "false", "messageExpression": "'too weak: ' + object.data.password"}
    spec = {"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}
    bound = {"policyName": "strong", "validationActions": ["Deny"]}
    client.create(thing(POLICIES, "ValidatingAdmissionPolicy", "strong", spec=spec))
    client.create(thing(POLICIES, "ValidatingAdmissionPolicyBinding", "strong", spec=bound))
    cluster.settle()
    with pytest.raises(kubeling.InvalidError, match=r"too weak: \*\*\*$"):
        client.apply(secret("db", password=OLD))
    plan = kubeling.plan(client).apply(secret("db", password=OLD))
    assert ("too weak: ***" in plan.refused[0].message, leaked(str(plan), plan.render("markdown"))) == (True, [])
