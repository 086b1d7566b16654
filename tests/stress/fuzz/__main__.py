"""A longer run of the fuzz tests."""

import argparse
import sys

from tests.stress.fuzz.parsers import PARSERS
from tests.stress.fuzz.requests import fuzz_requests
from tests.stress.fuzz.running import fuzz

parser = argparse.ArgumentParser(prog="python -m tests.stress.fuzz", description=__doc__)
parser.add_argument("--inputs", type=int, default=100_000, help="for each parser")
parser.add_argument("--requests", type=int, default=50_000)
parser.add_argument("--seed", type=int, default=1)
args, has_failed = parser.parse_args(), False

for target in (*PARSERS, None):
    name, count = (target.__name__, args.inputs) if target else ("requests", args.requests)
    accepted, faults = fuzz(target, count, args.seed) if target else fuzz_requests(count, args.seed)
    print(f"{name}: {count} inputs, {accepted} accepted, {len(faults)} faults", *faults, sep="\n", flush=True)
    has_failed |= bool(faults)
sys.exit(has_failed)
