"""The plain verbs, and the two faces of the client."""

import asyncio
import inspect
import threading

import pytest

import kubeling
from tests.toolkit.objects import config, definition, everywhere, living, pod, service, widget


@everywhere
def test_create_get_list_patch_and_delete(client, home):
    made = client.create(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"generateName": "x-", "labels": {"a": "b"}}}
    )
    name = made["metadata"]["name"]
    client.patch(made, {"data": {"one": "1"}})
    client.patch(f"cm/{name}", [{"op": "add", "path": "/data/two", "value": "2"}], type="json")
    client.patch(f"ConfigMap/{name}", {"data": {"one": None}}, type="strategic", dry_run="server")
    assert client.get(f"configmaps.v1./{name}")["data"] == {"one": "1", "two": "2"}
    assert (
        living(client, "cm", selector="a=b")
        == living(client, "cm", field_selector=f"metadata.name={name}", all_namespaces=True)
        == {name}
    )
    client.delete(made)
    with pytest.raises(kubeling.NotFoundError):
        client.get(made)


def test_a_category_lists_several_kinds(client):
    client.apply([service("web"), pod("p"), config("a")])
    assert living(client, "all") == {"web", "p"}


@everywhere
def test_a_kind_that_appears_after_connecting_is_found(client, other, group):
    client.list("pods")
    other.apply([definition(group), widget(group, "w")])
    assert living(client, f"widget.{group}") == {"w"}


@everywhere
def test_watch(client, other):
    other.create(config("a", labels={"mine": ""}))
    watch = client.watch("cm", selector="mine")
    assert next(watch).type == "ADDED"
    other.delete("cm/a")
    assert next(watch).type == "DELETED"
    assert list(client.watch("cm", selector="mine", timeout=0)) == []


def test_the_async_client_does_the_same(kubeconfig, home):
    async def main():
        async with kubeling.connect_async(kubeconfig, namespace=home) as client:
            await client.apply(config("a"))
            await client.wait("cm/a")
            return [event.object["data"] async for event in client.watch("cm/a", timeout=0)]

    assert asyncio.run(main()) == [{"key": "value"}]


def test_both_clients_have_the_same_documented_methods():
    for name, method in inspect.getmembers(kubeling.AsyncClient, inspect.isfunction):
        if not name.startswith("_") and name != "close":
            twin = getattr(kubeling.Client, name)
            assert method.__doc__
            assert (twin.__doc__, inspect.signature(twin)) == (method.__doc__, inspect.signature(method))
            assert not inspect.iscoroutinefunction(twin)


def test_a_misspelt_keyword_is_never_ignored(client):
    client.apply(config("a"), applyset="shop")
    for arguments in ({"targets": "cm/a"}, {"applyset": "shop"}):
        with pytest.raises((TypeError, kubeling.UsageError)):
            client.delete(**arguments, dryrun="server")
    assert living(client, "cm") == {"a"}


def test_closing_ends_the_thread_and_lets_go_of_a_set(kubeconfig, home, client):
    waiting, errors = threading.Event(), []
    doomed = kubeling.connect(
        kubeconfig, namespace=home, progress=lambda change: change.action == "waiting" and waiting.set()
    )

    def apply():
        with pytest.raises(kubeling.KubelingError, match="closed") as error:
            doomed.apply(pod("never-ready"), applyset="shop", wait=True)
        errors.append(error)

    thread = threading.Thread(target=apply)
    thread.start()
    assert waiting.wait(30)
    doomed.close()
    doomed.close()
    thread.join()
    assert errors
    assert "kubeling.dev/run" not in client.get("secret/shop")["metadata"]["annotations"]
    with pytest.raises(kubeling.KubelingError, match="closed"):
        doomed.list("pods")
