"""python -m tests.parity check|record [KUBECONFIG] [--containers] [-k TEXT] [-v]

`record` needs the reference cluster's kubeconfig, or with --containers the reference node's.
`check` without one starts a Kubeling.
"""

import argparse
import contextlib
import sys

import kubeling
from tests.parity import runner
from tests.parity.context import Server


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["check", "record"])
    parser.add_argument("kubeconfig", nargs="?")
    parser.add_argument("--containers", action="store_true", help="the scenarios of pods on a node")
    parser.add_argument("-k", metavar="TEXT", action="append", help="only scenarios whose name contains a TEXT")
    parser.add_argument("-j", type=int, default=6, metavar="N", help="scenarios run side by side")
    parser.add_argument("-v", action="store_true", help="show each difference")
    args = parser.parse_args()

    scenarios = runner.load(*args.k or (), folder=runner.CONTAINERS if args.containers else runner.FOLDER)
    action, failed = getattr(runner, args.action), 0
    with contextlib.ExitStack() as stack:
        server = Server(args.kubeconfig or stack.enter_context(kubeling.Cluster()).kubeconfig)
        if action is runner.record and "kubeling" in runner.Context(server).get("/version").body["gitVersion"]:
            parser.error("recordings come from the reference cluster, never from Kubeling")
        for name, problem in runner.run_all(action, server, scenarios, args.j):
            if problem:
                failed += 1
                print(f"FAIL {name}" + (f"\n{problem}\n" if args.v or action is runner.record else ""), flush=True)
    print(f"parity: {len(scenarios) - failed} passed, {failed} failed")
    return 1 if failed or not scenarios else 0


if __name__ == "__main__":
    sys.exit(main())
