"""What fails a test, or warns it, although its own assertions hold."""

import asyncio
import threading
import traceback

import pytest

import kubeling
from kubeling.testing import Behaviour, Fault, UnmatchedScriptWarning
from tests.testkit.objects import definition, pod, state, widget


def asserts(process):
    assert process.container == "other"


def expects_an_error(_process):
    with pytest.raises(KeyError):
        pass


async def asserts_in_a_task(process):
    async def task():
        asserts(process)

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(task())


@pytest.mark.parametrize(
    ("function", "wait", "error"),
    [
        (asserts, lambda cluster: cluster.settle(), AssertionError),
        (asserts, lambda cluster: cluster.clock.advance(60), AssertionError),
        (asserts, lambda cluster: cluster.wait_until(lambda: False, timeout=600), AssertionError),
        (asserts, lambda cluster: cluster.wait_until(cluster.settle, timeout=600), AssertionError),
        (asserts, lambda cluster: cluster.close(), AssertionError),
        (expects_an_error, lambda cluster: cluster.settle(), pytest.fail.Exception),
        (asserts_in_a_task, lambda cluster: cluster.settle(), ExceptionGroup),
    ],
)
def test_an_assertion_in_a_function_is_raised_once_in_the_test(cluster, client, function, wait, error):
    cluster.script(function)
    client.create(pod(restartPolicy="Never"))
    with pytest.raises(error) as raised:
        wait(cluster)
    assert function.__name__ in [frame.name for frame in traceback.extract_tb(raised.tb)]
    assert raised.value.__notes__ == ["It failed in the function for the container default/p/main."]


def test_an_assertion_in_a_command_crashes_it_and_fails_the_test(cluster, client, official):
    from kubernetes.stream import stream

    cluster.on_exec(asserts)
    client.create(pod())
    cluster.settle()
    output = stream(official.connect_get_namespaced_pod_exec, "p", "default", command=["id"], stderr=True)
    assert "AssertionError" in output
    with pytest.raises(AssertionError, match="'main' == 'other'"):
        cluster.close()


def test_an_assertion_while_cleaning_up_is_raised_by_the_with_block():
    def serve(process):
        try:
            process.sleep()
        finally:
            asserts(process)

    cluster = kubeling.Cluster()
    cluster.script(serve)
    cluster.client().create(pod())
    cluster.settle()
    with pytest.raises(AssertionError) as raised, cluster:
        raise TimeoutError
    assert isinstance(raised.value.__context__, TimeoutError)


def test_another_thread_cannot_swallow_it(cluster, client):
    def settle():
        with pytest.raises(AssertionError):
            cluster.settle()

    cluster.script(asserts)
    client.create(pod(restartPolicy="Never"))
    thread = threading.Thread(target=settle)
    thread.start()
    thread.join()
    assert state(client.get("pod/p")) == "Error 1"
    with pytest.raises(AssertionError):
        cluster.close()


def test_scripts_that_chose_nothing_are_warned_of_where_they_were_written(cluster, client):
    with cluster.script(Behaviour(), name="p"):
        pass
    cluster.script(Behaviour(exit_code=1), image="ap")
    cluster.on_exec(print, container="mian")
    # These three choose a container, though one is overruled and one is never called.
    cluster.script(Behaviour(exit_code=1), image="app")
    cluster.script(Behaviour())
    cluster.on_exec(print)
    client.create(pod())
    with pytest.warns(UnmatchedScriptWarning) as warned:
        cluster.close()
    assert [(warning.filename, str(warning.message)) for warning in warned] == [
        (__file__, f"{call} matched no container: the containers had the images app:1")
        for call in ("script(..., name='p')", "script(..., image='ap')", "on_exec(..., container='mian')")
    ]


@pytest.mark.parametrize(
    ("resource", "meant"),
    [
        ("deploymnets", "deployments"),
        ("podz", "pod"),
        ("secretes", "secrets"),
        ("config_maps", "configmaps"),
        ("deployments.app", "deployments.apps"),
        ("pods/logs", "pods/log"),
        ("apps/deployments", "deployments"),
        (["pods", "Servces"], "services"),
    ],
)
def test_a_misspelt_resource_is_refused_at_once(cluster, client, resource, meant):
    with pytest.raises(LookupError, match=f"no resource .*did you mean '{meant}'"):
        cluster.inject(Fault(500), resource=resource)
    with pytest.raises(LookupError, match=f"no resource .*did you mean '{meant}'"):
        cluster.drop_watches(resource=resource)
    assert client.list("pods") == []


def test_a_fault_may_come_before_its_crd_and_outlast_it(cluster, client):
    cluster.inject(Fault(409), verb="create", resource="widgets", times=1)
    cluster.inject(Fault(500), verb="watch", resource="widget.example.com")
    client.apply(definition())
    with pytest.raises(kubeling.ApiError, match="already exists"):
        client.create(widget("w"))
    client.delete(definition())
    cluster.requests.clear()
    cluster.close()


@pytest.mark.parametrize("resource", ["crontabs", "clusters", "notes.example.com", "vm", "gadget*"])
def test_a_resource_that_no_crd_has_brought_fails_at_the_end(cluster, resource):
    cluster.inject(Fault(500), resource=resource)
    with pytest.raises(LookupError, match="no CRD came"):
        cluster.close()
