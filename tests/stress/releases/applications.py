"""The applications of the trial, each in three releases: the first, a changed one, and one that fails."""

import copy
import gzip
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from tests.support.programs import manifest, program
from tests.toolkit.objects import config

CHART = Path(__file__).with_name("chart")


@dataclass
class Application:
    """`order` has, for some of the steps, the names that the step must write in that order."""

    namespace: str
    first: list
    changed: list
    failing: list
    order: dict = field(default_factory=dict)


class Loader(yaml.CSafeLoader):
    """PyYAML has no type for a lone `=`, which Prometheus' schemas have."""


Loader.add_constructor("tag:yaml.org,2002:value", Loader.construct_scalar)


def objects_in(text):
    documents = filter(None, yaml.load_all(text, Loader))
    return [obj for document in documents for obj in document.get("items", [document])]


def chart(namespace):
    """Its failing release has changed the Deployment by the time that a hook fails."""

    def rendered(values):
        command = [program("helm"), "template", "shop", CHART, "--kubeconfig=/dev/null", "--set", values]
        return objects_in(subprocess.run(command, check=True, capture_output=True, text=True).stdout)

    order = {
        "install": ["migrator", "migrate", "web"],
        "change": ["migrator", "migrate", "web", "smoke"],
        "fail": ["migrate", "web", "smoke", "revert", "web"],
        "undo": ["revert", "web"],
        "delete": ["export", "web"],
    }
    values = "image=shop:1", "image=shop:2,banner=false", "image=shop:3,queue=true,smoke=1"
    return Application(namespace, *map(rendered, values), order)


def published(name, namespace):
    """Each later release changes every Deployment, adds an object and drops one. In the last, one cannot roll out."""
    first = objects_in(gzip.decompress(manifest(f"{name}.yaml.gz").read_bytes()))
    changed = _next_release(first, 2, namespace)
    failing = _next_release(changed, 3, namespace)
    broken = next(obj for obj in failing if obj["kind"] == "Deployment")["spec"]
    broken["progressDeadlineSeconds"] = 5
    broken["template"]["metadata"].setdefault("annotations", {})["kubeling.dev/behaviour"] = "image-pull-error=true"
    return Application(namespace, first, changed, failing)


def _next_release(objects, number, namespace):
    dropped = next(obj for obj in objects if obj["kind"] == "RoleBinding")
    objects = [copy.deepcopy(obj) for obj in objects if obj is not dropped]
    for deployment in (obj for obj in objects if obj["kind"] == "Deployment"):
        container = deployment["spec"]["template"]["spec"]["containers"][0]
        container["image"] = f"registry.example.com/{container['name']}:{number}"
        container.setdefault("env", []).append({"name": f"RELEASE_{number}", "value": "on"})
    return [*objects, config(f"release-{number}", namespace=namespace)]
