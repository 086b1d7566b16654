"""A user who acts at random, and an unreliable connection for controllers that checks each of their deletes."""

import asyncio
import contextlib
import random
from datetime import timedelta

from kubeling._apimachinery.api import FOREGROUND_FINALIZER, PatchType, Preconditions, Propagation
from kubeling._apimachinery.errors import ApiError, GoneError, NotFoundError
from kubeling._apimachinery.identity import ADMIN
from kubeling._apimachinery.objects import (
    controller_of,
    finalizers_of,
    is_terminating,
    labels_of,
    name_of,
    namespace_of,
    owners_of,
    uid_of,
)
from kubeling._apimachinery.resources import EVENTS, EVENTS_V1, NAMESPACES, NODES, PODS, Ref
from kubeling._apiserver.hooks import RequestHook
from kubeling._apiserver.registry.local_api import LocalApi
from kubeling._helpers.pod_resources import claim_names_of
from kubeling._helpers.pods import container_statuses
from tests.controllers import workloads
from tests.support.objects import config_map, namespace, reference_to

NAMESPACE_NAMES = ("east", "west")
REPLICATED = ("Deployment", "ReplicaSet", "ReplicationController", "StatefulSet")
KINDS = (*REPLICATED, "DaemonSet", "Job", "CronJob", "Service", "Pod", "ConfigMap")
AGENTS = {"agents": "yes"}


async def pass_turns(count):
    for _ in range(count):
        await asyncio.sleep(0)


async def read(api, ref):
    with contextlib.suppress(NotFoundError):
        return await api.get(ref)
    return None


async def everything(api):
    """Each object by its UID."""
    resources = [kind for kind in (await api.discover()).preferred("list", "watch") if kind not in (EVENTS, EVENTS_V1)]
    return {uid_of(obj): obj for kind in resources for obj in (await api.list(kind)).items}


class UnreliableConnection(RequestHook):
    """Requests and replies take a while. A watch lags by an amount of its own, ends, or loses its place."""

    def __init__(self, rng):
        self._rng = rng

    async def before_request(self, request, reply=None):
        if request.info.verb != "watch":
            await pass_turns(self._rng.choice((0, 0, 0, 1, 5)))

    after_request = before_request

    async def watch_events(self, request, batches):
        rng = self._rng
        lag = rng.choice((0, 3, 30, 100))
        async with contextlib.aclosing(batches):
            async for events in batches:
                await pass_turns(rng.randint(0, lag))
                yield events
                if rng.random() < 0.1:
                    await pass_turns(rng.randint(0, lag))
                    if rng.random() < 0.5:
                        raise GoneError("too old resource version")
                    return


def volumes_in_use(objects):
    """Each volume that a running container has, with its node."""
    claims = (obj for obj in objects if obj["kind"] == "PersistentVolumeClaim")
    volumes = {(namespace_of(claim), name_of(claim)): claim["spec"].get("volumeName") for claim in claims}
    return {
        (volumes.get((namespace_of(pod), claim)), pod["spec"]["nodeName"])
        for pod in objects
        if pod["kind"] == "Pod" and any("running" in status["state"] for status in container_statuses(pod))
        for claim in claim_names_of(pod)
    }


class DeleteChecker(RequestHook):
    """Notes each delete that a controller should not have made, judged just before it is carried out."""

    def __init__(self, api, controller, user):
        self._api, self._controller, self._user, self._objections = api, controller, user, {}

    async def before_request(self, request):
        if request.info.verb == "delete" and request.resource:
            ref = Ref(request.resource.resource, request.info.namespace, request.name)
            if (obj := await read(self._api, ref)) and (violation := await self._violation(obj)):
                self._objections[request] = f"{self._controller} deleted {ref}: {violation}"

    async def after_request(self, request, reply):
        if (violation := self._objections.pop(request, None)) and reply.code == 200:
            self._user.violations.append(violation)

    async def _violation(self, obj):
        api, namespace_name = self._api, namespace_of(obj)
        if is_terminating(obj) or obj["kind"] in ("Event", "Endpoints"):
            return ""
        if namespace_name and is_terminating(
            await read(api, Ref(NAMESPACES, "", namespace_name)) or {"metadata": {"deletionTimestamp": 1}}
        ):
            return ""
        if obj["kind"] == "PersistentVolume":
            return "its claim exists" if obj["spec"]["claimRef"]["uid"] in await everything(api) else ""
        if obj["kind"] == "VolumeAttachment":
            place = obj["spec"]["source"]["persistentVolumeName"], obj["spec"]["nodeName"]
            return "a running pod uses it" if place in volumes_in_use((await everything(api)).values()) else ""
        if not owners_of(obj) or labels_of(obj).get("retained") == "True":
            return "only its user may"
        if self._controller != "garbagecollector":
            is_its_own = controller_of(obj)["kind"].lower() == self._controller or obj["kind"] == "EndpointSlice"
            return "" if is_its_own else "it is another's"
        discovery = await api.discover()
        for reference in owners_of(obj):
            owner = await read(
                api,
                Ref(discovery.for_kind(reference["apiVersion"], reference["kind"]), namespace_name, reference["name"]),
            )
            is_waiting = owner and FOREGROUND_FINALIZER in finalizers_of(owner)
            # A pod's grace period can outlast its wait, and a dependent that did not block it goes all the same.
            if (
                owner
                and uid_of(owner) == reference["uid"]
                and not is_waiting
                and reference["uid"] not in self._user.foregrounded
            ):
                return f"its owner exists, a {owner['kind']} with the finalizers {finalizers_of(owner)}"
            if (uid_of(obj), reference["uid"]) in self._user.orphaned:
                return "it was to be orphaned"
        return ""


class ControllerApi(LocalApi):
    """A controller's client, on a bad connection and with every delete checked."""

    def __init__(self, api, controller, user):
        checker = DeleteChecker(api, controller, user)
        super().__init__(api._registry, ADMIN, "test", hooks=[UnreliableConnection(user.random), checker])
        self._controller, self._wrongs = controller, user.violations

    async def delete(self, ref, preconditions, **options):
        answer = await super().delete(ref, preconditions, **options)
        if not preconditions.uid:
            self._wrongs.append(f"{self._controller} deleted {ref}: with no precondition")
        return answer


class User:
    def __init__(self, seed):
        self.random, self.violations = random.Random(seed), []
        # By Ref, what it has made and not deleted. By UID, what it has deleted, and of that the pods in the foreground.
        self.made, self.deleted, self.foregrounded = {}, set(), set()
        # Each dependent's UID with its owner's; and the namespaces and labels of what may be left with no owner.
        self.orphaned, self.abandoned = set(), set()

    def connect(self, api, controller):
        return ControllerApi(api, controller, self)

    async def act(self, cluster):
        actions = {self._create: 12, self._edit: 10, self._delete: 5, self._disturb_pod: 4, self._relabel_node: 1}
        actions |= {self._delete_namespace: 1, self._restart: 1, self._wait: 3}
        (action,) = self.random.choices(list(actions), list(actions.values()))
        try:
            await action(cluster)
        except ApiError as error:
            # The name is taken, or the namespace is on its way out.
            if error.code not in (403, 404, 409):
                raise
        await pass_turns(self.random.choice((0, 0, 2, 10, 40, 150)))

    async def end_deadlocks(self, cluster):
        """As on Kubernetes, a pod that is deleted in the foreground and a claim that it owns wait for each other."""
        objects = await everything(cluster.api)
        for claim in (obj for obj in objects.values() if obj["kind"] == "PersistentVolumeClaim"):
            owner = objects.get((controller_of(claim) or {}).get("uid"))
            if owner and owner["kind"] == "Pod" and FOREGROUND_FINALIZER in finalizers_of(owner):
                await cluster.api.patch(PODS.ref(owner), {"metadata": {"finalizers": None}})

    async def _create(self, cluster):
        kind, namespace_name = self.random.choice(KINDS), self.random.choice(NAMESPACE_NAMES)
        if not await read(cluster.api, Ref(NAMESPACES, "", namespace_name)):
            self._remember(*await cluster.create(namespace(namespace_name)))
        resource, obj = await cluster.create(self._manifest(kind, kind.lower()), namespace_name)
        self._remember(resource, obj)
        # The collector may well see this before it sees the owner.
        if kind != "Service":
            await cluster.create(config_map(f"of-{uid_of(obj)}", ownerReferences=[reference_to(obj)]), namespace_name)

    def _remember(self, resource, obj):
        self.made[resource.ref(obj)] = obj

    def _manifest(self, kind, name):
        pick, size = self.random.choice, self.random.randint(0, 4)
        if kind == "Job":
            mode = pick(("Indexed", "NonIndexed"))
            return workloads.job(name, completions=size, parallelism=2, completionMode=mode, backoffLimit=99)
        if kind == "CronJob":
            policy = pick(("Allow", "Forbid", "Replace"))
            return workloads.cron_job(name, "*/10 * * * *", concurrencyPolicy=policy, successfulJobsHistoryLimit=1)
        if kind == "Service":
            return workloads.service(name, pick(REPLICATED).lower())
        if kind in ("Pod", "ConfigMap"):
            return workloads.pod(name) if kind == "Pod" else config_map(name)
        spec = {"minReadySeconds": pick((0, 0, 5))}
        if kind == "DaemonSet":
            spec["updateStrategy"] = {"rollingUpdate": pick(({}, {"maxSurge": 1, "maxUnavailable": 0}))}
            return workloads.workload(kind, name, {"nodeSelector": AGENTS}, **spec)
        if kind == "Deployment":
            spec |= {"strategy": {"type": pick(("RollingUpdate", "Recreate"))}, "revisionHistoryLimit": pick((0, 2))}
        if kind == "StatefulSet":
            retention = pick(("Retain", "Delete"))
            claim = workloads.claim(retention.lower())
            claim["metadata"]["labels"] = {"retained": str(retention == "Retain")}
            spec |= {"podManagementPolicy": pick(("OrderedReady", "Parallel")), "volumeClaimTemplates": [claim]}
            spec["persistentVolumeClaimRetentionPolicy"] = {"whenDeleted": retention, "whenScaled": retention}
            made = workloads.workload(kind, name, replicas=size, **spec)
            mount = {"name": name_of(claim), "mountPath": "/data"}
            made["spec"]["template"]["spec"]["containers"][0]["volumeMounts"] = [mount]
            return made
        return workloads.workload(kind, name, replicas=size, **spec)

    def _one_of(self, *kinds):
        return self.random.choice([ref for ref in self.made if ref.resource.kind in kinds] or [None])

    async def _edit(self, cluster):
        if not (ref := self._one_of(*REPLICATED, "DaemonSet", "Job")):
            return
        if ref.resource.kind == "Job":
            patch = {"spec": {"parallelism": self.random.randint(1, 3)}}
        elif ref.resource.kind == "DaemonSet":
            # As in Kubernetes, an adopted pod is up to date if its generation is, so the image has to follow that.
            patch = workloads.with_image(f"app:{self.made[ref]['metadata']['generation'] + 1}")
        elif self.random.random() < 0.5:
            patch = workloads.with_image(f"app:{self.random.randint(1, 4)}")
        else:
            patch = {"spec": {"replicas": self.random.randint(0, 5)}}
        self.made[ref] = await cluster.api.patch(ref, patch, PatchType.STRATEGIC)

    async def _delete(self, cluster):
        if not (ref := self._one_of(*KINDS)):
            return
        uid, policy = uid_of(self.made.pop(ref)), self.random.choice(list(Propagation))
        if policy is Propagation.ORPHAN and ref.resource.kind != "Service":
            objects = (await everything(cluster.api)).values()
            self.orphaned |= {
                (uid_of(obj), uid) for obj in objects if any(reference["uid"] == uid for reference in owners_of(obj))
            }
            self.abandoned.add((ref.namespace, ref.name))
        elif policy is Propagation.ORPHAN:
            policy = Propagation.BACKGROUND
        elif policy is Propagation.FOREGROUND and ref.resource == PODS:
            self.foregrounded.add(uid)
        self.deleted.add(uid)
        await cluster.api.delete(ref, Preconditions(uid), propagation=policy)

    async def _disturb_pod(self, cluster):
        if not (pods := [pod for pod in (await cluster.api.list(PODS)).items if controller_of(pod)]):
            return
        pod = self.random.choice(pods)
        # A StatefulSet cannot replace a pod that it has released, since that keeps the name.
        if self.random.random() < 0.6 or controller_of(pod)["kind"] in ("StatefulSet", "Job"):
            await cluster.api.delete(PODS.ref(pod), Preconditions(), grace_seconds=self.random.choice((None, 0)))
        else:
            self.abandoned.add((namespace_of(pod), "stray"))
            await cluster.api.patch(PODS.ref(pod), {"metadata": {"labels": {"app": "stray"}}})

    async def _relabel_node(self, cluster):
        node = self.random.choice((await cluster.api.list(NODES)).items)
        await cluster.api.patch(
            NODES.ref(node), {"metadata": {"labels": {"agents": self.random.choice(("yes", "no"))}}}
        )

    async def _delete_namespace(self, cluster):
        if doomed := self._one_of("Namespace"):
            for ref in [ref for ref in self.made if ref == doomed or ref.namespace == doomed.name]:
                self.deleted.add(uid_of(self.made.pop(ref)))
            await cluster.api.delete(doomed, Preconditions())

    async def _restart(self, cluster):
        await cluster.crash_controllers()
        await cluster.start_controllers()

    async def _wait(self, cluster):
        cluster.clock.jump_to(cluster.clock.now() + timedelta(seconds=self.random.choice((1, 10, 400))))
