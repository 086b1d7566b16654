"""Derives src/kubeling/_schema/data/v1_34/roles.json from a reference cluster: `derive_roles.py BIN KUBECONFIG`.

The file holds the default roles and bindings, one a line, without the label and the annotation that all of them have.
The cluster's controllers must be running, so that the aggregated roles are filled in, and it must have no other role
that adds to them.
"""

from __future__ import annotations

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

ROLES = Path(__file__).parent.parent / "src/kubeling/_schema/data/v1_34/roles.json"
MARK = "kubernetes.io/bootstrapping"


def facts(obj: dict[str, Any]) -> dict[str, Any]:
    metadata = {key: obj["metadata"][key] for key in ("name", "namespace") if key in obj["metadata"]}
    if labels := {key: value for key, value in obj["metadata"]["labels"].items() if key != MARK}:
        metadata["labels"] = labels
    return {"metadata": metadata} | {key: obj[key] for key in obj if key not in ("apiVersion", "kind", "metadata")}


def section(kubectl: list[str], plural: str) -> str:
    path = f"/apis/rbac.authorization.k8s.io/v1/{plural}?labelSelector={MARK}"
    items = json.loads(subprocess.check_output([*kubectl, "get", "--raw", path]))["items"]
    lines = ",\n".join(json.dumps(facts(item), separators=(",", ":")) for item in items)
    return f'"{plural}":[\n{lines}\n]'


if __name__ == "__main__":
    plurals = ("clusterroles", "clusterrolebindings", "roles", "rolebindings")
    kubectl = [f"{sys.argv[1]}/kubectl", "--kubeconfig", sys.argv[2]]
    ROLES.write_text("{\n" + ",\n".join(section(kubectl, plural) for plural in plurals) + "\n}\n")
