"""The Common Expression Language, with Kubernetes' libraries, type checks, messages and costs.

    program = Program("object.spec.replicas <= 5", {"object": DYN})
    program.type == BOOL
    program.evaluate({"object": deployment})

- JSON values go in and come out as they are. Any `Mapping` will do for a map or an object, so one that computes its
  entries on demand gives lazy variables; it may raise `EvaluationError`.
- `object_of` declares an object's fields, and `CelSchema` derives them from an OpenAPI schema.
- `overload` declares a further function. A further type is a class with a `cel_type`, named so in signatures.
- A `CostTracker` limits and reports what an evaluation costs; `Program.max_cost` estimates it beforehand.
"""
