"""The Common Expression Language, with Kubernetes' libraries, type checks, messages and costs.

    program = Program("object.spec.replicas <= 5", {"object": DYN})
    program.type == BOOL
    program.evaluate({"object": deployment})

- JSON values go in and come out as they are. Any `Mapping` will do for a map or an object, so one that computes its
  entries on demand gives lazy variables; it may raise `EvaluationError`.
- `object_of` declares an object's fields, and `CelSchemaTypes` derives them from an OpenAPI schema.
- `overload` declares a further function. A further type is a class with a `cel_type`, named so in signatures.
- A `Meter` limits and reports what an evaluation costs; `Program.max_cost` estimates it beforehand.
"""

from kubeling._schema.cel.functions import Overload, overload
from kubeling._schema.cel.library.authorization import AUTHORIZER_TYPES, Question, authorizer_values
from kubeling._schema.cel.program import Program
from kubeling._schema.cel.schemas import CelSchemaTypes
from kubeling._schema.cel.tree import CompileError, ConstantError
from kubeling._schema.cel.types import BOOL, DYN, INT, NULL, STRING, Type, list_of, map_of, object_of, optional_of
from kubeling._schema.cel.values import CostLimitError, EvaluationError, Maybe, Meter

__all__ = [
    "AUTHORIZER_TYPES",
    "BOOL",
    "DYN",
    "INT",
    "NULL",
    "STRING",
    "CelSchemaTypes",
    "CompileError",
    "ConstantError",
    "CostLimitError",
    "EvaluationError",
    "Maybe",
    "Meter",
    "Overload",
    "Program",
    "Question",
    "Type",
    "authorizer_values",
    "list_of",
    "map_of",
    "object_of",
    "optional_of",
    "overload",
]
