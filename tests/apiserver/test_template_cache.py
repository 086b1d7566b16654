"""Creates give the same objects, errors and warnings with the template cache on and off."""

import contextlib
import copy
import random
from datetime import UTC, datetime, timedelta

import pytest

from kubeling._apimachinery.api import PatchType, WriteOptions
from kubeling._apimachinery.errors import ApiError
from kubeling._apimachinery.field_errors import Forbidden
from kubeling._apimachinery.identity import ADMIN
from kubeling._apimachinery.resources import LIMIT_RANGES, PODS, PRIORITY_CLASSES, SERVICE_ACCOUNTS
from kubeling._apiserver.authentication import Keys
from kubeling._apiserver.bootstrap import seed
from kubeling._apiserver.registry import template_cache
from kubeling._apiserver.registry.local_api import LocalApi
from kubeling._apiserver.registry.registry import Registry
from kubeling._apiserver.registry.request import Body, RequestInfo
from kubeling._apiserver.registry.served_resources import builtin
from kubeling._cri.simulated.runtime import SimulatedRuntime
from kubeling._schema.managedfields.manager import LAST_APPLIED
from kubeling._storage.memory import MemoryBackend
from kubeling._storage.store import Store
from kubeling._util.clock import Clock
from kubeling._util.environment import Environment
from kubeling._util.randomness import Randomness
from tests.storage.stores import in_loop

NAMESPACES = ("default", "kube-public")
CLAIM = {"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}}
SPREAD = {"maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {}}
OWNER = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1"}


def pod(metadata=(), container=(), **spec):
    containers = [{"name": "web", "image": "web:1", **dict(container)}]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": dict(metadata), "spec": {"containers": containers, **spec}}


PODS_TO_TRY = {
    "plain": pod(),
    "guaranteed": pod(container={"resources": {"limits": {"cpu": "1", "memory": "1Gi"}}}),
    "owned": pod({"labels": {"app": "web"}, "ownerReferences": [OWNER], "finalizers": ["example.com/hold"]}),
    "repeated-owner": pod({"ownerReferences": [OWNER, OWNER]}),
    "invalid-label": pod({"labels": {"not valid": "x"}}),
    "invalid-port": pod(container={"ports": [{"containerPort": 0}]}),
    "wrong-type": pod(container={"image": 1}),
    "unknown-field": pod(colour="red"),
    "warned": pod(container={"env": [{"name": "A", "value": "1"}, {"name": "A", "value": "2"}]}),
    "disabled-field": pod(hostnameOverride="other"),
    "scheduling-gate": pod(schedulingGates=[{"name": "example.com/wait"}]),
    "label-keys": pod({"labels": {"v": "1"}}, topologySpreadConstraints=[{**SPREAD, "matchLabelKeys": ["v"]}]),
    "apparmor": pod({"annotations": {"container.apparmor.security.beta.kubernetes.io/web": "runtime/default"}}),
    "last-applied": pod({"annotations": {LAST_APPLIED: "{}"}}),
    "no-token": pod(automountServiceAccountToken=False),
    "own-token-volume": pod(volumes=[{"name": "kube-api-access-bcdfg", "emptyDir": {}}]),
    "stated-status": {**pod(), "status": {"phase": "Running"}},
    "stated-version": pod({"resourceVersion": "5", "uid": "mine"}),
    "stated-managers": pod({"managedFields": [{}]}),
    # The claim is named after the pod, so these two are valid for some names only.
    "ephemeral-volume": pod(volumes=[{"name": "data", "ephemeral": {"volumeClaimTemplate": CLAIM}}]),
    "own-claim": pod(
        volumes=[
            {"name": "data", "ephemeral": {"volumeClaimTemplate": CLAIM}},
            {"name": "again", "persistentVolumeClaim": {"claimName": "d-data"}},
        ]
    ),
}
NAMES = ("a", "a", "b", "c", "d", "e.f", "Invalid", "x" * 252, "", "", "", None, "g")


@contextlib.asynccontextmanager
async def new_registry():
    environment = Environment(Clock(datetime(2030, 1, 1, tzinfo=UTC)), Randomness(0))
    store = Store(MemoryBackend(), environment.pending_work)
    await store.open()
    try:
        registry = Registry(store, environment, Keys("token", b"", b""), SimulatedRuntime(environment))
        await seed(registry)
        for namespace in NAMESPACES:
            await create(registry, SERVICE_ACCOUNTS, {"metadata": {"name": "default", "namespace": namespace}})
        yield registry
    finally:
        await store.close()


async def create(registry, resource, obj):
    await LocalApi(registry, ADMIN, "test").create(resource, obj)


async def send(registry, template, name, is_apply=False, namespace="default", manager="kubectl"):
    """The name "" asks for a generated one, and None gives none."""
    body = copy.deepcopy(template)
    body["metadata"] |= {"name": name} if name else {} if name is None else {"generateName": "web-"}
    is_apply = is_apply and bool(name)
    info = RequestInfo("patch" if is_apply else "create", "", "v1", "pods", namespace, name if is_apply else "")
    ctx = registry.route(ADMIN, "test", info, WriteOptions(field_manager=manager))
    try:
        if is_apply:
            return (await registry.storage_for(ctx).patch(ctx, PatchType.APPLY, Body(body))).record.object, ctx.warnings
        return (await registry.storage_for(ctx).create(ctx, Body(body))).object, ctx.warnings
    except ApiError as error:
        return error.status, ctx.warnings


async def change_admission(registry):
    limits = [{"type": "Container", "default": {"cpu": "2"}}]
    await create(
        registry, LIMIT_RANGES, {"metadata": {"name": "a", "namespace": "default"}, "spec": {"limits": limits}}
    )
    await create(registry, PRIORITY_CLASSES, {"metadata": {"name": "usual"}, "value": 5, "globalDefault": True})


async def assert_same_on_and_off(monkeypatch, requests):
    async def outcomes():
        results = []
        async with new_registry() as registry:
            clock = registry.environment.clock
            for index, request in enumerate(requests):
                if index == len(requests) * 3 // 4:
                    await change_admission(registry)
                clock.jump_to(clock.now() + timedelta(seconds=index % 2))
                results.append(await send(registry, *request))
        return results

    cached = await outcomes()
    monkeypatch.setattr(template_cache, "MAX_TEMPLATE_BYTES", 0)
    assert cached == await outcomes()
    return cached


@pytest.mark.parametrize("is_apply", [False, True], ids=["create", "apply"])
@pytest.mark.parametrize("case", PODS_TO_TRY)
@in_loop
async def test_replicas_of_one_template(monkeypatch, case, is_apply):
    await assert_same_on_and_off(monkeypatch, [(PODS_TO_TRY[case], name, is_apply) for name in NAMES])


@in_loop
async def test_interleaved_templates_namespaces_and_managers(monkeypatch):
    choose = random.Random(1).choice
    requests = [
        (
            choose([*PODS_TO_TRY.values()]),
            choose(("", f"p{n}")),
            choose((False, True)),
            choose(NAMESPACES),
            choose("ab"),
        )
        for n in range(600)
    ]
    outcomes = await assert_same_on_and_off(monkeypatch, requests)
    assert sum(obj["kind"] == "Pod" for obj, _ in outcomes) > 300


@pytest.fixture
def add_validator(monkeypatch):
    def add(validator):
        scope = builtin(PODS).scopes[""]
        checks = scope.create_checks
        monkeypatch.setattr(scope, "create_checks", checks._replace(validators=[*checks.validators, validator]))

    return add


@pytest.mark.parametrize(
    "is_refused",
    [
        lambda meta: meta["name"] == "e",
        lambda meta: meta["name"].startswith("e"),
        lambda meta: f"{meta['name']}" in "xyze",
        lambda meta: meta["name"] in {"e", "z"},
    ],
    ids=["equality", "method", "formatting", "hash"],
)
@in_loop
async def test_a_new_rule_that_reads_the_name_is_asked_about_every_replica(add_validator, is_refused):
    add_validator(lambda obj: [Forbidden("metadata.name", "refused")] if is_refused(obj["metadata"]) else [])
    async with new_registry() as registry:
        kinds = [(await send(registry, pod(), name))[0]["kind"] for name in "abcdef"]
    assert kinds == ["Pod"] * 4 + ["Status", "Pod"]


@in_loop
async def test_a_rule_that_reads_only_the_template_is_asked_once(add_validator):
    images = []
    add_validator(lambda obj: images.append(obj["spec"]["containers"][0]["image"]) or [])
    async with new_registry() as registry:
        pods = [(await send(registry, pod(), ""))[0] for _ in range(5)]
    assert len({replica["spec"]["volumes"][0]["name"] for replica in pods}) == 5
    assert images == ["web:1"]
