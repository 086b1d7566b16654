"""Type-checks a ValidatingAdmissionPolicy's expressions against the kinds that it names, and reports in its status."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from kubeling._apimachinery.api import Discovery, PatchType, WriteOptions
from kubeling._apimachinery.objects import Obj, dig, generation_of, uid_of, without_empty
from kubeling._apimachinery.resources import CUSTOM_RESOURCE_DEFINITIONS, POLICIES, Ref, Resource, qualified_kind
from kubeling._controller_runtime.controller import Controller, ReconcileContext
from kubeling._schema import scheme

if TYPE_CHECKING:
    from kubeling._schema.cel.types import Type

_MAX_KINDS = 10
_OPTIONS = WriteOptions(field_manager="validatingadmissionpolicy-status", force=True)


async def _check_types(policy: Obj, ctx: ReconcileContext) -> None:
    if dig(policy, "status", "observedGeneration", default=0) >= generation_of(policy):
        return
    spec, discovery = policy["spec"], await ctx.api.discover()
    objects = {resource: await _type_of(resource, ctx) for resource in _resources_named(spec, discovery)}
    kind = spec.get("paramKind")
    source = kind and discovery.for_kind(kind["apiVersion"], kind["kind"])
    warnings = list(_warnings(spec, objects, await _type_of(source, ctx) if source else None))
    checked = {"observedGeneration": generation_of(policy), "typeChecking": without_empty(expressionWarnings=warnings)}
    applied = POLICIES.typed(metadata={"name": ctx.ref.name, "uid": uid_of(policy)}, status=checked)
    await ctx.api.patch(ctx.ref, applied, PatchType.APPLY, subresource="status", options=_OPTIONS)


def _resources_named(spec: Obj, discovery: Discovery) -> list[Resource]:
    """A rule with a wildcard or a subresource names no resource."""
    known = {gvr.resource[:3]: gvr.resource for gvr in discovery.resources}
    named = (
        known[gvr]
        for rule in spec["matchConstraints"]["resourceRules"]
        for gvr in itertools.product(*(sorted(rule[key]) for key in ("apiGroups", "apiVersions", "resources")))
        if gvr in known
    )
    return sorted(list(dict.fromkeys(named))[:_MAX_KINDS], key=lambda kind: (kind.group, kind.version, kind.kind))


async def _type_of(resource: Resource, ctx: ReconcileContext) -> Type | None:
    from kubeling._schema.cel.schemas import CelSchema
    from kubeling._schema.structural.schema import complete_schema

    if name := scheme.schema_name(resource.api_version, resource.kind):
        schema = scheme.schema(name)
    else:
        definition = await ctx.api.get(Ref(CUSTOM_RESOURCE_DEFINITIONS, "", str(resource)))
        version = next(entry for entry in definition["spec"]["versions"] if entry["name"] == resource.version)
        schema = complete_schema(version["schema"]["openAPIV3Schema"])
    return CelSchema(schema, resource.kind).type


def _warnings(spec: Obj, objects: Mapping[Resource, Type | None], params: Type | None) -> Iterator[Obj]:
    from kubeling._schema.cel.admission_env import CelEnvironment
    from kubeling._schema.cel.ast import CompileError
    from kubeling._schema.cel.types import DYN

    scopes = {}
    for resource, type_ in objects.items():
        scope = CelEnvironment(object=type_ or DYN, params=(params or DYN) if "paramKind" in spec else None)
        for variable in spec.get("variables") or ():
            scope = scope.with_variable(variable["name"], variable["expression"])
        scopes[qualified_kind(resource.api_version, resource.kind)] = scope

    def errors(source: str) -> Iterator[str]:
        for kind, scope in scopes.items():
            try:
                scope.compile(source)
            except CompileError as error:
                yield f"{kind}: {error}\n"

    for index, validation in enumerate(spec.get("validations", ())):
        for key in ("expression", "messageExpression"):
            if key in validation and (warning := "\n".join(errors(validation[key]))):
                yield {"fieldRef": f"spec.validations[{index}].{key}", "warning": warning}


POLICY_STATUS_CONTROLLER = Controller("validatingadmissionpolicy-status", resource=POLICIES, reconcile=_check_types)
