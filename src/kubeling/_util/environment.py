"""What a cluster is given in place of globals, so that tests can control it."""

from __future__ import annotations

from msgspec import Struct, field

from kubeling._util.clock import Clock
from kubeling._util.offload import CpuOffloader
from kubeling._util.randomness import Randomness
from kubeling._util.tasks import PendingWork, Tasks


class Environment(Struct, frozen=True):
    """The clock, randomness, tasks and thread offload that the parts of one cluster share."""

    clock: Clock = field(default_factory=Clock)
    random: Randomness = field(default_factory=Randomness)
    pending_work: PendingWork = field(default_factory=PendingWork)
    tasks: Tasks = field(default_factory=Tasks)
    offloader: CpuOffloader = field(default_factory=CpuOffloader)
