"""What a container runtime promises, on every runtime.

Each runtime is set up so that the image `serves` keeps running, `exits` ends with the code 3, and `absent` cannot be
pulled.
"""

import asyncio
import contextlib
from datetime import timedelta

import pytest

from kubeling._apimachinery.resources import PODS
from kubeling._cri.container_config import ContainerConfig
from kubeling._cri.logs import Logs
from kubeling._cri.lookup import Lookup
from kubeling._cri.runtime import GracePeriod, ImagePullError, PodStatus
from kubeling._cri.simulated.runtime import SimulatedRuntime
from kubeling._cri.simulated.scripts import Script, Scripts
from kubeling._plan.kubelet import KnownFailures
from kubeling._util.clock import Clock
from kubeling._util.environment import Environment
from kubeling.testing import Behaviour
from tests.storage.stores import in_loop
from tests.support.containers import require_containers
from tests.testkit.objects import START, container, pod

LOOKUP = Lookup({}.get)


def bound_pod(image, name="p", **status):
    made = pod(name, containers=[container(image=image)], restartPolicy="Always", nodeName="node-1")
    owners = [{"uid": "owner", "controller": True}]
    made["metadata"] |= {"namespace": "default", "uid": f"uid-{name}", "ownerReferences": owners}
    return {**made, "status": {"hostIP": "192.0.2.1", **status}}


def scripted(environment, **actions):
    scripts = Scripts()
    actions["absent"] = Behaviour(start_after=1, image_pull_error=True)
    scripts.containers += [Script.of(action, image=image) for image, action in actions.items()]
    return SimulatedRuntime(environment, scripts)


def on_timelines(environment):
    serves = Behaviour(start_after=2, ready_after=3, stop_after="never", logs="up")
    return scripted(environment, serves=serves, exits=Behaviour(exit_after=5, exit_code=3, logs="up"))


def on_functions(environment):
    return scripted(
        environment,
        serves=lambda process: process.log("up") or process.sleep(),
        exits=lambda process: process.log("up") or process.sleep(5) or 3,
    )


def of_a_plan(environment):
    states = {"exits": {"terminated": {"exitCode": 3}}, "absent": {"waiting": {"reason": "ErrImagePull"}}}
    pods = [bound_pod(image, containerStatuses=[{"name": "main", "state": state}]) for image, state in states.items()]
    return SimulatedRuntime(environment, KnownFailures(pods))


@contextlib.asynccontextmanager
async def on_crun(environment):
    from kubeling._oci.options import oci_options
    from kubeling._oci.startup import oci_runtime

    require_containers()
    images = {"serves": "sh -c 'echo up; exec sleep 1000'", "exits": "sh -c 'echo up; exit 3'"}
    options = oci_options("oci", share=(), local_images=images, local_folders=())
    async with oci_runtime(options, environment, Logs(), None) as runtime:
        yield runtime


@pytest.fixture(params=[on_timelines, on_functions, of_a_plan, on_crun])
def new_runtime(request):
    return request.param


# A plan's containers print nothing.
printing = pytest.mark.parametrize("new_runtime", [on_timelines, on_functions, on_crun], indirect=True)


class Driver:
    """Calls a runtime as a kubelet does: it asks again only after an event."""

    def __init__(self, runtime, environment):
        self.runtime, self.environment, self.events = runtime, environment, []
        runtime.subscribe(self.events.append)

    async def until(self, pod, ask):
        clock = self.environment.clock
        while not (answer := await ask()):
            await self.environment.pending_work.idle()
            while PODS.ref(pod) not in self.events:
                if clock.next_deadline() or isinstance(self.runtime, SimulatedRuntime):
                    assert clock.next_deadline(), "no event will come"
                    clock.jump_to(clock.next_deadline())
                else:
                    await asyncio.sleep(0.01)
                await self.environment.pending_work.idle()
            self.events.clear()
        return answer

    async def status(self, pod, holds=lambda status: True):
        async def ask():
            status = (await self.runtime.pod_status(pod, LOOKUP)).containers.get("main")
            return status if status and holds(status) else None

        return await self.until(pod, ask)

    def config(self, pod, attempt=0):
        named = ContainerConfig.named(pod, "main", LOOKUP)
        return ContainerConfig(pod, named.spec, named.type, named.lookup, attempt, self.environment.clock.timestamp())

    async def start(self, pod, attempt=0):
        if "podIP" not in pod["status"]:
            pod["status"]["podIP"] = await self.runtime.run_pod_sandbox(pod, LOOKUP, lambda address: False)
        config = self.config(pod, attempt)

        async def is_pulled():
            return await self.runtime.pull_image(config) is not None

        await self.until(pod, is_pulled)
        assert await self.runtime.has_image(config)
        return await self.runtime.start_container(config)

    def log(self, pod, status):
        log = self.runtime.logs.find(pod["metadata"]["uid"], status.id)
        return log and self.runtime.logs.tail(log.pod, log.container, 1000)


@contextlib.asynccontextmanager
async def driving(new_runtime):
    environment = Environment(Clock(frozen_at=START))
    made = new_runtime(environment)
    async with contextlib.nullcontext(made) if isinstance(made, SimulatedRuntime) else made as runtime:
        try:
            async with asyncio.timeout(60):
                yield Driver(runtime, environment)
        finally:
            await runtime.reset()
            environment.clock.close()


@in_loop
async def test_a_sandbox_has_a_free_address_or_else_its_nodes(new_runtime):
    async with driving(new_runtime) as driver:
        runtime, first, on_host = driver.runtime, bound_pod("serves"), bound_pod("serves", "host")
        assert await runtime.pod_status(first, LOOKUP) == PodStatus("", {})
        asked = []
        address = await runtime.run_pod_sandbox(first, LOOKUP, lambda address: asked.append(address) or len(asked) == 1)
        assert address not in ("", asked[0], await runtime.run_pod_sandbox(bound_pod("serves", "q"), LOOKUP, {}.get))
        assert await runtime.pod_status(first, LOOKUP) == PodStatus(address, {})
        on_host["spec"]["hostNetwork"] = True
        assert await runtime.run_pod_sandbox(on_host, LOOKUP, {}.get) == "192.0.2.1"


@in_loop
async def test_a_started_container_runs_and_turns_ready(new_runtime):
    async with driving(new_runtime) as driver:
        started = await driver.start(server := bound_pod("serves"))
        assert (started.image, started.attempt, started.finished_at) == ("serves", 0, "")
        assert started.started_at == driver.environment.clock.timestamp()
        ready = await driver.status(server, lambda status: status.is_ready)
        assert (ready.id, ready.started_at, ready.is_started) == (started.id, started.started_at, True)


@in_loop
async def test_an_exit_is_reported_until_the_next_attempt_starts(new_runtime):
    async with driving(new_runtime) as driver:
        first = await driver.start(task := bound_pod("exits"))
        ended = await driver.status(task, lambda status: status.finished_at)
        assert (ended.id, ended.exit_code, ended.is_ready) == (first.id, 3, False)
        assert await driver.status(task) == ended
        second = await driver.start(task, attempt=1)
        assert (second.attempt, second.finished_at) == (1, "")
        assert (await driver.status(task)).id == second.id != first.id


@in_loop
async def test_an_image_that_cannot_be_pulled_fails_the_pull(new_runtime):
    async with driving(new_runtime) as driver:
        with pytest.raises(ImagePullError):
            await driver.start(stuck := bound_pod("absent"))
        assert not await driver.runtime.has_image(driver.config(stuck))
        assert (await driver.runtime.pod_status(stuck, LOOKUP)).containers == {}


@in_loop
async def test_a_stopped_container_ends_within_its_grace_period(new_runtime):
    async with driving(new_runtime) as driver:
        await driver.start(server := bound_pod("serves"))
        await driver.status(server, lambda status: status.is_ready)
        clock = driver.environment.clock
        grace = GracePeriod(clock.now(), clock.now() + timedelta(seconds=30))

        async def stop():
            status = await driver.runtime.stop_container(driver.config(server), grace)
            return status.finished_at and status

        assert await driver.until(server, stop) == await driver.status(server)
        assert clock.now() <= grace.end


@printing
@in_loop
async def test_logs_outlast_a_stopped_sandbox_and_go_with_a_removed_one(new_runtime):
    async with driving(new_runtime) as driver:
        await driver.start(task := bound_pod("exits"))
        ended = await driver.status(task, lambda status: status.finished_at)
        await driver.runtime.stop_pod_sandbox("uid-p")
        assert driver.log(task, ended) == b"up\n"
        await driver.runtime.remove_pod_sandbox("uid-p")
        assert driver.log(task, ended) is None


@pytest.mark.parametrize("ending", ["stop_pod_sandbox", "remove_pod_sandbox", "reset"])
@in_loop
async def test_an_ended_sandbox_leaves_no_container_and_no_timer(new_runtime, ending):
    async with driving(new_runtime) as driver:
        await driver.start(server := bound_pod("serves"))
        await driver.status(server)
        for _ in range(2):
            await getattr(driver.runtime, ending)(*([] if ending == "reset" else ["uid-p"]))
        await driver.environment.pending_work.idle()
        assert driver.environment.clock.next_deadline() is None
        assert (await driver.runtime.pod_status(server, LOOKUP)).containers == {}
