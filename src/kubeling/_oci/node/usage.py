"""Measures containers by their processes, which needs no cgroup."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path
from typing import NamedTuple

from kubeling._oci.node import containers


class ProcessUsage(NamedTuple):
    """The CPU time of a container's processes and of those that they have waited for, and their memory."""

    cpu_seconds: float
    memory_bytes: int


def sample() -> dict[str, ProcessUsage]:
    samples = {}
    for name, pids in containers.processes().items():
        ticks = kibibytes = 0
        for pid in pids:
            with contextlib.suppress(OSError, IndexError):
                ticks += sum(map(int, Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[11:15]))
                # A page that processes share counts for each in part.
                kibibytes += int(re.findall(rb"\nPss: *(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_bytes())[0])
        samples[name] = ProcessUsage(ticks / os.sysconf("SC_CLK_TCK"), kibibytes * 1024)
    return samples
