"""A long trial of three replicas on three members of etcd, under kills and pauses drawn at random."""

import argparse
import random
import tempfile
import time
from pathlib import Path

from tests.stress.high_availability.trial import run_trial


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.stress.high_availability", description=__doc__)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    args = parser.parse_args()
    choose = random.Random(args.seed)
    print(f"seed {args.seed}", flush=True)

    def disrupt(trial):
        replicas, members = trial.replicas, trial.etcd.members
        blows = [
            lambda: trial.kill(choose.choice(replicas)),
            lambda: trial.kill(trial.leading_member()),
            lambda: trial.kill(choose.choice(replicas), choose.choice(members)),
            lambda: trial.kill(*choose.sample(members, choose.choice((2, 3)))),
            # Some of these outlast the Lease.
            lambda: trial.pause(choose.choice(replicas), choose.uniform(1, 15)),
            lambda: trial.pause(trial.leading_member(), choose.uniform(0, 3)),
            lambda: trial.pause(choose.choice(members), choose.uniform(0, 8)),
        ]
        deadline = time.monotonic() + 60 * args.minutes
        while time.monotonic() < deadline:
            choose.choice(blows)()

    with tempfile.TemporaryDirectory(prefix="trial-") as folder:
        counts = run_trial(Path(folder), disrupt, args.seed)
    print("No fault was found:", ", ".join(f"{count} {name}" for name, count in counts.items()))


if __name__ == "__main__":
    main()
