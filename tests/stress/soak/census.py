"""The `kubeling` command, which on SIGUSR1 also prints what its process holds."""

import asyncio
import gc
import json
import signal
import sys
import threading
from collections import Counter, deque

from kubeling.__main__ import main


def census():
    """It collects no garbage first, since the server would not have either."""
    sizes = Counter()
    # What the server made at its start is frozen, and would not be listed.
    gc.unfreeze()
    for obj in gc.get_objects():
        kind = type(obj)
        sizes[kind.__name__] += 1
        if str(kind.__module__).startswith("kubeling."):
            for name, value in getattr(obj, "__dict__", {}).items():
                if isinstance(value, dict | list | set | deque):
                    sizes[f"{kind.__name__}.{name}"] += len(value)
    counts = {"tasks": len(asyncio.all_tasks()), "threads": threading.active_count()}
    return {"counts": counts | {"Python's allocations": sys.getallocatedblocks()}, "sizes": sizes}


if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, lambda *_: print(json.dumps(census()), flush=True))
    main()
