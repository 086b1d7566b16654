"""Each Python client creates, lists, patches and deletes an object, and watches that happen."""

import asyncio
import contextlib
import itertools

from tests.support.objects import config_map

SAMPLE, PATCH = config_map("a", {"step": "1"}, labels={"app": "a"}), {"data": {"step": "2"}}
EVENTS = [("MODIFIED", "2"), ("DELETED", "2")]


def test_the_official_client(cluster):
    from kubernetes import client, config, watch

    with config.new_client_from_config(str(cluster.kubeconfig)) as connection:
        api = client.CoreV1Api(connection)
        assert api.create_namespaced_config_map("default", SAMPLE).metadata.uid
        listed = api.list_namespaced_config_map("default", label_selector="app=a")
        assert [item.data for item in listed.items] == [{"step": "1"}]
        assert api.patch_namespaced_config_map("a", "default", PATCH).data == {"step": "2"}
        api.delete_namespaced_config_map("a", "default")
        since = {"resource_version": listed.metadata.resource_version, "timeout_seconds": 30}
        events = itertools.islice(watch.Watch().stream(api.list_namespaced_config_map, "default", **since), 2)
        assert [(event["type"], event["object"].data["step"]) for event in events] == EVENTS
        # Its models refuse an object that lacks a field which they require.
        assert len(api.list_node().items) == 3
        assert client.VersionApi(connection).get_code().minor == "34"


def test_kubernetes_asyncio(cluster):
    from kubernetes_asyncio import client, config, watch

    async def main():
        async with await config.new_client_from_config(str(cluster.kubeconfig)) as connection:
            api = client.CoreV1Api(connection)
            assert (await api.create_namespaced_config_map("default", SAMPLE)).metadata.uid
            listed = await api.list_namespaced_config_map("default", label_selector="app=a")
            assert [item.data for item in listed.items] == [{"step": "1"}]
            assert (await api.patch_namespaced_config_map("a", "default", PATCH)).data == {"step": "2"}
            await api.delete_namespaced_config_map("a", "default")
            since = {"resource_version": listed.metadata.resource_version, "timeout_seconds": 30}
            async with watch.Watch().stream(api.list_namespaced_config_map, "default", **since) as stream:
                events = [await anext(stream) for _ in EVENTS]
            assert [(event["type"], event["object"].data["step"]) for event in events] == EVENTS

    asyncio.run(main())


def test_kr8s(cluster):
    import kr8s.asyncio
    from kr8s.asyncio.objects import ConfigMap

    async def main():
        api = await kr8s.asyncio.api(kubeconfig=str(cluster.kubeconfig))
        made = await ConfigMap(SAMPLE, api=api)
        await made.create()
        since = made.metadata.resourceVersion
        assert [dict(item.data) async for item in api.get("cm", label_selector="app=a")] == [{"step": "1"}]
        await made.patch(PATCH)
        assert made.data["step"] == "2"
        await made.delete()
        assert not await made.exists()
        events = []
        # Only cancellation closes its watch cleanly.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(30) as deadline:
                async for type_, obj in api.watch("configmaps", since=since):
                    events.append((type_, obj.data["step"]))
                    if type_ == "DELETED":
                        deadline.reschedule(0)
        assert events == EVENTS

    asyncio.run(main())


def test_lightkube(cluster):
    from lightkube import Client, KubeConfig
    from lightkube.resources.core_v1 import ConfigMap

    client = Client(KubeConfig.from_file(cluster.kubeconfig), field_manager="test")
    since = client.create(ConfigMap.from_dict(SAMPLE)).metadata.resourceVersion
    assert [item.data for item in client.list(ConfigMap, labels={"app": "a"})] == [{"step": "1"}]
    assert client.patch(ConfigMap, "a", PATCH).data == {"step": "2"}
    client.delete(ConfigMap, "a")
    events = itertools.islice(client.watch(ConfigMap, resource_version=since), 2)
    assert [(type_, obj.data["step"]) for type_, obj in events] == EVENTS
    assert client.apply(ConfigMap.from_dict(SAMPLE)).metadata.managedFields[0].operation == "Apply"
    client.close()
