"""The valid objects that every case starts from, and the routes on which each is tried."""

from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from kubeling._schema import scheme
from tests.differential import patches, values

FOLDER = Path(__file__).with_name("seeds")
NAMESPACE = "differential"

# Once stored, these kinds make a server dial out, refuse other requests or edit the object itself.
NEVER_STORED = {
    "APIService",
    "MutatingWebhookConfiguration",
    "ValidatingAdmissionPolicyBinding",
    "ValidatingWebhookConfiguration",
}
# An apply that creates the object, one by its applier, and one by another manager, without and with force.
APPLIES = ("first-apply", "apply", "rival-apply", "forced-apply")


@cache
def discovery():
    """The entries of each API version."""
    return {
        f"{group}/{version}".lstrip("/"): entries
        for group, versions in scheme.groups().items()
        for version, entries in versions.items()
    }


def creatable_kinds():
    return {
        (api_version, entry["kind"]): entry
        for api_version, entries in discovery().items()
        for entry in entries
        if "/" not in entry["name"] and "create" in entry["verbs"]
    }


@dataclass(frozen=True, eq=False)
class Seed:
    """A valid object, and the name of the file in seeds/ that holds it."""

    object: dict
    file: str

    def __str__(self):
        return f"{self.api_version} {self.kind} {self.name}".strip()

    @property
    def api_version(self):
        return self.object["apiVersion"]

    @property
    def kind(self):
        return self.object["kind"]

    @property
    def name(self):
        return self.object.get("metadata", {}).get("name", "")

    @cached_property
    def entry(self):
        return creatable_kinds()[self.api_version, self.kind]

    @cached_property
    def schema(self):
        return values.named(scheme.schema_name(self.api_version, self.kind))

    @cached_property
    def collection(self):
        root = "/api/v1" if self.api_version == "v1" else f"/apis/{self.api_version}"
        return f"{root}{f'/namespaces/{NAMESPACE}' * self.entry['namespaced']}/{self.entry['name']}"

    @cached_property
    def routes(self):
        """`create`, `table` (a create answered as a row), each sort of update, and each subresource that takes it."""
        if "update" not in self.entry["verbs"]:
            return ["create"]
        if self.kind in NEVER_STORED or not self.name:
            return ["create", "table", *["first-apply"] * bool(self.name)]
        subresources = [
            entry["name"].partition("/")[2]
            for entry in discovery()[self.api_version]
            if entry["name"].startswith(f"{self.entry['name']}/")
            and entry["kind"] == self.kind
            and "update" in entry["verbs"]
        ]
        return ["create", "table", "update", "query", *patches.TYPES, *APPLIES, *subresources]


def unseeded(seeds):
    missing = creatable_kinds().keys() - {(seed.api_version, seed.kind) for seed in seeds}
    return sorted(f"{kind} ({api_version})" for api_version, kind in missing)


def load():
    import yaml

    return [
        Seed(document, file.stem)
        for file in sorted(FOLDER.glob("*.yaml"))
        for document in yaml.load_all(file.read_text(), yaml.CSafeLoader)
        if document
    ]
