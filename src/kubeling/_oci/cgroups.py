"""Limits on containers' memory and CPU, where systemd has delegated a cgroup of version 2 to this process."""

from __future__ import annotations

import contextlib
import io
import os
import secrets
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

from kubeling._apimachinery.objects import Obj, dig
from kubeling._apimachinery.quantity import Quantity
from kubeling._apimachinery.resources import PODS, Ref
from kubeling._controller_runtime.controller import Controller, ReconcileContext
from kubeling._controller_runtime.informer import never
from kubeling._helpers.pods import containers_of
from kubeling._util.log import log

NOT_ENFORCED = (
    "Limits on CPU and memory are not enforced, since no cgroup is delegated to Kubeling. To have them, start it with "
    "`systemd-run --user --scope -p Delegate=yes`"
)
# Only a cgroup with no process in it can limit its children, so those of the delegated one move to this child.
_LEAF = "kubeling-processes"
_CONTROLLERS = ("memory", "cpu")
_PERIOD, _LEAST_QUOTA = 100_000, 1000


class ContainerCgroup:
    """The cgroup of one attempt at a container."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir()
        self._folder = folder

    def open_members(self) -> io.FileIO:
        """The file to which a process's ID is written to move it here, with the rights of whoever opened it."""
        return io.FileIO(self._folder / "cgroup.procs", "w")

    def limit(self, pod: Obj, spec: Obj) -> None:
        for name, value in cgroup_settings(pod, spec).items():
            # Those for swap and for CPU are there only if the kernel counts the one, and the other is delegated.
            if (self._folder / name).exists():
                (self._folder / name).write_text(value)

    def has_run_out_of_memory(self) -> bool:
        return "oom_kill 0" not in (self._folder / "memory.events").read_text().splitlines()

    def remove(self) -> None:
        with contextlib.suppress(OSError):
            self._folder.rmdir()


def cgroup_settings(pod: Obj, spec: Obj) -> dict[str, str]:
    """A container with no limit of its own has its pod's, if that has one."""
    limits = {**dig(pod, "spec", "resources", "limits", default={}), **dig(spec, "resources", "limits", default={})}
    memory, cpu = Quantity.parse(limits.get("memory", "0")).value, Quantity.parse(limits.get("cpu", "0")).millis
    shares = Quantity.parse(dig(spec, "resources", "requests", "cpu", default="0")).millis * 1024 // 1000
    return {
        "memory.max": str(min(memory, 1 << 62) or "max"),
        "memory.swap.max": "0",
        "memory.oom.group": "1",
        "cpu.max": f"{min(max(cpu * _PERIOD // 1000, _LEAST_QUOTA), 1 << 40) if cpu else 'max'} {_PERIOD}",
        # Shares go from 2 to 262,144, and weights from 1 to 10,000.
        "cpu.weight": str(1 + (min(max(shares, 2), 262_144) - 2) * 9999 // 262_142),
    }


def delegated_cgroup(membership: str, root: Path) -> Path | None:
    """The cgroup that this process may manage, by the text of /proc/self/cgroup. To be writable is not enough."""
    paths = [line.removeprefix("0::/") for line in membership.splitlines() if line.startswith("0::/")]
    for folder in (root / path.removesuffix(f"/{_LEAF}") for path in paths):
        with contextlib.suppress(OSError):
            can_limit = "memory" in (folder / "cgroup.controllers").read_text().split()
            if can_limit and os.access(folder, os.W_OK) and _is_delegated(folder):
                return folder
    return None


def _is_delegated(folder: Path) -> bool:
    """Only systemd knows. The mark that it leaves on such a cgroup is missing from those of a user's own manager."""
    if folder.suffix not in (".scope", ".service"):
        return False
    manager = "--user" if any(parent.name.startswith("user@") for parent in folder.parents) else "--system"
    command = ["systemctl", manager, "show", "--property=Delegate", "--", folder.name]
    return subprocess.run(command, capture_output=True, check=False).stdout.strip() == b"Delegate=yes"


@contextlib.contextmanager
def cluster_cgroup() -> Iterator[Path | None]:
    """A new cgroup for one cluster's containers, or None if none is delegated."""
    if not (delegated := delegated_cgroup(Path("/proc/self/cgroup").read_text(), Path("/sys/fs/cgroup"))):
        yield None
        return
    (delegated / _LEAF).mkdir(exist_ok=True)
    while pids := (delegated / "cgroup.procs").read_text().split():
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                (delegated / _LEAF / "cgroup.procs").write_text(pid)
    (folder := delegated / f"kubeling-{secrets.token_hex(4)}").mkdir()
    try:
        available = set((delegated / "cgroup.controllers").read_text().split()).intersection(_CONTROLLERS)
        for parent in (delegated, folder):
            (parent / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in available))
        if "cpu" not in available:
            log.warning("limits on CPU are not enforced, since systemd has delegated only the memory controller")
        yield folder
    finally:
        for path, _, _ in os.walk(folder, topdown=False):
            with contextlib.suppress(OSError):
                Path(path).rmdir()


class UnenforcedLimits:
    """Says in an event of each pod that has limits that they do not hold."""

    def __init__(self) -> None:
        self._enqueue: Callable[[Ref], None] = lambda _: None

    def report(self, pod: Obj) -> None:
        holders = (pod["spec"], *containers_of(pod["spec"]))
        if any(dig(holder, "resources", "limits", name) for holder in holders for name in _CONTROLLERS):
            self._enqueue(PODS.ref(pod))

    def controller(self) -> Controller:
        async def record(pod: Obj, ctx: ReconcileContext) -> None:
            ctx.events.normal(pod, "LimitsNotEnforced", NOT_ENFORCED)

        def subscribe(enqueue: Callable[[Ref], None]) -> None:
            self._enqueue = enqueue

        return Controller("limits", PODS, record, predicate=never, source=subscribe, component="kubeling")
