"""Names of images, and pulls."""

from tests.parity.containers.registry import registry
from tests.parity.containers.steps import (
    at,
    conditions,
    container,
    deleted,
    events,
    first,
    pod,
    portable,
    ready,
    repeated,
    settled,
    status,
    waiting,
)

BROKEN = (
    "app:",
    "app:{{ tag }}",
    "<no value>",
    "Repo/App:1",
    "${IMAGE}",
    "app:1.0+build",
    "App",
    "repo/App:1",
    ":1",
    "app//x",
    "app/",
    "-app",
    "app:.1",
    "https://example.test/app",
    "example.test:port/app",
    "app@sha256:abc",
    f"app@sha256:{'a' * 40}",
    f"app@sha256:{'A' * 64}",
    f"app@md5:{'a' * 32}",
    "a" * 64,
    "x" * 256,
    f"app:{'1' * 129}",
    "my app",
    "app:1:2",
    "äpp",
    "a___b",
    "UPPER@sha256:abc",
    "example.test/app:V1_/x",
    "x" * 247,
    f"example.test/{'x' * 255}",
    "Registry/app:1",
    "a__b",
    "[::1]:5000/app",
)


def scenario_invalid_name(c):
    pod(c, container(image="app:"))
    c.see("status", portable(waiting(c, "InvalidImageName")))
    c.see("events", events(c, "InspectFailed", "Error: InvalidImageName"))
    c.see("log", c.get(at(c, "p", "log")))


def scenario_which_names_are_invalid(c):
    # No image may be pulled, so the few valid names wait too.
    containers = (container(name=f"c{n:02}", image=image, imagePullPolicy="Never") for n, image in enumerate(BROKEN))
    pod(c, *containers, simulated="image-pull-error")
    now = status(c, lambda now: all("message" in found["state"]["waiting"] for found in now["containerStatuses"]))
    c.see("states", {found["image"]: found["state"] for found in now["containerStatuses"]})


def scenario_invalid_name_of_an_init_container(c):
    pod(c, container(), initContainers=[container("true", "setup", image="${IMAGE}")])
    c.see("status", portable(waiting(c, "InvalidImageName", among="initContainerStatuses")))


def scenario_invalid_name_is_mended(c):
    pod(c, container(image="busybox:", imagePullPolicy="IfNotPresent"))
    waiting(c, "InvalidImageName")
    c.patch(at(c), [{"op": "replace", "path": "/spec/containers/0/image", "value": "busybox:1"}], "json")
    c.see("status", portable(ready(c)))


def scenario_never_pulled(c):
    pod(c, container(image="absent:1", imagePullPolicy="Never"), simulated="image-pull-error")
    c.see("status", portable(waiting(c, "ErrImageNeverPull")))
    c.see("events", events(c, "ErrImageNeverPull: Container", "Error: ErrImageNeverPull"))
    c.see("log", c.get(at(c, "p", "log")))


def scenario_pull_fails_and_backs_off(c):
    with registry(c) as address:
        pod(c, container(image=f"{address}/absent:1"), simulated="image-pull-error")
        c.see("status", portable(waiting(c, "ImagePullBackOff")))
        c.see("events", events(c, "Pulling", "BackOff: Back-off", "Error: ErrImagePull", "Error: ImagePullBackOff"))
        c.see("pulled again", repeated(c, "Pulling", 2))


def scenario_always_pulled(c):
    with registry(c) as address:
        pod(c, container(image=f"{address}/present:1", imagePullPolicy="Always"))
        ready(c)
        c.see("events", events(c, "Pulling", "Pulled", "Created", "Started"))


def scenario_deleted_while_its_pull_fails(c):
    with registry(c) as address:
        pod(c, container(image=f"{address}/absent:1"), simulated="image-pull-error")
        waiting(c, "ImagePullBackOff")
        with deleted(c):
            c.see("status", portable(status(c, settled)))


def scenario_spellings_of_one_name(c):
    spellings = ("docker.io/busybox:1", "library/busybox:1", "index.docker.io/library/busybox:1")
    pod(c, *(container(name=f"c{n}", image=image) for n, image in enumerate(spellings)))
    c.see("images", [found["image"] for found in ready(c)["containerStatuses"]])


def scenario_new_image_restarts_the_container(c):
    with registry(c) as address:
        pod(c, container(), restartPolicy="Never", simulated="exit-after=never")
        ready(c)
        c.patch(at(c), [{"op": "replace", "path": "/spec/containers/0/image", "value": f"{address}/present:1"}], "json")
        now = status(c, lambda now: first(now)["restartCount"] == 1 and first(now)["ready"])
        c.see(
            "restarted", [now["observedGeneration"], list(first(now)["lastState"]), "/present:1" in first(now)["image"]]
        )
        c.see("event", [line for line in events(c, "Killing") if "Killing" in line])


def scenario_pod_stays_ready_through_a_new_image(c):
    with registry(c) as address:
        image = f"{address}/present:1"
        pod(c, container(image=image), name="puller")
        pod(c, container())
        ready(c, "puller")
        ready(c)
        patched = c.patch(at(c), [{"op": "replace", "path": "/spec/containers/0/image", "value": image}], "json").body
        now = status(c, lambda now: first(now)["restartCount"] == 1 and first(now)["ready"])
        since = patched["metadata"]["resourceVersion"]
        changes = c.watch(c.path("v1", "pods"), resourceVersion=since, fieldSelector="metadata.name=p").body
        c.see("ready", sorted({conditions(change["object"]["status"])["Ready"] for change in changes}))
        c.see("last state", list(first(now)["lastState"]))


def scenario_new_image_is_invalid(c):
    pod(c, container())
    ready(c)
    c.patch(at(c), [{"op": "replace", "path": "/spec/containers/0/image", "value": "busybox:"}], "json")
    c.see("status", portable(waiting(c, "InvalidImageName")))
