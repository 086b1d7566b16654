"""python -m tests.parity check|record [KUBECONFIG] [-k TEXT] [-v]

`record` needs the reference cluster's kubeconfig. `check` without one starts a Kubeling.
"""

import argparse
import contextlib
import sys
from concurrent.futures import ThreadPoolExecutor

import kubeling
from tests.parity import runner
from tests.parity.context import Server


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["check", "record"])
    parser.add_argument("kubeconfig", nargs="?")
    parser.add_argument("-k", default="", metavar="TEXT", help="only scenarios whose name contains TEXT")
    parser.add_argument("-j", type=int, default=6, metavar="N", help="scenarios run side by side")
    parser.add_argument("-v", action="store_true", help="show each difference")
    args = parser.parse_args()

    scenarios, action, failed = runner.load(args.k), getattr(runner, args.action), 0
    with contextlib.ExitStack() as stack:
        server = Server(args.kubeconfig or stack.enter_context(kubeling.Cluster()).kubeconfig)
        if action is runner.record and "kubeling" in runner.Context(server).get("/version").body["gitVersion"]:
            parser.error("recordings come from the reference cluster, never from Kubeling")
        pool = stack.enter_context(ThreadPoolExecutor(args.j))
        problems = pool.map(lambda item: action(server, *item), scenarios.items())
        for name, problem in zip(scenarios, problems, strict=True):
            if problem:
                failed += 1
                print(f"FAIL {name}" + (f"\n{problem}\n" if args.v or action is runner.record else ""), flush=True)
    print(f"parity: {len(scenarios) - failed} passed, {failed} failed")
    return 1 if failed or not scenarios else 0


if __name__ == "__main__":
    sys.exit(main())
