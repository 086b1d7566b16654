"""The CEL variables of webhook match conditions and admission policies."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache

from kubeling._schema.cel.ast import CompileError
from kubeling._schema.cel.library.authorization import AUTHORIZER_TYPES
from kubeling._schema.cel.program import Program
from kubeling._schema.cel.types import BOOL, DYN, INT, STRING, TIMESTAMP, Type, list_of, map_of, object_of


def _object(name: str, strings: str, **others: Type) -> Type:
    return object_of(f"kubernetes.{name}", {**dict.fromkeys(strings.split(), STRING), **others})


_KIND, _RESOURCE = (_object(f"GroupVersion{last}", f"group version {last.lower()}") for last in ("Kind", "Resource"))
_REQUEST = _object(
    "AdmissionRequest",
    "subResource requestSubResource name namespace operation",
    kind=_KIND,
    resource=_RESOURCE,
    requestKind=_KIND,
    requestResource=_RESOURCE,
    userInfo=_object("UserInfo", "username uid", groups=list_of(STRING), extra=map_of(STRING, list_of(STRING))),
    dryRun=BOOL,
    options=DYN,
)
_NAMESPACE = _object(
    "Namespace",
    "",
    metadata=_object(
        "NamespaceMetadata",
        "name generateName namespace UID resourceVersion",
        labels=map_of(STRING, STRING),
        annotations=map_of(STRING, STRING),
        creationTimestamp=TIMESTAMP,
        deletionTimestamp=TIMESTAMP,
        deletionGracePeriodSeconds=INT,
        generation=INT,
        finalizers=list_of(STRING),
    ),
    spec=_object("NamespaceSpec", "", finalizers=list_of(STRING)),
    status=_object(
        "NamespaceStatus",
        "phase",
        conditions=list_of(_object("NamespaceCondition", "status type message reason", lastTransitionTime=TIMESTAMP)),
    ),
)


@dataclass(frozen=True, kw_only=True)
class CelEnvironment:
    """The variables that an admission expression may use, and their types (cel.Env)."""

    object: Type = DYN
    params: Type | None = None
    has_authorizer: bool = True
    # The names and types of a policy's own variables.
    variables: tuple[tuple[str, Type], ...] | None = None

    def compile(self, source: str) -> Program:
        """Raises `CompileError`."""
        # Types are compared by name, which two kinds may share, so programs with typed objects are not cached.
        is_untyped = self.object == DYN and self.params in (None, DYN)
        return _compile_cached(self, source) if is_untyped else self._compile(source)

    def _compile(self, source: str) -> Program:
        declared = {"object": self.object, "oldObject": self.object, "request": _REQUEST, "namespaceObject": _NAMESPACE}
        if self.params:
            declared["params"] = self.params
        if self.has_authorizer:
            declared |= AUTHORIZER_TYPES
        if self.variables is not None:
            declared["variables"] = object_of("kubernetes.variables", dict(self.variables))
        return Program(source, declared)

    def with_variable(self, name: str, source: str) -> CelEnvironment:
        """Adds a policy variable. One that fails to compile has type `dyn`, so that its error is reported only once."""
        try:
            type_ = _variable_type(self.compile(source).type)
        except CompileError:
            type_ = DYN
        return replace(self, variables=(*(self.variables or ()), (name, type_)))


_compile_cached = lru_cache(maxsize=4096)(CelEnvironment._compile)


def _variable_type(type_: Type) -> Type:
    """The type of a policy variable: `dyn` in place of anything but scalars, lists and maps."""
    if type_.name in ("list", "map"):
        return Type(type_.name, tuple(map(_variable_type, type_.parameters)))
    return DYN if type_.find_field or type_.parameters or type_.name.startswith("kubernetes.") else type_
