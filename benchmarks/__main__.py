"""Gives Kubeling and real Kubernetes the same work in one run, and prints the medians and their ratios."""

import argparse
import asyncio
import statistics

from benchmarks import plan, stores, subjects, testkit, toolkit, workloads
from kubeling._core.loop_thread import new_event_loop


def shown(row, value):
    return f"{value:.0f} MB" if "emory" in row else f"{value:.3g} s"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--start-only", action="store_true", help="only the cold start and idle memory")
    args = parser.parse_args()

    runs = {subjects.reference: [], subjects.kubeling: []}
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        for _ in range(args.runs):
            for subject, figures in runs.items():
                figures.append(runner.run(workloads.measure(subject, args.start_only)))
    print("| Work | Reference | Kubeling | Times better |\n| --- | ---: | ---: | ---: |")
    for row in runs[subjects.reference][0]:
        theirs, ours = (statistics.median(each[row] for each in figures) for figures in runs.values())
        print(f"| {row} | {shown(row, theirs)} | {shown(row, ours)} | {theirs / ours:.1f} |")
    if not args.start_only:
        print()
        testkit.report(args.runs)
        print()
        stores.report(args.runs)
        print()
        toolkit.report()
        print()
        plan.report(args.runs)


if __name__ == "__main__":
    main()
