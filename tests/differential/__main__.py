"""Changes one field at a time in valid objects, and compares Kubeling's answers with those of real Kubernetes.

The objects are in seeds/*.yaml, without a namespace. A `status` in one is where its status updates start from.
Two answers agree when they have the same status code and the same set of causes (field and type), or the same object
with the same managed fields. A change is sent as a create, an update, a patch of each type and an apply.
"""

import argparse
import sys
from collections import defaultdict

from tests.differential import cases, recordings, seed_objects
from tests.differential.answers import DROPPED, difference, difference_in_words
from tests.differential.report import Report
from tests.differential.servers import Reference, kubeling_session

RECORDED_CHANGES_PER_SEED = 5


def arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.differential", description=__doc__)
    parser.add_argument("--file", nargs="+", action="extend", metavar="F", help="only the seeds in seeds/F.yaml")
    parser.add_argument("--kind", nargs="+", action="extend", metavar="K", help="only these kinds, or KIND/NAME")
    parser.add_argument("--route", nargs="+", action="extend", metavar="R", help="only create, update, status ...")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="decides which cases are drawn")
    parser.add_argument("--cases", type=int, metavar="N", help="how many in all (default: 2000, or a few to record)")
    parser.add_argument("--most", type=int, default=30, metavar="N", help="groups to show (default: 30)")
    parser.add_argument("--record", action="store_true", help="keep the answers in recorded/, for pytest to replay")
    parser.add_argument("--record-as", metavar="NAME", help="keep those of any choice of cases in one recording")
    parser.add_argument("--reference", metavar="KUBECONFIG", help="a bare API server that is up and otherwise unused")
    parser.add_argument("-v", action="count", default=0, help="show differences in words; twice, more examples")
    args = parser.parse_args()
    if args.record and (args.kind or args.route):
        parser.error("a recording holds a whole file of seeds: choose with --file")
    return args


def chosen_seeds(args):
    seeds = [seed for seed in seed_objects.load() if not args.file or seed.file in args.file]
    if args.kind:
        wanted = {kind.lower() for kind in args.kind}
        return [seed for seed in seeds if wanted & {seed.kind.lower(), f"{seed.kind}/{seed.name}".lower()}]
    if not args.file and (unseeded := seed_objects.unseeded(seeds)):
        print("No seed:", ", ".join(unseeded))
    return seeds


def usable_routes(seed, reference, report):
    """The routes on which Kubernetes accepts the unchanged seed. On any other, all changes would agree trivially."""
    unchanged = [cases.Case(seed, route) for route in seed.routes]
    routes = set(seed.routes)
    for case, answer in zip(unchanged, reference.answers(unchanged), strict=True):
        if answer["code"] >= 300 and case.route in routes:
            # Some pods are meant to have no use for a subresource.
            if case.route in ("create", "table", "update", "status"):
                report.refused_seeds.append(f"{case}: {'; '.join(answer['words'])[:600]}")
            routes = set() if case.route == "create" else routes - {case.route}
    return routes


def to_record(theirs, ours):
    """The reference's answer. Its messages are kept only where Kubeling's match, to guard against regressions."""
    return {key: value for key, value in theirs.items() if key != "words" or not difference_in_words(theirs, ours)}


def main():
    args, report, recorded = arguments(), Report(), defaultdict(dict)
    seeds = chosen_seeds(args)
    few = sum(len(seed.routes) + RECORDED_CHANGES_PER_SEED for seed in seeds)
    with Reference(args.reference) as reference, kubeling_session() as session:
        for seed, drawn in cases.draw(seeds, args.seed, args.cases or (few if args.record else 2000)).items():
            routes = usable_routes(seed, reference, report) & set(args.route or seed.routes)
            if drawn := [case for case in drawn if case.route in routes]:
                for case, theirs, ours in zip(drawn, reference.answers(drawn), session.answers(drawn), strict=True):
                    report.add(case, theirs, ours)
                    # A recording guards against regressions. The report has what disagrees.
                    if (args.record or args.record_as) and theirs["code"] != DROPPED and not difference(theirs, ours):
                        recorded[args.record_as or seed.file].setdefault(seed, []).append(
                            (case, to_record(theirs, ours))
                        )
    for name, answered in recorded.items():
        recordings.write(name, answered)
    print(*report.lines(args.v, args.most), sep="\n")
    return 1 if report.refused_seeds or report.disagreements or not report.cases else 0


if __name__ == "__main__":
    sys.exit(main())
