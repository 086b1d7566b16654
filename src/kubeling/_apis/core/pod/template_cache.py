"""Pods come many to a template, and what follows from a spec is worked out once for all of them."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TypeVar

from msgspec import Struct

from kubeling._apimachinery.objects import Obj
from kubeling._util.memo import Memo, fingerprint

T = TypeVar("T")

_TOKEN_VOLUME = re.compile("kube-api-access-[a-z0-9]{5}")


class _PodTemplate(Struct, frozen=True):
    spec: Obj
    annotations: object
    # Empty if the pod is like no other.
    key: bytes = b""
    # Replicas differ in the random name of their token's volume, which matters only to a result that quotes it.
    token_volume: str = ""


class _Templates:
    """Several steps of a write ask about one pod, and its fingerprint costs more than the rest of their work."""

    def __init__(self) -> None:
        self._latest = _PodTemplate({}, None)

    def of(self, pod: Obj) -> _PodTemplate:
        spec, annotations, template = pod["spec"], pod["metadata"].get("annotations"), self._latest
        if template.spec is not spec or template.annotations is not annotations:
            template = self._latest = _PodTemplate(spec, annotations, *_identity(spec, annotations))
        return template


def _identity(spec: Obj, annotations: object) -> tuple[bytes, str]:
    key, volumes = fingerprint([spec, annotations]), spec.get("volumes", ())
    for volume in volumes:
        # The claim of an ephemeral volume is named after its pod.
        if "ephemeral" in volume:
            return b"", ""
    if volumes and _TOKEN_VOLUME.fullmatch(name := volumes[-1]["name"]):
        return key.replace(b'"%b"' % name.encode(), b"\0"), name
    return key, ""


_TEMPLATES = _Templates()


def once_per_template(work: Callable[[Obj], T]) -> Callable[[Obj], T]:
    """For a function of a pod's spec and annotations, which may be invalid."""
    memo = Memo[T]()

    def recall(pod: Obj) -> T:
        template = _TEMPLATES.of(pod)
        if known := memo.get(template.key):
            return known[0]
        result = work(pod)
        if template.key and not (template.token_volume and template.token_volume in repr(result)):
            memo.keep(template.key, result)
        return result

    return recall
