"""Derives src/kubeling/_schema/data/v1_34/table.json from a running reference cluster: `make table`.

The table holds facts only, and no description text:

- groups:  what discovery lists, in the server's order
- kinds:   the schema of each apiVersion/kind
- schemas: the OpenAPI v3 schemas, and like ones for the few wire types that OpenAPI leaves out
- layouts: for each struct, its fields in order, as name: [Go type, flags, protobuf numbers]. The flags are
           `p` (a pointer), `e` (left out when empty), `z` (left out when zero, even as a struct) and `w` (its
           list is wrapped in a message). A field of an embedded struct has the embedding's number before its own.
"""

from __future__ import annotations

import json
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from go_types import MAP, POINTER, SLICE, STRUCT, GoProgram

TABLE = Path(__file__).parent.parent / "src/kubeling/_schema/data/v1_34/table.json"
UNPUBLISHED_KINDS = {
    "admission.k8s.io/v1": ("io.k8s.api.admission.v1", "AdmissionReview"),
    "apidiscovery.k8s.io/v2": ("io.k8s.api.apidiscovery.v2", "APIGroupDiscovery"),
    "meta.k8s.io/v1": (
        "io.k8s.apimachinery.pkg.apis.meta.v1",
        "CreateOptions GetOptions ListOptions PatchOptions UpdateOptions",
    ),
    "v1": (
        "io.k8s.api.core.v1",
        "NodeProxyOptions PodAttachOptions PodExecOptions PodLogOptions PodPortForwardOptions PodProxyOptions "
        "PodStatusResult RangeAllocation SerializedReference ServiceProxyOptions",
    ),
}
SCALARS = {
    1: {"type": "boolean"},
    5: {"type": "integer", "format": "int32"},
    6: {"type": "integer", "format": "int64"},
    24: {"type": "string"},
}
BYTE = 8
WRAPPED_LISTS = ("v1.ExtraValue", "v1.Verbs")


def without_descriptions(schema: dict[str, Any]) -> dict[str, Any]:
    facts = {key: value for key, value in schema.items() if key != "description"}
    if "properties" in facts:
        facts["properties"] = {name: without_descriptions(child) for name, child in facts["properties"].items()}
    for key in ("items", "additionalProperties"):
        if isinstance(facts.get(key), dict):
            facts[key] = without_descriptions(facts[key])
    return facts


def openapi_name(go_name: str) -> str:
    host, _, rest = go_name.partition("/")
    return ".".join([*reversed(host.split(".")), rest.replace("/", ".")])


def json_fields(
    program: GoProgram, struct: int, outer: tuple[int, ...] = ()
) -> Iterator[tuple[str, int, list[str], tuple[int, ...]]]:
    """Each field's name, type, JSON options and protobuf numbers, with embedded structs flattened."""
    for field in program.fields(struct):
        name, *options = field.tags.get("json", "-").split(",")
        has_number = "protobuf" in field.tags and program.name(struct) != "v1.TypeMeta"
        numbers = (*outer, int(field.tags["protobuf"].split(",")[1])) if has_number else ()
        if not name:
            yield from json_fields(program, field.type, numbers)
        elif name != "-":
            yield name, field.type, options, numbers


def layout(program: GoProgram, struct: int) -> Iterator[tuple[str, list[Any]]]:
    for name, type_, options, numbers in json_fields(program, struct):
        go_name = program.name(type_).removeprefix("*")
        flags = {
            "p": program.kind(type_) == POINTER,
            "e": "omitempty" in options,
            "z": "omitzero" in options,
            "w": go_name.endswith(WRAPPED_LISTS),
        }
        yield name, [go_name, "".join(flag for flag, holds in flags.items() if holds), list(numbers)]


def describe(program: GoProgram, type_: int, schemas: dict[str, Any]) -> dict[str, Any]:
    """A schema for a Go type. Structs that `schemas` lacks are added to it."""
    kind = program.kind(type_)
    if kind == STRUCT:
        name = openapi_name(program.full_name(type_))
        if name not in schemas:
            fields = {
                json_name: describe(program, inner, schemas) for json_name, inner, *_ in json_fields(program, type_)
            }
            schemas[name] = {"type": "object", "properties": fields}
        return {"$ref": f"#/components/schemas/{name}"}
    if kind == POINTER:
        return describe(program, program.element(type_), schemas)
    if kind == MAP:
        return {"type": "object", "additionalProperties": describe(program, program.element(type_), schemas)}
    if kind != SLICE:
        return dict(SCALARS[kind])
    if program.kind(program.element(type_)) == BYTE:
        return {"type": "string", "format": "byte"}
    return {"type": "array", "items": describe(program, program.element(type_), schemas)}


def published_kinds(schemas: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for name, schema in schemas.items():
        kinds = schema.get("x-kubernetes-group-version-kind", [])
        if ".meta.v1." in name and kinds:
            yield f"meta.k8s.io/v1/{kinds[0]['kind']}", name
        elif kinds:
            yield "{group}/{version}/{kind}".format(**kinds[0]).lstrip("/"), name


def groups(get: Callable[[str], Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    yield "", {"v1": get("/api/v1")["resources"]}
    for group in get("/apis")["groups"]:
        versions = group["versions"]
        yield (
            group["name"],
            {version["version"]: get(f"/apis/{version['groupVersion']}")["resources"] for version in versions},
        )


def one_line_each(entries: dict[str, Any]) -> str:
    lines = (f"{json.dumps(key)}:{json.dumps(value, separators=(',', ':'))}" for key, value in entries.items())
    return "{\n" + ",\n".join(lines) + "\n}"


def main(programs: Path, kubeconfig: str) -> None:
    def get(path: str) -> Any:
        command = [programs / "kubectl", "--kubeconfig", kubeconfig, "get", "--raw", path]
        return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)

    schemas: dict[str, Any] = {}
    for document in get("/openapi/v3")["paths"].values():
        for name, schema in get(document["serverRelativeURL"]).get("components", {}).get("schemas", {}).items():
            schemas[name] = without_descriptions(schema)
    program = GoProgram(programs / "kube-apiserver")
    structs = {openapi_name(name): address for name, address in program.structs().items()}
    kinds = dict(published_kinds(schemas))
    for api_version, (package, names) in UNPUBLISHED_KINDS.items():
        for kind in names.split():
            kinds[f"{api_version}/{kind}"] = f"{package}.{kind}"
            describe(program, structs[f"{package}.{kind}"], schemas)
    schemas, kinds = dict(sorted(schemas.items())), dict(sorted(kinds.items()))
    layouts = {name: dict(layout(program, structs[name])) for name in schemas if "properties" in schemas[name]}
    for name, fields in layouts.items():
        if fields.keys() != schemas[name]["properties"].keys():
            sys.exit(f"{name}: the program and its OpenAPI disagree on the fields")
    sections = {"groups": dict(groups(get)), "kinds": kinds, "schemas": schemas, "layouts": layouts}
    TABLE.write_text(
        "{\n" + ",\n".join(f'"{key}":{one_line_each(section)}' for key, section in sections.items()) + "\n}\n"
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
