"""Tunes the interpreter, which is the command's own, and then loads the command."""

import gc
import sys

# Objects hold no cycles and live long, so frequent passes over them would find nothing, and only pause requests.
GC_THRESHOLDS = 100_000, 2, 2000


def main() -> None:
    gc.set_threshold(*GC_THRESHOLDS)
    # SQLite's thread needs the interpreter for a moment several times in each commit, and would wait 5 ms each time.
    sys.setswitchinterval(0.0002)

    from kubeling._cli.main import main as run_command

    run_command()


if __name__ == "__main__":
    main()
