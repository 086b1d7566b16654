"""What is kept of how a container was started."""

from __future__ import annotations

from msgspec import Struct

from kubeling._apimachinery.objects import Obj
from kubeling._oci.cgroups import ContainerCgroup


class Launch(Struct, frozen=True):
    """The facts about a running container that commands in it, and its stop, depend on."""

    # Its name in the node.
    name: str
    # Its process, as the OCI configuration has it.
    process: Obj
    stop_signal: int
    shares_processes: bool
    cgroup: ContainerCgroup | None
