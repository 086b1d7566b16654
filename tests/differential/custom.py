"""The differential tester, for objects of custom kinds.

Each file has CustomResourceDefinitions, objects of their kinds, or both.
"""

import argparse
import contextlib
import sys
from dataclasses import dataclass
from pathlib import Path

import yaml

import kubeling
from kubeling._schema.structural.schema import complete_schema
from tests.differential import cases
from tests.differential.report import Report
from tests.differential.seed_objects import APPLIES, Seed
from tests.differential.servers import Session
from tests.parity.context import Context, Server
from tests.support.reference import reference_cluster

DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


@dataclass(frozen=True, eq=False)
class CustomSeed(Seed):
    """A valid object of a custom kind, with its definition and the version that it is in."""

    definition: dict
    version: dict

    @property
    def entry(self):
        spec = self.definition["spec"]
        return {"name": spec["names"]["plural"], "namespaced": spec["scope"] == "Namespaced"}

    @property
    def routes(self):
        status = ["status"] * ("status" in self.version.get("subresources", ()))
        return ["create", "table", "update", "query", "json", "merge", *APPLIES, *status]

    @property
    def schema(self):
        return complete_schema(self.version["schema"]["openAPIV3Schema"])


def seeds_in(documents):
    kinds = {
        (f"{document['spec']['group']}/{version['name']}", document["spec"]["names"]["kind"]): (document, version)
        for document in documents
        if document["kind"] == "CustomResourceDefinition"
        for version in document["spec"]["versions"]
    }
    for document in documents:
        if found := kinds.get((document["apiVersion"], document["kind"])):
            document["metadata"].pop("namespace", None)
            yield CustomSeed(document, "custom", *found)


@contextlib.contextmanager
def defined(kubeconfig, seeds):
    client = Context(Server(kubeconfig))
    definitions = {seed.definition["metadata"]["name"]: seed for seed in seeds}
    with contextlib.closing(Session(kubeconfig)) as session:
        try:
            for seed in definitions.values():
                client.create(DEFINITIONS, seed.definition)
                client.until(lambda: client.get(seed.collection).code == 200)  # noqa: B023
            yield session
        finally:
            for name in definitions:
                client.delete(f"{DEFINITIONS}/{name}")
                client.gone(f"{DEFINITIONS}/{name}")


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.differential.custom", description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, default=[Path(__file__).with_suffix(".yaml")])
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="decides which cases are drawn")
    parser.add_argument("--cases", type=int, default=2000, metavar="N", help="at most this many (default: 2000)")
    parser.add_argument("--reference", metavar="KUBECONFIG", help="a bare API server that is up and otherwise unused")
    parser.add_argument("-v", action="count", default=0, help="show differences in words; twice, more examples")
    args, report = parser.parse_args(), Report()
    documents = [
        document for file in args.files for document in yaml.load_all(file.read_text(), yaml.CSafeLoader) if document
    ]
    seeds = list(seeds_in(documents))
    with contextlib.ExitStack() as stack:
        reference = args.reference or stack.enter_context(reference_cluster("none"))
        ours = stack.enter_context(kubeling.Cluster(nodes=0, controllers="")).kubeconfig
        sessions = [stack.enter_context(defined(kubeconfig, seeds)) for kubeconfig in (reference, ours)]
        for seed in seeds:
            drawn = cases.cases_of(seed, args.seed)[: max(args.cases // len(seeds), 1)]
            for compared in zip(drawn, *(session.answers(drawn) for session in sessions), strict=True):
                report.add(*compared)
    print(*report.lines(args.v, 30), sep="\n")
    return 1 if report.disagreements or not report.cases else 0


if __name__ == "__main__":
    sys.exit(main())
