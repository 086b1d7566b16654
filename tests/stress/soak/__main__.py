"""Churns objects of many kinds on `kubeling up`, and checks that nothing grows and nothing acknowledged is lost.

History fills in the first third of the run. The peaks of the last third are compared with those of the second.
"""

import argparse
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from tests.stress.soak.run import soak

# A count is flat if it rises by no more than this part and this much. Watchers come and go at any moment.
_PART, _NOISE = 0.03, 5


def peaks(measurements, key):
    highest = Counter()
    for measurement in measurements:
        highest |= Counter(measurement[key])
    return highest


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.stress.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--round-seconds", type=float, default=5, help="the least time that a round of churn takes")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    args = parser.parse_args()
    print(f"seed {args.seed}", flush=True)
    began, thirds = time.monotonic(), ([], [], [])

    def progress():
        return (time.monotonic() - began) / 60 / args.minutes

    with tempfile.TemporaryDirectory(prefix="soak-") as folder:
        for number, measurement in enumerate(
            soak(Path(folder), lambda _: progress() > 1, args.round_seconds, args.seed)
        ):
            thirds[min(int(3 * progress()), 2)].append(measurement)
            if number % 20 == 0:
                print(f"{progress():4.0%} {measurement['counts']}", flush=True)
    print(f"Nothing was lost in {sum(map(len, thirds))} rounds. Peaks of the second and the last third:")
    before, after = (peaks(third, "counts") for third in thirds[1:])
    for name in after:
        print(f"  {name}: {before[name]:,}, {after[name]:,}")
    print("What grew most:", (peaks(thirds[2], "sizes") - peaks(thirds[1], "sizes")).most_common(20))
    if grown := [name for name in after if after[name] > before[name] * (1 + _PART) + _NOISE]:
        sys.exit(f"Not flat: {'; '.join(grown)}")


if __name__ == "__main__":
    main()
