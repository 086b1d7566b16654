"""Compiles an expression once, to be evaluated many times."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache, cached_property
from typing import Any

from kubeling._schema.cel.ast import CompileError
from kubeling._schema.cel.checker import Checker, Functions
from kubeling._schema.cel.cost_estimator import CostEstimator
from kubeling._schema.cel.functions import UNBOUNDED, Overload
from kubeling._schema.cel.interpreter import Evaluate, plan
from kubeling._schema.cel.library import authorization, collections, kubernetes, standard, strings, times
from kubeling._schema.cel.parser import parse
from kubeling._schema.cel.types import Type
from kubeling._schema.cel.values import CostTracker, EvaluationError
from kubeling._util import offload

_STEPS_PER_CHARACTER = 10
_TOO_DEEP = "max recursion depth exceeded"


class Program:
    """A parsed and checked expression (cel.Program). `binds` allows the macro `cel.bind`. Raises `CompileError`."""

    def __init__(self, source: str, variables: Mapping[str, Type], *, binds: bool = False) -> None:
        offload.spend(_STEPS_PER_CHARACTER * len(source))
        checker = Checker(source, _library())
        try:
            self._tree = checker.check(parse(source, binds=binds), variables)
        except RecursionError:
            raise CompileError("", [(0, _TOO_DEEP)]) from None
        self.type = self._tree.type
        self.referenced_variables = frozenset(checker.used)

    def evaluate(self, variables: dict[str, Any], tracker: CostTracker | None = None) -> Any:
        """Raises `EvaluationError`. The tracker holds the cost afterwards, even after an error."""
        tracker = tracker or CostTracker()
        try:
            value = self._evaluate(variables, tracker)
        except RecursionError:
            raise EvaluationError(_TOO_DEEP) from None
        tracker.check_limit()
        return value

    def max_cost(self, root: Type) -> int:
        """The estimated worst-case cost, if every variable has the type `root` and the sizes that it declares."""
        return min(CostEstimator(root).estimate(self._tree, {}).cost, UNBOUNDED)

    @cached_property
    def _evaluate(self) -> Evaluate:
        return plan(self._tree)


@cache
def _library() -> Functions:
    functions: dict[str, list[Overload]] = {}
    for module in (standard, strings, collections, times, kubernetes, authorization):
        for overload in module.OVERLOADS:
            functions.setdefault(overload.name, []).append(overload)
    return functions
