"""Runs the benchmarks that are named. Each is also a module with flags of its own: python -m benchmarks.scale -h"""

import argparse
import subprocess
import sys

from benchmarks import comparison, containers, explore, growth, plan, scale, stores, testkit, toolkit

REPORTS = {
    "comparison": comparison.report,
    "containers": containers.report,
    "scale": lambda _runs: scale.report(),
    "growth": growth.report,
    "stores": stores.report,
    "testkit": testkit.report,
    "explore": explore.report,
    "toolkit": lambda _runs: toolkit.report(),
    "plan": plan.report,
}

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("names", nargs="*", metavar="NAME", help=f"all, or of {', '.join(REPORTS)} (default: comparison)")
parser.add_argument("--runs", type=int, default=3)
args = parser.parse_args()
if unknown := set(args.names) - {"all", *REPORTS}:
    parser.error(f"no benchmark is named {unknown.pop()}")
names = [*REPORTS] if "all" in args.names else args.names or ["comparison"]
if len(names) == 1:
    REPORTS[names[0]](args.runs)
else:
    # Some measure clusters in their own process, which must not have another's memory or settings.
    for name in names:
        subprocess.run([sys.executable, "-m", "benchmarks", name, "--runs", str(args.runs)], check=True)
        print(flush=True)
