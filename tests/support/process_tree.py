"""What Linux tells of a process and all that it has started."""

import contextlib
import re
from pathlib import Path


def descendants(pid):
    """The process, and then those below it, parents first."""
    children = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            children.setdefault(int(stat.read_text().rpartition(")")[2].split()[1]), []).append(int(stat.parent.name))
    found = [pid]
    for parent in found:
        found += children.get(parent, ())
    return found


def proportional_megabytes(roots):
    """The memory of these processes and their descendants. A page that several share is counted once."""
    kilobytes = 0
    for pid in {pid for root in roots for pid in descendants(root)}:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            kilobytes += int(re.search(r"^Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.MULTILINE)[1])
    return kilobytes / 1024
