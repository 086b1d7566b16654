"""The volumes of one real pod: sets them up, keeps their files current, and gives each container its mounts."""

from __future__ import annotations

import asyncio
import hashlib
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from pathlib import Path, PurePosixPath

from kubeling._apimachinery.errors import ApiError
from kubeling._apimachinery.objects import Obj, annotations_of, dig, labels_of, namespace_of, uid_of
from kubeling._apimachinery.quantity import Quantity
from kubeling._apimachinery.resources import PERSISTENT_VOLUME_CLAIMS, PERSISTENT_VOLUMES, Ref
from kubeling._apimachinery.text import quote
from kubeling._cri.container_config import ContainerConfig, containers_with_status
from kubeling._cri.lookup import SOURCES, Lookup, PodToken
from kubeling._cri.runtime import ContainerConfigError, MountError
from kubeling._cri.volume_files import FILLED_VOLUMES, volume_files, volume_tokens
from kubeling._helpers.pod_resources import claim_name_of
from kubeling._oci.node import volumes
from kubeling._oci.node.containers import ContainerMount
from kubeling._oci.node.filesystem import HOST
from kubeling._oci.node.process import NodeProcess
from kubeling._oci.node.rpc import NodeCallError
from kubeling._oci.node.sandboxes import SANDBOXES
from kubeling._oci.node.volumes import FileToWrite, VolumeSource
from kubeling._oci.persistent_volumes import data_folder_of
from kubeling._oci.security_context import id_problem
from kubeling._util.clock import Clock, Timer

# A token is renewed when this part of its life is over, and at the latest after a day.
_TOKEN_AGE, _OLDEST_TOKEN, _TOKEN_RETRY = 0.8, timedelta(hours=24), timedelta(seconds=10)


class PodVolumes:
    """The volumes that a pod's containers mount. `notify` asks for a call of `refresh`."""

    def __init__(self, node: NodeProcess, clock: Clock, notify: Callable[[], None]) -> None:
        self._node, self._clock, self._notify = node, clock, notify
        # By the volume's name, its source and whether that is read-only.
        self._sources: dict[str, tuple[VolumeSource, bool]] = {}
        # For each volume that the kubelet fills, a digest of its files, and its tokens with when to renew them.
        self._written: dict[str, bytes] = {}
        self._tokens: dict[str, tuple[dict[str, PodToken], datetime]] = {}
        self._timer: Timer | None = None
        self._refs: set[Ref] = set()
        # The parts of the pod that its files were made from, or nothing if they may be out of date anyway.
        self._made_from: object = None

    async def set_up(self, pod: Obj, lookup: Lookup) -> None:
        """Sets up those that are used and not there yet, as an ephemeral container's may be. Raises `MountError`."""
        specs = [spec for spec, _, _ in containers_with_status(pod)]
        used = {use["name"] for spec in specs for key in ("volumeMounts", "volumeDevices") for use in spec.get(key, ())}
        for volume in pod["spec"].get("volumes", ()):
            if (name := volume["name"]) in used and name not in self._sources:
                try:
                    self._sources[name] = await self._set_up(pod, volume, lookup)
                except (NodeCallError, OSError, ApiError) as error:
                    raise MountError(name, getattr(error, "strerror", None) or str(error)) from None

    async def refresh(self, pod: Obj, lookup: Lookup) -> None:
        """A volume whose source has gone, or has lost a key, keeps the files that it has."""
        if self._made_from == (parts := (labels_of(pod), annotations_of(pod), pod["spec"])):
            return
        self._made_from = parts
        try:
            for volume in pod["spec"].get("volumes", ()):
                if volume["name"] in self._written and _has_sources(pod, volume, lookup):
                    await self._fill(pod, volume, lookup)
        except (Exception, asyncio.CancelledError):
            self._made_from = None
            raise

    def source_changed(self, ref: Ref) -> None:
        if ref in self._refs:
            self._outdate()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()

    def mounts(self, container: ContainerConfig) -> Iterator[ContainerMount]:
        for mount in container.spec.get("volumeMounts", ()):
            source, is_read_only = self._sources[mount["name"]]
            if mount.get("mountPropagation") == "Bidirectional":
                raise ContainerConfigError(
                    "mountPropagation Bidirectional is not supported: a container's mounts are its own"
                )
            sub_path = container.sub_path(mount)
            if sub_path.startswith("/") or ".." in PurePosixPath(sub_path).parts:
                raise ContainerConfigError(f"the subPath {quote(sub_path)} must be relative, and must not contain '..'")
            source = VolumeSource(source.folder, source.path, sub_path)
            is_read_only = is_read_only or mount.get("readOnly", False)
            yield ContainerMount("/" + mount["mountPath"].lstrip("/"), source, is_read_only, mount["name"])

    async def _set_up(self, pod: Obj, volume: Obj, lookup: Lookup) -> tuple[VolumeSource, bool]:
        name, group = volume["name"], dig(pod, "spec", "securityContext", "fsGroup")
        if "hostPath" in volume:
            return await self._host_path(volume["hostPath"]), False
        if problem := id_problem(self._node.ids, users=[], groups=[group or 0]):
            raise MountError(name, problem)
        if any(kind in volume for kind in FILLED_VOLUMES):
            self._refs.update(ref for ref, _ in _sources_of(pod, volume))
            await self._fill(pod, volume, lookup)
            return VolumeSource(_filled_folder(pod, name)), True
        if claim := claim_name_of(pod, volume):
            source = await self._claim(pod, name, Ref(PERSISTENT_VOLUME_CLAIMS, namespace_of(pod), claim), lookup)
            return source, dig(volume, "persistentVolumeClaim", "readOnly", default=False)
        if "emptyDir" not in volume:
            raise MountError(name, f"volumes of the type {min(volume.keys() - {'name'})} are not supported")
        if (medium := volume["emptyDir"].get("medium", "")) == "Memory":
            folder, size = SANDBOXES / uid_of(pod) / "memory" / name, volume["emptyDir"].get("sizeLimit", "0")
            await self._node.call(volumes.mount_memory, folder, Quantity.parse(size).value, group)
        elif medium:
            raise MountError(name, f"unknown storage medium {quote(medium)}")
        else:
            await self._node.call(volumes.make_folder, folder := volumes.PODS / uid_of(pod) / name, group)
        return VolumeSource(folder), False

    async def _host_path(self, source: Obj) -> VolumeSource:
        await self._node.call(volumes.check_host_path, source["path"], source.get("type", ""))
        return VolumeSource(HOST, source["path"])

    async def _claim(self, pod: Obj, name: str, claim: Ref, lookup: Lookup) -> VolumeSource:
        volume = lookup.get(Ref(PERSISTENT_VOLUMES, "", dig(lookup.get(claim), "spec", "volumeName", default="")))
        if not volume:
            raise MountError(name, f"the claim {quote(claim.name)} has no volume")
        spec, security = volume["spec"], pod["spec"].get("securityContext", {})
        if spec.get("volumeMode") == "Block":
            raise MountError(name, "a volume with the volumeMode Block is not supported")
        if "hostPath" in spec or "local" in spec:
            return await self._host_path(
                spec.get("hostPath") or {"path": spec["local"]["path"], "type": "DirectoryOrCreate"}
            )
        if not (folder := data_folder_of(volume)):
            raise MountError(name, "only provisioned, hostPath and local PersistentVolumes have storage behind them")
        is_lazy = security.get("fsGroupChangePolicy") == "OnRootMismatch"
        await self._node.call(volumes.make_folder, folder, security.get("fsGroup"), is_lazy)
        return VolumeSource(folder)

    async def _fill(self, pod: Obj, volume: Obj, lookup: Lookup) -> None:
        name, group = volume["name"], dig(pod, "spec", "securityContext", "fsGroup")
        tokens, owner = await self._current_tokens(pod, volume, lookup), _only_user(pod)
        files = {path: FileToWrite(*file) for path, file in volume_files(pod, volume, lookup, tokens).items()}
        # A token is kept from other users where it is known who needs it.
        if owner is not None or group is not None:
            owner = owner if owner and owner < self._node.ids.user_count else 0
            files |= {path: FileToWrite(files[path].content, 0o600, owner) for path in tokens}
        if self._written.get(name) != (digest := hashlib.sha256(repr(files).encode()).digest()):
            await self._node.call(volumes.write_files, _filled_folder(pod, name), files, group)
            self._written[name] = digest

    async def _current_tokens(self, pod: Obj, volume: Obj, lookup: Lookup) -> dict[str, PodToken]:
        now = self._clock.now()
        tokens, renew_at = self._tokens.get(volume["name"], ({}, now))
        if renew_at > now:
            return tokens
        try:
            tokens = await volume_tokens(pod, volume, lookup)
            renew_at = now + min((_OLDEST_TOKEN, *((token.expires_at - now) * _TOKEN_AGE for token in tokens.values())))
        except ApiError as error:
            if not tokens:
                raise MountError(volume["name"], f"failed to fetch token: {error}") from None
            renew_at = now + _TOKEN_RETRY
        if tokens:
            self._tokens[volume["name"]] = tokens, max(renew_at, now + _TOKEN_RETRY)
            self.close()
            upcoming = (moment for _, moment in self._tokens.values() if moment > now)
            self._timer = self._clock.call_at(min(upcoming), self._outdate)
        return tokens

    def _outdate(self) -> None:
        self._made_from = None
        self._notify()


def _filled_folder(pod: Obj, name: str) -> Path:
    return SANDBOXES / uid_of(pod) / "filled" / name


def _sources_of(pod: Obj, volume: Obj) -> Iterator[tuple[Ref, Obj]]:
    for holder in dig(volume, "projected", "sources", default=(volume,)):
        for field, resource in SOURCES.items():
            if source := holder.get(field):
                yield Ref(resource, namespace_of(pod), source.get("secretName") or source.get("name", "")), source


def _has_sources(pod: Obj, volume: Obj, lookup: Lookup) -> bool:
    def is_whole(ref: Ref, source: Obj) -> bool:
        keys = {item["key"] for item in source.get("items", ())}
        return bool(lookup.get(ref)) and keys <= lookup.data(pod, ref.resource, source).keys()

    return all(source.get("optional") or is_whole(ref, source) for ref, source in _sources_of(pod, volume))


def _only_user(pod: Obj) -> int | None:
    """The user that all of a pod's containers are told to run as, if there is one."""
    default = dig(pod, "spec", "securityContext", "runAsUser")
    users = {dig(spec, "securityContext", "runAsUser", default=default) for spec, _, _ in containers_with_status(pod)}
    return users.pop() if len(users) == 1 else None
