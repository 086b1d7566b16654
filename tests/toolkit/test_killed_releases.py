"""A release with hooks that is killed, and run again, ends as one that was not.

`make killed-releases` tries every write.
"""

import itertools
import os

import pytest

import kubeling
from tests.toolkit.objects import account, config, living, namespace
from tests.toolkit.releases import SHOP, hook, job, stored

pytestmark = pytest.mark.usefixtures("impatient")


def chart(version, check=""):
    return [
        config("settings", {"version": str(version)}),
        account(f"only-in-{version}"),
        hook(job("migrate", image=f"app:{version}"), "pre-install,pre-upgrade,pre-rollback"),
        hook(config("installed"), "post-install"),
        hook(config("drained"), "pre-delete"),
        hook(config("swept"), "post-delete", policy="hook-succeeded"),
        *([hook(job("check", check), "post-upgrade")] if check else []),
    ]


def applying(version, **how):
    return lambda client, home: client.apply(chart(version), namespace=home, **how)


def failing(client, home):
    with pytest.raises(kubeling.KubelingError):
        client.apply(chart(2, "exit-code=1"), namespace=home, atomic=True, **SHOP)


def undoing(client, home):
    client.rollout_undo(applyset="shop", namespace=home)


def deleting(client, home):
    client.delete(applyset="shop", namespace=home)


FIRST, SECOND = applying(1, history_limit=2, **SHOP), applying(2, **SHOP)
# The runs before, the one that is killed, and the version that is left in the end.
RELEASES = {
    "install": ([], FIRST, 1),
    "upgrade": ([FIRST], SECOND, 2),
    "atomic": ([FIRST], failing, 1),
    "undo": ([FIRST, SECOND], undoing, 1),
    "delete": ([FIRST], deleting, None),
    "install with no set": ([], applying(1), 1),
    "upgrade with no set": ([applying(1)], applying(2), 2),
}
# The write at which CI kills each of a few.
SAMPLE = {"atomic": 14, "delete": 7, "install with no set": 2}
IS_THOROUGH = bool(os.environ.get("KUBELING_EVERY_WRITE"))


@pytest.mark.parametrize("name", RELEASES if IS_THOROUGH else SAMPLE)
def test_a_killed_release_can_be_run_again(client, relay, relayed, names, name):
    earlier, run, version = RELEASES[name]
    for number in itertools.count() if IS_THOROUGH else [SAMPLE[name]]:
        home = client.create(namespace(names()))["metadata"]["name"]
        for step in earlier:
            step(client, home)
        if not relay.kills_at(number, lambda home=home: run(relayed, home)):
            assert number > SAMPLE.get(name, 3)
            break
        run(client, home)
        if version is None:
            assert (living(client, "cm,sa,jobs,secrets", namespace=home), stored(client, namespace=home)) == (set(), [])
            continue
        assert client.get("cm/settings", namespace=home)["data"] == {"version": str(version)}, number
        assert living(client, "cm", namespace=home) == {"settings", "installed"}, number
        migration = client.get("job/migrate", namespace=home)
        assert migration["spec"]["template"]["spec"]["containers"][0]["image"] == f"app:{version}", number
        assert migration["status"]["succeeded"] == 1, number
        if "no set" not in name:
            assert living(client, "sa,jobs", namespace=home) == {f"only-in-{version}", "migrate"}, number
            history = client.rollout_history(applyset="shop", namespace=home)
            assert (history[-1].status, bool(history[-1].manifests)) == ("deployed", True), number
            holders = {holder["metadata"]["name"] for holder in stored(client, namespace=home)}
            assert holders <= {revision.name for revision in history}, number
