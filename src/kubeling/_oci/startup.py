"""Starts the runtime of real containers from its parts, and stops them in reverse."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from kubeling._cri.logs import Logs
from kubeling._oci.errors import PreflightError
from kubeling._oci.node.filesystem import NodeMount
from kubeling._oci.node.process import NodeProcess
from kubeling._oci.node.rpc import NodeCallError
from kubeling._oci.options import OciOptions
from kubeling._util.concurrency import together
from kubeling._util.environment import Environment
from kubeling._util.log import log

if TYPE_CHECKING:
    from kubeling._oci.runtime import OciRuntime


@contextlib.asynccontextmanager
async def node_process(folder: Path | None) -> AsyncIterator[NodeProcess]:
    """Starts the process, and does not wait for it. It keeps volumes in the folder, or else in a temporary one."""
    async with contextlib.AsyncExitStack() as stack:
        with _reporting_errors():
            if not (state := folder):
                # Unlike a TemporaryDirectory, this is not removed when a fork of this process exits.
                state = Path(tempfile.mkdtemp(prefix="kubeling-"), "node")
                stack.callback(shutil.rmtree, state.parent, ignore_errors=True)
            node = await stack.enter_async_context(NodeProcess(state, is_throwaway=not folder))
        yield node


@contextlib.asynccontextmanager
async def oci_runtime(
    options: OciOptions, environment: Environment, logs: Logs, node: NodeProcess | None
) -> AsyncIterator[OciRuntime]:
    """Without a `node`, it starts one that keeps nothing. Raises a `PreflightError` for what the machine lacks."""
    async with contextlib.AsyncExitStack() as stack:
        node = node or await stack.enter_async_context(node_process(None))
        with _reporting_errors():
            runtime = await _start(node, options, environment, logs, stack)
        yield runtime


@contextlib.contextmanager
def _reporting_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, NodeCallError) as error:
        raise PreflightError(f"cannot set up the node for real containers: {error}") from None


async def _start(
    node: NodeProcess, options: OciOptions, environment: Environment, logs: Logs, stack: contextlib.AsyncExitStack
) -> OciRuntime:
    # These load while the node process starts, which takes about as long.
    from kubeling._oci.cgroups import NOT_ENFORCED, cluster_cgroup
    from kubeling._oci.container import ContainerHost
    from kubeling._oci.image_service import IMAGES, ImageService
    from kubeling._oci.images.store import ImageStore
    from kubeling._oci.local_images import LocalImages
    from kubeling._oci.network.pod_files import NODE_ETC
    from kubeling._oci.network.pod_network import PROGRAMS, PodNetwork
    from kubeling._oci.node import sandboxes
    from kubeling._oci.runtime import OciRuntime

    store, local = ImageStore(), LocalImages(options)
    store.create()
    shared = {
        entry.path: NodeMount(entry.folder, Path(f"/run/shared/{index}"), entry.is_writable, keeps_owner=True)
        for index, entry in enumerate(options.shared)
    }
    mounts = [NodeMount(store.images, IMAGES, is_writable=True), *local.node_mounts, *shared.values()]
    await node.enter_root(programs=("crun", *PROGRAMS), mounts=mounts)
    cgroup = stack.enter_context(cluster_cgroup())
    network = PodNetwork(node, allows_egress=options.allows_egress)
    images = ImageService(node, store, local, environment.pending_work)
    stack.push_async_callback(network.close)
    stack.push_async_callback(images.close)
    targets = {path: mount.target for path, mount in shared.items()}
    await together((network.start(), node.call(sandboxes.prepare_node, targets, NODE_ETC), local.prepare(node)))
    for local_port, service in options.published.items():
        network.publish(service, local_port)
    runtime = OciRuntime(ContainerHost(node, network, environment, logs, cgroup), images)
    stack.push_async_callback(runtime.reset)
    if not cgroup:
        log.info("%s", NOT_ENFORCED)
    if node.ids.is_single:
        log.warning("containers have only the id 0, so none can run as another user: %s", node.ids.advice)
    return runtime
