"""Gives Kubeling and real Kubernetes the same work in one run, and prints the medians and their ratios."""

import argparse
import asyncio
import statistics
from pathlib import Path

from benchmarks import subjects, workloads
from benchmarks.chart import chart
from kubeling._util.loop_thread import new_event_loop


def shown(row, value):
    return f"{value:.0f} MB" if "emory" in row else f"{value:.3g} s"


def shown_aim(aim, ratio):
    """An aim that is not met is in bold."""
    return str(aim) if ratio >= aim else f"**{aim}**"


def print_ratios(reference_runs, kubeling_runs, aims):
    """Prints the table of each row's medians, in the order of `aims`, and returns their ratios."""
    ratios = {}
    print("| Work | Reference | Kubeling | Times better | Aim |\n| --- | ---: | ---: | ---: | ---: |")
    for row in sorted(reference_runs[0], key=list(aims).index):
        theirs, ours = (statistics.median(run[row] for run in runs) for runs in (reference_runs, kubeling_runs))
        ratios[row] = theirs / ours
        aim = shown_aim(aims[row], ratios[row])
        print(f"| {row} | {shown(row, theirs)} | {shown(row, ours)} | {ratios[row]:.1f} | {aim} |")
    return ratios


def report(runs, start_only=False, chart_file=None):
    figures = {subjects.reference: [], subjects.kubeling: []}
    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        for _ in range(runs):
            for subject, measured in figures.items():
                measured.append(runner.run(workloads.measure(subject, start_only)))
    ratios = print_ratios(*figures.values(), workloads.AIMS)
    if chart_file:
        chart_file.write_text(chart(ratios))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.comparison", description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--start-only", action="store_true", help="only the cold start and idle memory")
    parser.add_argument("--chart", dest="chart_file", type=Path, metavar="FILE", help="draw the ratios too, as SVG")
    report(**vars(parser.parse_args()))


if __name__ == "__main__":
    main()
