"""An autoscaler's target, as the scale subresource of any kind shows it."""

from __future__ import annotations

from typing import NamedTuple

from kubeling._apimachinery.api import Api, Discovery
from kubeling._apimachinery.errors import ConflictError, KubelingError
from kubeling._apimachinery.objects import Obj, dig, namespace_of
from kubeling._apimachinery.resources import Ref
from kubeling._apimachinery.selectors import Selector, SelectorError
from kubeling._apimachinery.text import quote
from kubeling._helpers.autoscalers import names_kind, target_kind

_WRITE_ATTEMPTS = 5
_UNCONVERTIBLE = "received an object from a /scale endpoint which was not convertible to autoscaling Scale"


class ScaleTarget(NamedTuple):
    """The object that an autoscaler scales, its Scale, and the selector of its pods, which may be empty."""

    ref: Ref
    scale: Obj
    selector: Selector

    @property
    def replicas(self) -> int:
        return _replicas_in(self.scale)


async def read_target(autoscaler: Obj, discovery: Discovery, api: Api) -> ScaleTarget:
    """Raises `KubelingError`, with Kubernetes' message."""
    resource = next((entry.resource for entry in discovery.resources if names_kind(autoscaler, entry.resource)), None)
    if resource is None:
        group, kind = target_kind(autoscaler)
        raise KubelingError(f"no matches for kind {quote(kind)} in group {quote(group)}")
    ref = Ref(resource, namespace_of(autoscaler), autoscaler["spec"]["scaleTargetRef"]["name"])
    scale = await api.get(ref, subresource="scale")
    return ScaleTarget(ref, scale, _parse_selector(dig(scale, "status", "selector", default="")))


async def write_replicas(target: ScaleTarget, replicas: int, api: Api) -> None:
    """A conflict is retried only while the count is still the one that the decision was made for."""
    scale = target.scale
    for attempts_left in reversed(range(_WRITE_ATTEMPTS)):
        try:
            await api.update(target.ref.resource, {**scale, "spec": {"replicas": replicas}}, subresource="scale")
            return
        except ConflictError:
            scale = await api.get(target.ref, subresource="scale")
            if not attempts_left or _replicas_in(scale) != target.replicas:
                raise


def _replicas_in(scale: Obj) -> int:
    return int(dig(scale, "spec", "replicas", default=0))


def _parse_selector(text: str) -> Selector:
    """Kubernetes' client takes only what a LabelSelector can express."""
    problem = f"{_UNCONVERTIBLE}: failed to parse target selector"
    try:
        selector = Selector.parse(text)
    except SelectorError as error:
        raise KubelingError(f"{problem}: couldn't parse the selector string {quote(text)}: {error}") from None
    for operator in (requirement.operator for requirement in selector.requirements):
        if operator == "!=":
            raise KubelingError(f'{problem}: "!=" is not a valid label selector operator')
        if operator in ("<", ">"):
            raise KubelingError(
                f"{problem}: {quote('lt' if operator == '<' else 'gt')} isn't supported in label selectors"
            )
    return selector
