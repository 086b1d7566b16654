"""The hash in the name of a ReplicaSet or a ControllerRevision."""

from __future__ import annotations

import hashlib

import msgspec

from kubeling._core.environment import NAME_ALPHABET
from kubeling._core.objects import Obj


def template_hash(template: Obj, collision_count: int = 0) -> str:
    """In the form of Kubernetes' own, but not of the same value: that one hashes a dump of Go's memory."""
    digest = hashlib.sha256(msgspec.json.encode([template, collision_count], order="sorted")).digest()
    return "".join(NAME_ALPHABET[ord(digit) % len(NAME_ALPHABET)] for digit in str(int.from_bytes(digest[:4])))
