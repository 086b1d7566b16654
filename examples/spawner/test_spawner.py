"""JupyterHub's KubeSpawner, unchanged, with the settings that a hub's administrator would want to test."""

import asyncio
from types import SimpleNamespace

import pytest
import pytest_asyncio
from jupyterhub.objects import Hub
from kubespawner import KubeSpawner

from kubeling.testing import Behaviour

pytestmark = pytest.mark.asyncio


@pytest_asyncio.fixture
async def spawner(kube_cluster):
    user = SimpleNamespace(name="student", id=1, url="/user/student/")
    yield KubeSpawner(user=user, hub=Hub(), namespace="default", image="quay.io/jupyter/base-notebook:2025")
    await KubeSpawner._stop_all_reflectors()


async def test_a_notebook_starts_and_stops(spawner, kube_client):
    url = await spawner.start()
    assert url == f"http://{kube_client.get('pod/jupyter-student')['status']['podIP']}:8888"
    assert await spawner.poll() is None

    await spawner.stop()
    assert kube_client.list("pods") == []


async def test_the_notebook_gets_its_settings(spawner, kube_cluster):
    def notebook(process):
        assert process.env["JUPYTERHUB_USER"] == "student"
        assert process.env["MEM_LIMIT"] == str(2**30)
        process.sleep()

    kube_cluster.script(notebook, image="base-notebook")
    spawner.mem_limit = "1G"
    await spawner.start()


async def test_an_image_that_is_missing_shows_in_the_progress(spawner, kube_cluster):
    kube_cluster.script(Behaviour(image_pull_error=True), image="base-notebook")
    starting = asyncio.ensure_future(spawner.start())
    async with asyncio.timeout(30):
        async for step in spawner.progress():
            if "ErrImagePull" in step["message"]:
                break
        else:
            pytest.fail("the user was not told")
    starting.cancel()
