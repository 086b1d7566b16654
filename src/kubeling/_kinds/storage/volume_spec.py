"""The spec of a PersistentVolume, which a VolumeAttachment may hold too."""

from __future__ import annotations

from kubeling._core.objects import Obj
from kubeling._kinds.formats import rounded_resources
from kubeling._kinds.rules import Rule, all_of, required
from kubeling._kinds.storage.claim_spec import access_modes
from kubeling._schema.decoding import Defaults

_round_capacity = rounded_resources("capacity")


def _default_spec(spec: Obj) -> None:
    spec.setdefault("persistentVolumeReclaimPolicy", "Retain")
    spec.setdefault("volumeMode", "Filesystem")
    _round_capacity(spec)


VOLUME_SPEC_DEFAULTS: Defaults = {"PersistentVolumeSpec": _default_spec, "HostPathVolumeSource": {"type": ""}}
volume_spec = all_of(Rule("accessModes", required, access_modes), Rule("capacity", required))


def source_of(spec: Obj) -> Obj:
    return {
        key: value
        for key, value in spec.items()
        if type(value) is dict and key not in ("capacity", "claimRef", "nodeAffinity")
    }
