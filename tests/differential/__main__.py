"""Changes one field at a time in valid objects, and compares Kubeling's answers with those of real Kubernetes.

The objects are in seeds/*.yaml, without a namespace. A `status` in one is where its status updates start from.
"""

import argparse
import sys

from tests.differential import cases, catalog
from tests.differential.report import Report
from tests.differential.servers import Reference, kubeling_session


def arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.differential", description=__doc__)
    parser.add_argument("--kind", nargs="+", action="extend", metavar="K", help="only these kinds, or KIND/NAME")
    parser.add_argument("--route", nargs="+", action="extend", metavar="R", help="only create, update, status ...")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="decides which cases are drawn")
    parser.add_argument("--cases", type=int, default=2000, metavar="N", help="how many in all (default: 2000)")
    parser.add_argument("--most", type=int, default=30, metavar="N", help="groups to show (default: 30)")
    parser.add_argument("--reference", metavar="KUBECONFIG", help="a bare API server that is up and otherwise unused")
    parser.add_argument("-v", action="count", default=0, help="show differences in words; twice, more examples")
    return parser.parse_args()


def main():
    args, report, refused = arguments(), Report(), False
    chosen = catalog.load()
    if args.kind:
        wanted = {each.lower() for each in args.kind}
        chosen = [seed for seed in chosen if wanted & {seed.kind.lower(), f"{seed.kind}/{seed.name}".lower()}]
    elif unseeded := catalog.creatable_kinds().keys() - {(seed.api_version, seed.kind) for seed in chosen}:
        print("No seed:", ", ".join(sorted(f"{kind} ({api_version})" for api_version, kind in unseeded)))

    with Reference(args.reference) as reference, kubeling_session() as ours:
        for seed, drawn in cases.draw(chosen, args.seed, args.cases).items():
            unchanged = [cases.Case(seed, route) for route in seed.routes]
            # Changes to what is already refused would all agree for one reason.
            routes = set(args.route or seed.routes)
            for case, answer in zip(unchanged, reference.answers(unchanged), strict=True):
                if answer["code"] >= 300 and case.route in routes:
                    print(f"Kubernetes refuses the seed: {case}: {'; '.join(answer['words'])[:600]}")
                    routes, refused = set() if case.route == "create" else routes - {case.route}, True
            if drawn := [case for case in drawn if case.route in routes]:
                for compared in zip(drawn, reference.answers(drawn), ours.answers(drawn), strict=True):
                    report.add(*compared)
    print(*report.lines(args.v, args.most), sep="\n")
    return 1 if refused or report.disagreements or not report.cases else 0


if __name__ == "__main__":
    sys.exit(main())
