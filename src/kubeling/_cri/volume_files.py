"""The files of the volumes that a kubelet fills: ConfigMaps, Secrets, the downward API and projections of them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from kubeling._apimachinery.objects import NOTHING, Obj, dig
from kubeling._cri.downward_api import downward_value
from kubeling._cri.lookup import SOURCES, Lookup, PodToken

FILLED_VOLUMES = ("configMap", "secret", "downwardAPI", "projected")


class VolumeFile(NamedTuple):
    """One file of a volume."""

    content: bytes
    mode: int


async def volume_tokens(pod: Obj, volume: Obj, lookup: Lookup) -> dict[str, PodToken]:
    """Requests the tokens that a volume projects, and returns them by path. Raises `ApiError`."""
    sources = dig(volume, "projected", "sources", default=())
    projections = [source["serviceAccountToken"] for source in sources if "serviceAccountToken" in source]
    if not lookup.token:
        return {}
    return {projection["path"]: await lookup.token(pod, projection) for projection in projections}


def volume_files(
    pod: Obj, volume: Obj, lookup: Lookup, tokens: Mapping[str, PodToken] = NOTHING
) -> dict[str, VolumeFile]:
    """The volume's present files, by path within it. What is missing is left out, and other volumes have none."""
    default_mode = next((volume[kind].get("defaultMode", 0o644) for kind in FILLED_VOLUMES if kind in volume), 0)
    files = {path: VolumeFile(token.text.encode(), default_mode) for path, token in tokens.items()}
    for holder in dig(volume, "projected", "sources", default=(volume,)):
        for field, resource in SOURCES.items():
            if source := holder.get(field):
                data = lookup.data(pod, resource, source)
                for item in source.get("items") or [{"key": key, "path": key} for key in data]:
                    if item["key"] in data:
                        files[item["path"]] = VolumeFile(data[item["key"]], item.get("mode", default_mode))
        for item in dig(holder, "downwardAPI", "items", default=()):
            text = downward_value(pod, item, lookup) or ""
            files[item["path"]] = VolumeFile(text.encode(), item.get("mode", default_mode))
    return files
