"""Pods come many to a template, and what follows from a spec is worked out once for all of them."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TypeVar

from kubeling._core.memo import Memo, fingerprint
from kubeling._core.objects import Obj

T = TypeVar("T")

_TOKEN_VOLUME = re.compile("kube-api-access-[a-z0-9]{5}")


def once_per_template(work: Callable[[Obj], T]) -> Callable[[Obj], T]:
    """For a function of a pod's spec and annotations, which may be invalid."""
    memo = Memo[T]()

    def recall(pod: Obj) -> T:
        spec = pod["spec"]
        key = fingerprint([spec, pod["metadata"].get("annotations")])
        # The claim of an ephemeral volume is named after its pod.
        if b'"ephemeral":' in key:
            return work(pod)
        # Replicas differ in the random name of their token's volume, which matters only to a result that quotes it.
        name = spec["volumes"][-1]["name"] if "volumes" in spec else ""
        if not _TOKEN_VOLUME.fullmatch(name):
            return memo.recall(key, lambda: work(pod))
        key = key.replace(b'"%b"' % name.encode(), b"\0")
        return memo.recall(key, lambda: work(pod), lambda result: name not in repr(result))

    return recall
