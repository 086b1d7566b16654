"""Finds, pulls and unpacks the images of one cluster's containers (CRI's ImageService)."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import threading
from collections.abc import Callable, Hashable
from functools import partial
from pathlib import Path

from kubeling._apimachinery.objects import Obj, namespace_of, uid_of, version_of
from kubeling._apimachinery.resources import SECRETS, Ref
from kubeling._apimachinery.text import quote
from kubeling._cri.container_config import ContainerConfig
from kubeling._cri.runtime import ContainerConfigError, ImagePullError
from kubeling._oci.images.errors import ImageError, as_rpc_error
from kubeling._oci.images.store import Image, ImageStore
from kubeling._oci.local_images import LocalImages
from kubeling._oci.node import containers
from kubeling._oci.node.process import NodeProcess
from kubeling._oci.node.rpc import NodeCallError
from kubeling._oci.root_image import RootImage
from kubeling._util.tasks import PendingWork, Tasks

# Where the node sees the cache.
IMAGES = Path("/var/lib/images")
_PULLS_AT_ONCE = 3


class ImageService:
    """The cache and the local images, as one node process sees them. It holds each image that it has run."""

    def __init__(self, node: NodeProcess, store: ImageStore, local: LocalImages, pending_work: PendingWork) -> None:
        self._node, self._store, self.local, self._pending_work = node, store, local, pending_work
        self._tasks, self._held, self._is_closed = Tasks(), contextlib.ExitStack(), False
        # Pods that pull one image with the same Secrets share the pull. Each gives the size, or its error.
        self._pulls: dict[Hashable, asyncio.Task[int | str]] = {}
        self._pull_slots = asyncio.Semaphore(_PULLS_AT_ONCE)
        # The pulls whose results are yet to be asked for, by pod and then by image.
        self._awaited: dict[str, dict[str, asyncio.Task[int | str]]] = {}
        self._unpacked: dict[str, tuple[Path, str, str]] = {}
        self._unpacking: dict[str, asyncio.Lock] = {}

    async def close(self) -> None:
        self._is_closed = True
        await self._tasks.close()
        self._held.close()
        with contextlib.suppress(ImageError):
            await asyncio.to_thread(self._store.collect_garbage)

    async def has(self, name: str) -> bool:
        return bool(self.local.find(name) or await self._find(name))

    def pull(self, container: ContainerConfig, on_done: Callable[[], None]) -> int | None:
        """Returns the size of the image once it is there."""
        pod, name = container.pod, container.spec["image"]
        if self.local.find(name):
            return 0
        awaited = self._awaited.setdefault(uid_of(pod), {})
        if name not in awaited:
            refs = (
                Ref(SECRETS, namespace_of(pod), ref.get("name", "")) for ref in pod["spec"].get("imagePullSecrets", ())
            )
            secrets = list(filter(None, map(container.lookup.get, refs)))
            key = name, *((uid_of(secret), version_of(secret)) for secret in secrets)
            if key not in self._pulls:
                self._pulls[key] = self._tasks.spawn(self._pull(name, secrets))
                self._pulls[key].add_done_callback(lambda _: self._pulls.pop(key))
            awaited[name] = self._pulls[key]
            self._pending_work.begin()
            awaited[name].add_done_callback(lambda _: on_done())
            awaited[name].add_done_callback(lambda _: self._pending_work.finish())
        if not awaited[name].done():
            return None
        if isinstance(result := awaited.pop(name).result(), str):
            raise ImagePullError(result)
        return result

    def forget(self, uid: str) -> None:
        self._awaited.pop(uid, None)

    async def root_image(self, name: str) -> RootImage:
        if local := self.local.find(name):
            return local
        if not (image := await self._find(name)):
            raise ContainerConfigError(f"image {quote(name)} has been removed")
        async with self._unpacking.setdefault(image.id, asyncio.Lock()):
            if image.id not in self._unpacked:
                try:
                    root = await asyncio.to_thread(self._unpack, image, asyncio.get_running_loop())
                except (ImageError, NodeCallError) as error:
                    raise ContainerConfigError(f"failed to unpack image {quote(name)}: {error}") from None
                passwd, group = await self._node.call(containers.read_accounts, root)
                self._unpacked[image.id] = root, passwd.decode(errors="replace"), group.decode(errors="replace")
        root, *accounts = self._unpacked[image.id]
        return RootImage(image.repo_digest or image.id, root, image.config, accounts[0], accounts[1])

    async def _find(self, name: str) -> Image | None:
        try:
            return await asyncio.to_thread(self._store.find, name)
        except ImageError as error:
            raise ImagePullError(str(error)) from None

    async def _pull(self, name: str, secrets: list[Obj]) -> int | str:
        from kubeling._oci.images.credentials import credentials_for

        def stop_if_closed(*_: object) -> None:
            if self._is_closed:
                raise ImageError("context canceled")

        try:
            async with self._pull_slots:
                credentials = credentials_for(name, secrets)
                image = await _in_daemon(partial(self._store.pull, name, credentials, stop_if_closed))
        except ImageError as error:
            return as_rpc_error(error)
        return image.size

    def _unpack(self, image: Image, loop: asyncio.AbstractEventLoop) -> Path:
        def in_node(path: Path) -> Path:
            return IMAGES / path.relative_to(self._store.images)

        def unpack_to(path: Path) -> None:
            call = self._node.call(containers.unpack_image, [in_node(layer) for layer in image.layers], in_node(path))
            asyncio.run_coroutine_threadsafe(call, loop).result()

        self._held.enter_context(self._store.holding(image))
        return in_node(self._store.root(image, self._node.ids.key, unpack_to))


async def _in_daemon(function: Callable[[], Image]) -> Image:
    """Runs it in a thread that the program does not wait for at its end, since a silent registry blocks for long."""
    future = concurrent.futures.Future[Image]()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="kubeling-pull", daemon=True).start()
    return await asyncio.wrap_future(future)
