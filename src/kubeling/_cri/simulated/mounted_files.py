"""The files that a function finds in its container, which follow their sources as a kubelet's volumes do."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
from collections.abc import Callable
from datetime import datetime
from pathlib import Path

from msgspec.structs import replace

from kubeling._apimachinery.errors import KubelingError
from kubeling._apimachinery.objects import Obj, dig, namespace_of, uid_of
from kubeling._apimachinery.resources import PODS, Ref
from kubeling._cri.container_config import ContainerConfig
from kubeling._cri.lookup import SOURCES, Lookup, PodToken
from kubeling._cri.volume_files import volume_tokens
from kubeling._util.clock import Clock

# Writes a kubeconfig for a token and a namespace.
WriteKubeconfig = Callable[[str, str], Path]

_TOKEN_PATH = "/var/run/secrets/kubernetes.io/serviceaccount/token"
# A kubelet renews a token after this part of its life.
_RENEWAL = 0.8
_READ_SECONDS = 60


class MountedFiles:
    """One process's view of its container's mounts. It is made and frozen on the event loop, and read elsewhere."""

    def __init__(self, container: ContainerConfig, clock: Clock, write_kubeconfig: WriteKubeconfig | None) -> None:
        self._container, self._clock, self._write_kubeconfig = container, clock, write_kubeconfig
        self._loop = asyncio.get_running_loop()
        self._is_frozen = self._was_read = False
        self._volumes = {volume["name"]: volume for volume in container.pod["spec"].get("volumes", ())}
        self._mounts: list[Obj] = container.spec.get("volumeMounts", [])
        # These two are by the volume's name.
        self._tokens: dict[str, dict[str, PodToken]] = {}
        self._renew_at: dict[str, datetime] = {}
        self._token_error = ""
        self._by_mount = [self._files_of(mount, container.pod) for mount in self._mounts]
        self._files = self._merged()
        self._kubeconfig: tuple[bytes, Path] | None = None

    def freeze(self) -> None:
        """The files stay as they were last read, since the event loop may now end."""
        self._is_frozen = True

    def read(self) -> dict[str, bytes]:
        """A change gives a new dict, so that a loop over the old one is not disturbed."""
        if not self._is_frozen:
            with contextlib.suppress(concurrent.futures.CancelledError):
                asyncio.run_coroutine_threadsafe(self._refresh(), self._loop).result(_READ_SECONDS)
        return self._files

    def kubeconfig(self) -> Path:
        self.read()
        if not self._write_kubeconfig or not (token := self._merged().get(_TOKEN_PATH)):
            cause = self._token_error or "is automountServiceAccountToken false for the pod or its ServiceAccount?"
            raise KubelingError(f"the container has no token at {_TOKEN_PATH}: {cause}")
        if not self._kubeconfig or self._kubeconfig[0] != token:
            self._kubeconfig = token, self._write_kubeconfig(token.decode(), namespace_of(self._container.pod))
        return self._kubeconfig[1]

    async def _refresh(self) -> None:
        pod, lookup, before = self._container.pod, self._container.lookup, self._merged()
        if (latest := lookup.get(PODS.ref(pod))) and uid_of(latest) == uid_of(pod):
            pod = latest
        for index, mount in enumerate(self._mounts):
            volume = self._volumes.get(mount["name"], {})
            # A mount of a part of a volume never changes, once it has its tokens.
            if self._was_read and (mount.get("subPath") or mount.get("subPathExpr")):
                continue
            await self._renew_tokens(pod, mount["name"], volume)
            if _is_complete(pod, volume, lookup):
                self._by_mount[index] = self._files_of(mount, pod)
        self._was_read = True
        if (files := self._merged()) != before:
            self._files = files

    async def _renew_tokens(self, pod: Obj, name: str, volume: Obj) -> None:
        now = self._clock.now()
        if now >= self._renew_at.get(name, now):
            try:
                tokens = self._tokens[name] = await volume_tokens(pod, volume, self._container.lookup)
            except KubelingError as error:
                self._token_error = str(error)
                return
            if tokens:
                self._renew_at[name] = now + (min(token.expires_at for token in tokens.values()) - now) * _RENEWAL

    def _files_of(self, mount: Obj, pod: Obj) -> dict[str, bytes]:
        alone = replace(self._container, pod=pod, spec={**self._container.spec, "volumeMounts": [mount]})
        return alone.files(self._tokens)

    def _merged(self) -> dict[str, bytes]:
        return {path: content for files in self._by_mount for path, content in files.items()}


def _is_complete(pod: Obj, volume: Obj, lookup: Lookup) -> bool:
    """Whether all that the volume requires is there. If not, a kubelet leaves its files as they are."""
    for holder in dig(volume, "projected", "sources", default=(volume,)):
        for field, resource in SOURCES.items():
            if (source := holder.get(field)) and not source.get("optional"):
                name = source.get("secretName") or source.get("name", "")
                # The controller that publishes the root certificate may be switched off.
                if name == "kube-root-ca.crt":
                    continue
                keys = {item["key"] for item in source.get("items", ())}
                exists = lookup.get(Ref(resource, namespace_of(pod), name))
                if not exists or keys - lookup.data(pod, resource, source).keys():
                    return False
    return True
